"""The raw_trips and clean_trips stages. A new raw file is scanned once for both."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs

from taxi_assets.core import tables
from taxi_assets.core.checks.inputs import TripData
from taxi_assets.core.cleaning import DUPLICATE_ROW
from taxi_assets.core.columns import CLEAN, DISTANCE, PICKUP_TIME, RAW, ZONE
from taxi_assets.core.grid import PickupCounter
from taxi_assets.errors import prefix_file_errors
from taxi_assets.pipeline.stages.context import StageContext, StagedTable, describe_staged_file
from taxi_assets.pipeline.stages.scan import scan_trips
from taxi_assets.store.layout import get_table_path
from taxi_assets.store.tables import open_writer

MIN_ROW_GROUP_SIZE = 1 << 17  # CSV files are read in smaller batches
STAGED_CLEAN_NAME = f"{CLEAN}.parquet"
MAX_CONCURRENT_FILE_BYTES = 128 << 20  # larger files are scanned one at a time, to bound memory

_large_file_lock = threading.Lock()


def build_raw_trips(context: StageContext) -> StagedTable:
    assert context.raw_file
    source_name, path, staged = context.raw_file
    data = _write_clean_trips(context, staged.local_path, source_name, staged.entry.digest)
    return StagedTable(context.compute_fingerprint(RAW), data.raw, {path: staged}, data)


def load_raw_trips(context: StageContext) -> TripData:
    """Scan the raw file again. If it was deleted, return the statistics in the manifest."""
    raw = context.get_table(RAW)
    clean = context.state.get_table(CLEAN, context.month)
    if raw.path not in context.state.list_stored_files(RAW, context.month):
        return TripData(raw.statistics, (clean or raw).statistics, {}, None)
    # A table of an earlier release is verified under the rules that built it.
    is_legacy = clean is not None and DUPLICATE_ROW not in clean.statistics.drop_counts
    with prefix_file_errors(raw.path):
        path = context.get_stored_file(raw.path)
        return scan_trips(context, path, raw.path, _count_rows, is_legacy=is_legacy)


def build_clean_trips(context: StageContext) -> StagedTable:
    if not (data := context.data.get(RAW)):
        raw = context.get_table(RAW)
        path = context.get_verified_file(RAW)
        data = _write_clean_trips(context, path, raw.statistics.source_file, raw.digest)
    staged = describe_staged_file(context.staging / STAGED_CLEAN_NAME)
    files = {get_table_path(CLEAN, context.month): staged}
    return StagedTable(context.compute_fingerprint(CLEAN), data.clean, files, data)


def load_clean_trips(context: StageContext) -> TripData:
    raw, clean = context.get_table(RAW), context.get_table(CLEAN)
    data = context.data.get(RAW) or TripData(raw.statistics, clean.statistics, {}, None)
    counter = count_clean_trips(context, context.get_stored_file(clean.path))
    statistics = structs.replace(data.clean, row_count=int(counter.counts.sum()))
    return replace(data, clean=statistics, counter=counter)


def count_clean_trips(context: StageContext, path: Path) -> PickupCounter:
    counter = PickupCounter(context.month, context.zones)
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(1 << 18, columns=[PICKUP_TIME.name, ZONE.name]):
            pickup = batch[PICKUP_TIME.name].cast(pa.timestamp("us")).view(pa.int64())
            counter.add_pickups(pickup.to_numpy(), batch[ZONE.name].to_numpy())
    return counter


def _write_clean_trips(
    context: StageContext, raw_path: Path, source_name: str, raw_digest: str
) -> TripData:
    path, month = context.staging / STAGED_CLEAN_NAME, context.month
    # Plain and dictionary are the encodings that every reader decodes. Snappy triples the CPU time.
    options = {"compression": "none", "use_dictionary": [ZONE.name, DISTANCE.name]}
    fingerprint = context.state.combine_digests(CLEAN, month, [(month, raw_digest)])

    def write_batches(batches: Iterable[pa.Table]) -> int:
        with open_writer(path, tables.CLEAN_SCHEMA, fingerprint, **options) as writer:
            for table in _merge_row_groups(batches):
                writer.write_table(table)
        return int(pq.read_metadata(path).num_rows)

    is_large = raw_path.stat().st_size > MAX_CONCURRENT_FILE_BYTES
    with _large_file_lock if is_large else nullcontext(), prefix_file_errors(source_name):
        return scan_trips(context, raw_path, source_name, write_batches)


def _count_rows(batches: Iterable[pa.Table]) -> int:
    return sum(map(len, batches))


def _merge_row_groups(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending: list[pa.Table] = []
    for batch in batches:
        pending.append(batch)
        if sum(map(len, pending)) >= MIN_ROW_GROUP_SIZE:
            yield pa.concat_tables(pending)
            pending = []
    if pending:
        yield pa.concat_tables(pending)
