"""The interface that every source implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

type ProgressCallback = Callable[[str, int, int | None], None]


def ignore_progress(name: str, completed_bytes: int, total_bytes: int | None) -> None:
    """A `ProgressCallback` that does nothing."""


def get_trip_file_stem(service: str, month: str) -> str:
    """Return the name that TLC gives the month's trip file, without its extension."""
    return f"{service}_tripdata_{month}"


class SourceFileInfo(NamedTuple):
    """Metadata of a file in a source.

    Attributes:
        name: The path relative to the source.
        size: The size in bytes, or None if the source does not report it.
        version: A token that changes with the content, or "" if the source provides none.
        part_format: ".parquet" or ".csv" if `name` is a directory of part files, which is
            fetched as one zip archive.
    """

    name: str
    size: int | None
    version: str
    part_format: str = ""

    @property
    def suffix(self) -> str:
        """The full extension of the fetched file, such as ".csv.gz" or ".parquet.zip"."""
        return f"{self.part_format}.zip" if self.part_format else "".join(Path(self.name).suffixes)


class Source(ABC):
    """A read-only collection of trip files. `str(source)` contains no secret.

    Methods raise `UnreachableError` when they cannot determine whether a file exists.
    """

    suffixes: tuple[str, ...] = (".parquet", ".csv", ".csv.gz", ".csv.zip")  # by precedence
    missing_file_hint = "Add the file, or choose another --source."

    @abstractmethod
    def find_file(self, name: str) -> SourceFileInfo | None:
        """Return the metadata of the file `name`, or None if it does not exist."""

    @abstractmethod
    def fetch_file(
        self, file_info: SourceFileInfo, target: Path, progress: ProgressCallback, max_bytes: int
    ) -> SourceFileInfo:
        """Copy one complete version of a file to `target`.

        Returns:
            The metadata of the copied version, which may be newer than `file_info`.

        Raises:
            InvalidFileError: If the file is larger than `max_bytes`, or its parts are invalid.
            UnreachableError: If no complete version could be copied.
        """

    def find_lookup_file(self, name: str) -> SourceFileInfo | None:
        """Return the metadata of the zone lookup `name`, or None if it does not exist."""
        return self.find_file(name)

    def find_trip_file(self, service: str, month: str) -> SourceFileInfo | None:
        """Return the metadata of the month's trip file, trying `suffixes` in order."""
        names = (get_trip_file_stem(service, month) + suffix for suffix in self.suffixes)
        return next(filter(None, map(self.find_file, names)), None)

    def get_absence_message(self, service: str, month: str) -> str:
        """Return the error message for a month that has no trip file."""
        alternatives = f" (or {' or '.join(self.suffixes[1:])})" if self.suffixes[1:] else ""
        name = f"{get_trip_file_stem(service, month)}.parquet"
        return f"{name}{alternatives} is not in {self}. {self.missing_file_hint}"
