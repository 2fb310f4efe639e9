"""A source backed by a local directory or an S3 prefix."""

import re
from pathlib import Path

from taxi_assets.core.services import SERVICES
from taxi_assets.errors import UnreachableError, prefix_file_errors
from taxi_assets.readers import limits
from taxi_assets.sources.base import ProgressCallback, Source, SourceFileInfo, get_trip_file_stem
from taxi_assets.sources.parts import PartDirectory
from taxi_assets.storage import open_storage

MAX_SIMILAR_NAMES = 3


class DirectorySource(Source):
    """The files, and the directories of part files, directly in a directory or an S3 prefix."""

    def __init__(self, location: str) -> None:
        self.storage = open_storage(location)

    def __str__(self) -> str:
        return self.storage.location

    def find_file(self, name: str) -> SourceFileInfo | None:
        if not (file_info := self._stat_file(name)):
            self._require_directory()
        return file_info

    def find_trip_file(self, service: str, month: str) -> SourceFileInfo | None:
        """Return the metadata of the month's file or, if it has none, of its directory of parts."""
        stem = get_trip_file_stem(service, month)
        names = [f"{stem}{suffix}" for suffix in self.suffixes]
        file_info = next(filter(None, map(self._stat_file, names)), None)
        if file_info and file_info.size:  # an empty S3 object can be a directory marker
            return file_info
        entries = self.storage.list_entries(stem)
        for name in (*names, stem):
            if name in entries and entries[name] is None:
                return PartDirectory(self.storage, name).file_info
        if not entries:
            self._require_directory()
        return file_info

    def get_absence_message(self, service: str, month: str) -> str:
        message = super().get_absence_message(service, month)
        names = sorted(self.storage.list_entries(""))
        for name in [n for n in names if _is_similar(n, service, month)][:MAX_SIMILAR_NAMES]:
            suffix = max((s for s in self.suffixes if s in name.lower()), key=len, default="")
            expected_name = get_trip_file_stem(service, month) + (suffix or ".parquet")
            message += f' If "{name}" is that file and is complete, rename it to {expected_name}.'
        available = [name for name in SERVICES if self.find_trip_file(name, month)]
        return message + "".join(f" For its {n} trips, use --service {n}." for n in available)

    def fetch_file(
        self, file_info: SourceFileInfo, target: Path, progress: ProgressCallback, max_bytes: int
    ) -> SourceFileInfo:
        name = file_info.name
        parts = PartDirectory(self.storage, name) if file_info.part_format else None
        current = parts.file_info if parts else self.find_file(name) or file_info
        with prefix_file_errors(name):
            limits.enforce_limit(current.size or 0, max_bytes, "bytes")
            if parts:
                parts.write_archive(target)
            else:
                self.storage.copy_to(name, target)
        latest = PartDirectory(self.storage, name).file_info if parts else self.find_file(name)
        if latest != current or current.suffix != file_info.suffix:
            raise UnreachableError(f"{name} changed during the copy. Retry the command.")
        return current

    def _stat_file(self, name: str) -> SourceFileInfo | None:
        if stat := self.storage.stat_file(name):
            return SourceFileInfo(name, stat.size, f"{name}/{stat.size}/{stat.change_token}")
        return None

    def _require_directory(self) -> None:
        if not self.storage.exists():
            raise UnreachableError(f"Directory {self} does not exist. Check the path, or mount it.")


def _is_similar(name: str, service: str, month: str) -> bool:
    """Return whether `name` contains `month` in any notation, and names no other service."""
    year, month_number = map(int, month.split("-"))
    name = name.lower()
    has_month = re.search(rf"(?<!\d){year}\D?0?{month_number}(?!\d)", name)
    is_other_service = service not in name and any(other in name for other in (*SERVICES, "fhv"))
    return bool(has_month) and not is_other_service and not name.endswith(".crc")
