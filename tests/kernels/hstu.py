"""An HSTU-style block, as a user writes one, and the same block in plain torch, row by row."""

import torch
from torch import nn

from jagtree import kernels
from jagtree.kernels import Ragged

WIDTH, LONGEST, PREFIX = 8, 12, 1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.matrices, self.bias = nn.Linear(WIDTH, WIDTH * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, history, offsets, targets, target_lengths, user):
        left = Ragged(history, offsets, max_len=LONGEST)
        right = Ragged.from_lengths(targets, target_lengths)
        joined = kernels.concat(left, right, prefix=PREFIX)
        mixed = kernels.bmm_add(joined, self.matrices(user).view(-1, WIDTH, WIDTH), self.bias(user))
        seen, scored = kernels.split(mixed.with_values(mixed.values.tanh()), left, prefix=PREFIX)
        return kernels.to_dense(seen, LONGEST, pad="left"), scored.values

    def by_rows(self, history, offsets, targets, target_lengths, user):
        dense, scored = [], []
        rows = zip(history.split(offsets.diff().tolist()), targets.split(target_lengths.tolist()))
        for (left, right), own in zip(rows, user):
            joined = torch.cat([right[:PREFIX], left, right[PREFIX:]])
            mixed = (joined @ self.matrices(own).view(WIDTH, WIDTH) + self.bias(own)).tanh()
            seen = mixed[PREFIX : PREFIX + len(left)]
            dense.append(nn.functional.pad(seen, (0, 0, LONGEST - len(seen), 0)))
            scored += mixed[:PREFIX], mixed[PREFIX + len(left) :]
        return torch.stack(dense), torch.cat(scored)


def inputs(history_lengths, target_lengths, device="cpu"):
    dice = torch.Generator().manual_seed(sum(history_lengths))
    sizes = sum(history_lengths), sum(target_lengths), len(history_lengths)
    history, targets, user = (torch.randn(size, WIDTH, generator=dice) for size in sizes)
    offsets = torch.tensor([0, *history_lengths]).cumsum(0)
    given = history, offsets, targets, torch.tensor(target_lengths, dtype=torch.int32), user
    return tuple(each.to(device).requires_grad_(each.is_floating_point()) for each in given)


def step(model, given, parameters):
    """The outputs, and every gradient."""
    dense, scored = model(*given)
    leaves = [each for each in (*given, *parameters) if each.requires_grad]
    return dense, scored, *torch.autograd.grad(dense.square().sum() + scored.sum(), leaves)


def replayed_step(model, captured_on, replayed_on):
    """What `step` gives when a CUDA graph of it is replayed on other inputs of the same sizes."""
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = step(model, captured_on, model.parameters())
    with torch.no_grad():
        for static, new in zip(captured_on, replayed_on):
            static.copy_(new)
    graph.replay()
    return found


def expected(*lengths):
    block = Block()
    return step(block.by_rows, inputs(*lengths), block.parameters())


BATCHES = [([3, 0, 5], [2, 1, 3]), ([12, 1, 0, 7, 2], [1, 4, 2, 2, 5]), ([4, 2], [6, 1])]
