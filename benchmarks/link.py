"""A training loop's wait for `sample` over a link with 1 ms of delay each way."""

import statistics
import subprocess
import tempfile
import time
from contextlib import closing

from benchmarks import inputs, report
from jagtree.client import TDMClient
from jagtree.trees import Store
from tests.chaos.network import Host, require_own_network
from tests.server.running import COMMAND

DELAY_SECONDS, STEP_SECONDS, STEPS = 0.001, 0.02, 200
OPTIONS = {"negatives": inputs.NEGATIVES["deep"], "dtype": "int32"}


def median_wait(samples):
    """Between them the model takes its step, on a GPU as it were."""
    waits = []
    for _ in range(STEPS):
        start = time.perf_counter()
        next(samples)
        waits.append(time.perf_counter() - start)
        time.sleep(STEP_SECONDS)
    return report.amount(statistics.median(waits), "s")


def print_waits(tdm):
    for count in (32, 1024):
        batches = inputs.random.integers(0, 2**inputs.LAYERS, (STEPS, count))
        plain = median_wait(tdm.sample(items, **OPTIONS) for items in batches)
        prefetched = median_wait(tdm.prefetch(batches, **OPTIONS))
        print(f"{count:,} items: sample {plain}, prefetch {prefetched}")


def main():
    require_own_network()
    with closing(Host(0)) as host, tempfile.TemporaryDirectory() as folder:
        Store(folder).publish("tree", inputs.full_tree(inputs.heap_ids()))
        host.set_delay(DELAY_SECONDS)
        address = f"{host.ip}:50051"
        flags = f"--trees {folder} --listen {address} --insecure --metrics off --device cpu"
        command = [*host.prefix, *COMMAND, "serve", *flags.split()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                server.stdout.readline()
                print_waits(TDMClient(address))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
