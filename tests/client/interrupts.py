"""Forks that meet Ctrl-C, slow calls and asyncio. Needs only the client. Usage: CASE ADDRESS...

The second address is that of a server that holds a `modulo` by HELD.
"""

import asyncio
import os
import random
import signal
import sys
import threading
import time
from contextlib import suppress

import numpy as np

from jagtree.client import AsyncRaggedClient, InvalidArgumentError, Ragged, RaggedClient

SMALL, LARGE = Ragged.from_lists([[1, 2, 3]]), Ragged(np.arange(1 << 19) << 32, [0, 1 << 19])
WORKS, REFUSES = 0, 3
HELD = 1001


def in_child(client):
    """The exit status of a forked child that makes a call."""
    if not (pid := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(WORKS if client.cutoff(SMALL, 1).kept.to_lists() == [[1]] else 1)
        except InvalidArgumentError:
            os._exit(REFUSES)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def interrupt_in(seconds):
    for number in (signal.SIGALRM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def held_call(address):
    thread = threading.Thread(target=RaggedClient(address, timeout=120).modulo, args=([1], HELD))
    thread.daemon = True
    thread.start()
    sys.stdin.readline()  # the test says when the server has it
    return thread


def interrupted_calls(address):
    ops, dice = RaggedClient(address), random.Random(0)
    ops.cutoff(LARGE, 1)
    for number in range(150):
        with suppress(KeyboardInterrupt):
            interrupt_in(dice.uniform(1e-5, 0.004))
            for _ in range(200):  # Python drops an interrupt that comes during a finalizer
                ops.cutoff(LARGE if number % 3 == 0 else SMALL, 1)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert number % 5 or in_child(ops) == WORKS


def interrupted_fork(address, slow_address):
    ops = RaggedClient(address)
    held_call(slow_address)
    interrupt_in(0.3)
    try:
        if not os.fork():
            with suppress(InvalidArgumentError):
                ops.cutoff(SMALL, 1)
                os._exit(WORKS)
            os._exit(REFUSES)
        time.sleep(30)
    except KeyboardInterrupt:
        assert os.waitstatus_to_exitcode(os.wait()[1]) == REFUSES
        assert ops.cutoff(SMALL, 1).kept.to_lists() == [[1]]
    else:
        raise AssertionError("the interrupt was lost")


def waiting_fork(address, slow_address):
    ops, statuses = RaggedClient(address, timeout=600), []
    held_call(slow_address)
    (forking := threading.Thread(target=lambda: statuses.append(in_child(ops)))).start()
    for _ in range(100):
        ops.cutoff(SMALL, 1)
        time.sleep(0.002)
    assert not statuses
    print("called", flush=True)  # and the test lets the slow call end
    forking.join()
    assert statuses == [WORKS]


def after_asyncio(address):
    ops, awaiting = RaggedClient(address), AsyncRaggedClient(address)

    async def fork_while_open():
        async with awaiting:
            await awaiting.cutoff(SMALL, 1)
            return in_child(ops)

    for _ in range(5):
        assert asyncio.run(fork_while_open()) == REFUSES
        assert in_child(ops) == WORKS


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
