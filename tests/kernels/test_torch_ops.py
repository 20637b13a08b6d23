"""The same user code runs eagerly, and under torch.compile, torch.export, FX and AOTInductor."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.kernels import Pipeline, Ragged, RaggedBatch, torch_ops
from tests.kernels import hstu

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
PIPELINE = Pipeline()
PIPELINE.output("dense", PIPELINE.cutoff(PIPELINE.input("x"), 2, "left").to_dense())


class Module(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, floats, ids, offsets, dense):
        return self.call(Ragged(floats, offsets), Ragged(ids, offsets, floats[:, 0]), dense)


def inputs(lengths):
    dice, total = torch.Generator().manual_seed(len(lengths)), sum(lengths)
    floats, dense = (
        torch.randn(total, 3, generator=dice),
        torch.randn(len(lengths), 7, 3, generator=dice),
    )
    ids, offsets = torch.arange(total) * 5 % 3, torch.tensor([0, *lengths], dtype=torch.int32)
    return (
        floats.requires_grad_(),
        ids,
        offsets.cumsum(0, dtype=torch.int32),
        dense.requires_grad_(),
    )


def parts(x):
    return x.values, x.offsets[0], x.lengths


def lists(x):
    """Rows of two lists each."""
    return Ragged(x.values, [torch.arange(x.rows // 2 + 1) * 2, x.offsets[0]])


def cut(x, ids, dense):
    made = kernels.cutoff(x, 2, "left", "left")
    return made.to_dense(1.5), made.dropped, made.padded, *parts(made.kept)


def embedded(x, ids, dense):
    kept = kernels.cutoff(ids, 3).kept
    vectors = kept.with_values(dense[0][kept.values] * kept.weights[:, None], None)
    return kernels.to_dense(kernels.concat(vectors, x), 9)


def batch_of(x):
    return RaggedBatch(["a", "b"], x.values, x.offsets[0])


def cut_batch(x, ids, dense):
    cuts = kernels.cutoff(batch_of(x), {"a": 1, "b": 3})
    return cuts.to_dense()["b"], cuts.dropped["a"], cuts.kept["b"].values, cuts["a"].padded


def crossed(x, ids, dense):
    pairs = kernels.cross(ids, ids.with_values(ids.values + 1, None), buckets=11)
    return *parts(pairs), pairs.weights


def found(x, ids, dense):
    made = kernels.cutoff(x, 2, "left")
    best = dense[..., 0].argsort(1)[:, :4]
    return parts(kernels.topk_index(x, made.dropped, made.padded, best, drop="left"))


CALLS = {
    "to_dense": lambda x, ids, dense: kernels.to_dense(x, 3, -1, "left", "left"),
    "to_dense, longest": lambda x, ids, dense: kernels.to_dense(x),
    "to_dense, sides by row": lambda x, ids, dense: kernels.to_dense(x, 3, pad=x.lengths > 1),
    "to_dense, a width from a shape": lambda x, ids, dense: kernels.to_dense(x, dense.shape[0]),
    "to_dense of lists": lambda x, ids, dense: kernels.to_dense(lists(x), [2, 3]),
    "to_dense of many": lambda x, ids, dense: kernels.to_dense(
        {"a": x, "b": x}, {"a": 2, "b": None}
    )["b"],
    "to_dense of a feature": lambda x, ids, dense: kernels.to_dense({"a": batch_of(x)["b"]}, 2)[
        "a"
    ],
    "from_features": lambda x, ids, dense: parts(
        RaggedBatch.from_features({"a": x, "b": kernels.cutoff(x, 1).kept})["b"]
    ),
    "unpad": lambda x, ids, dense: parts(kernels.unpad(dense, x, "left")),
    "unpad by offsets": lambda x, ids, dense: parts(kernels.unpad(dense, x.offsets[0])),
    "from_dense": lambda x, ids, dense: parts(kernels.from_dense(dense.relu())),
    "to_sparse": lambda x, ids, dense: kernels.to_sparse(x)[:2],
    "concat": lambda x, ids, dense: parts(kernels.concat(x, dense, 2)),
    "split": lambda x, ids, dense: parts(kernels.split(kernels.concat(x, dense), right=7).left),
    "split by offsets": lambda x, ids, dense: parts(kernels.split(x, x.offsets[0] // 9).right),
    "bmm_add": lambda x, ids, dense: kernels.bmm_add(x, dense[:, :3], dense[:, 3]).values,
    "tile": lambda x, ids, dense: kernels.tile(ids, dense[0], 3, "left"),
    "cutoff": cut,
    "cutoff by row": lambda x, ids, dense: kernels.cutoff(x, (x.lengths + 1) // 2).to_dense(),
    "cutoff, then an embedding": embedded,
    "cutoff of a batch": cut_batch,
    "cutoff of lists": lambda x, ids, dense: kernels.cutoff(lists(x), 1).kept.values,
    "cross": crossed,
    "topk_index": found,
    "modulo": lambda x, ids, dense: kernels.modulo(ids, 2).values,
    "bucketize": lambda x, ids, dense: kernels.bucketize(x, [-1, 0.5]).values,
    "a pipeline": lambda x, ids, dense: kernels.run(PIPELINE, {"x": x})["dense"],
}
EXAMPLE, OTHER = (3, 0, 5, 1), (2, 6, 0, 0, 1, 4)


def with_gradients(module, given):
    outputs = pytree.tree_leaves(module(*given))
    if not (losses := [each.square().sum() for each in outputs if each.requires_grad]):
        return outputs
    return outputs, torch.autograd.grad(sum(losses), given[::3], materialize_grads=True)


def exported(module, given):
    shapes = [{0: Dim.AUTO}] * len(given)
    return torch.export.export(module, given, dynamic_shapes=shapes).module()


TRACERS = {
    "compile": lambda module, given: torch.compile(module, fullgraph=True, backend="aot_eager"),
    "export": exported,
    "symbolic_trace": lambda module, given: torch.fx.symbolic_trace(module),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", CALLS)
def test_a_trace_gives_the_eager_result_on_other_lengths(name, tracer):
    module = Module(CALLS[name])
    traced = TRACERS[tracer](module, inputs(EXAMPLE))
    for lengths in (EXAMPLE, OTHER):
        expected = with_gradients(module, inputs(lengths))
        torch.testing.assert_close(with_gradients(traced, inputs(lengths)), expected)


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_a_size_may_be_a_symbol_in_one_run_of_a_call_and_a_number_in_the_next(compiler):
    def model(x, ids, dense):
        made = kernels.to_dense(batch_of(x), 2)["a"], kernels.cutoff(x, len(dense)).to_dense()
        return *made, made[0].flatten() + torch.ones(12) if len(dense) == 4 else None

    module = Module(model)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend=compiler)
    for given in map(inputs, (EXAMPLE, OTHER)):
        torch.testing.assert_close(compiled(*given), module(*given))


class Recorder(TorchDispatchMode):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "jagtree":
            form = op, *[each is None for each in args]
            self.calls.setdefault(op, {}).setdefault(form, args)
        return op(*args, **kwargs or {})


@pytest.fixture(scope="module")
def samples():
    """The arguments that each op gets in CALLS: one set for each choice of optional ones."""
    calls, given = {}, inputs(EXAMPLE)
    for call in CALLS.values():
        traced = torch.export.export(Module(call), given).module()
        with Recorder(calls):
            with_gradients(traced, given)
    return calls


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", torch_ops.OPS, ids=str)
def test_opcheck(samples, op, device):
    def own(tensor):
        has_gradient = tensor.is_floating_point() and op.has_kernel_for_dispatch_key("Autograd")
        return tensor.detach().to(device, copy=True).requires_grad_(has_gradient)

    for arguments in samples[op].values():
        verdicts = torch.library.opcheck(op, pytree.tree_map_only(torch.Tensor, own, arguments))
        assert set(verdicts.values()) == {"SUCCESS"}


@pytest.mark.parametrize("compiler", ["eager", "inductor"])
def test_a_block_compiles_whole_and_for_any_lengths(compiler):
    block, graphs = hstu.Block(), []

    def counted(graph, given):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(compiler)(graph, given)

    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=counted)
    for lengths in hstu.BATCHES:
        found = hstu.step(compiled, hstu.inputs(*lengths), block.parameters())
        torch.testing.assert_close(found, hstu.expected(*lengths))
    assert len(graphs) <= 2  # sizes that happen to be equal in one batch may cost a second


def export_block():
    rows = Dim("rows")
    shapes = [{0: size} for size in (Dim("items"), rows + 1, Dim("targets"), rows, rows)]
    given = hstu.inputs(*hstu.BATCHES[0])
    return torch.export.export(hstu.Block(), given, dynamic_shapes=shapes)


def test_an_exported_block_trains_on_other_lengths():
    module = export_block().module()
    found = hstu.step(module, hstu.inputs(*hstu.BATCHES[1]), module.parameters())
    torch.testing.assert_close(found, hstu.expected(*hstu.BATCHES[1]))


def test_a_saved_block_runs_in_another_process(tmp_path):
    torch.export.save(export_block(), tmp_path / "block.pt2")
    torch.save(hstu.inputs(*hstu.BATCHES[1]), tmp_path / "given.pt")
    code = """
