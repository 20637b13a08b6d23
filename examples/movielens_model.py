"""A small TDM model: how much a user with this history likes the movies under a node."""

import torch
from torch import nn
from torch.nn import functional

HISTORY = 32
PADDING = 0  # the root's id, which is in no history

_SIZE = 32
_WINDOWS = (1, 4, 12, HISTORY)


class Model(nn.Module):
    def __init__(self, table_size):
        super().__init__()
        # A node's last number is its bias.
        self.nodes = nn.Parameter(0.05 * torch.randn(table_size, _SIZE + 1))
        self.recency = nn.Parameter(torch.zeros(HISTORY))
        self.taste = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(len(_WINDOWS) * _SIZE, 128), nn.GELU(), nn.Linear(128, _SIZE)
        )

    def forward(self, history, nodes):
        """Scores `nodes`, [users, n]. `history` is [users, HISTORY] leaves, padded on the left."""
        is_real = history != PADDING
        past = self._rows(history)[..., :-1] * is_real[..., None]
        means = [past[:, -n:].sum(1) / is_real[:, -n:].sum(1, keepdim=True) for n in _WINDOWS]
        taste = functional.pad(self.taste(torch.cat(means, 1)), (0, 1), value=1)
        # Each node attends to the history, which no single vector per user can stand in for.
        probes = torch.cat([taste[:, None], functional.pad(past, (0, 1))], 1)
        liking, likeness = (probes @ self._rows(nodes).mT).split([1, HISTORY], 1)
        prior = torch.where(is_real, self.recency, -torch.inf)[..., None]
        return liking[:, 0] + ((likeness + prior).softmax(1) * likeness).sum(1)

    def loss(self, history, sample):
        """On each layer, the positive against its negatives."""
        scores = self(history, sample.nodes).masked_fill(~sample.mask, -torch.inf)
        layers = scores.split(sample.column_layers.bincount().tolist(), 1)
        return -sum(layer.log_softmax(1)[:, 0].mean() for layer in layers)

    def move_to(self, reclustered):
        """Leaves keep what they learned. Inner nodes start from the mean of their leaves."""
        missing = reclustered.tree.info().table_size - len(self.nodes)
        table = functional.pad(self.nodes.detach(), (0, 0, 0, missing))
        table[torch.tensor(reclustered.reset_ids)] = torch.tensor(reclustered.embeddings).float()
        self.nodes = nn.Parameter(table)

    def _rows(self, ids):
        return self.nodes.index_select(0, ids.flatten()).unflatten(0, ids.shape)
