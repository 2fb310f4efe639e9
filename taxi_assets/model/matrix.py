"""Decodes Parquet files into model inputs and labels, with little memory beyond the result."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from taxi_assets.core.columns import PICKUP_HOUR, ZONE
from taxi_assets.core.months import Array
from taxi_assets.core.zones import Zones
from taxi_assets.errors import TaxiError
from taxi_assets.model import frames
from taxi_assets.model.snapshot import map_concurrently


def decode_xy(
    file_batches: Iterable[Sequence[bytes]],
    row_count: int,
    columns: list[str],
    label: str,
    zones: Zones,
    index: bool,
) -> tuple[pd.DataFrame, pd.Series[Any]]:
    """Return `columns` and `label` of the files' rows.

    Each column of each file is decoded into its slice of a preallocated array, so only one batch
    of files and one column per thread are in memory beside the result.

    Args:
        file_batches: The contents of the files, in chronological order.
        row_count: The total number of rows of the files.
        columns: The input columns, which may include the zone.
        label: The label column.
        zones: The categories of the zone column.
        index: Whether to index the result by hour and zone.
    """
    names = [name for name in columns if name != ZONE.name]
    values = np.empty((len(names), row_count), frames.INPUT_DTYPE)
    labels = np.empty(row_count, np.int32)
    zone_indices = np.empty(row_count, np.min_scalar_type(-len(zones)))
    outputs = {label: labels, **dict(zip(names, values, strict=True))}

    def decode_file(file: pq.ParquetFile, rows: slice) -> pa.StructArray | None:
        """Fill `rows` of each output. With `index`, return each hour's row count."""

        def read_column(name: str) -> pa.ChunkedArray:
            return file.read([name], use_threads=False)[0]

        for name, output in outputs.items():
            output[rows] = read_column(name).to_numpy()
        zone_indices[rows] = zones.get_indices(read_column(ZONE.name).to_numpy())
        return pc.value_counts(read_column(PICKUP_HOUR.name)) if index else None

    offset, hour_counts = 0, []
    for contents in file_batches:
        tasks = []
        for file in (pq.ParquetFile(pa.BufferReader(content)) for content in contents):
            tasks.append((file, slice(offset, offset := offset + file.metadata.num_rows)))
        if offset <= row_count:
            hour_counts += map_concurrently(lambda task: decode_file(*task), tasks)
    if offset != row_count:
        raise TaxiError(
            f"The fold's files have {offset:,} rows, but their manifests list {row_count:,}. "
            "Rebuild it with `taxi-assets backfill --force`."
        )

    row_index = _create_index(pa.concat_arrays(hour_counts), zone_indices, zones) if index else None
    x = frames.to_frame(values, names, row_index)
    if ZONE.name in columns:
        zone_column = frames.to_zone_categorical(zone_indices, zones)
        x.insert(columns.index(ZONE.name), ZONE.name, zone_column)
    return x, pd.Series(labels, row_index, name=label, copy=False)


def _create_index(hour_counts: pa.StructArray, zone_indices: Array, zones: Zones) -> pd.MultiIndex:
    """Return the index of rows that are sorted by hour, from its codes, which avoids hashing."""
    hours, row_counts = (field.to_numpy() for field in hour_counts.flatten())
    hour_indices = np.arange(len(hours), dtype=np.min_scalar_type(-len(hours))).repeat(row_counts)
    levels: list[Any] = [hours, zones.ids]
    codes: list[Any] = [hour_indices, zone_indices]
    return pd.MultiIndex(levels, codes, names=[PICKUP_HOUR.name, ZONE.name], verify_integrity=False)