import torch, jagtree.kernels.torch_ops
torch.save(torch.export.load("block.pt2").module()(*torch.load("given.pt")), "found.pt")
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    found = torch.load(tmp_path / "found.pt")
    torch.testing.assert_close(found, hstu.expected(*hstu.BATCHES[1])[:2])


def test_aot_inductor(tmp_path):
    with torch.no_grad():
        path = str(tmp_path / "block.pt2")
        torch._inductor.aoti_compile_and_package(export_block(), package_path=path)
        found = torch._inductor.aoti_load_package(path)(*hstu.inputs(*hstu.BATCHES[1]))
    torch.testing.assert_close(found, hstu.expected(*hstu.BATCHES[1])[:2])


def test_make_fx_records_the_ops_and_not_their_results():
    module, given = Module(CALLS["bmm_add"]), inputs(EXAMPLE)
    traced, others = make_fx(module)(*given), inputs((1, 1, 0, 7))
    torch.testing.assert_close(traced(*others), module(*others))


class OfContainers(torch.nn.Module):
    def forward(self, x, batch):
        return kernels.concat(x, x), kernels.cutoff(x, 1).kept, kernels.to_dense(batch, 2)["b"]


def containers(lengths):
    floats, ids, offsets, _ = inputs(lengths)
    return Ragged(floats.detach(), offsets, max_len=6), RaggedBatch(["a", "b"], ids, offsets)


