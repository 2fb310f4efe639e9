"""Storage on a local file system."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from taxi_assets.storage.base import FileStat, compute_file_digest
from taxi_assets.storage.locks import hold_file_lock


class LocalStorage:
    """`Storage` in a directory. Writes are atomic renames, and the change token is the mtime."""

    def __init__(self, location: str) -> None:
        self.local_directory = Path(location).expanduser().resolve()
        self.location = str(self.local_directory)

    def exists(self) -> bool:
        return self.local_directory.is_dir()

    def list_files(self, directory: str) -> dict[str, FileStat]:
        files = {}
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(f"{self.location}/{directory}") as entries,
        ):
            for entry in entries:
                if entry.is_dir():
                    files.update(self.list_files(f"{directory}/{entry.name}"))
                    continue
                with suppress(FileNotFoundError):  # deleted after the directory was scanned
                    files[f"{directory}/{entry.name}"] = _to_file_stat(entry.stat())
        return files

    def list_entries(self, prefix: str) -> dict[str, FileStat | None]:
        directory, separator, _ = prefix.rpartition("/")
        try:
            names = [entry.name for entry in (self.local_directory / directory).iterdir()]
        except FileNotFoundError, NotADirectoryError:
            return {}
        paths = (f"{directory}{separator}{name}" for name in names)
        return {path: self.stat_file(path) for path in paths if path.startswith(prefix)}

    def stat_file(self, path: str) -> FileStat | None:
        if not (file := self.local_directory / path).is_file():
            return None
        stat = file.stat()
        return FileStat(stat.st_size, f"{stat.st_mtime_ns}/{stat.st_ctime_ns}")

    def read(self, path: str) -> bytes | None:
        try:
            return (self.local_directory / path).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def read_many(self, paths: list[str]) -> list[bytes | None]:
        return [self.read(path) for path in paths]

    def compute_digest(self, path: str) -> str | None:
        try:
            return compute_file_digest(self.local_directory / path)
        except FileNotFoundError:
            return None

    def copy_to(self, path: str, target: Path) -> None:
        shutil.copyfile(self.local_directory / path, target)

    def get_local_path(self, path: str, staging: Path) -> Path:
        return self.local_directory / path

    def write(self, path: str, content: bytes, staging: Path, private: bool = False) -> None:
        staged_file = staging / "content"
        staged_file.touch(0o600 if private else 0o666)
        staged_file.write_bytes(content)
        self.put(staged_file, path, "")
        self.sync_directories([path])

    def flush(self, staged_file: Path, evict: bool = False) -> None:
        _sync_path(staged_file, os.O_RDWR if os.name == "nt" else os.O_RDONLY, evict)

    def put(self, staged_file: Path, path: str, digest: str) -> str:
        self.flush(staged_file)
        return self._rename_file(staged_file, path)

    def link(self, origin: str, change_token: str, path: str, digest: str, staging: Path) -> str:
        staged_file = staging / path.replace("/", "-")
        try:
            os.link(f"{self.location}/{origin}", staged_file)
        except OSError:  # exFAT and many network shares have no hard links
            shutil.copy2(self.local_directory / origin, staged_file)
            self.flush(staged_file)
        return change_token if self._rename_file(staged_file, path) == change_token else ""

    def sync_directories(self, paths: Iterable[str]) -> None:
        if os.name != "nt":  # Windows cannot open a directory
            for directory in {parent for path in paths for parent in Path(path).parents}:
                with suppress(FileNotFoundError):  # removed by `delete`
                    _sync_path(self.local_directory / directory, os.O_RDONLY)

    def delete(self, paths: list[str]) -> None:
        for path in paths:
            (self.local_directory / path).unlink(missing_ok=True)
        # Remove empty parent directories, deepest first, but keep the top-level ones.
        parents = {parent for path in paths for parent in Path(path).parents[:-2]}
        for directory in sorted(parents, reverse=True):
            with suppress(OSError):  # not empty
                (self.local_directory / directory).rmdir()

    def lock(self, name: str) -> AbstractContextManager[object]:
        return hold_file_lock(self.local_directory / ".locks" / name)

    def _rename_file(self, staged_file: Path, path: str) -> str:
        """Move `staged_file` to `path` atomically, and return its change token."""
        change_token = _to_file_stat(staged_file.stat()).change_token
        try:
            staged_file.replace(self.local_directory / path)
        except FileNotFoundError, NotADirectoryError:  # mkdir then names the file in the way
            (self.local_directory / path).parent.mkdir(parents=True, exist_ok=True)
            staged_file.replace(self.local_directory / path)
        return change_token


def _sync_path(path: Path, flags: int, evict: bool = False) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
        if evict and sys.platform == "linux":
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network shares lack fsync
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def _to_file_stat(stat: os.stat_result) -> FileStat:
    return FileStat(stat.st_size, str(stat.st_mtime_ns))
