"""Whether two results are the same."""

from collections.abc import Mapping

import torch

from jagtree.core.arrays import to_device, to_host
from jagtree.core.ops import Cut, CutBatch
from jagtree.core.ragged import Ragged
from jagtree.core.tdm.sampling import SampleBatch

# For sums, which a GPU takes in another order: the error's norm over the result's.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def arrays_in(result):
    """Every array of a result, values first."""
    if isinstance(result, Cut | CutBatch):
        return arrays_in(result.kept)
    if isinstance(result, Ragged):
        return arrays_in([result.values, result.weights, *result.layout.host.levels])
    if isinstance(result, SampleBatch):
        return [result.nodes, result.labels, result.mask]
    if isinstance(result, Mapping):
        return arrays_in(list(result.values()))
    if isinstance(result, list | tuple):
        return [array for each in result for array in arrays_in(each)]
    return [result] if hasattr(result, "shape") else []


def require_same(found, expected, tolerances=None):
    """Bit for bit, but for the float types that have a tolerance."""
    for index, pair in enumerate(zip(arrays_in(found), arrays_in(expected), strict=True)):
        ours, theirs = (to_device(array, torch.device("cpu")).detach() for array in pair)
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            problem = f"is {ours.dtype} {ours.shape}; expected {theirs.dtype} {theirs.shape}"
        elif tolerance := (tolerances or {}).get(ours.dtype):
            error, size = (ours.double() - theirs.double()).norm(), theirs.double().norm()
            problem = None if error <= tolerance * size else f"is off by {error / size:.1e}"
        elif to_host(ours).tobytes() == to_host(theirs).tobytes():
            problem = None
        else:
            problem = f"differs, first at {(ours != theirs).nonzero()[:1].tolist()}"
        if problem:
            raise AssertionError(f"array {index} of the result {problem}")
