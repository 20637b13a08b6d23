"""Every error jagtree raises. The library and the clients raise the same classes."""

from typing import ClassVar


class JagtreeError(Exception):
    """`status` names the gRPC status; `retryable` says whether the same call may yet succeed."""

    status: ClassVar[str] = "INTERNAL"
    retryable: ClassVar[bool] = False


class InvalidArgumentError(JagtreeError, ValueError):
    """An argument, or a file that was handed in, is malformed."""

    status = "INVALID_ARGUMENT"


class UnknownIdError(InvalidArgumentError):
    """An item or node is not in the tree."""


class NotFoundError(JagtreeError, LookupError):
    """No tree has this name, or the tree has no such version."""

    status = "NOT_FOUND"


class UnknownPlanError(JagtreeError):
    """The server has no pipeline with this hash; clients answer by sending the graph."""

    status = "FAILED_PRECONDITION"


class CorruptTreeError(JagtreeError):
    """A stored tree is damaged."""

    status = "DATA_LOSS"


class NewerFormatError(JagtreeError):
    """A stored tree is whole, but a later release wrote it."""

    status = "FAILED_PRECONDITION"


class TooLargeError(JagtreeError):
    """A request or its result is over a limit, and will be on every try."""

    status = "RESOURCE_EXHAUSTED"


class OverloadedError(JagtreeError):
    """The server has no room for the call just now."""

    status = "RESOURCE_EXHAUSTED"
    retryable = True


class UnavailableError(JagtreeError, ConnectionError):
    """No server answered."""

    status = "UNAVAILABLE"
    retryable = True


class DeadlineExceededError(JagtreeError, TimeoutError):
    """The call did not finish within its timeout."""

    status = "DEADLINE_EXCEEDED"


class CancelledError(JagtreeError):
    """The caller gave the call up."""

    status = "CANCELLED"


class UnauthenticatedError(JagtreeError):
    """The server wants a token, and got none or a wrong one."""

    status = "UNAUTHENTICATED"


class UnimplementedError(JagtreeError):
    """The server has no such method: it may be of an earlier release."""

    status = "UNIMPLEMENTED"


class DeviceError(JagtreeError):
    """The device that was asked for cannot be used."""

    status = "FAILED_PRECONDITION"


def short_repr(value: object, limit: int = 80) -> str:
    """`repr(value)`, truncated, since a value that a message quotes may be huge."""
    text = repr(value[: limit + 1] if isinstance(value, str | bytes | list | tuple) else value)
    return text if len(text) <= limit else text[:limit] + "..."


def printable(text: str) -> str:
    """With control characters escaped, for a log or a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class error_prefix:
    """A context manager that puts `where` before the message of any JagtreeError."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, JagtreeError):
            raise type(error)(f"{self._where}: {error}") from None
