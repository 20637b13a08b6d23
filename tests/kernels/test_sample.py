"""What `sample` returns, whichever negatives it happens to draw."""

import multiprocessing
import random
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError, TooLargeError, UnknownIdError
from jagtree.core.tree import Tree
from jagtree.kernels import sample
from tests.kernels.effort import scaled
from tests.kernels.sample_tables import (
    ITEM_IDS,
    NODE_IDS,
    Tables,
    assert_layout,
    layered_tree,
    paddle_demo,
    random_tables,
)

SMALL = Tables([[1, 2], [3, 4, 5], [6, 7, 8, 9]], {0: [1, 3, 6], 1: [1, 3, 7], 2: [2, 5]})


@pytest.fixture
def threads():
    before = kernels.get_threads()
    yield kernels.set_threads
    kernels.set_threads(before)


@pytest.mark.parametrize("item_ids", ITEM_IDS)
@pytest.mark.parametrize("node_ids", NODE_IDS)
def test_layout_on_random_trees(backend, node_ids, item_ids):
    for trial in range(scaled(30, 1)):
        seed = f"{node_ids} {item_ids} {trial}"
        dice, tables = random.Random(seed), random_tables(seed, node_ids, item_ids)
        counts = [dice.randrange(len(layer)) for layer in tables.layers]
        absent = "absent" if item_ids == "strings" else -7
        items = dice.choices([*tables.paths, absent], k=dice.randint(1, scaled(70, 40)))
        layers = dice.choice([None, dice.sample(range(len(counts)), dice.randint(1, len(counts)))])
        fits = node_ids not in ("sparse 64-bit", "up to the limit")
        positive, dtype = dice.random() < 0.7, dice.choice(["int64", "int32"][: 1 + fits])
        batch = sample(
            tables.tree(), items, counts, positive, dtype, seed=trial, unknown="mask", layers=layers
        )
        assert_layout(batch, tables, items, counts, positive, layers)
        assert (batch.nodes.dtype, batch.labels.dtype, batch.mask.dtype) == (dtype, dtype, bool)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
@pytest.mark.parametrize("items", [[2, 0], [[2], [0]]])
def test_items_are_flat_or_a_column_and_results_are_of_their_kind(backend, kind, items):
    batch = sample(SMALL.tree(), kind(items), [0, 0, 3], seed=0)
    assert_layout(batch, SMALL, [2, 0], [0, 0, 3])
    for array in (batch.nodes, batch.labels, batch.mask):
        assert type(array) is (torch.Tensor if kind is torch.tensor else np.ndarray)
        array[0, 0] = 0
        assert array[1, 0] == 1  # rows share no memory


@pytest.mark.parametrize("items", [[], np.zeros((0, 1), np.int32), torch.zeros(0, dtype=int)])
def test_no_items(backend, items):
    assert_layout(sample(SMALL.tree(), items, 1), SMALL, [], [1, 1, 1])


def test_no_columns(backend):
    assert_layout(sample(SMALL.tree(), [0, 2], 0, False), SMALL, [0, 2], [0, 0, 0], False)


def test_one_number_takes_all_that_a_small_layer_has(backend):
    assert_layout(sample(SMALL.tree(), [0, 1, 2], 2, seed=0), SMALL, [0, 1, 2], [1, 2, 2])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_many_rows_through_even_and_uneven_layers(everywhere, dtype):
    """Parents are worked out in some of these layers, and looked up in the others."""
    fan_outs = [[4], [1], [2], [3], [1, 3], [2], [0, 4], [4]]  # for each node above, in turn
    ids, layers, paths, growing = iter(range(1, 2000)), [], [], [[]]
    for turns in fan_outs:
        paths += [path for path, children in zip(growing, cycle(turns)) if not children]
        growing = [[*path, next(ids)] for path, n in zip(growing, cycle(turns)) for _ in range(n)]
        layers.append([path[-1] for path in growing])
    tables = Tables(layers, dict(enumerate(paths + growing)))
    tree, counts = tables.tree(), [3, 0, 7, 8, 9, 15, 16, 27]
    assert tree.fan_out_bits.tolist() == [2, 0, 1, -1, -1, 1, -1, 2]
    items = random.Random(1).choices([*tables.paths, -1], k=scaled(600, 33))
    batch = sample(tree, items, counts, True, dtype, seed=1, unknown="mask")
    assert_layout(batch, tables, items, counts)


def test_a_one_node_layer(backend):
    tables = Tables([[5], [6, 7]], {0: [5, 6], 1: [5, 7]})
    assert sample(tables.tree(), [0, 1], 4).nodes.tolist() == [[5, 6, 7], [5, 7, 6]]


@pytest.mark.parametrize("spared", [0, 1])
def test_nearly_a_whole_layer(backend, spared):
    size = scaled(1_000_003, 300)  # a million would never end if the time were quadratic
    nodes = sample(layered_tree(size), [0, size - 1], [size - 1 - spared], seed=3).nodes
    assert nodes[:, 0].tolist() == [1, size]
    for row in nodes:
        times = np.bincount(row, minlength=size + 1)
        assert (times[0], times.max(), len(times)) == (0, 1, size + 1)


