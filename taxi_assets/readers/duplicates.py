"""Finds the rows that equal an earlier row in every raw column.

The scan hashes the columns that cleaning decodes anyway. Only rows that share a hash are read
again, and their raw values are compared exactly. A null equals a null, and NaN equals NaN.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taxi_assets.core.cleaning import TripBatch
from taxi_assets.core.months import Array
from taxi_assets.readers.prefetch import prefetch
from taxi_assets.readers.trips import TripFile

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, with well-mixed bits
PREFIX_BITS = 20  # a mask with this many index bits fits in the CPU cache
SORT_ROWS = 1 << 22  # the most 64-bit hashes that are kept in memory, or gathered for one sort
BUCKET_ROWS = 1 << 18  # the number of rows whose raw values are in memory at once
MAX_OPEN_BUCKETS = 128  # below the lowest usual limit on open files
SPANS_PER_BUCKET = 4  # ranges of group numbers; more of them balance the buckets better
NO_GROUP = -1
# Real rows that agree in the cleaning columns, such as a refund with a fare of 0, differ in these.
DISTINGUISHING_COLUMNS = ("total_amount", "base_passenger_fare", "dolocationid")
ROW_NUMBER_COLUMNS = ("", "unnamed: 0", "__index_level_0__")  # a saved DataFrame index is no data


class DuplicateFinder:
    """Receives every batch of `trip_file` in order, and then finds its duplicate rows."""

    def __init__(self, trip_file: TripFile, temporary_directory: Path) -> None:
        self._trip_file, self._temporary_directory = trip_file, temporary_directory
        self._hashes: list[Array | Path] = []  # of each batch; in files after SORT_ROWS rows
        self._row_count = 0

    def add_batch(self, trips: TripBatch) -> None:
        hashes = np.zeros(len(trips), np.uint64)
        for column in (trips.pickup, trips.dropoff, trips.zone, trips.distance, trips.fare):
            if isinstance(column, np.ndarray):
                values = column if column.itemsize == 8 else column.astype(np.int64)
                hashes ^= values.view(np.uint64)
                hashes *= HASH_MULTIPLIER
                if column is trips.distance:  # floats often differ only in their high bits
                    hashes ^= hashes >> np.uint64(32)
        self._row_count += len(trips)
        if self._row_count <= SORT_ROWS:
            self._hashes.append(hashes)
        else:
            hashes.tofile(path := self._temporary_directory / f"hashes-{len(self._hashes)}")
            self._hashes.append(path)

    def find_duplicates(self) -> Array | None:
        """Return a mask of the rows that repeat an earlier row, or None if there is none."""
        if (groups := self._group_by_hash()) is None:
            return None
        reader = self._trip_file.reader
        names = [name.strip().lower() for name in reader.column_names]
        passes = [[index for index, name in enumerate(names) if name not in ROW_NUMBER_COLUMNS]]
        is_rare = np.count_nonzero(groups != NO_GROUP) <= BUCKET_ROWS
        if is_rare and reader.is_columnar:
            passes[:0] = [[names.index(name)] for name in DISTINGUISHING_COLUMNS if name in names]
        for column_indices in passes:
            self._split_groups(groups, column_indices)
            if groups.max() == NO_GROUP:
                return None
        is_duplicate: Array = groups != NO_GROUP
        is_duplicate &= groups != np.arange(len(groups), dtype=groups.dtype)
        return is_duplicate

    def _group_by_hash(self) -> Array | None:
        """Return the first row with each row's hash: `NO_GROUP` if it is unique, as most are."""
        batches, self._hashes = self._hashes, []
        groups = None
        for prefixes in _list_shared_prefixes(batches, self._row_count):
            rows, hashes = _sort_by_hash(batches, prefixes)
            starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
            if len(starts) < len(rows):
                groups = np.full(self._row_count, NO_GROUP, np.int32) if groups is None else groups
                sizes = np.diff(starts, append=len(rows))
                first_rows = np.where(sizes > 1, np.minimum.reduceat(rows, starts), NO_GROUP)
                groups[rows] = np.repeat(first_rows, sizes)
        return groups

    def _split_groups(self, groups: Array, column_indices: list[int]) -> None:
        """Split `groups` in place by these columns. A group's number stays its first row."""
        for table in self._iter_buckets(groups, column_indices):
            rows, values = table["row"].to_numpy(), table.drop_columns("row")
            is_later = rows != groups[rows]
            first_indices = np.searchsorted(rows, groups[rows[is_later]])
            if values.filter(is_later).equals(values.take(first_indices)):
                continue  # all are copies; this comparison is much faster than grouping
            # A single thread keeps each list in row order.
            grouped = table.group_by(values.column_names, use_threads=False)
            row_lists = grouped.aggregate([("row", "list")])["row_list"].combine_chunks()
            sizes = pc.list_value_length(row_lists).to_numpy()
            numbers = np.where(sizes > 1, pc.list_element(row_lists, 0).to_numpy(), NO_GROUP)
            groups[row_lists.flatten().to_numpy()] = np.repeat(numbers, sizes)

    def _iter_buckets(self, groups: Array, column_indices: list[int]) -> Iterator[pa.Table]:
        """Yield the grouped rows as tables of whole groups. Temporary files bound the memory."""
        is_grouped = groups != NO_GROUP
        bucket_count = min(int(np.count_nonzero(is_grouped)) // BUCKET_ROWS + 1, MAX_OPEN_BUCKETS)
        # Adjacent groups share a bucket, so that a batch is written in a few large pieces.
        span = int(groups.max()) // (bucket_count * SPANS_PER_BUCKET) + 1
        names = ["row", "group", *map(str, column_indices)]
        with ExitStack() as stack:
            files = [
                stack.enter_context(TemporaryFile(dir=self._temporary_directory))
                for _ in range(bucket_count)
            ]
            writers: list[pa.RecordBatchStreamWriter] = []
            for rows, columns in prefetch(
                self._trip_file.iter_raw_rows(column_indices, is_grouped)
            ):
                batch = pa.record_batch([rows, groups[rows], *columns], names)
                writers = writers or [pa.ipc.new_stream(file, batch.schema) for file in files]
                buckets = groups[rows] // span % bucket_count
                for bucket in np.flatnonzero(np.bincount(buckets)):
                    writers[bucket].write_batch(batch.filter(buckets == bucket))
            for file, writer in zip(files, writers, strict=True):
                writer.close()
                file.seek(0)
                if len(table := pa.ipc.open_stream(file).read_all()):
                    yield table.combine_chunks()
                file.close()  # frees the space before the system writes it to disk


def mark_duplicates(batches: Iterable[TripBatch], is_duplicate: Array) -> Iterator[TripBatch]:
    """Yield `batches` with their slices of the mask that `find_duplicates` returned."""
    start = 0
    for trips in batches:
        yield replace(trips, is_duplicate=is_duplicate[start : start + len(trips)])
        start += len(trips)


def _load_hashes(batch: Array | Path) -> Array:
    return np.fromfile(batch, np.uint64) if isinstance(batch, Path) else batch


def _list_shared_prefixes(batches: list[Array | Path], row_count: int) -> list[Array]:
    """Return the prefixes that a repeated hash may have, in sets that match about SORT_ROWS rows.

    Only the high 32 bits are sorted, which takes half the time and memory.
    """
    halves, start = np.empty(row_count, np.uint32), 0
    for hashes in map(_load_hashes, batches):
        np.right_shift(hashes, 32, out=halves[start : start + len(hashes)], casting="unsafe")
        start += len(hashes)
    halves.sort()
    repeated = halves[1:][halves[1:] == halves[:-1]]
    prefixes = np.flatnonzero(_create_prefix_mask(repeated >> (32 - PREFIX_BITS)))
    match_count = len(repeated) + (row_count * len(prefixes) >> PREFIX_BITS)
    return np.array_split(prefixes, match_count // SORT_ROWS + 1) if len(prefixes) else []


def _sort_by_hash(batches: list[Array | Path], prefixes: Array) -> tuple[Array, Array]:
    """Return the rows whose hashes start with one of `prefixes`, and those hashes in order."""
    has_prefix, row_parts, hash_parts, start = _create_prefix_mask(prefixes), [], [], 0
    for batch in map(_load_hashes, batches):
        indices = np.flatnonzero(has_prefix.take((batch >> (64 - PREFIX_BITS)).view(np.int64)))
        row_parts.append((start + indices).astype(np.int32))
        hash_parts.append(batch[indices])
        start += len(batch)
    hashes = np.concatenate(hash_parts)
    hash_parts.clear()
    rows = np.concatenate(row_parts)[hashes.argsort()]
    hashes.sort()
    return rows, hashes


def _create_prefix_mask(prefixes: Array) -> Array:
    mask = np.zeros(1 << PREFIX_BITS, bool)
    mask[prefixes] = True
    return mask
