"""What each compiler pass does, seen in the checks and launches of a run and in `explain`."""

import gc
from textwrap import dedent

import numpy as np
import pytest

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ragged import Features, layout
from jagtree.kernels import Pipeline, Ragged, RaggedBatch
from jagtree.kernels.compiler import steps
from jagtree.kernels.compiler.plan import Plan
from jagtree.kernels.context import Context
from tests import oracles
from tests.kernels.cases import contents

NAMES = [f"f{index}" for index in range(100)]
OFFSETS = np.array([0, 3, 3, 4])
COLUMNS = {name: np.arange(4) + 10 * index for index, name in enumerate(NAMES)}
KEPT = {name: [[v[1], v[2]], [], [v[3]]] for name, v in COLUMNS.items()}
X = Ragged(np.arange(4), OFFSETS)


@pytest.fixture
def events(backend, monkeypatch):
    """Every check of offsets and every launch of a primitive, in order."""
    log = []

    def record(owner, name, event):
        original = getattr(owner, name)

        def recorded(first, *args, **options):
            if event != "check" or not first.startswith("downloaded"):  # a result, from a GPU
                log.append(event)
            return original(first, *args, **options)

        monkeypatch.setattr(owner, name, recorded)

    record(layout, "check_level", "check")
    for name in ("copy_rows", "move_halves", "gather_rows", "cross", "modulo", "bucketize"):
        record(Context.for_caller(None).backend, name, name)
    return log


def lists(results):
    return {name: x.to_lists() for name, x in results.items()}


def test_100_features_from_make_ragged_are_checked_once_and_cut_in_one_launch(events):
    p = Pipeline()
    offsets = p.input("offsets", dense=True)
    for name in NAMES:
        p.output(name, p.cutoff(p.make_ragged(p.input(name, dense=True), offsets), 2, "left").kept)
    inputs = COLUMNS | {"offsets": OFFSETS}
    assert lists(kernels.run(p, inputs)) == KEPT
    assert events == ["check", "copy_rows"]
    events.clear()
    assert lists(kernels.run(p, inputs, optimize=False)) == KEPT
    assert events == ["check", "copy_rows"] * 100


def test_100_features_from_with_values_are_checked_once_and_cut_in_one_launch(events):
    first = Ragged(COLUMNS["f0"], OFFSETS)
    features = {name: first.with_values(values) for name, values in COLUMNS.items()}
    p = Pipeline()
    for name, cut in p.cutoff({name: p.input(name) for name in NAMES}, 2, "left").items():
        p.output(name, cut.kept)
    assert lists(kernels.run(p, features)) == KEPT
    assert events == ["check", "copy_rows"]
    assert lists(kernels.cutoff(features, 2, "left").kept) == KEPT
    assert events == ["check", "copy_rows", "copy_rows"]


def test_features_go_in_one_launch_per_value_type(events):
    features = {n: X.with_values(v.astype("i8" if v[0] % 20 else "f4")) for n, v in COLUMNS.items()}
    assert lists(kernels.cutoff(features, 2, "left").kept) == KEPT
    assert kernels.to_dense(features, 1)["f1"].tolist() == [[10], [0], [13]]
    assert events == ["copy_rows"] * 4
    assert kernels.cutoff(features, 1, "left").to_dense()["f1"].tolist() == [[12], [0], [13]]
    assert events == ["copy_rows"] * 8


def test_like_ops_on_a_batch_become_one_launch_each(events):
    batch = RaggedBatch.from_features({name: X.with_values(v) for name, v in COLUMNS.items()})
    p = Pipeline()
    table = p.input("table", dense=True)
    for index, name in enumerate(NAMES):
        x = p.input(name)
        ids = p.bucketize(p.modulo(p.cross(x, x), 10), [5])
        p.output(name, p.tile(ids, table, 1 + index % 3))
    out = kernels.run(p, {**batch, "table": np.array([7, 8])})
    assert events == ["cross", "modulo", "bucketize", "copy_rows", "gather_rows"]
    [[(id_, _)]] = oracles.cross([[(23, 1)]], [[(23, 1)]])
    assert out["f2"][1:].tolist() == [[0, 0, 0], [7 + (oracles.modulo(id_, 10) >= 5), 0, 0]]