def test_chosen_layers_are_drawn_as_in_the_whole_sample(backend):
    tree, items = layered_tree(40, 90, 500), np.arange(20)
    whole, part = sample(tree, items, 5, seed=1), sample(tree, items, 5, seed=1, layers=[2, 0])
    assert part.layers == (0, 2)
    np.testing.assert_array_equal(part.nodes, whole.nodes[:, whole.column_layers != 1])
    np.testing.assert_array_equal(part.layer(2).nodes, whole.nodes[:, 12:])


def test_the_deepest_tree():
    layers = [[2 * depth + 1, 2 * depth + 2] for depth in range(255)]
    tables = Tables(layers, {0: [left for left, _ in layers], 1: [2]})
    assert_layout(sample(tables.tree(), [0, 1], 1), tables, [0, 1], [1] * 255)


@pytest.mark.parametrize("extreme", [2**31, -(2**31) - 1])
def test_int32_is_refused_when_an_id_does_not_fit(extreme):
    tree = Tables([[1, extreme]], {0: [1]}).tree()
    with pytest.raises(InvalidArgumentError, match=f'"int32".* node id {extreme}$'):
        sample(tree, [0], 0, dtype="int32")


def test_int32_holds_its_extremes(backend):
    low, high = -(2**31), 2**31 - 1
    tables = Tables([[low, low + 1], [high - 1, high]], {0: [low + 1, high - 1]}, padding=2**40)
    nodes = sample(tables.tree(), [0], 1, dtype="int32").nodes
    assert nodes.tolist() == [[low + 1, low, high - 1, high]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"negatives": [1, 1]},
            "has 2 counts; expected 3, one per layer. The layer sizes are [2, 3",
        ),
        ({"negatives": [0, 1, 1, 1]}, "start with a 0 for the root"),
        ({"negatives": [1, 3, 1]}, "negatives[1] is 3; expected 0 to 2"),
        ({"negatives": [2, 0, 0]}, "The layer sizes are [2, 3, 4]"),
        ({"negatives": [1, 1, -1]}, "negatives[2] is -1"),
        ({"negatives": -1}, "negatives is -1"),
        ({"negatives": 1.5}, "negatives"),
        ({"negatives": [[1, 1, 1]]}, "negatives has shape (1, 3)"),
        ({"items": [[0, 1]]}, "items has shape (1, 2); expected [n] or [n, 1]"),
        ({"items": 0}, "items has shape ()"),
        ({"items": [0.5]}, "items has dtype float"),
        ({"items": ["0"]}, "items holds strings; this tree's item ids are integers"),
        ({"dtype": "float32"}, "dtype is 'float32'"),
        ({"output_positive": "yes"}, "output_positive is 'yes'"),
        ({"unknown": "skip"}, "unknown is 'skip'"),
        ({"layers": [3]}, "layers is 3"),
        ({"layers": [1, 1]}, "expected distinct layers"),
        ({"layers": []}, "layers is []"),
        ({"seed": 2**64}, f"seed is {2**64}"),
        ({"rank": -1}, "rank is -1"),
        ({"step": -1}, "step is -1"),
        ({"step": ()}, "step has 0 parts"),
        ({"first_row": -1}, "first_row is -1"),
        ({"tree": "movies"}, "tree is of type str"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InvalidArgumentError, match=re.escape(message)):
        sample(**{"tree": SMALL.tree(), "items": [0], "negatives": 1} | arguments)


@pytest.mark.parametrize(
    ("known", "item"),
    [([0, 1], 2), ([0, 1], -1), ([5, 9], 7), ([5, 9], 2**63 - 1), (["a", "abc"], "ab")],
)
def test_an_unknown_item_is_named(known, item):
    tree = Tables([[1, 2]], dict(zip(known, [[1], [2]]))).tree()
    with pytest.raises(UnknownIdError, match=rf'items\[1\] is {item!r}.*unknown="mask"'):
        sample(tree, [known[0], item], 1)


@pytest.mark.parametrize("at", [0, 4, 8])
@pytest.mark.parametrize(("known", "item"), [([0, 1], 2), ([5, 9], 7), (["a", "abc"], "ab")])
def test_an_unknown_item_is_noticed_by_whichever_thread_meets_it(everywhere, known, item, at):
    tree, items = Tables([[1, 2]], dict(zip(known, [[1], [2]]))).tree(), [known[0]] * 9
    items[at] = item
    with pytest.raises(UnknownIdError, match=rf"items\[{at}\]"):
        sample(tree, items, 1)


def test_sampling_keeps_no_tree_alive():
    tree = layered_tree(4, 50)
    sample(tree, [0], 1)
    watched = weakref.ref(tree)
    del tree
    assert watched() is None


