"""Where the CPU time of a call goes, in the caller and the server together.

It samples every core with `perf`, so it needs the right to do that, and a machine that is idle.
"""

import re
import subprocess
import tempfile
import time
from collections import Counter
from functools import partial
from itertools import cycle

from benchmarks import inputs
from benchmarks.bare_grpc import bare_client
from benchmarks.inputs import random
from benchmarks.suites.transport import payload_bytes
from jagtree import kernels
from jagtree.client import RaggedClient, TDMClient
from jagtree.core.limits import MESSAGE_BYTES
from jagtree.server.local import LocalServer
from jagtree.trees import Store

SECONDS, SAMPLES_PER_SECOND = 4, 2000
PARTS = {  # by library and symbol; the first that matches
    "Linux": r"kallsyms",
    "Copies": r"memcpy|memmove|memset",
    "gRPC": r"cygrpc",
    "Kernels": r"\[JIT\]",
    "Python": r"libpython|^python",
    "Other": r"",
}


def line(work, call):
    call()
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/perf.data"
        record = f"perf record -q -a -e cpu-clock -F {SAMPLES_PER_SECOND} -o".split()
        with subprocess.Popen([*record, data, "sleep", str(SECONDS)]) as perf:
            start, calls = time.perf_counter(), 0
            while perf.poll() is None:
                call()
                calls += 1
            each = (time.perf_counter() - start) / calls
        command = ["perf", "report", "-q", "-n", "-t", "|", "--sort", "comm,dso,sym", "-i", data]
        table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    samples = Counter()
    for row in filter(None, table.splitlines()):
        _, count, thread, place = map(str.strip, row.split("|", 3))
        if thread != "swapper":
            samples[next(part for part in PARTS if re.search(PARTS[part], place))] += int(count)
    seconds = [each, *(samples[part] / SAMPLES_PER_SECOND / SECONDS * each for part in PARTS)]
    return f"| {work} | {' | '.join(f'{1e6 * value:,.0f}' for value in seconds)} |"


def lines(tree, server, bare):
    yield f"| µs a call | Elapsed | {' | '.join(PARTS)} |\n|---|{'--:|' * (1 + len(PARTS))}"
    ops, tdm = RaggedClient(server.address), TDMClient(server.address)
    batches = cycle(random.integers(0, 2**inputs.LAYERS, (65_536, 32)))

    def sample(call):
        return call(next(batches), inputs.NEGATIVES["deep"], dtype="int32")

    yield line("sample, deep, 32 items, in process", partial(sample, partial(kernels.sample, tree)))
    remote = {
        "sample, deep, 32 items": partial(sample, tdm.sample),
        "cross, 32 rows of 8 x 30": partial(
            ops.cross, inputs.ids(inputs.even(32, 8)), inputs.ids(inputs.even(32, 30))
        ),
        "pipeline, 100 features, 32 rows": partial(
            ops.run, inputs.history_pipeline(), inputs.features(32)
        ),
        "cutoff, 8,192 rows of 240 to 200": partial(
            ops.cutoff, inputs.ids(inputs.even(8192, 240)), 200
        ),
    }
    for work, call in remote.items():
        yield line(f"{work}, through gRPC", call)
        sent, received = payload_bytes(server, call)
        form = "pieces" if sent > MESSAGE_BYTES else "one message"
        yield line("bare grpcio, moving the same bytes", bare.movers(sent, received)[form])


def main():
    tree = inputs.full_tree(inputs.heap_ids())
    with tempfile.TemporaryDirectory() as folder:
        Store(folder).publish("tree", tree)
        with LocalServer("--trees", folder, "--device", "cpu") as server, bare_client() as bare:
            print("\n".join(lines(tree, server, bare)))


if __name__ == "__main__":
    main()
