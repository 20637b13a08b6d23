"""A client's bearer token, kept out of the pickles that end up in checkpoints."""

import os
import secrets
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from weakref import WeakValueDictionary

from jagtree.core.errors import InvalidArgumentError, UnauthenticatedError
from jagtree.core.wire.tokens import check_token, first_token

_REREAD_SECONDS = 1.0


class Token:
    """Only multiprocessing's own pickler, which feeds the caller's workers, gets the secret.

    Any other pickle holds a random handle, which finds the token again in this process alone.
    """

    def __init__(self, secret: str | None, handle: str | None = None) -> None:
        self._secret = None if secret is None else check_token("token", secret)
        self._handle = handle or secrets.token_hex(16)
        _by_handle.setdefault(self._handle, self)

    def read(self) -> str:
        if self._secret is None:
            raise UnauthenticatedError(
                "this client comes from a pickle, which never holds a token: make it anew, or give "
                "token_file= to clients that are saved or sent to other machines"
            )
        return self._secret

    def __reduce__(self) -> tuple[object, ...]:
        return _find, (self._handle,)


_by_handle: WeakValueDictionary[str, Token] = WeakValueDictionary()


def _find(handle: str) -> Token:
    return _by_handle.get(handle) or Token(None, handle)


ForkingPickler.register(Token, lambda token: (Token, (token._secret, token._handle)))


class TokenFile:
    """The first token in a file, which may be replaced at any time. It pickles as its path."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._secret, self._expires = Path(path).absolute(), "", 0.0

    def read(self) -> str:
        if (now := time.monotonic()) >= self._expires:
            try:
                self._secret = first_token(self._path)
            except (OSError, InvalidArgumentError):
                if not self._secret:  # else it may be half written, and the last one serves
                    # The error quotes nothing, as what was given may be a token and not its path.
                    raise InvalidArgumentError(
                        "token_file is not the path of a readable file with a token on a line"
                    ) from None
            self._expires = now + _REREAD_SECONDS
        return self._secret

    def __reduce__(self) -> tuple[object, ...]:
        return TokenFile, (str(self._path),)