@pytest.mark.parametrize("items", [[1, 2, 3], [[1], [], [2, 3]], ["a", "", "bc"]])
def test_part_of_a_batch_is_worked_on_without_unpacking_it(monkeypatch, items):
    rows = {name: [items[: n % 4]] * (n % 3) + [items] for n, name in enumerate(NAMES)}
    batch = RaggedBatch.from_features({name: Ragged.from_lists(x) for name, x in rows.items()})
    p, chosen = Pipeline(), NAMES[::-7]
    for name in chosen:
        p.output(name, p.cutoff(p.input(name), 2).kept)
    with monkeypatch.context() as patch:
        patch.setattr(RaggedBatch, "_at", None)
        outputs = kernels.run(p, batch)
    levels = batch.packed.levels
    assert lists(outputs) == {name: oracles.cutoff(rows[name], levels, 2)[0] for name in chosen}


@pytest.mark.parametrize("order", [NAMES, NAMES[::-1]], ids=["in order", "reversed"])
def test_a_whole_batch_goes_from_step_to_step_as_it_is(monkeypatch, order):
    batch = RaggedBatch.from_features({name: X.with_values(COLUMNS[name]) for name in order})
    p = Pipeline()
    for name in NAMES:
        p.output(f"{name} out", p.cutoff(p.modulo(p.input(name), 10**6), 2, "left").kept)
    with monkeypatch.context() as patch:
        patch.setattr(RaggedBatch, "_at", None)
        outputs = Plan(p).run(Context(), Features.of(batch))
    assert len(outputs.batches) == 1
    outputs = outputs.to_mapping()
    assert list(lists(outputs).items()) == [(f"{name} out", KEPT[name]) for name in NAMES]


@pytest.mark.parametrize(
    "odd",
    [
        X.with_values(np.arange(4.0)),
        X.with_values(np.arange(8).reshape(4, 2)),
        X.with_values(X.values, np.ones(4)),
        X.with_values(list("abcd")),
        Ragged(X.values, OFFSETS.astype(np.int32)),
        Ragged(X.values, [[0, 3], OFFSETS]),
    ],
)
def test_one_feature_of_another_type_keeps_it(odd):
    for features in ({"a": X, "b": X, "odd": odd}, {"odd": odd, "a": X}):
        alone = {name: kernels.cutoff(x, 2).kept for name, x in features.items()}
        assert contents(kernels.cutoff(features, 2).kept) == contents(alone)


def test_large_operands_are_not_stacked(events, monkeypatch):
    p = Pipeline()
    for name in "ab":
        p.output(name, p.modulo(p.input(name), 3))
    monkeypatch.setattr(steps, "_MAX_STACKED_BYTES", 100)
    assert lists(kernels.run(p, {"a": X, "b": X}))["b"] == [[0, 1, 2], [], [0]]
    assert events == ["modulo"] * 2


def sources_on_one_offsets(*bounds):
    p = Pipeline()
    p.output("before", p.modulo(p.input("x"), 2))
    offsets, values = p.input("offsets", dense=True), p.input("values", dense=True)
    for index, each in enumerate(bounds):
        p.output(str(index), p.to_dense(p.make_ragged(values, offsets, **each)))
    return p, {"x": X, "offsets": OFFSETS, "values": X.values}


def test_the_check_of_an_input_comes_before_any_work(events):
    p, inputs = sources_on_one_offsets({}, {"max_len": 5})
    with pytest.raises(
        InvalidArgumentError, match=r"%4 \(make_ragged\) and 1 more.*never decrease"
    ):
        kernels.run(p, inputs | {"offsets": [0, 3, 2, 4]})
    assert events == ["check"]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ([{"max_len": 9}, {"max_len": 2}, {}], "row 0 has 3 items; max_len is 2"),
        ([{"min_len": 0}, {}, {"min_len": 1}], "row 1 has 0 items; min_len is 1"),
    ],
)
def test_the_strictest_bounds_win(bounds, message, optimize):
    with pytest.raises(InvalidArgumentError, match=message):
        kernels.run(*sources_on_one_offsets(*bounds), optimize=optimize)


def test_merging_checks_changes_no_width():
    out = kernels.run(*sources_on_one_offsets({"max_len": 9}, {"max_len": 4}, {}))
    assert [out[name].shape for name in "012"] == [(3, 9), (3, 4), (3, 3)]


def test_a_width_is_fixed_when_the_graph_is_built():
    p = Pipeline()
    p.output("dense", p.to_dense(p.input("x")))
    assert kernels.run(p, {"x": Ragged(X.values, OFFSETS, max_len=9)})["dense"].shape == (3, 3)


def test_each_source_is_held_to_the_shared_offsets():
    p = Pipeline()
    offsets = p.input("offsets", dense=True)
    for name in "ab":
        p.output(name, p.make_ragged(p.input(name, dense=True), offsets))
    with pytest.raises(InvalidArgumentError, match=r"%4 \(make_ragged\): values has 3 items"):
        kernels.run(p, {"offsets": OFFSETS, "a": X.values, "b": X.values[:3]})


