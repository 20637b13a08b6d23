"""`jagtree tree`: the commands that make, inspect and change stored trees."""

from collections.abc import Callable

import typer

from jagtree.cli.tree import change, files, inspect, versions

app = typer.Typer(help="Make, inspect and change stored trees.", no_args_is_help=True)

_PANELS: dict[str, dict[str, Callable[..., None]]] = {
    "Make": {"build": files.build, "import": files.import_, "export": files.export},
    "Inspect": {"list": inspect.list_, "show": inspect.show, "diff": inspect.diff},
    "Change": {"insert": change.insert, "remove": change.remove, "recluster": change.recluster},
    "Versions": {
        "promote": versions.promote,
        "rollback": versions.rollback,
        "pin": versions.pin,
        "unpin": versions.unpin,
        "prune": versions.prune,
    },
}
for _panel, _commands in _PANELS.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_panel)(_command)
