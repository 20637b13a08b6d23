"""The feature ops beside TensorFlow and PyArrow."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from benchmarks import inputs
from benchmarks.inputs import random
from benchmarks.measure import compare, require_same
from jagtree import kernels
from jagtree.client import RaggedBatch, RaggedClient, Strings
from jagtree.server.local import LocalServer

KEEP = 50


def rows():
    yield _cross_row("8 x 30", inputs.even(4096, 8), inputs.even(4096, 30), 6)
    yield _cross_row("1 x 50", np.ones(4096, np.int64), inputs.even(4096, 50), 3)
    yield from _cutoff_rows(32, packed=8, mapping=2)
    yield from _cutoff_rows(4096, packed=1, mapping=1)
    yield from _pipeline_rows()
    yield from _layout_rows()
    yield from _id_rows()


def _as_tensorflow(x):
    return tf.RaggedTensor.from_row_splits(x.values, x.offsets[0])


def _cross_row(shape, x_lengths, y_lengths, target):
    x, y = inputs.ids(x_lengths), inputs.ids(y_lengths)
    theirs = partial(tf.ragged.cross_hashed, [_as_tensorflow(x), _as_tensorflow(y)])
    # TensorFlow has another hash, and neither weights nor de-duplication: the pairs must match.
    crossed, hashed = kernels.cross(x, y), theirs()
    require_same(crossed.offsets[0], hashed.row_splits)
    assert len(np.unique(crossed.values)) == len(np.unique(hashed.values)) == len(crossed.weights)
    graph = partial(tf.function(tf.ragged.cross_hashed), *theirs.args)
    peers = {"TensorFlow": theirs, "tf.function": graph}
    return compare(
        f"cross, 4,096 rows of {shape}", partial(kernels.cross, x, y), peers, at_least=target
    )


def _cutoff_rows(count, **targets):
    features = inputs.features(count)
    batch = RaggedBatch.from_features(features)
    columns = [x.to_arrow() for x in features.values()]

    def arrow():
        return [pc.list_slice(column, 0, KEEP) for column in columns]

    work = f"cutoff, 100 features, {count:,} rows of 60 to 50"
    for form, given in (("packed", batch), ("mapping", features)):
        ours = partial(kernels.cutoff, given, KEEP)
        for cut, sliced in zip(ours().values(), arrow(), strict=True):
            require_same(cut.kept.values, sliced.values)
            require_same(cut.kept.offsets[0], sliced.offsets)
        yield compare(f"{work}, {form}", ours, {"PyArrow": arrow}, at_least=targets[form])
    ours = partial(kernels.cutoff, batch, KEEP)
    one_column = partial(pc.list_slice, pa.concat_arrays(columns), 0, KEEP)
    require_same(ours().kept.packed.values, one_column().values)
    yield compare(f"{work}, packed", ours, {"PyArrow, packed too": one_column})
    if count > 32:
        yield compare(
            f"{work}, packed", ours, {"a plain copy": ours().kept.packed.values.copy}, at_most=1.3
        )


def _pipeline_rows():
    p = inputs.history_pipeline(keep=KEEP)

    @tf.function
    def graph(columns):
        return [x[:, :KEEP].to_tensor(shape=[None, KEEP]) for x in columns]

    with LocalServer("--device", "cpu") as server, RaggedClient(server.address) as ops:
        for bits in (32, 64):
            features = inputs.features(32, 2 ** (bits - 1))
            columns = list(map(_as_tensorflow, features.values()))

            def ours(features=features):
                return list(ops.run(p, features).values())

            def separately(features=features):
                return [ops.to_dense(x, [KEEP]) for x in features.values()]

            require_same(ours(), separately(), graph(columns))
            work = f"pipeline, 100 features, 32 rows, {bits}-bit ids, through gRPC"
            yield compare(work, ours, {"one RPC per feature": separately}, at_least=20)
            peers = {"tf.function, in process": partial(graph, columns)}
            yield compare(work, ours, peers, at_least=4)
            packed = partial(ours, RaggedBatch.from_features(features))
            require_same(packed(), graph(columns))
            yield compare(f"{work}, packed", packed, peers, at_least=4)


def _layout_rows():
    x = inputs.ids(inputs.heavy_tailed(16_384, 200))
    theirs, dense = _as_tensorflow(x), kernels.to_dense(x)
    require_same(kernels.to_sparse(x).indices.T, theirs.to_sparse().indices)
    peers = {"TensorFlow": theirs.to_sparse}
    yield compare("to_sparse, 16,384 x 200 ids", partial(kernels.to_sparse, x), peers, at_least=1)

    def numpy_form():
        lengths = dense.shape[1] - (dense[:, ::-1] != 0).argmax(1)
        lengths *= dense.any(1)
        return dense[np.arange(dense.shape[1]) < lengths[:, None]]

    from_tensor = partial(tf.RaggedTensor.from_tensor, tf.constant(dense), padding=0)
    require_same(kernels.from_dense(dense).values, from_tensor().values, numpy_form())
    peers = {"TensorFlow": from_tensor, "NumPy": numpy_form}
    yield compare(
        "from_dense, 16,384 x 200 ids", partial(kernels.from_dense, dense), peers, at_least=1
    )


def _id_rows():
    words = [f"item_{n}" for n in random.integers(0, 10 ** random.integers(1, 18, 10**6))]
    strings, tensor = Strings.from_list(words), tf.constant(words)
    ours, theirs = partial(kernels.hash_strings, strings, "farm"), partial(tf.fingerprint, tensor)
    require_same(ours(), theirs().numpy().view(np.int64)[:, 0])
    peers = {
        "TensorFlow": theirs,
        "TensorFlow, to buckets": partial(tf.strings.to_hash_bucket_fast, tensor, 2**62),
    }
    yield compare("hash_strings, 1M strings", ours, peers, at_least=1)

    ids, n = random.integers(0, 2**63, 10**6), 1_000_003
    peers = {
        "NumPy": lambda: ids.view(np.uint64) % n,
        "TensorFlow": partial(tf.math.floormod, tf.constant(ids), n),
    }
    require_same(kernels.modulo(ids, n), *[peer() for peer in peers.values()])
    yield compare("modulo, 1M ids", partial(kernels.modulo, ids, n), peers, at_least=1)

    values, bounds = random.random(10**6, np.float32), np.sort(random.random(100, np.float32))
    peers = {
        "NumPy": partial(np.searchsorted, bounds, values, side="right"),
        "TensorFlow": partial(
            tf.raw_ops.Bucketize, input=tf.constant(values), boundaries=bounds.tolist()
        ),
    }
    require_same(kernels.bucketize(values, bounds), *[peer() for peer in peers.values()])
    yield compare(
        "bucketize, 1M floats, 100 bounds",
        partial(kernels.bucketize, values, bounds),
        peers,
        at_least=1,
    )
