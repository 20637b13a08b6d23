"""The limit on open files, of which each connection takes one."""

import logging
import resource

log = logging.getLogger(__name__)

_WANTED, _FEW = 1 << 20, 10_000
_RESERVED = 128  # for the store, the metrics and gRPC itself


def most_connections() -> int:
    """Raises the soft limit, which is often 1,024, as far as the process may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _WANTED if hard == resource.RLIM_INFINITY else min(hard, _WANTED)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
    most = max(limit - _RESERVED, limit // 2)
    if most < _FEW:
        log.warning("the hard limit on open files leaves room for only %d connections", most)
    return most