def test_offsets_made_in_the_graph_are_checked_once_where_they_are(events):
    p = Pipeline()
    offsets = p.modulo(p.input("offsets", dense=True), 10)
    for name in "ab":
        p.output(name, p.make_ragged(p.input(name, dense=True), offsets))
    out = kernels.run(p, {"offsets": OFFSETS + 10, "a": X.values, "b": X.values})
    assert (out["b"].to_lists(), events) == (X.to_lists(), ["modulo", "check"])


@pytest.mark.parametrize("used", [True, False])
@pytest.mark.parametrize("inputs", [{"x": X}, RaggedBatch.from_features({"w": X[1:], "x": X})])
def test_an_input_is_checked_even_if_unused_or_passed_straight_out(used, inputs):
    p = Pipeline()
    x = p.input("x", max_len=2)
    p.output("out", x if used else p.modulo([1], 2))
    with pytest.raises(InvalidArgumentError, match="input 'x': row 0 has 3 items; max_len is 2"):
        kernels.run(p, inputs)


def test_an_unused_make_ragged_is_still_checked():
    p = Pipeline()
    p.make_ragged(p.input("values", dense=True), p.input("offsets", dense=True))
    with pytest.raises(InvalidArgumentError, match="values has 1 items; expected 4"):
        kernels.run(p, {"values": [1], "offsets": OFFSETS})


def test_repeats_are_merged_and_unused_nodes_dropped(events):
    p = Pipeline()
    x = p.input("x", dense=True)
    for name in "ab":
        p.output(name, p.bucketize(p.modulo(x, 3), np.array([1, 2])))
    p.bucketize(p.modulo(x, 4), [0])
    out = kernels.run(p, {"x": X.values})
    assert (out["b"].tolist(), events) == ([0, 1, 2, 0], ["modulo", "bucketize"])


def test_fills_that_only_compare_equal_are_not_merged():
    p = Pipeline()
    x = p.input("x")
    p.output("plus", p.to_dense(x, 1, 0.0))
    p.output("minus", p.to_dense(x, 1, -0.0))
    out = kernels.run(p, {"x": Ragged.from_lists([[]], dtype="float32")})
    assert [np.signbit(each).item() for each in out.values()] == [False, True]


@pytest.mark.parametrize(("also", "copies"), [(None, 1), ("kept", 2), ("dropped", 2)])
def test_a_cutoff_that_only_feeds_to_dense_is_part_of_that_copy(events, also, copies):
    p = Pipeline()
    cut = p.cutoff(p.input("x"), 2, drop="left")
    p.output("dense", p.to_dense(cut.kept, 1, -1))
    if also:
        p.output(also, getattr(cut, also))
    assert kernels.run(p, {"x": X})["dense"].tolist() == [[1], [-1], [3]]
    assert events == ["copy_rows"] * copies


def test_an_error_in_a_group_names_its_own_node_and_row():
    p = Pipeline()
    for name in "ab":
        p.output(name, p.tile(p.input(name), np.ones(4), 2))
    with pytest.raises(InvalidArgumentError, match=r"^node %3 \(tile\): x.values\[1\] is 9"):
        kernels.run(p, {"a": X, "b": Ragged([0, 9], [0, 2])})


FLOATS, WORDS = X.with_values(np.ones(4, np.float32)), X.with_values(list("abcd"))
# How each of two fused nodes is built, then good inputs for the first and bad ones for the second.
FAILING_GROUPS = {
    "strings to_dense": (lambda p, x, k: p.to_dense(x, 2), X, WORDS, 1),
    "a fill that does not fit": (lambda p, x, k: p.to_dense(x, 2, 0.5), FLOATS, X, 1),
    "widths": (lambda p, x, k: p.to_dense(x, [2]), X, Ragged.from_lists([[[1]]]), 1),
    "a negative keep": (lambda p, x, k: p.cutoff(x, k).kept, X, X, [1, -1, 1]),
    "too few keeps": (lambda p, x, k: p.cutoff(x, k).kept, X, X, [1, 1]),
    "float indices": (lambda p, x, k: p.tile(x, np.ones(4), 2), X, FLOATS, 1),
    "float ids": (lambda p, x, k: p.modulo(x, 2), X, FLOATS, 1),
    "a cross of floats": (lambda p, x, k: p.cross(x, x), X, FLOATS, 1),
    "too few values": (lambda p, x, k: p.make_ragged(k, p.inputs["a"]), X, X, [1, 1]),
}


