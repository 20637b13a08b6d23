"""One of several workers. Its supervisor runs this module with SETTINGS and SOCKET."""

import sys
import threading
from dataclasses import replace
from functools import partial

from jagtree.server.process.launch import run_process
from jagtree.server.process.stopping import Stop
from jagtree.server.settings import Settings


def _work(settings: Settings, broker_socket: int, stop: Stop) -> None:
    threading.Thread(target=_stop_with_supervisor, args=(stop,), daemon=True).start()
    # Imported late, so that logging is configured before gRPC loads.
    from jagtree.kernels.jit.parallel import get_threads, set_threads
    from jagtree.server.catalog.shared_trees import SharedCopies
    from jagtree.server.process.server import serve

    set_threads(max(get_threads() // settings.workers, 1))
    share = max(settings.limits.bytes_in_flight // settings.workers, 1)
    settings = replace(settings, limits=replace(settings.limits, bytes_in_flight=share))
    serve(settings, stop, SharedCopies(broker_socket))


def _stop_with_supervisor(stop: Stop) -> None:
    """Standard input is a pipe from the supervisor, which closes even if that is killed."""
    sys.stdin.buffer.read()
    stop.request()


if __name__ == "__main__":
    _settings = Settings.from_json(sys.argv[1])
    run_process(_settings.log_format, partial(_work, _settings, int(sys.argv[2])))
