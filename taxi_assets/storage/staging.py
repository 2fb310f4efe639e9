"""Staging directories. Each is locked while in use, so that a dead process's can be removed."""

import re
import shutil
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from taxi_assets.storage.locks import hold_file_lock, is_lock_abandoned

STAGING_DIRECTORY = ".staging"
NAME_PATTERN = re.compile(r"[0-9a-f]{32}(\.lock)?")  # any other entry belongs to the user


class StagingDirectory:
    """A temporary directory under `parent`, created lazily so that a no-op writes nothing."""

    def __init__(self, parent: Path) -> None:
        self._path = parent / STAGING_DIRECTORY / uuid.uuid4().hex
        self._lock: ExitStack | None = None

    @property
    def path(self) -> Path:
        """The directory, which is locked and created on first access."""
        if not self._lock:
            with ExitStack() as stack:
                lock_path = self._path.with_suffix(".lock")
                stack.callback(_delete_lock_file, lock_path)
                stack.enter_context(hold_file_lock(lock_path, thread_local=False))
                self._path.mkdir()
                self._lock = stack.pop_all()
        return self._path

    def close(self) -> None:
        """Remove the directory and release its lock. Accessing `path` creates it again."""
        if lock := self._lock:
            self._lock = None
            shutil.rmtree(self._path, ignore_errors=True)
            lock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def remove_abandoned_staging(parent: Path) -> None:
    """Remove the staging directories under `parent` that no process has locked."""
    paths = (parent / STAGING_DIRECTORY).glob("*")
    for directory in {path.with_suffix("") for path in paths if NAME_PATTERN.fullmatch(path.name)}:
        if is_lock_abandoned(lock_path := directory.with_suffix(".lock")):
            shutil.rmtree(directory, ignore_errors=True)
            _delete_lock_file(lock_path)


def _delete_lock_file(path: Path) -> None:
    with suppress(OSError):  # already deleted, or open in another process on Windows
        path.unlink()