def test_a_result_larger_than_the_machine_is_refused():
    with pytest.raises(TooLargeError):
        sample(layered_tree(2**20), np.zeros(2**22, np.int64), 2**20 - 1)


def test_sparse_ids_are_valid_and_a_node_of_the_wrong_layer_is_not(backend):
    tables = Tables([[900, 17], [10**12, 4]], {0: [900, 4], 1: [17, 10**12]})
    assert sample(tables.tree(), [0], 1).nodes.tolist() == [[900, 17, 4, 10**12]]
    with pytest.raises(InvalidArgumentError, match="expected a node of layer 1"):
        tables._replace(paths={0: [900, 17]}).tree()


def test_node_zero_and_item_zero_are_real(backend):
    batch = sample(Tables([[0, 1]], {0: [0], 1: [1]}, padding=-1).tree(), [0, 1], 1)
    assert batch.nodes.tolist() == [[0, 1], [1, 0]]
    assert batch.mask.all()


def test_paddles_demo_tree(backend):
    tables = paddle_demo()
    tree = Tree.from_tables(tables.travel, np.concatenate(tables.layers), tables.offsets)
    items = list(tables.paths)
    assert sample(tree, items, 0).nodes.tolist() == tables.travel
    assert sample(tree, [12], 0).mask.tolist() == [[True, True, True, False]]
    assert_layout(sample(tree, items, [1, 3, 6, 11], seed=0), tables, items, [1, 3, 6, 11])


@pytest.mark.parametrize("spacing", [1, 3], ids=["consecutive ids", "looked-up ids"])
def test_any_back_end_draws_what_numba_draws_a_piece_at_a_time(backend, spacing):
    dense = layered_tree(3, 6, 70, 1025, 2**17 + 9)
    tree = Tree.from_parents(
        dense.node_ids * spacing, dense.parents, dense.item_ids, dense.item_leaves
    )
    items, counts = np.arange(37) * 3001, [2, 3, 9, 40, 270]
    keys = {"seed": 2**64 - 1, "rank": 3, "step": (2, 2**40)}
    whole = sample(tree, items, counts, first_row=2**33, **keys).nodes
    with kernels.backend("auto"):
        for start, stop in ((0, 1), (1, 34), (34, 37)):
            piece = sample(
                tree, items[start:stop], counts, True, "int32", first_row=2**33 + start, **keys
            )
            np.testing.assert_array_equal(piece.nodes, whole[start:stop])


def test_what_the_draw_is_keyed_on():
    tree = layered_tree(10_000)

    def draw(**keys):
        return tuple(sample(tree, [0], 8, **keys).nodes[0])

    assert draw(seed=0) == draw(seed=0, rank=0)
    assert draw(seed=0, step=0) == draw(seed=0, step=(0,))
    assert draw(seed=-1) == draw(seed=2**64 - 1)
    steps = [1, 2**32, (0, 0), (0, 1), (1, 0)]
    others = [{"seed": 1}, {"seed": 2**32}, {"rank": 1}, {"first_row": 1}, {"first_row": 2**32}]
    others += [{}, {"seed": None}, {"seed": None}, *({"step": step} for step in steps)]
    assert len({draw(**{"seed": 0} | keys) for keys in others}) == len(others)


def test_by_default_batches_and_ranks_draw_apart(monkeypatch):
    tree = layered_tree(10_000)

    def first_row(items, **keys):
        return tuple(sample(tree, items, 8, seed=7, **keys).nodes[0])

    assert len({first_row([0, other]) for other in range(50)}) == 50
    expected = first_row([0], rank=3)
    assert first_row([0]) != expected
    monkeypatch.setenv("RANK", "3")
    assert first_row([0]) == expected


def _enough_for_threads():
    return sample(layered_tree(50, 5000), np.arange(60_001) % 5000, 20, seed=5).nodes


def test_threads_and_concurrent_calls_change_nothing(threads):
    threads(1)
    alone = _enough_for_threads()
    for count in (2, 7):
        threads(count)
        np.testing.assert_array_equal(_enough_for_threads(), alone)
    with ThreadPoolExecutor(4) as pool:
        for call in [pool.submit(_enough_for_threads) for _ in range(4)]:
            np.testing.assert_array_equal(call.result(), alone)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_draws_the_same(threads):
    threads(3)
    in_parent = _enough_for_threads()
    with multiprocessing.get_context("fork").Pool(1) as child:
        np.testing.assert_array_equal(child.apply_async(_enough_for_threads).get(60), in_parent)


def _unseeded():
    return tuple(sample(layered_tree(10_000), [0], 8).nodes[0])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_without_a_seed_forked_children_draw_differently():
    draws = set()
    for _ in range(2):
        with multiprocessing.get_context("fork").Pool(1) as child:
            draws.add(child.apply_async(_unseeded).get(60))
    assert len(draws | {_unseeded()}) == 3
