"""RecIS's own inputs and outputs. Where we differ on purpose, `DIFFERENT` has our answer."""

import json

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.kernels import Ragged, RaggedBatch
from tests.shared import shared_data

ERROR = {"error": True}
DIFFERENT = {
    ("ragged_to_sparse", "all_rows_empty_raises"): {
        "shape": [2, 0],
        "indices": [[], []],
        "values": [],
    },
    ("ragged_to_dense", "fractional_default_on_ints_truncates"): ERROR,
    ("fused_ragged_cutoff_2d", "per_row_keep_lengths_rejected"): {
        "values": [[1, 2, 3, 6, 7, 8, 9]],
        "offsets": [[0, 3, 4, 4, 7]],
    },
    ("fused_ragged_cutoff_3d", "per_row_keep_lengths_rejected"): {
        "outer_offsets": [[0, 2, 4, 6]],
        "inner_offsets": [[0, 3, 3, 3, 7, 7, 9]],
    },
    ("ragged_topk_index_cutoff", "negative_index_reaches_dropped_part"): {
        "value_index": [8, 9],
        "offsets": [0, 0, 2],
    },
    ("ragged_topk_index_cutoff", "drop_right_pad_right_unsupported"): {"value_index": [0]},
    ("ragged_topk_index_cutoff", "drop_left_pad_left_unsupported"): {"value_index": [5]},
    ("ragged_topk_index_cutoff", "drop_right_pad_left_unsupported"): {"value_index": [0]},
}


def ragged(values, offsets, weights=None, dtype="int64"):
    levels = offsets if isinstance(offsets[0], list) else [offsets]
    weights = None if weights is None else np.array(weights, np.float32)
    return Ragged(np.array(values, dtype), [np.array(each, np.int32) for each in levels], weights)


def side(is_left):
    return "left" if is_left else "right"


def dense_to_ragged(dense, dtype, invalid_value):
    x = kernels.from_dense(np.array(dense, dtype), invalid_value)
    return {"values": x.values, "offsets": x.offsets[0]}


def ragged_to_sparse(values, offsets):
    return kernels.to_sparse(ragged(values, offsets))._asdict()


def ragged_to_dense(values, dtype, offsets, default_value):
    dense = kernels.to_dense(ragged(values, offsets, dtype=dtype), fill=default_value)
    return {"shape": dense.shape, "dense": dense}


def feature_cross_ragged(x_values, x_offsets, y_values, y_offsets, x_weights, y_weights):
    x, y = ragged(x_values, x_offsets, x_weights), ragged(y_values, y_offsets, y_weights)
    out = kernels.cross(x, y, duplicates="first", rows="shortest")
    order = np.lexsort([out.weights, out.values, np.arange(out.rows).repeat(out.lengths)])
    return {"values": out.values[order], "weights": out.weights[order], "offsets": out.offsets[0]}


def cut(values, offsets, keep_lengths, drop_sides, pad_sides):
    features = {str(index): x for index, x in enumerate(map(ragged, values, offsets))}
    options = keep_lengths, map(side, drop_sides), map(side, pad_sides)
    return kernels.cutoff(features, *(dict(zip(features, each)) for each in options)).values()


def fused_ragged_cutoff_2d(**arguments):
    cuts = cut(**arguments)
    return {
        "values": [each.kept.values for each in cuts],
        "offsets": [each.kept.offsets[0] for each in cuts],
        "drop_nums": [each.dropped for each in cuts],
        "pad_nums": [each.padded for each in cuts],
    }


def fused_ragged_cutoff_3d(outer_offsets, inner_offsets, **arguments):
    kept = [
        each.kept for each in cut(offsets=map(list, zip(outer_offsets, inner_offsets)), **arguments)
    ]
    outer, inner = zip(*(x.offsets for x in kept))
    return {"values": [x.values for x in kept], "outer_offsets": outer, "inner_offsets": inner}


def tiled(batch, seq, indices, offsets, table):
    names = list(map(str, range(len(batch))))
    # RecIS lets indices run on past the last offset.
    features = RaggedBatch(names, indices[: offsets[-1]], offsets, rows=batch)
    return kernels.tile(features, table, dict(zip(names, seq))).packed


def ragged_tile(table, **arguments):
    return {"out": tiled(table=np.array(table, np.float32), **arguments)}


def ragged_tile_backward(table_rows, dy, **arguments):
    table = torch.zeros(table_rows, len(dy[0]), requires_grad=True)
    tiled(table=table, **arguments).backward(torch.tensor(dy))
    return {"d_table": table.grad}


def ragged_topk_index_cutoff(
    drop_num, pad_num, drop_side, pad_side, offsets, topk_index, indicator
):
    sides = side(drop_side), side(pad_side)
    x = kernels.topk_index(offsets, drop_num, pad_num, topk_index, indicator, *sides)
    return {"value_index": x.values, "offsets": x.offsets[0]}


def hash_murmur(strings_hex, kind="murmur"):
    return {"hashes": kernels.hash_strings(list(map(bytes.fromhex, strings_hex)), kind)}


def hash_farm(strings_hex):
    return hash_murmur(strings_hex, "farm")


def uint64_mod(values, mod):
    return {"out": kernels.modulo(values, mod)}


def bucketize(values, boundaries):
    return {"out": kernels.bucketize(np.array(list(map(float, values)), np.float32), boundaries)}


OURS = [
    dense_to_ragged,
    ragged_to_sparse,
    ragged_to_dense,
    feature_cross_ragged,
    fused_ragged_cutoff_2d,
    fused_ragged_cutoff_3d,
    ragged_tile,
    ragged_tile_backward,
    ragged_topk_index_cutoff,
    hash_murmur,
    hash_farm,
    uint64_mod,
    bucketize,
]


@pytest.fixture(scope="module")
def vectors():
    return json.loads(shared_data("recis_vectors.json").read_text())["ops"]


def test_every_op_in_the_file_is_run(vectors):
    assert {ours.__name__ for ours in OURS} == set(vectors)
    assert set(DIFFERENT) <= {(op, case["name"]) for op in vectors for case in vectors[op]}


@pytest.mark.parametrize("ours", OURS)
def test_vectors(backend, vectors, ours):
    for case in vectors[ours.__name__]:
        expected = DIFFERENT.get((ours.__name__, case["name"]), case["expected"])
        if expected == ERROR:
            with pytest.raises(InvalidArgumentError):
                ours(**case["input"])
        else:
            found = ours(**case["input"])
            assert {key: np.asarray(found[key]).tolist() for key in expected} == expected, case[
                "name"
            ]
