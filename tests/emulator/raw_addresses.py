"""Memory that a kernel reads through addresses passed as integers."""

import numpy as np
import torch

from tests.emulator import memory

LARGEST_TABLE = 1 << 20  # elements; a larger tensor is taken to be data


def allocations_named_by(arguments, device):
    """Those that an integer argument, or a word of a small int64 tensor, points into."""
    tensors = [a for a in arguments if isinstance(a, torch.Tensor)]
    tables = [t for t in tensors if t.dtype == torch.int64 and t.numel() <= LARGEST_TABLE]
    words = [np.array([a for a in arguments if type(a) is int and 0 < a < 2**63], np.int64)]
    with memory.unobserved():
        words += [torch._C.TensorBase.numpy(table).ravel() for table in tables]
    words = np.sort(np.concatenate(words))
    # An address may have had a position in the output subtracted from it.
    bias = max((tensor.nbytes for tensor in tensors), default=0)
    live = [a for ref in memory.LIVE.valuerefs() if (a := ref()) and a.device == device]
    bounds = np.searchsorted(words, [(a.start - bias, a.start + a.size) for a in live])
    return [a for a, (first, last) in zip(live, bounds.tolist()) if first < last]
