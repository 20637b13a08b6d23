"""Any pipeline gives the same with the passes, without them, and as direct calls."""

from functools import partial

import pytest
from hypothesis import given

from jagtree import kernels
from jagtree.core.dtypes import FLOATS, INTEGERS, NUMBERS
from jagtree.core.ragged import Features
from jagtree.kernels import Pipeline, Ragged
from jagtree.kernels.compiler.plan import Plan
from jagtree.kernels.devices import triton_device
from tests.kernels.cases import SIDES, contents, host, numbers, sources
from tests.kernels.effort import examples
from tests.kernels.gpu.calls import as_served


class Builder:
    """Grows a pipeline while making the same calls directly. Entries are (Value, its data)."""

    def __init__(self, source):
        self.source, self.pipeline, self.inputs = source, Pipeline(), {}
        self.rows, self.ragged, self.expected = source.count(4), [], {}
        self.table = self.input(source.bits((4, 2), "float32"))
        self.keeps = self.input(source.whole_numbers(self.rows, "int32", 0, 3))
        shared = source.offsets(self.rows)
        offsets, size = self.input(shared[0]), int(shared[0][-1])
        for _ in range(3):
            values = self.input(source.whole_numbers(size, source.pick(["int64", "float32"])))
            max_len = source.pick([None, None, 40, 41])
            made = self.pipeline.make_ragged(values[0], offsets[0], max_len=max_len)
            self.ragged.append((made, Ragged(values[1], offsets[1], max_len=max_len)))
        ids = [source.ids(3, self.rows, source.weights_type()) for _ in range(2)]
        words = [source.ragged(["string"], self.rows, levels=1) for _ in range(2)]
        self.ragged += map(self.input, [*ids, *words, *source.features(rows=self.rows).values()])

    def input(self, data):
        name = f"in{len(self.inputs)}"
        self.inputs[name] = data
        return self.pipeline.input(name, dense=not isinstance(data, Ragged)), data

    def call(self, op, *arguments):
        both = [each if isinstance(each, tuple) else (each, each) for each in arguments]
        values, data = zip(*both)
        return getattr(self.pipeline, op)(*values), getattr(kernels, op)(*data)

    def output(self, entry):
        """Or not, which leaves nodes unused and cutoffs free to fuse."""
        if self.source.pick([True, True, False]):
            name = f"out{len(self.expected)}"
            self.pipeline.output(name, entry[0])
            self.expected[name] = entry[1]

    def keep(self, entry):
        self.ragged.append(entry)
        self.output(entry)

    def some(self, dtypes=None, flat=False):
        """Several operands for one op, which makes like nodes to group and repeats to merge."""
        fitting = [
            (value, x)
            for value, x in self.ragged
            if (dtypes is None or x.dtype in dtypes) and x.layout.size < 300
            if not flat or (x.levels, len(x.values.shape)) == (1, 1)
        ]
        return [self.source.pick(fitting) for _ in range(4 if fitting else 0)]

    def option(self, choices):
        return self.source.option(self.rows, choices)

    def cut(self, x):
        keep = self.source.pick([2, self.option([0, 1, 3]), self.keeps])
        return self.call("cutoff", x, keep, self.option(SIDES), self.option(SIDES))

    def cutoffs(self):
        for cut in map(self.cut, self.some()):
            self.keep(part(cut, "kept"))
            self.output(part(cut, self.source.pick(["dropped", "padded"])))

    def padded_cutoffs(self):
        for value, cut in map(self.cut, self.some(NUMBERS)):
            if self.source.flip():
                self.output((value.to_dense(1), cut.to_dense(1)))
            else:
                self.to_dense((value.kept, cut.kept), self.source.pick(["longest", 1, 4]))

    def to_dense(self, x, width):
        self.output(self.call("to_dense", x, width, 1, self.option(SIDES), self.option(SIDES)))

    def paddings(self):
        for x in self.some(NUMBERS):
            self.to_dense(x, self.source.pick(["longest", 2]))

    def round_trips(self):
        for x in self.some(NUMBERS)[:2]:
            dense = self.call("to_dense", x, "longest")
            self.keep(self.call("unpad", dense, x))
            self.keep(self.call("from_dense", dense))
            self.output(part(self.call("to_sparse", x), "indices"))

    def crosses(self):
        options = self.source.pick(["sum", "first"]), "equal", self.source.pick([None, 4])
        sides = [x for x in self.some(INTEGERS, flat=True) if exact_weights(x[1])]
        for x in sides:
            self.keep(self.call("cross", x, self.source.pick(sides), *options))

    def id_maps(self):
        for x in self.some(INTEGERS + FLOATS):
            self.keep(self.call("bucketize", x, [0, self.source.pick([1, 2])]))
        for x in self.some(["string"]):
            self.keep(self.call("hash_strings", x))

    def tiles(self):
        for x in self.some(INTEGERS, flat=True):
            ids = self.call("modulo", x, 4)
            self.output(
                self.call("tile", ids, self.table, self.source.count(3), self.option(SIDES))
            )

    def joins(self):
        for x in self.some()[:2]:
            both = self.call("concat", x, part(self.cut(x), "kept"))
            self.keep(part(self.call("split", both, x), "right"))

    def rebuilds(self):
        for x in self.some()[:2]:
            values = part(self.call("to_sparse", x), "values")
            made = self.pipeline.make_ragged(values[0], x[0])
            self.keep((made, Ragged(values[1], x[1].layout)))

    MOVES = (
        cutoffs,
        padded_cutoffs,
        paddings,
        round_trips,
        crosses,
        id_maps,
        tiles,
        joins,
        rebuilds,
    )


