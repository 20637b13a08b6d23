"""RaggedBatch to and from the real KeyedJaggedTensor."""

import pytest
import torch

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.kernels import Ragged, RaggedBatch

torchrec = pytest.importorskip("torchrec", reason="needs torchrec, from the peers' environment")


def jagged_lists(kjt):
    return {name: [row.tolist() for row in x.to_dense()] for name, x in kjt.to_dict().items()}


@pytest.mark.parametrize("strides", [{}, {"stride_per_key_per_rank": [[1], [3]]}])
@pytest.mark.parametrize("weights", [None, torch.rand(6)])
def test_a_round_trip_shares_values_and_weights(strides, weights):
    lengths = torch.tensor([2, 0, 1, 3], dtype=torch.int32)
    kjt = torchrec.KeyedJaggedTensor(["a", "b"], torch.arange(6), weights, lengths, **strides)
    batch = RaggedBatch.from_kjt(kjt)
    back = batch.to_kjt()
    assert (
        {name: x.to_lists() for name, x in batch.items()} == jagged_lists(kjt) == jagged_lists(back)
    )
    assert back.values() is kjt.values()
    assert back.weights_or_none() is weights
    assert (back.stride_per_key(), back.offsets().dtype) == (kjt.stride_per_key(), torch.int32)


def test_a_cut_batch_feeds_an_embedding_bag_collection():
    features = {"a": Ragged.from_lists([[1, 2, 3], []]), "b": Ragged.from_lists([[4], [5, 6]])}
    kjt = kernels.cutoff(features, {"a": 2, "b": 1}, drop="left").kept.to_kjt()
    table = torchrec.EmbeddingBagConfig(8, 2, name="ids", feature_names=["a", "b"])
    bags = torchrec.EmbeddingBagCollection([table])
    rows, pooled = bags.embedding_bags["ids"].weight, bags(kjt)
    torch.testing.assert_close(pooled["a"], torch.stack([rows[2] + rows[3], torch.zeros(2)]))
    torch.testing.assert_close(pooled["b"], rows[[4, 6]])


def test_a_deduplicated_batch_keeps_every_example():
    inverse = ["b", "a"], torch.tensor([[0, 0, 0, 0], [1, 0, 1, 2]])
    kjt = torchrec.KeyedJaggedTensor(
        ["a", "b"],
        torch.arange(6),
        torch.rand(6),
        torch.tensor([2, 0, 1, 3]),
        stride_per_key_per_rank=[[3], [1]],
        inverse_indices=inverse,
    )
    table = torchrec.EmbeddingBagConfig(8, 2, name="ids", feature_names=["a", "b"])
    bags = torchrec.EmbeddingBagCollection([table], is_weighted=True)
    after = kernels.cutoff(RaggedBatch.from_kjt(kjt), 5).kept.to_kjt()
    torch.testing.assert_close(bags(after).values(), bags(kjt).values())


def test_a_batch_of_no_rows():
    back = RaggedBatch.from_kjt(RaggedBatch(["a", "b"], [], [0]).to_kjt())
    assert {name: x.to_lists() for name, x in back.items()} == {"a": [], "b": []}


def test_a_batch_of_lists_has_no_kjt():
    with pytest.raises(InvalidArgumentError, match="the batch has 2 levels; expected 1"):
        RaggedBatch(["a"], [1], [[0, 1], [0, 1]]).to_kjt()
