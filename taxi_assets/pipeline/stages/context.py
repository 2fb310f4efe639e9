"""What a stage receives, and the staged table that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from taxi_assets.core.columns import GRID
from taxi_assets.core.months import Array
from taxi_assets.core.splits import Extent
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.core.zones import Zones
from taxi_assets.storage import compute_file_digest
from taxi_assets.store.manifests import FileEntry, TableManifest
from taxi_assets.store.state import BuildState
from taxi_assets.store.tables import read_observed_counts, write_table

PREVIEW_ROW_COUNT = 5


class StagedFile(NamedTuple):
    entry: FileEntry
    local_path: Path


class LinkedFile(NamedTuple):
    """A second path for a file that is already published."""

    entry: FileEntry
    origin: str
    origin_change_token: str


class RawFile(NamedTuple):
    source_name: str
    path: str  # in the root
    staged: StagedFile


@dataclass(frozen=True)
class StagedTable:
    fingerprint: str
    statistics: TableStatistics
    files: Mapping[str, StagedFile | LinkedFile]  # by path in the root
    data: object  # the input of the stage's checks
    rows_digest: str = ""
    referenced_months: tuple[str, ...] = ()
    # By path in the root. They are written during the checks, and then added to `files`.
    unwritten: Mapping[str, pa.Table] = field(default_factory=dict)


@dataclass(frozen=True)
class StageContext:
    """One pass over a month's stages. It is confined to one thread, and caches what it reads."""

    state: BuildState
    month: str
    zones: Zones
    staging: Path
    raw_file: RawFile | None = None  # a newly fetched one
    data: dict[str, Any] = field(default_factory=dict)  # of each stage built or loaded so far
    observed_counts: dict[str, Array] = field(default_factory=dict)  # by month
    digests: dict[str, str] = field(default_factory=dict)  # of each stored file opened, by path
    extents: dict[str, Extent] = field(default_factory=dict)  # of fold files, by digest

    def get_table(self, stage: str) -> TableManifest:
        return self.state.manifests[self.month].tables[stage]

    def compute_fingerprint(self, stage: str) -> str:
        inputs = self.state.list_current_inputs(stage, self.month)
        return self.state.compute_fingerprint(stage, self.month, inputs)

    def list_input_months(self, stage: str) -> list[str]:
        return [month for _, month in self.state.list_current_inputs(stage, self.month)]

    def get_stored_file(self, path: str) -> Path:
        """Return a local path to a stored file, and record its digest in `digests`."""
        local_path = self.state.root.storage.get_local_path(path, self.staging)
        self.digests[path] = compute_file_digest(local_path)
        return local_path

    def get_verified_file(self, stage: str) -> Path:
        table = self.get_table(stage)
        local_path = self.get_stored_file(table.path)
        if self.digests[table.path] != table.digest:
            raise self.state.create_mismatch_error(table.path)
        return local_path

    def load_counts(self, month: str) -> Array | None:
        """Return a month's observed counts, or None if it has no current grid."""
        if month not in self.observed_counts and not self.state.get_problem(GRID, month):
            self.observed_counts[month] = read_observed_counts(self.state, month, self.zones)
        return self.observed_counts.get(month)

    def stage_table(self, path: str, table: pa.Table, fingerprint: str) -> StagedFile:
        """Write and flush `table`. Any thread may call this."""
        local_path = self.staging / path.replace("/", "-")
        write_table(local_path, table, fingerprint)
        self.state.root.storage.flush(local_path)
        return describe_staged_file(local_path)


def describe_staged_file(path: Path) -> StagedFile:
    return StagedFile(FileEntry(path.stat().st_size, compute_file_digest(path)), path)
