"""Random inputs: large on a GPU, and tiny under the interpreter."""

from functools import cache

import numpy as np
import torch

from jagtree.core.offsets import offsets_of
from jagtree.core.ragged import Ragged
from jagtree.core.tree import Tree
from jagtree.kernels.gpu.launch import INTERPRETED

DEEP = [0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 17, 19, 22, 30, 200]
dice = np.random.default_rng(0)  # a failure must happen again


def sized(on_gpu, interpreted):
    return interpreted if INTERPRETED else on_gpu


def heavy_tailed(rows, longest):
    """Log-normal lengths, whose mean is about a quarter of the longest."""
    lengths = np.minimum(dice.lognormal(np.log(longest / 6), 1, rows).astype(np.int64), longest)
    lengths[dice.integers(rows)] = longest
    return lengths


def one_giant(rows, longest):
    lengths = dice.poisson(2, rows)
    lengths[rows // 2] = longest
    return lengths


def numbers(dtype, *shape, below=100):
    """A CPU tensor: normal floats, or integers from 0."""
    dtype = getattr(torch, dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.promote_types(dtype, torch.float32)).to(dtype)
    return torch.randint(2 if dtype == torch.bool else below, shape).to(dtype)


def ragged(lengths, dtype="int64", *item, weights=None, below=100):
    offsets = offsets_of(lengths)
    values = numbers(dtype, int(offsets[-1]), *item, below=below)
    return Ragged(values, offsets, weights and numbers(weights, len(values)))


@cache
def binary_tree(layers, spacing=1):
    """With a `spacing`, node ids must be looked up."""
    nodes, leaves = np.arange(2 ** (layers + 1) - 1), 2**layers
    return Tree.from_parents(nodes * spacing, (nodes - 1) // 2, nodes[:leaves], nodes[-leaves:])


def uneven_tree(nodes):
    """Any fan-out, leaves on any layer, and 64-bit ids in no order."""
    parents = np.append(-1, dice.integers(np.arange(1, nodes) // 8 + 1))
    leaves = np.setdiff1d(np.arange(nodes), parents)
    return Tree.from_parents(dice.permutation(nodes) << 33, parents, np.arange(len(leaves)), leaves)


def moved(argument, move):
    """The argument with `move` applied to each tensor in it."""
    if isinstance(argument, Ragged):
        offsets = [move(level) for level in argument.offsets]  # so the host keeps no copy
        weights = None if argument.weights is None else move(argument.weights)
        return Ragged(move(argument.values), offsets, weights)
    if isinstance(argument, dict):
        return {name: moved(each, move) for name, each in argument.items()}
    if isinstance(argument, list | tuple):
        return [moved(each, move) for each in argument]
    return move(argument) if isinstance(argument, torch.Tensor) else argument
