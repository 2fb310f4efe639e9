"""A month that Spark, Dask or a warehouse wrote as a directory of part files."""

import shutil
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zipfile import ZipFile, ZipInfo

from taxi_assets.errors import InvalidFileError
from taxi_assets.sources.base import SourceFileInfo
from taxi_assets.storage import Storage, compute_digest

PART_FORMATS = {".parquet": ".parquet", ".parq": ".parquet", ".csv": ".csv", ".csv.gz": ".csv"}
UNIX_SYSTEM_ID = 3  # zipfile's default depends on the platform


class PartDirectory:
    """One listing of the directory `name` in `storage`."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._name = storage, name
        listing = storage.list_entries(f"{name}/")
        self._entries = {
            part: stat
            for path, stat in sorted(listing.items())
            if not _is_ignored(part := path.removeprefix(f"{name}/"), is_file=stat is not None)
        }

    @property
    def file_info(self) -> SourceFileInfo:
        """The metadata of the archive, whose version changes when any part does."""
        tokens = [(part, stat and tuple(stat)) for part, stat in self._entries.items()]
        return SourceFileInfo(
            self._name,
            sum(stat.size for stat in self._entries.values() if stat),
            f"{self._name}/{compute_digest(ascii(tokens).encode())}",
            part_format=next(filter(None, map(self._get_format, self._entries)), ".parquet"),
        )

    def write_archive(self, target: Path) -> None:
        """Write the parts to an uncompressed zip that depends only on their names and bytes.

        Raises:
            InvalidFileError: If the directory is not one complete set of parts in one format.
        """
        self._validate_parts()
        with ZipFile(target, "w") as archive:
            for part in self._entries:
                with TemporaryDirectory(dir=target.parent) as staging:
                    path = self._storage.get_local_path(f"{self._name}/{part}", Path(staging))
                    member = ZipInfo(part)
                    member.create_system, member.file_size = UNIX_SYSTEM_ID, path.stat().st_size
                    with path.open("rb") as reader, archive.open(member, "w") as writer:
                        shutil.copyfileobj(reader, writer)

    def _validate_parts(self) -> None:
        if "_temporary" in self._entries:
            raise InvalidFileError(
                "contains _temporary, so the job that writes it is unfinished or failed. Wait for "
                "the job, or run it again"
            )
        for part, stat in self._entries.items():
            # A subdirectory can be a table's transaction log, or hold a column's value in its name.
            if stat is None or not self._get_format(part):
                raise InvalidFileError(
                    f"contains {part}, which is not a Parquet or CSV file. Export the month to a "
                    "directory that has only part files, without subdirectories"
                )
        if not self._entries:
            raise InvalidFileError("contains no part files. Export the month again")
        if len(set(map(self._get_format, self._entries))) > 1:
            raise InvalidFileError("contains both Parquet and CSV parts. Keep only one format")

    def _get_format(self, part: str) -> str:
        """Return ".parquet", ".csv" or "". A part without an extension takes the directory's."""
        name = part.lower() if PurePosixPath(part).suffix else self._name
        return next((value for key, value in PART_FORMATS.items() if name.endswith(key)), "")


def _is_ignored(name: str, is_file: bool) -> bool:
    """Return whether `name` is hidden, a checksum, or a marker file such as `_SUCCESS`."""
    is_marker = is_file and name.startswith("_") and name != "_temporary"
    return is_marker or name.startswith(".") or name.endswith(".crc")
