"""Uses each part of the client once, with nothing else installed. Usage: ADDRESS"""

import asyncio
import sys

import numpy as np

from jagtree.client import (
    AsyncRaggedClient,
    Pipeline,
    Ragged,
    RaggedClient,
    TDMClient,
    UnknownIdError,
)


def main(address):
    ops, clicks = RaggedClient(address), Ragged.from_lists([[1001, 2, 3], [4], []])
    assert ops.cutoff(clicks, 2, "left").to_dense(-1).tolist() == [[2, 3], [4, -1], [-1, -1]]
    assert ops.cross(clicks[:1], Ragged.from_lists([[1]])).values[0] == -7808879811642834040
    assert ops.hash_strings(["a"]).tolist() == [510903276987443985]
    assert (ops.modulo(np.arange(3_000_000), 7) == np.arange(3_000_000) % 7).all()

    p = Pipeline()
    p.output("band", p.bucketize(p.input("clicks"), [2.5, 100]))
    bands = AsyncRaggedClient(address).run(Pipeline.from_json(p.to_json()), {"clicks": clicks})
    assert asyncio.run(bands)["band"].to_lists() == [[2, 0, 1], [1], []]

    tdm = TDMClient(address, "shallow")
    assert tdm.sample([2], 1).mask.tolist() == [[True, True, False, False]]
    assert tdm.tree().version == tdm.version
    try:
        tdm.sample([3], 1)
    except UnknownIdError:
        return
    raise AssertionError("an unknown item was sampled")


if __name__ == "__main__":
    main(sys.argv[1])
