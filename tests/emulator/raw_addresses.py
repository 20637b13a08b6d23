"""Memory that a kernel reads through addresses passed as integers."""

import numpy as np
import torch

from tests.emulator import memory

LARGEST_TABLE = 1 << 16  # elements; a larger tensor is taken to be data


def allocations_named_by(arguments, device):
    """Those that an integer argument, or a word of a small int64 tensor, points into."""
    words = [np.array([a for a in arguments if type(a) is int and 0 < a < 2**63], np.int64)]
    for a in arguments:
        if isinstance(a, torch.Tensor) and a.dtype == torch.int64 and a.numel() <= LARGEST_TABLE:
            with memory.unobserved():
                words.append(torch._C.TensorBase.numpy(a).ravel())
    words = np.sort(np.concatenate(words))
    live = [a for ref in memory.LIVE.valuerefs() if (a := ref()) and a.device == device]
    bounds = np.searchsorted(words, [(a.start, a.start + a.size) for a in live])
    return [a for a, (first, last) in zip(live, bounds.tolist()) if first < last]
