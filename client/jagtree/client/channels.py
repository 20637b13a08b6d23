"""The channels that a client's calls share, and how they get rid of a replica that hangs.

gRPC pings a replica that stays silent during a call, and drops it if no answer comes. A new
channel sends calls only to the replicas that complete a handshake, so the pool then starts afresh.
"""

import math
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from jagtree.client import forks, headroom
from jagtree.client.call import RetryState
from jagtree.client.connection import LONGEST_PING_MS, Connection
from jagtree.core.errors import UnavailableError

_RESOLVE_SECONDS = 30  # for the names in a list; gRPC looks after a single one
_NEAR_SECONDS, _RENEWAL_SECONDS = 1, 5
_UNANSWERED = re.compile("ping timeout|keepalive (watchdog )?timeout|Connection timed out")


class PooledChannel:
    """A channel, and so one connection to each replica."""

    def __init__(self, channel: Any) -> None:
        self.channel, self.calls, self.generation = channel, 0, forks.generation
        self._methods: dict[tuple[str, bool, bool], Any] = {}
        forks.channels.add(self)
        forks.keep_grpc_running()

    def start(self, connection: Connection, retry: RetryState[Any]) -> Any:
        call = retry.call
        if call.payload.size + call.reply_bytes >= headroom.WORTH_BYTES:
            headroom.keep()
        key = _, in_pieces, sends_pieces = (call.rpc.name, call.in_pieces, call.sends_pieces)
        if (method := self._methods.get(key)) is None:
            # On the wire one message is a stream of one, and this way needs no thread to send it.
            shape = "_".join("stream" if many else "unary" for many in (sends_pieces, in_pieces))
            method = self._methods[key] = getattr(self.channel, shape)(call.rpc.path(in_pieces))
        return method(call.frames(), timeout=retry.timeout, metadata=connection.metadata())


Retire = Callable[[list[PooledChannel]], None]
"""Gets the channels that a pool drops, whose calls may still run."""


class ChannelPool:
    """The channels of one process and, for asyncio, one event loop. Busy clients have several."""

    def __init__(self, api: ModuleType, owner: object, ping_ms: int, retire: Retire) -> None:
        self.owner, self.channels = owner, list[PooledChannel]()
        self._api, self._target, self._found, self._resolve_at = api, "", "", 0.0
        self._ping_ms = self._usual_ping_ms = ping_ms
        self._last_quick, self._next_renewal, self._retire = -math.inf, 0.0, retire
        self._lock, self._resolving = threading.Lock(), threading.Lock()

    def acquire(self, connection: Connection) -> PooledChannel:
        """The least busy one. The caller hands it to `release`."""
        if time.monotonic() >= self._resolve_at:
            self._resolve(connection)
        with self._lock:
            if (found := self._found) != self._target:
                self._retire(self.channels)
                self._target, self.channels = found, []
            for pooled in self.channels:
                if not pooled.calls:
                    break
            else:
                if len(self.channels) < connection.connections:
                    channel = connection.open(self._api, self._target, self._ping_ms)
                    self.channels.append(PooledChannel(channel))
                pooled = min(self.channels, key=lambda pooled: pooled.calls)
            pooled.calls += 1
            return pooled

    def release(self, pooled: PooledChannel) -> None:
        with self._lock:
            pooled.calls -= 1

    def renew(self, pooled: PooledChannel, ping_ms: int | None = None) -> None:
        """Drops every channel, unless `pooled` is gone already."""
        with self._lock:
            if pooled in self.channels:
                self._retire(self.channels)
                self.channels, self._ping_ms = [], ping_ms or self._ping_ms

    def note_success(self, pooled: PooledChannel, retry: RetryState[Any]) -> None:
        """A quick call shows that some replica is near enough for the usual pings."""
        if 1000 * retry.elapsed < self._usual_ping_ms / 2:
            self._last_quick = time.monotonic()
            if self._ping_ms > self._usual_ping_ms:
                self.renew(pooled, self._usual_ping_ms)

    def note_failure(self, pooled: PooledChannel, retry: RetryState[Any], failure: Any) -> None:
        """Pings get more time if it may be the link that is slow, and no one replica."""
        status, longer = failure.code().name, min(4 * self._usual_ping_ms, LONGEST_PING_MS)
        may_be_far = (now := time.monotonic()) - self._last_quick > _NEAR_SECONDS
        if status == "UNAVAILABLE" and _UNANSWERED.search(failure.details() or ""):
            retry.silences += 1
            self.renew(pooled, self._ping_ms * (2 if may_be_far and retry.silences > 1 else 1))
        elif status == "DEADLINE_EXCEEDED" and may_be_far and self._ping_ms < longer:
            self.renew(pooled, longer)
        elif status == "DEADLINE_EXCEEDED" and now > self._next_renewal:
            # gRPC may hold a ping back for a second after the last one. The pause between these
            # renewals spares an overloaded server a storm of handshakes.
            self._next_renewal = now + _RENEWAL_SECONDS
            self.renew(pooled)
        with self._lock:  # so that a retry reaches another worker
            self.channels = self.channels[1:] + self.channels[:1]
        if self._resolve_at < math.inf:
            self._resolve_at = min(self._resolve_at, now + 1)

    def _resolve(self, connection: Connection) -> None:
        """Only the first look-up is waited for, as a name server may hang."""
        if not self._found:
            self._found = connection.target()
        elif self._resolving.acquire(blocking=False):
            threading.Thread(target=self._resolve_again, args=(connection,), daemon=True).start()
        self._resolve_at = time.monotonic() + _RESOLVE_SECONDS if connection.is_list else math.inf

    def _resolve_again(self, connection: Connection) -> None:
        with suppress(UnavailableError):
            self._found = connection.target()
        self._resolving.release()