@pytest.mark.parametrize("tracer", ["compile", "export"])
def test_containers_pass_in_and_out(tracer):
    module, dynamic = OfContainers(), [{0: Dim.DYNAMIC}] * 2
    if tracer == "compile":
        traced = torch.compile(module, fullgraph=True, backend="aot_eager")
    else:
        shapes = dynamic, [dynamic]
        traced = torch.export.export(module, containers(EXAMPLE), dynamic_shapes=shapes).module()
    for lengths in (EXAMPLE, OTHER):
        for ours, theirs in zip(traced(*containers(lengths)), module(*containers(lengths))):
            if isinstance(theirs, Ragged):
                assert (ours.max_len, ours.offsets[0].dtype) == (theirs.max_len, torch.int32)
                ours, theirs = kernels.to_dense(ours), kernels.to_dense(theirs)
            assert torch.equal(ours, theirs)


def test_the_leaves_of_a_ragged_are_its_values_weights_and_a_copy_of_its_offsets():
    x = Ragged(torch.arange(3), [0, 1, 3], torch.ones(3), max_len=2)
    (values, weights, offsets), spec = pytree.tree_flatten(x)
    assert (values is x.values, weights is x.weights, offsets.tolist()) == (True, True, [0, 1, 3])
    offsets[1] = 7
    assert x.to_lists() == [[0], [1, 2]]
    with pytest.raises(InvalidArgumentError, match="never decrease"):
        kernels.to_dense(pytree.tree_unflatten([values, weights, offsets], spec))


def test_a_graph_checks_its_inputs_as_it_runs():
    floats, ids, offsets, dense = given = inputs(EXAMPLE)
    traced = exported(Module(CALLS["tile"]), given)
    with pytest.raises(InvalidArgumentError, match=r"offsets\[4\] is 18; expected 9"):
        traced(floats, ids, offsets * 2, dense)
    with pytest.raises(InvalidArgumentError, match=r"outside the table: indices\[1\] is 7"):
        traced(floats, ids + 5, offsets, dense)


def test_an_op_that_is_called_directly_with_wild_offsets_does_not_crash(samples):
    dice, refused = np.random.default_rng(0), 0

    def wild(tensor):
        if tensor.dtype != torch.int64 or tensor.ndim != 1 or dice.random() < 0.5:
            return tensor.detach()
        numbers = dice.choice([-(2**63), -(2**40), -1, 0, 2, 5, 10**9, 2**63 - 1], len(tensor))
        return torch.from_numpy(numbers[: len(numbers) - (dice.random() < 0.1)])

    for op, forms in [*samples.items()] * 500:
        for arguments in forms.values():
            try:
                op(*pytree.tree_map_only(torch.Tensor, wild, arguments))
            except InvalidArgumentError:
                refused += 1
    assert refused


def test_numpy_and_strings_still_break_the_graph():
    def model(floats):
        ids = kernels.modulo(kernels.hash_strings(Ragged(["a", "b"], [0, 2])), 3)
        return kernels.tile(ids, floats * 2, 2) + kernels.to_dense(
            Ragged(floats, np.array([0, 3])), 2
        )

    floats = torch.arange(3.0)
    assert torch.equal(torch.compile(model, backend="aot_eager")(floats), model(floats))


def test_a_compiled_function_notices_another_pipeline():
    def width(keep):
        p = Pipeline()
        p.output("dense", p.cutoff(p.input("x"), keep).to_dense())
        return p

    compiled, x = torch.compile(kernels.run, backend="eager"), containers(EXAMPLE)[0]
    first, second = width(1), width(2)
    assert [compiled(p, {"x": x})["dense"].shape[1] for p in (first, second, first)] == [1, 2, 1]
    first.output("x", first.inputs["x"])
    assert list(compiled(first, {"x": x})) == ["dense", "x"]
