"""Fills Numba's cache by starting a real server, so that it holds just what a start compiles."""

from jagtree.server.local import LocalServer

LocalServer("--device", "cpu").stop()
