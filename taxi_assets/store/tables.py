"""Reads and writes the Parquet files of a root."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from taxi_assets.core import tables
from taxi_assets.core.checks.quality import find_grid_layout_error
from taxi_assets.core.columns import FEATURES, GRID, HOUR_STATUS
from taxi_assets.core.months import Array
from taxi_assets.core.zones import Zones
from taxi_assets.errors import TaxiError
from taxi_assets.store.manifests import FORMAT_VERSION
from taxi_assets.store.state import BuildState

FINGERPRINT_KEY, FORMAT_KEY = b"taxi_assets.fingerprint", b"taxi_assets.format"


@contextmanager
def open_writer(
    path: Path, schema: pa.Schema, fingerprint: str, **options: Any
) -> Iterator[pq.ParquetWriter]:
    with (
        pq.ParquetWriter(
            path,
            schema,
            store_schema=False,  # so that every reader sees plain types
            write_statistics=schema.names[:1],  # the time column, on which queries filter
            write_batch_size=1 << 14,
            max_rows_per_page=1 << 17,
            **options,
        ) as writer
    ):
        yield writer
        writer.add_key_value_metadata(
            {FINGERPRINT_KEY: fingerprint, FORMAT_KEY: str(FORMAT_VERSION)}
        )


def write_table(path: Path, table: pa.Table, fingerprint: str) -> None:
    # Plain encoding with Snappy takes half the CPU of dictionary encoding. Some readers refuse LZ4.
    options = {"use_dictionary": [HOUR_STATUS.name], "compression": "snappy"}
    with open_writer(path, table.schema, fingerprint, **options) as writer:
        writer.write_table(table)


def has_writer_metadata(path: Path) -> bool:
    """Return whether `open_writer` wrote the file.

    A user's table that was derived from ours can inherit our keys, but Arrow and pandas add theirs.
    """
    try:
        return set(pq.read_metadata(path).metadata or ()) == {FINGERPRINT_KEY, FORMAT_KEY}
    except pa.ArrowException, OSError:
        return False


def parse_table(content: bytes, columns: list[str] | None = None, **options: Any) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content), **options).read(columns, use_threads=False)


def read_usable_rows(state: BuildState, month: str) -> pa.Table:
    """Return the null-free rows of a month's stored features."""
    manifest = state.manifests[month].tables[FEATURES]
    path = manifest.usable_rows_path
    return parse_table(state.read_verified(path, manifest.files[path]))


def read_observed_counts(state: BuildState, month: str, zones: Zones) -> Array:
    """Return a stored grid as hours by zones, with NaN in every hour that is not observed."""
    manifest = state.manifests[month].tables[GRID]
    content = state.read_verified(manifest.path, manifest.files[manifest.path])
    table = parse_table(content, read_dictionary=[HOUR_STATUS.name])
    if failure := find_grid_layout_error(table, month, zones):
        raise TaxiError(failure.message)
    return tables.table_to_grid(table, month, zones).get_observed_counts()
