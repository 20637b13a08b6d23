"""Runs a serving process, from its first signal handler to its exit status."""

import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from jagtree.core.errors import JagtreeError
from jagtree.server.process import listening, logs
from jagtree.server.process.stopping import Stop
from jagtree.server.settings import Settings
from jagtree.server.sizing import summary

log = logging.getLogger(__name__)


def launch(settings: Settings) -> NoReturn:
    run_process(settings.log_format, partial(_serve, settings))


def run_process(log_format: str, main: Callable[[Stop], None]) -> NoReturn:
    stop, status = Stop(), 1
    logs.configure(log_format)
    try:
        main(stop)
        if stop.fault:
            raise stop.fault
        status = 0
    except (JagtreeError, OSError) as error:
        log.critical("%s", error)
    except Exception:
        log.critical("the server failed", exc_info=True)
    # A thread may be stuck in a compiler or on a failed GPU, where a normal exit would hang.
    sys.stdout.flush()
    logging.shutdown()
    os._exit(status)


def _serve(settings: Settings, stop: Stop) -> None:
    # Imported late: a supervisor needs no kernels, and a refused address should not wait for them.
    with listening.claim_address(settings) as address:
        log.info("limits: %s", summary(settings))
        if settings.workers > 1:
            from jagtree.server.process.supervisor import supervise

            supervise(settings, address, stop)
        else:
            from jagtree.server.process.server import serve

            serve(settings, stop)
