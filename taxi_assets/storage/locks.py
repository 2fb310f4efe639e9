"""Inter-process file locks. Windows cannot delete a lock file while it is held."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from taxi_assets.errors import TaxiError

UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def hold_file_lock(path: Path, **options: Any) -> Iterator[None]:
    """Hold the lock at `path`, creating its directory. `options` are those of `FileLock`.

    Raises:
        TaxiError: If the file system does not support locks.
    """
    from filelock import FileLock  # slow to import, and readers do not lock

    lock = FileLock(path, **options)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise
        raise TaxiError(
            f"Cannot lock {path}: its file system does not support locks ({error.strerror}). "
            "Use a directory on a local disk, or mount the share with locking enabled."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_lock_abandoned(path: Path) -> bool:
    """Return whether no running process holds the lock at `path`."""
    from filelock import Timeout

    try:
        with hold_file_lock(path, timeout=0):
            return True
    except Timeout:
        return False
