"""Ops that map each value to an id."""

from __future__ import annotations

from typing import overload

from jagtree.core.arrays import Array
from jagtree.core.entry_points import compile_disabled, traceable
from jagtree.core.hints import ArrayLike, HashKind
from jagtree.core.ops import Bucketize, HashStrings, Modulo
from jagtree.core.ragged import Ragged
from jagtree.kernels.context import Context
from jagtree.kernels.cpu import string_hashes
from jagtree.kernels.executor import call, runs
from jagtree.kernels.functions import ids as functions

__all__ = ["bucketize", "hash_strings", "modulo"]


@overload
def hash_strings(x: Ragged, kind: HashKind = ...) -> Ragged: ...
@overload
def hash_strings(x: ArrayLike, kind: HashKind = ...) -> Array: ...
@compile_disabled
def hash_strings(x: Ragged | ArrayLike, kind: HashKind = "murmur") -> object:
    """Each string's 64-bit hash, as int64.

    "murmur" is MurmurHash64A with seed 0, and "farm" is FarmHash Fingerprint64, of the UTF-8.
    """
    return call(HashStrings(x, kind))


@runs(HashStrings)
def _hash_strings(context: Context, op: HashStrings) -> Ragged | Array:
    out = context.host.empty((len(strings := _values(op.x)),), "int64")
    if len(out):
        string_hashes.hash_strings(out, strings, op.kind, context.budget)
    return _like(context, op.x, context.to_caller(out))


@overload
def modulo(x: Ragged, n: int) -> Ragged: ...
@overload
def modulo(x: ArrayLike, n: int) -> Array: ...
@traceable
def modulo(x: Ragged | ArrayLike, n: int) -> object:
    """Each id, read as unsigned 64 bits, modulo `n`: -1 modulo 1000 is 615."""
    return call(Modulo(x, n))


@runs(Modulo)
def _modulo(context: Context, op: Modulo) -> Ragged | Array:
    return _like(context, op.x, functions.modulo(context, _values(op.x), op.n - 1))


@overload
def bucketize(x: Ragged, bounds: ArrayLike) -> Ragged: ...
@overload
def bucketize(x: ArrayLike, bounds: ArrayLike) -> Array: ...
@traceable
def bucketize(x: Ragged | ArrayLike, bounds: ArrayLike) -> object:
    """How many of the ascending `bounds` are at most each value. NaN goes last.

    For floats narrower than float64, the bounds are first rounded to the values' type.
    """
    return call(Bucketize(x, bounds))


@runs(Bucketize)
def _bucketize(context: Context, op: Bucketize) -> Ragged | Array:
    return _like(context, op.x, functions.bucketize(context, _values(op.x), op.bounds))


def _values(x: Ragged | Array) -> Array:
    return x.values if type(x) is Ragged else x


def _like(context: Context, x: Ragged | Array, ids: Array) -> Ragged | Array:
    return context.rows_like(x, ids) if type(x) is Ragged else ids
