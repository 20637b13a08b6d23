"""ancestors, children, attributes, search and choose_layers, against a tree of plain dicts."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torch.utils.data import DataLoader

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError, UnknownIdError
from jagtree.kernels import Ragged
from jagtree.trees import Tree, build_by_category

NUMBERINGS = {
    "in order": lambda rng, count: list(range(-3, count - 3)),
    "shuffled": lambda rng, count: rng.sample(range(count), count),
    "with gaps": lambda rng, count: rng.sample(range(count + 9), count),
    "sparse": lambda rng, count: [-(2**63), 2**63 - 1, *rng.sample(range(2**62), count - 2)],
}


class Plain:
    """A random tree of four layers, with shallow leaves, a dead end and uneven families."""

    def __init__(self, numbering="shuffled", strings=False, seed=0):
        rng, above, layer = random.Random(seed), [-1], [0]
        for depth in range(4):
            sizes = [rng.choice([0, 1, 2, 3, 7]) if depth else 5 for _ in layer]
            first = len(above)
            above += [parent for parent, size in zip(layer, sizes) for _ in range(size)]
            layer = range(first, len(above))
        ids = NUMBERINGS[numbering](rng, len(above))
        leaves = [at for at in range(len(above)) if at not in above][1:]
        items = [f"ítem {n}" if strings else 3 * n - 6 for n in range(len(leaves))]
        self.root, self.ids, self.blank = ids[0], ids, "" if strings else 0
        self.parent = {ids[at]: ids[above[at]] for at in range(1, len(ids))}
        self.item = {ids[leaf]: item for leaf, item in zip(leaves, items)}
        self.leaf = {item: node for node, item in self.item.items()}
        self.weight = {node: rng.choice([0, 0.5, 1, 1.004, 30]) for node in ids}
        self.attributes = {
            "word": {node: "é" * rng.randrange(4) for node in ids},
            "count": {node: rng.randrange(1, 100) for node in ids},
            "colour": {node: [rng.randrange(9) / 4, 1.0] for node in ids},
        }
        columns = {name: list(values.values()) for name, values in self.attributes.items()}
        columns["count"] = np.array(columns["count"], np.int16)
        self.tree = Tree.from_parents(
            ids, above, items, leaves, weights=list(self.weight.values()), attributes=columns
        )

    def children(self, node):
        return sorted(child for child, parent in self.parent.items() if parent == node)

    def path(self, node):
        return [] if node == self.root else [*self.path(self.parent[node]), node]

    def beam_search(self, score, beam, k, excluded=()):
        kept, leaves = [self.root], []
        while kept:
            found = [child for node in kept for child in self.children(node)]
            leaves += [n for n in found if n in self.item and self.item[n] not in excluded]
            kept = sorted((n for n in found if n not in self.item), key=score)[::-1][:beam]
        return [self.item[leaf] for leaf in sorted(leaves, key=score)[::-1][:k]]


def padded(values, width, fill):
    return [*values, *[fill] * (width - len(values))]


def hashed_scores(queries, nodes):
    return (nodes % 100_003 * 7919 + queries[:, None] * 104_729) ** 2 % 1_000_003 / 8


def score_of(query):
    return lambda node: (node % 100_003 * 7919 + query * 104_729) ** 2 % 1_000_003 / 8


@pytest.fixture(params=NUMBERINGS, scope="module")
def plain(request):
    return Plain(request.param, strings=request.param == "with gaps")


def test_ancestors_are_the_paths_on_the_same_offsets(plain, backend):
    items, unknown = list(plain.leaf), "?" if plain.blank == "" else 1
    rows = [items[:3], [], [*items[3:], unknown]]
    found = kernels.ancestors(plain.tree, Ragged.from_lists(rows), unknown="mask")
    paths = [[plain.path(plain.leaf.get(item, plain.root)) for item in row] for row in rows]
    assert found.nodes.to_lists() == [[padded(path, 4, 0) for path in row] for row in paths]
    assert found.mask.to_lists() == [
        [padded([True] * len(path), 4, False) for path in row] for row in paths
    ]
    with pytest.raises(UnknownIdError, match=rf"\[{len(items)}\] is .*not in the tree"):
        kernels.ancestors(plain.tree, Ragged.from_lists(rows))


def test_ancestors_of_a_flat_tensor_on_some_layers():
    plain = Plain()
    found = kernels.ancestors(
        plain.tree, torch.tensor(list(plain.leaf)), layers=[3, 1], dtype="int32"
    )
    assert (found.nodes.dtype, found.mask.dtype) == (torch.int32, torch.bool)
    assert found.nodes.tolist() == [padded(plain.path(leaf), 4, 0)[1::2] for leaf in plain.item]


def test_children_of_every_node(plain, everywhere):
    found = kernels.children(plain.tree, plain.ids)
    for row, node in enumerate(plain.ids):
        expected = plain.children(node)
        assert found.nodes[row].tolist() == padded(expected, 7, 0)
        assert found.mask[row].tolist() == padded([True] * len(expected), 7, False)
        assert found.is_leaf[row].tolist() == padded([n in plain.item for n in expected], 7, False)
        items = [plain.item.get(child, plain.blank) for child in expected]
        assert found.items[row].tolist() == padded(items, 7, plain.blank)


def test_children_keep_the_shape_and_kind_of_the_nodes():
    tree = build_by_category(np.arange(8), np.zeros(8, int))
    assert kernels.children(tree, 0).nodes.tolist() == [1, 2]
    found = kernels.children(tree, torch.tensor([[1, 3]] * 3), dtype="int32")
    assert found.nodes.dtype == torch.int32
    assert found.nodes.tolist() == [[[3, 4], [7, 8]]] * 3
    # Item 0 is a leaf like any other.
    assert found.is_leaf[0].tolist() == [[False, False], [True, True]]
    assert found.items[0].tolist() == [[0, 0], [0, 1]]
    assert kernels.children(tree, []).nodes.shape == (0, 0)
    assert kernels.children(tree, [7]).mask.shape == (1, 0)


def test_ids_around_and_between_the_nodes_are_unknown(plain):
    near = {node + step for node in plain.ids for step in (-1, 1)} | {-(2**63), 2**63 - 1, 2**32}
    strangers = sorted(n for n in near - set(plain.ids) if -(2**63) <= n < 2**63)
    found = kernels.children(plain.tree, [*strangers, plain.root], unknown="mask")
    assert found.mask.sum(axis=1).tolist() == [0] * len(strangers) + [5]
    with pytest.raises(UnknownIdError, match=rf"nodes\[0, 1\] is {strangers[0]},"):
        kernels.children(plain.tree, [[plain.root, strangers[0]]])


def test_attributes_keep_their_types(plain):
    found = kernels.attributes(plain.tree, [[*plain.ids, -99]], unknown="mask")
    assert list(found) == ["word", "count", "colour"]
    assert found["count"].dtype == np.int16
    for name, blank in (("word", ""), ("count", 0), ("colour", [0, 0])):
        assert found[name].tolist() == [[*plain.attributes[name].values(), blank]]
    [count] = kernels.attributes(plain.tree, torch.tensor(plain.root), "count").values()
    assert torch.equal(count, torch.tensor(plain.attributes["count"][plain.root]).short())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_keeps_attributes_and_their_version(workers, monkeypatch):
    plain, pinned = Plain(), []
    found = kernels.attributes(plain.tree, plain.ids)
    [loaded] = DataLoader([found], batch_size=None, num_workers=workers)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor) or tensor)
    moved = found.to("cpu", non_blocking=True)
    for each in (loaded, torch.utils.data._utils.pin_memory.pin_memory(loaded), moved):
        assert (type(each), each.version) == (kernels.Attributes, plain.tree.version)
        assert list(map(type, each.values())) == [np.ndarray, torch.Tensor, torch.Tensor]
        for name, values in plain.attributes.items():
            assert each[name].tolist() == list(values.values())
    assert len(pinned) == 2
    assert type(found["count"]) is np.ndarray


def test_a_beam_as_wide_as_the_tree_equals_exhaustive_scoring(plain):
    k = len(plain.item) + 2
    found = kernels.search(plain.tree, hashed_scores, np.arange(6), len(plain.ids), k)
    for query in range(6):
        best = sorted(plain.item, key=score_of(query), reverse=True)
        assert found.items[query].tolist() == padded([plain.item[n] for n in best], k, plain.blank)
        assert found.scores[query].tolist() == padded(list(map(score_of(query), best)), k, -np.inf)
        assert found.mask[query].tolist() == padded([True] * len(best), k, False)


@pytest.mark.parametrize("beam", [1, 2, 5])
def test_a_narrow_beam_with_exclusions(plain, beam):
    rng, items = random.Random(beam), list(plain.leaf)
    exclude = [rng.sample(items, rng.choice([0, 1, len(items) // 2])) for _ in range(20)]
    exclude[0].append("?" if plain.blank == "" else 1)
    found = kernels.search(plain.tree, hashed_scores, np.arange(20), beam, 4, exclude=exclude)
    for query in range(20):
        expected = plain.beam_search(score_of(query), beam, 4, exclude[query])
        assert found.items[query][found.mask[query]].tolist() == expected


def test_search_gives_a_torch_model_real_nodes_of_one_layer():
    plain = Plain()
    table = torch.nn.Embedding(len(plain.ids), 4)

    def score(queries, nodes):
        assert len({len(plain.path(node)) for node in nodes.flatten().tolist()}) == 1
        return (table(nodes) * queries["user"][:, None]).sum(-1).bfloat16()

    found = kernels.search(plain.tree, score, {"user": torch.eye(4)}, 1000, 1)
    assert found.scores.dtype == torch.float32
    assert torch.equal(
        found.scores[:, 0], table.weight[list(plain.item)].amax(0).bfloat16().float()
    )


def test_a_leaf_scored_minus_infinity_is_no_candidate_and_no_queries_find_nothing():
    plain = Plain()
    in_stock = list(plain.leaf)[::3]
    leaves = [plain.leaf[item] for item in in_stock]
    found = kernels.search(
        plain.tree, lambda _, nodes: np.where(np.isin(nodes, leaves), 1.0, -np.inf), [0], 99, 999
    )
    assert sorted(found.items[found.mask].tolist()) == sorted(in_stock)
    assert not found.items[~found.mask].any()
    assert kernels.search(plain.tree, hashed_scores, np.arange(0), 2, 3).items.shape == (0, 3)


def test_choose_layers_keeps_every_layer_with_a_leaf():
    # A chain of eight layers, with one more leaf on layer 2.
    tree = Tree.from_parents(range(10), [*range(-1, 8), 2], [0, 1], [8, 9])
    assert kernels.choose_layers(tree, 0) == [2, 7]
    assert kernels.choose_layers(tree, 1) == list(range(8))
    chosen = kernels.choose_layers(tree, 0.5, seed=1, step=(2, 3))
    assert len(chosen) == 5
    assert chosen == kernels.choose_layers(tree, 0.5, seed=1, step=(2, 3))


@pytest.mark.parametrize(
    ("weighting", "weights"),
    [("uniform", [1] * 4), ("arithmetic", [1, 2, 3, 4]), ("reciprocal", [1 / 4, 1 / 3, 1 / 2, 1])],
)
def test_choose_layers_draws_by_the_weighting(weighting, weights):
    tree, total = Tree.from_parents(range(6), range(-1, 5), [0], [5]), sum(weights)
    seen = Counter(
        tuple(kernels.choose_layers(tree, 0.5, weighting=weighting, seed=0, step=step))
        for step in range(4000)
    )
    chances = Counter()
    for a, b in itertools.permutations(range(4), 2):
        chances[min(a, b), max(a, b), 4] += weights[a] / total * weights[b] / (total - weights[a])
    expected = [4000 * chance for chance in chances.values()]
    assert stats.chisquare([seen[each] for each in chances], expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: kernels.children(t, [0.5]), "nodes has dtype float64"),
        (lambda t: kernels.children(t, ["a"]), "nodes has dtype string"),
        (lambda t: kernels.children(t, [0], unknown="skip"), "unknown is 'skip'"),
        (lambda t: kernels.children("movies", [0]), "expected a Tree"),
        (lambda t: kernels.children(Plain("sparse").tree, [], dtype="int32"), "cannot hold"),
        (lambda t: kernels.ancestors(t, ["a"]), "holds strings"),
        (lambda t: kernels.ancestors(t, [[0, 3], [0, 3]]), "history has shape"),
        (lambda t: kernels.attributes(t, [0], ["size"]), "no attribute 'size'; it has .*'word'"),
        (lambda t: kernels.attributes(t, [0], []), "names is empty"),
        (lambda t: kernels.search(t, hashed_scores, [0], 0, 1), "beam is 0"),
        (lambda t: kernels.search(t, hashed_scores, [0], 1, 0), "k is 0"),
        (lambda t: kernels.search(t, None, [0], 1, 1), "expected a function"),
        (lambda t: kernels.search(t, hashed_scores, 3, 1, 1), "queries is 3"),
        (lambda t: kernels.search(t, lambda _, n: n[0], [0], 1, 1), "score gave shape"),
        (lambda t: kernels.search(t, lambda _, n: n * np.nan, [0], 1, 1), "NaN for node"),
        (lambda t: kernels.search(t, max, [0], 1, 1, exclude=[[], []]), "exclude has 2 rows"),
        (lambda t: kernels.search(t, max, [0], 1, 1, exclude=[["a"]]), "exclude holds strings"),
        (lambda t: kernels.choose_layers(t, 1.5), "remain_ratio is 1.5"),
        (lambda t: kernels.choose_layers(t, 0.5, weighting="deep"), "weighting is 'deep'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call(Plain().tree)
