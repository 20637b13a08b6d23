"""Decorators that say what torch's tracers do with a public function. None imports torch."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def compile_disabled(function: Callable[P, R]) -> Callable[P, R]:
    """Makes `torch.compile` break its graph here, rather than trace NumPy and Numba calls.

    It is `torch.compiler.disable`, applied lazily.
    """
    eager: Callable[P, R] | None = None

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal eager
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        if eager is None:
            eager = _disabled(function, call)
        return eager(*args, **kwargs)

    call._torchdynamo_disable = True  # type: ignore[attr-defined]
    return call


def traceable(function: Callable[P, R]) -> Callable[P, R]:
    """Makes the call one node of a `torch.compile` or `torch.fx.symbolic_trace` graph.

    With arguments that a graph cannot hold, such as NumPy arrays, it is `compile_disabled`.
    """
    eager: Callable[P, R] | None = None

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        nonlocal eager
        if "torch" not in sys.modules:
            return function(*args, **kwargs)
        torch = sys.modules["torch"]
        if torch.compiler.is_dynamo_compiling():
            from jagtree.core.dynamo import call_in_graph

            return call_in_graph(function, args, kwargs)
        if torch.fx._symbolic_trace._is_fx_tracing_flag and (tracer := _tracer_of((args, kwargs))):
            return tracer.create_proxy("call_function", call, args, kwargs)
        if (
            "torch._dynamo" not in sys.modules
            or not torch._C._dynamo.eval_frame.get_eval_frame_callback()
        ):
            return function(*args, **kwargs)
        if eager is None:
            eager = _disabled(function, call)
        return eager(*args, **kwargs)

    return call


def _disabled(function: Callable[P, R], wrapper: Any) -> Callable[P, R]:
    # Every function shares the wrapper's frame, which Dynamo would otherwise recompile for each.
    sys.modules["torch._dynamo.eval_frame"].skip_code(wrapper.__code__)
    return sys.modules["torch"].compiler.disable(function)  # type: ignore[no-any-return]


def _tracer_of(arguments: object) -> Any:
    """The tracer of the first FX proxy among them, if there is one."""
    fx, leaves = sys.modules["torch"].fx, list[Any]()
    fx.node.map_aggregate(arguments, leaves.append)
    return next((leaf.tracer for leaf in leaves if isinstance(leaf, fx.Proxy)), None)