@pytest.mark.parametrize("case", FAILING_GROUPS)
def test_a_fused_step_fails_once_and_as_its_node_would_alone(monkeypatch, case):
    build, good, bad, numbers = FAILING_GROUPS[case]
    p, ran = Pipeline(), []
    for name in "ab":
        p.output(name, build(p, p.input(name), p.input(f"{name} numbers", dense=True)))
    inputs = {
        "a": good,
        "a numbers": [1] * (4 if "values" in case else 3),
        "b": bad,
        "b numbers": numbers,
    }
    assert "together" in kernels.explain(p)
    with pytest.raises(InvalidArgumentError, match=r"^node %5 ") as alone:
        kernels.run(p, inputs, optimize=False)

    execute = steps.execute
    monkeypatch.setattr(steps, "execute", lambda op, on: ran.append(op.op_name) or execute(op, on))
    with pytest.raises(InvalidArgumentError) as fused:
        kernels.run(p, inputs)
    assert str(fused.value) == str(alone.value)
    assert ran.count(p.nodes[-1].op_name) <= 1


def test_grouped_crosses_never_pair_rows_of_different_features():
    p = Pipeline()
    a, b = p.input("a"), p.input("b")
    p.output("ab", p.cross(a, b))
    p.output("ba", p.cross(b, a))
    with pytest.raises(InvalidArgumentError, match=r"%2 \(cross\): x has 3 rows and y has 2"):
        kernels.run(p, {"a": X, "b": X[1:]})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": X}, r"input 'x' is missing; got \['y'\]"),
        ({"x": [1]}, "input 'x': it is of type list; expected a Ragged"),
        ({"x": X}, "input 'x': its dtype and the declared one differ: 'int64' and 'int32'"),
        (RaggedBatch(["x"], [1], [[0, 1], [0, 1]]), "input 'x': it has 2 levels; expected 1"),
    ],
)
def test_inputs_are_held_to_their_declarations(given, message):
    p = Pipeline()
    p.input("x", "int32", levels=1)
    with pytest.raises(InvalidArgumentError, match=message):
        kernels.run(p, given)


def test_a_pipeline_that_grows_is_compiled_again():
    p = Pipeline()
    p.output("x", p.input("x"))
    assert list(kernels.run(p, {"x": X})) == ["x"]
    p.output("odd", p.modulo(p.inputs["x"], 2))
    assert kernels.run(p, {"x": X})["odd"].values.tolist() == [0, 1, 0, 1]


def test_explain():
    p = Pipeline()
    offsets = p.input("offsets", dense=True)
    for name, most in ("a", 9), ("b", 5):
        x = p.make_ragged(p.input(name, dense=True), offsets, max_len=most)
        p.output(name, p.cutoff(x, 2, drop="left").to_dense())
    p.bucketize(x, [1, 2])
    assert kernels.explain(p) == dedent(
        """\
        As written, 7 steps:
          %0 = input(name='offsets', dense=True)
          %1 = input(name='a', dense=True)
          %2 = make_ragged(values=%1, offsets=%0, max_len=9)
          %3 = cutoff(x=%2, keep=2, drop='left')
          %4 = to_dense(x=%3.kept, widths=(2,))
          %5 = input(name='b', dense=True)
          %6 = make_ragged(values=%5, offsets=%0, max_len=5)
          %7 = cutoff(x=%6, keep=2, drop='left')
          %8 = to_dense(x=%7.kept, widths=(2,))
          %9 = bucketize(x=%6, bounds=<int64 [2]>)
          output 'a' = %4
          output 'b' = %8

        Compiled, 4 steps:
          %0 = input(name='offsets', dense=True)
          %1 = input(name='a', dense=True)
          %5 = input(name='b', dense=True)
          %10 = check_offsets(offsets=%0, max_len=5)
          %2 = make_ragged(values=%1, offsets=%10, max_len=9)
          %6 = make_ragged(values=%5, offsets=%10, max_len=5)
          2 x cut_to_dense, together:
            %4 = cut_to_dense(x=%2, keep=2, cut_drop='left', widths=(2,))
            %8 = cut_to_dense(x=%6, keep=2, cut_drop='left', widths=(2,))
          output 'a' = %4
          output 'b' = %8"""
    )


def test_a_run_leaves_nothing_for_the_garbage_collector():
    """A reference cycle would keep every result alive, and each run would fault in new memory."""
    p, inputs = Pipeline(), {"a": X, "b": X}
    kept = [p.cutoff(p.input(name), 2).kept for name in inputs]
    p.output("crossed", p.to_dense(p.cross(*kept)))
    kernels.run(p, inputs)
    gc.collect()
    gc.disable()
    try:
        kernels.run(p, inputs)
        assert gc.collect() == 0
    finally:
        gc.enable()
