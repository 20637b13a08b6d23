"""Forks again and again while calls are in flight. Needs only the client. Usage: ADDRESS FORKS"""

import multiprocessing
import sys
import threading

from jagtree.client import Ragged, RaggedClient, TDMClient


def main(address, forks):
    tdm, ops = TDMClient(address, "binary", seed=7), RaggedClient(address)
    stop, forking = threading.Event(), multiprocessing.get_context("fork")
    draws = forking.SimpleQueue()

    def keep_calling(rows):
        while not stop.is_set():
            tdm.sample([1] * rows, 40)

    def child():
        assert ops.cutoff(Ragged.from_lists([[1, 2, 3]]), 2).kept.to_lists() == [[1, 2]]
        draws.put(tuple(tdm.sample([1], 6).nodes[0].tolist()))

    callers = [threading.Thread(target=keep_calling, args=(rows,)) for rows in (1, 3000)]
    for caller in callers:
        caller.start()
    try:
        for _ in range(forks):
            process = forking.Process(target=child)
            process.start()
            process.join(60)
            process.kill()
            assert process.exitcode == 0, process.exitcode
        assert all(caller.is_alive() for caller in callers)
    finally:
        stop.set()
    print(len({draws.get() for _ in range(forks)}), "distinct draws")
    assert not {"torch", "numba", "triton"} & sys.modules.keys()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
