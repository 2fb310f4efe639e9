"""User-facing errors. Each message gives the cause and the fix, and needs no traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

DISK_FULL_MESSAGE = "The disk is full. Free some space (raw files may be deleted), and retry."


class TaxiError(Exception):
    """Base class of the errors that the user can fix."""


class InvalidFileError(TaxiError):
    """An input file is unusable, and a retry fails until the file changes."""


class UnreachableError(TaxiError):
    """A source or an object store did not respond, so its contents are unknown."""


class DigestMismatchError(TaxiError):
    """A stored file differs from its manifest entry."""


@contextmanager
def prefix_file_errors(file_name: str) -> Iterator[None]:
    """Prepend `file_name` to an InvalidFileError's predicate, such as "has no rows"."""
    try:
        yield
    except InvalidFileError as error:
        raise InvalidFileError(f"{file_name} {str(error).rstrip('.')}.") from None


def format_error(error: TaxiError | OSError) -> str:
    """Return the message to show the user for `error`."""
    if isinstance(error, TaxiError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DISK_FULL_MESSAGE
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
