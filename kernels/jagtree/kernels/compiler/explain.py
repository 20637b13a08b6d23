"""A pipeline's steps as text."""

import numpy as np

from jagtree.core.errors import short_repr
from jagtree.core.ops import Input
from jagtree.core.pipeline import Pipeline
from jagtree.kernels.compiler import passes
from jagtree.kernels.compiler.passes import Node, Schedule

_NODES_SHOWN = 3


def explain(pipeline: Pipeline) -> str:
    """The steps as written, then as compiled. Nodes under one heading share a launch."""
    written = passes.lower(pipeline)
    compiled = passes.optimize(written)
    return "\n".join([*_describe("As written", written), "", *_describe("Compiled", compiled)])


def _describe(title: str, graph: Schedule) -> list[str]:
    work = sum(step[0].kind is not Input for step in graph.steps)
    lines = [f"{title}, {work} {'step' if work == 1 else 'steps'}:"]
    for step in graph.steps:
        shown = [_line(node) for node in step[:_NODES_SHOWN]]
        if len(step) > _NODES_SHOWN:
            shown.append(f"and {len(step) - _NODES_SHOWN} more")
        if len(step) > 1 and step[0].kind is not Input:
            shown = [f"{len(step)} x {step[0].kind.op_name}, together:", *(f"  {s}" for s in shown)]
        lines += [f"  {line}" for line in shown]
    return lines + [f"  output {name!r} = {value}" for name, value in graph.outputs.items()]


def _line(node: Node) -> str:
    shown = [
        f"{name}={_show(argument)}"
        for name, field in node.kind.__dataclass_fields__.items()
        if (argument := node.arguments[name]) is not None
        and not passes.interchangeable([argument, field.default])
    ]
    return f"%{node.index} = {node.kind.op_name}({', '.join(shown)})"


def _show(argument: object) -> str:
    if isinstance(argument, np.ndarray):
        return f"<{argument.dtype} {list(argument.shape)}>"
    return short_repr(argument)
