"""A user's script, for mypy alone. Each mistake is marked with the error that it must give."""

from typing import assert_type

import numpy as np
import torch

from jagtree import kernels, trees
from jagtree.client import (
    AsyncRaggedClient,
    AsyncTDMClient,
    Cut,
    CutBatch,
    Halves,
    Pipeline,
    Ragged,
    RaggedClient,
    SampleBatch,
    TDMClient,
    Value,
)

x = Ragged.from_lists([[1, 2, 3], [4]], dtype=torch.int64).to(torch.device("cpu"))
ops, tdm = RaggedClient("host:1", timeout=3), TDMClient(["a:1", "b:1"], "tree", seed=7, tls=True)
tree = trees.build_by_category(np.arange(4), ["a", "a", "b", "b"], branching=2)
p = Pipeline()

assert_type(ops.cutoff(x, keep=2, drop="left"), Cut)
assert_type(ops.cutoff(x, keep=torch.tensor([1, 2]), drop=["left", "right"]).kept, Ragged)
assert_type(ops.cutoff({"x": x}, keep={"x": 2}), CutBatch)
assert_type(kernels.modulo(kernels.cross(x, x, buckets=9), 7), Ragged)
assert_type(kernels.split(x, left=1), Halves)
assert_type(tdm.sample(np.arange(2), 6, dtype=np.int32, step=(0, 1)), SampleBatch)
assert_type(kernels.sample(tree, [1], [1, 2], dtype=torch.int32), SampleBatch)
assert_type(p.to_dense(p.cutoff(p.input("x", dtype="int64"), 2).kept), Value)

ops.cutoff(x, keep="two")  # mistake: arg-type
ops.cutoff(x, keep=2, drop="lft")  # mistake: arg-type
ops.cutoff(x, keep=2).keptt  # mistake: attr-defined
ops.cutoff({"x": x}, keep=2).kept.values.shape  # mistake: attr-defined
ops.cross(x)  # mistake: call-arg
ops.cross(x, [1, 2])  # mistake: arg-type
ops.cross(x, x, duplicates="mean")  # mistake: arg-type
RaggedClient("host:1", timout=3)  # mistake: call-arg
RaggedClient("host:1", timeout="3")  # mistake: arg-type
tdm.sample([1], 6, distribution="weighted")  # mistake: arg-type
tdm.sample([1], 6, dtype="float32")  # mistake: arg-type
tdm.sample([1], 6).lables  # mistake: attr-defined
tdm.prefetch([[1]], negative=6)  # mistake: call-arg
tdm.info().layers  # mistake: attr-defined
kernels.hash_strings(["a"], kind="md5")  # mistake: call-overload
kernels.to_dense(x, widths="widest")  # mistake: arg-type
kernels.sample([1], 6)  # mistake: call-arg
kernels.cutof(x, 2)  # mistake: attr-defined
trees.build_by_categories([1], [1])  # mistake: attr-defined
p.cutoff(p.input("y"), 2).left  # mistake: attr-defined
p.output("z", x)  # mistake: arg-type


async def awaited(ops: AsyncRaggedClient, tdm: AsyncTDMClient) -> None:
    assert_type(await ops.cutoff(x, 2), Cut)
    assert_type(await tdm.sample([1], 6), SampleBatch)
    ops.cutoff(x, 2).kept  # mistake: attr-defined
    await tdm.sample([1], 6, unknown="skip")  # mistake: arg-type
