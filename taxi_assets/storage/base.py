"""The storage protocol, limited to the operations that an object store supports."""

import hashlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

import xxhash


class FileStat(NamedTuple):
    """A file's size in bytes, and a token (mtime or ETag) that changes with its content."""

    size: int
    change_token: str


class Storage(Protocol):
    """A directory or an S3 prefix. Paths are relative and use "/". Writes are atomic."""

    location: str

    @property
    def local_directory(self) -> Path:
        """The local directory for staged files, locks and run history."""

    def exists(self) -> bool:
        """Return whether the directory or prefix exists."""

    def list_files(self, directory: str) -> dict[str, FileStat]:
        """List the files under `directory` recursively, keyed by path."""

    def list_entries(self, prefix: str) -> dict[str, FileStat | None]:
        """List the paths that start with `prefix` and have no "/" after it.

        Each value is the result of `stat_file`, and therefore None for a directory.
        """

    def stat_file(self, path: str) -> FileStat | None:
        """Return the size and change token of a source file, or None if it does not exist.

        Unlike the token from `list_files`, this one detects a replacement that preserves mtime.
        """

    def read(self, path: str) -> bytes | None:
        """Return the content of `path`, or None if it does not exist."""

    def read_many(self, paths: list[str]) -> list[bytes | None]:
        """Return the result of `read` for each of `paths`, in order."""

    def compute_digest(self, path: str) -> str | None:
        """Return the digest of the content of `path`, or None if it does not exist."""

    def copy_to(self, path: str, target: Path) -> None:
        """Copy `path` to the local file `target`."""

    def get_local_path(self, path: str, staging: Path) -> Path:
        """Return the file itself, or a copy in the directory `staging`. Do not modify it."""

    def write(self, path: str, content: bytes, staging: Path, private: bool = False) -> None:
        """Write `content` to `path` durably. If `private` is true, only the owner may read it."""

    def flush(self, staged_file: Path, evict: bool = False) -> None:
        """Write `staged_file` to disk now, so that `put` does not wait for that. Optional.

        If `evict` is true, also drop it from the page cache, whose pages the next file can reuse.
        """

    def put(self, staged_file: Path, path: str, digest: str) -> str:
        """Publish `staged_file`, whose digest is `digest`, at `path`.

        Returns:
            The new change token, or "" if the file may be that of a concurrent writer.
        """

    def link(self, origin: str, change_token: str, path: str, digest: str, staging: Path) -> str:
        """Hard-link or copy `origin`, which should have `change_token` and `digest`, to `path`.

        Returns:
            The change token of `path`, or "" if its content may differ from `digest`.
        """

    def sync_directories(self, paths: Iterable[str]) -> None:
        """Make the preceding `put`, `link` and `delete` calls on `paths` survive a power loss."""

    def delete(self, paths: list[str]) -> None:
        """Delete `paths`, ignoring those that do not exist."""

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Return an inter-process lock. It prevents duplicate work; correctness never needs it."""


def compute_digest(content: bytes) -> str:
    """Return the hexadecimal XXH3-128 digest of `content`."""
    return xxhash.xxh3_128_hexdigest(content)


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal XXH3-128 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
