"""Python imports this as it starts, in a process that was given `child_env()`."""

import atexit
import os
import sys

from tests import emulator


@atexit.register
def log_hazards():
    print(f"hazards: {emulator.take_hazards()}", file=sys.stderr, flush=True)


def log_and_exit(status, exit_now=os._exit):
    log_hazards()
    exit_now(status)


emulator.install()
os._exit = log_and_exit  # a server leaves this way, which skips atexit
