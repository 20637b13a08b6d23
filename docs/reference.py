"""Writes the API reference, from the docstrings, into the folder that is given."""

import sys
from importlib import import_module
from pathlib import Path

import pdoc.doc
import pdoc.render

PACKAGES = ["jagtree.client", "jagtree.kernels", "jagtree.trees"]
INTERNAL = {
    "*": ["connection", "map_arrays", "of", "unchecked"],
    "Pipeline": ["add", "cache", "clear", "nodes", "results"],
    "Ragged": ["columns", "layout", "sized_columns", "stacking_key"],
    "RaggedBatch": ["counts", "example", "first_out_of_bounds", "renamed", "select", "shared"],
    "SampleBatch": ["columns"],
    "Value": ["graph", "node", "part", "spec", "with_part"],
}


def documented(package):
    module = import_module(package)
    vars(module).update({name: getattr(module, name) for name in module.__all__})  # lazy ones too
    page = pdoc.doc.Module(module)
    for kind in page.classes:
        for name in INTERNAL["*"] + INTERNAL.get(kind.name, []):
            kind.members.pop(name, None)
        for member in kind.members.values():
            if member.taken_from[0].startswith("jagtree"):  # as its own: our bases are internal
                member.taken_from = member.modulename, member.qualname
    return page


def main(folder):
    pdoc.render.configure(show_source=False)
    pages = {package: documented(package) for package in PACKAGES}
    (folder / "jagtree").mkdir(parents=True, exist_ok=True)
    for package, page in pages.items():
        path = folder / f"{package.replace('.', '/')}.html"
        path.write_text(pdoc.render.html_module(page, pages), "utf-8")
    (folder / "index.html").write_text(pdoc.render.html_index(pages), "utf-8")
    (folder / "search.js").write_text(pdoc.render.search_index(pages), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
