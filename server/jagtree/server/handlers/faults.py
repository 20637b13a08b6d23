"""Decides what an unexpected exception means: for its call, and for the process."""

import logging
import sys
from collections.abc import Callable

from jagtree.core.arrays import Device
from jagtree.core.errors import DeviceError, JagtreeError, OverloadedError, UnavailableError

log = logging.getLogger(__name__)


class Faults:
    def __init__(self, gpu: Device, shut_down: Callable[[JagtreeError], None]) -> None:
        self._gpu, self._shut_down = gpu, shut_down

    def answer(self, method: str, error: Exception) -> JagtreeError:
        """What the caller is told. Only the log gets the details."""
        facts = {"method": method}
        if _is_out_of_memory(error):
            log.warning("a call ran out of memory: %s", error, extra=facts)
            return OverloadedError("the server ran out of memory for this call")
        log.error("a call failed", exc_info=error, extra=facts)
        if self._has_lost_gpu():
            self._shut_down(DeviceError(f"{self._gpu} failed, and only a new process can use it"))
            return UnavailableError("the server's GPU failed")
        return JagtreeError("the server has a fault; its log has the details")

    def _has_lost_gpu(self) -> bool:
        """After a fatal CUDA error every later operation fails too, which is how to detect one."""
        if self._gpu is None:
            return False
        try:
            sys.modules["torch"].zeros(1, device=self._gpu).item()
        except Exception as error:
            return not _is_out_of_memory(error)
        return False


def _is_out_of_memory(error: Exception) -> bool:
    """Python, torch and CUDA each have a class or words of their own for it."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    phrases = ("out of memory", "can't allocate memory", "can't start new thread")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
