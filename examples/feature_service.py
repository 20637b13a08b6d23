"""An online feature service: one user against their candidates, in one call per request.

The requests are made up.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from jagtree.client import AsyncRaggedClient, Pipeline, Ragged

HISTORY, BUCKETS = 50, 2**20
REQUESTS, AT_ONCE = 400, 8
WORDS = ["comedy", "drama", "noir", "western", "anime", "documentary"]


def feature_pipeline():
    """Training code builds this, runs it with `jagtree.kernels.run`, and saves it."""
    p = Pipeline()
    clicks = p.input("clicks", dtype="int64")  # one row: the user's
    tags = p.input("tags", dtype="string", max_len=8)  # a row per candidate
    prices = p.input("prices", dense=True, shape=[None])
    recent = p.cutoff(clicks, keep=HISTORY, drop="left").kept
    latest = p.cutoff(clicks, keep=5, drop="left").kept
    p.output("history", p.to_dense(recent, pad="left"))
    p.output(
        "click_x_tag", p.cross(latest, p.hash_strings(tags), rows="broadcast", buckets=BUCKETS)
    )
    p.output("price_band", p.bucketize(prices, [5, 10, 20, 50]))
    return p


class FeatureService:
    """Needs only the client. One instance serves any number of requests at once."""

    def __init__(self, ops, pipeline_path):
        self.ops, self.pipeline = ops, Pipeline.load(pipeline_path)

    async def features(self, clicks, candidates):
        inputs = {
            "clicks": Ragged.from_lists([clicks], dtype="int64"),
            "tags": Ragged.from_lists([each["tags"] for each in candidates], dtype="string"),
            "prices": [each["price"] for each in candidates],
        }
        return await self.ops.run(self.pipeline, inputs)


def made_up_request(rng):
    clicks = [rng.randrange(1, 10**6) for _ in range(rng.randrange(1, 120))]
    candidates = [
        {"tags": rng.sample(WORDS, rng.randrange(1, 4)), "price": rng.uniform(1, 80)}
        for _ in range(100)
    ]
    return clicks, candidates


async def serve_requests(address, pipeline_path):
    rng, seconds = random.Random(0), []
    requests = [made_up_request(rng) for _ in range(REQUESTS)]
    async with AsyncRaggedClient(address, timeout=5) as ops:
        service = FeatureService(ops, pipeline_path)
        features = await service.features(*requests[0])
        print("history:    ", features["history"].shape)
        print("click_x_tag:", features["click_x_tag"])
        print("price_band: ", features["price_band"][:10], "...")

        async def caller(share):
            for request in share:
                start = time.perf_counter()
                await service.features(*request)
                seconds.append(time.perf_counter() - start)

        await asyncio.gather(*[caller(requests[n::AT_ONCE]) for n in range(AT_ONCE)])
    median = statistics.median(seconds)
    print(f"{len(seconds)} requests, {AT_ONCE} at once: median {median * 1e3:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", nargs="?", help="of a server; by default it starts its own")
    address = parser.parse_args().address
    with ExitStack() as stack:
        if address is None:
            from jagtree.server.local import LocalServer

            address = stack.enter_context(LocalServer()).address
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "features.json"
        feature_pipeline().save(path)
        asyncio.run(serve_requests(address, path))


if __name__ == "__main__":
    main()
