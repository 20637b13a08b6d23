"""Any result as plain Python, types and all, so that two can be compared with ==."""

from collections.abc import Mapping

from jagtree.core.ops import Cut
from jagtree.core.ragged import Ragged
from jagtree.core.tdm.sampling import SampleBatch


def plain(result):
    if isinstance(result, Ragged):
        parts = result.values, result.offsets, result.weights
        return *plain(parts), result.max_len
    if isinstance(result, Cut):
        return plain((result.kept, result.dropped, result.padded))
    if isinstance(result, SampleBatch):
        return plain(
            (result.nodes, result.labels, result.mask, result.column_layers)
        ), result.version
    if isinstance(result, Mapping):
        return {name: plain(result[name]) for name in result}
    if isinstance(result, tuple):
        return tuple(map(plain, result))
    if hasattr(result, "tolist"):
        return str(result.dtype), tuple(result.shape), result.tolist()
    return result
