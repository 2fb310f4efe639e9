"""Partition manifests, such as `records/2024-01.json`.

A manifest is written after the files that it lists, and identifies each by its digest. An
interrupted or concurrent build therefore leaves a detectable mismatch.
"""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from taxi_assets.core import months
from taxi_assets.core.checks.specs import CheckResult
from taxi_assets.core.columns import FEATURES, GRID, RAW, SPLITS, STAGES
from taxi_assets.core.splits import SPLIT_NAMES
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.errors import TaxiError
from taxi_assets.storage import compute_digest
from taxi_assets.store.layout import USABLE_ROWS, get_split_path, list_table_paths

FORMAT_VERSION = 1


class FileEntry(NamedTuple):
    size: int
    digest: str
    change_token: str = ""  # mtime or ETag; while it matches, the digest is not recomputed


class TableManifest(Struct, rename={"statistics": "facts"}):
    fingerprint: str  # of the table's inputs, settings and declarations
    files: dict[str, FileEntry]
    statistics: TableStatistics
    checks: list[CheckResult]
    built_at: float
    code_digest: str = ""  # of the built-in code that computed it
    release: str = ""  # the package and Python versions
    rows_digest: str = ""  # of the usable rows of features; for a fold, its version
    referenced_months: list[str] = []  # of a fold, whose train rows are their usable rows

    @property
    def path(self) -> str:
        """The table's file. A fold has several, and no `path`."""
        [path] = (path for path in self.files if not path.startswith(USABLE_ROWS))
        return path

    @property
    def digest(self) -> str:
        """The digest of the file at `path`."""
        return self.files[self.path].digest

    @property
    def content_digest(self) -> str:
        """A digest of the paths and content of all the table's files."""
        digests = sorted((path, entry.digest) for path, entry in self.files.items())
        return compute_digest(msgspec.json.encode(digests))

    @property
    def usable_rows_path(self) -> str:
        """The file with the null-free rows of features: the table itself if it has no null."""
        return next((path for path in self.files if path.startswith(USABLE_ROWS)), self.path)


class Discontinuity(Struct):
    """A failure of history_continuous at the start of the month."""

    fingerprint: str  # that the withheld features would have
    result: CheckResult


class PartitionManifest(Struct):
    service: str
    format: int = FORMAT_VERSION
    tables: dict[str, TableManifest] = {}
    source_version: str = ""  # of the source file that was stored
    rejected_version: str = ""  # of a source file that failed its checks
    rejection: str = ""  # the cause of that failure
    rejected_under: str = ""  # a digest of the settings and code that rejected it
    warning: str = ""  # why the stored tables were kept although the source may differ
    failure: str = ""  # why the latest build left the month not ready
    pending_paths: list[str] = []  # files that an unfinished publish or removal may have left
    is_uncommitted: bool = False  # a publish wrote this, and was to replace it next
    discontinuity: Discontinuity | None = None
    withheld_stages: list[str] = []  # not published, because of a discontinuity
    is_raw_file_refused: bool = False  # the stored file fails the checks of a later release


class _FormatHeader(Struct):
    format: int


_decoder = msgspec.json.Decoder(PartitionManifest)


def decode_manifest(content: bytes | None, month: str, path: str) -> PartitionManifest | None:
    """Return None for an absent or damaged manifest, whose month is then rebuilt."""
    try:
        if msgspec.json.decode(content or b"", type=_FormatHeader).format > FORMAT_VERSION:
            raise TaxiError(f"{path} was written by a newer taxi-assets. Upgrade to use this root.")
        manifest = _decoder.decode(content or b"")
    except msgspec.DecodeError, UnicodeError:
        return None
    is_valid = all(_is_valid_table(stage, month, table) for stage, table in manifest.tables.items())
    return manifest if is_valid and (RAW in manifest.tables or not manifest.tables) else None


def _is_valid_table(stage: str, month: str, table: TableManifest) -> bool:
    """Return whether `table` has the files and statistics that the stage writes."""
    statistics = table.statistics
    if stage == SPLITS:
        own_paths = {get_split_path(month, split, month) for split in SPLIT_NAMES}
        return (
            own_paths <= table.files.keys()
            and statistics.extents.keys() == set(SPLIT_NAMES)
            and month in statistics.months_read
        )
    paths = [path for path in table.files if not path.startswith(USABLE_ROWS)]
    if stage not in STAGES or len(paths) != 1 or not statistics.row_count:
        return False
    hour_count = len(statistics.hourly_pickups)
    return (
        table.files.keys() <= set(list_table_paths(stage, month))
        and (stage != GRID or hour_count == len(months.list_hours(month)))
        and (stage != FEATURES or USABLE_ROWS in statistics.extents)
    )


def encode_manifest(manifest: PartitionManifest) -> bytes:
    return msgspec.json.encode(manifest)
