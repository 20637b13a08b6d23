"""The primitives on a GPU, in Triton. They take tensors and fill the first of them."""