def part(entry, name):
    return tuple(getattr(each, name) for each in entry)


def exact_weights(x):
    """Sums of arbitrary floats may round differently from launch to launch on a GPU."""
    return x.weights is None or all(weight in range(-9, 9) for weight in numbers(x.weights))


def without_kinds(data):
    """Strings have no kind, so what is made of them alone is NumPy outside a pipeline."""
    if isinstance(data, Ragged):
        return contents(data.numpy())
    return contents(Ragged(data, [0, len(data)]).numpy())


def on_host(data):
    return data.numpy() if isinstance(data, Ragged) else host(data)


@examples(120, 6)
@given(sources())
def test_the_passes_change_no_result(backend, source):
    builder = Builder(source)
    for _ in range(source.count(5, 2)):
        source.pick(Builder.MOVES)(builder)
    pipeline, inputs = builder.pipeline, builder.inputs
    as_written = kernels.run(pipeline, inputs, optimize=False)
    assert contents(kernels.run(pipeline, inputs)) == contents(as_written)
    assert {k: without_kinds(v) for k, v in as_written.items()} == {
        k: without_kinds(v) for k, v in builder.expected.items()
    }
    assert "Compiled" in kernels.explain(pipeline)


@pytest.mark.parametrize("move", Builder.MOVES, ids=lambda move: move.__name__)
@examples(20, 4)
@given(sources())
def test_results_that_stay_on_a_gpu_between_steps_are_the_same(backend, move, source):
    if backend != "triton":
        pytest.skip("the CPU has no device to stay on")
    builder = Builder(source)
    for each in (source.pick(Builder.MOVES), move):
        each(builder)
    inputs = {name: on_host(data) for name, data in builder.inputs.items()}
    plan = Plan(builder.pipeline)
    served = as_served(triton_device(), partial(plan.run, inputs=Features.of(inputs))).to_mapping()
    assert {k: without_kinds(v) for k, v in served.items()} == {
        k: without_kinds(v) for k, v in builder.expected.items()
    }


@examples(60, 6)
@given(sources())
def test_a_batch_of_inputs_gives_what_its_features_give(backend, source):
    features = source.features(INTEGERS)
    p = Pipeline()
    for name in [source.pick(list(features)), *features][: source.count(7, 1)]:
        x = p.inputs.get(name) or p.input(name, max_len=source.pick([None, 40]))
        cut = p.cutoff(p.modulo(x, 5), source.count(3))
        p.output(f"out{len(p.outputs)}", source.pick([x, cut.kept, cut.dropped, cut.to_dense()]))
    expected = kernels.run(p, dict(features), optimize=False)
    assert contents(kernels.run(p, features)) == contents(expected)
