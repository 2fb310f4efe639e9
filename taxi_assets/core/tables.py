"""Conversions between matrices and Arrow tables. Rows are sorted by hour, then by zone."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taxi_assets.core import months
from taxi_assets.core.cleaning import TripBatch
from taxi_assets.core.columns import (
    CLEAN_COLUMNS,
    COUNT,
    GRID_COLUMNS,
    HOUR_STATUS,
    PICKUP_HOUR,
    ZONE,
    Column,
)
from taxi_assets.core.features.feature_set import FeatureSet
from taxi_assets.core.grid import Grid, HourStatus
from taxi_assets.core.months import HOUR, Array
from taxi_assets.core.splits import Extent, HourRange
from taxi_assets.core.zones import Zones

STATUS_NAMES = [status.name for status in HourStatus]


def create_schema(columns: Sequence[Column], nullable: bool = True) -> pa.Schema:
    """Return the Arrow schema of `columns`."""
    fields = (pa.field(column.name, pa.type_for_alias(column.type), nullable) for column in columns)
    return pa.schema(fields)


CLEAN_SCHEMA = create_schema(CLEAN_COLUMNS, nullable=False)


def trips_to_table(trips: TripBatch) -> pa.Table:
    """Convert cleaned trips to a `clean_trips` table."""
    columns = (trips.pickup, trips.dropoff, trips.zone.astype(np.int32, copy=False), trips.distance)
    arrays = list(map(_wrap_array, columns, CLEAN_SCHEMA.types, strict=True))
    return pa.Table.from_arrays(arrays, schema=CLEAN_SCHEMA)


def _wrap_array(values: Array, data_type: pa.DataType, valid: Array | None = None) -> pa.Array:
    """Wrap `values` in an Arrow array, without the null scan that `pa.array` performs."""

    def pack_bits(mask: Array) -> pa.Buffer:
        return pa.py_buffer(np.packbits(mask, bitorder="little"))

    data = pack_bits(values) if values.dtype == bool else pa.py_buffer(values.view(np.uint8))
    validity = None if valid is None else pack_bits(valid)
    return pa.Array.from_buffers(data_type, len(values), [validity, data])


def create_key_matrices(hours: Array, zones: Zones) -> dict[str, Array]:
    """Return the hour and zone columns as matrices that broadcast to hours by zones."""
    return {PICKUP_HOUR.name: hours[:, None], ZONE.name: zones.ids[None, :]}


def matrices_to_table(columns: Sequence[Column], matrices: dict[str, Array]) -> pa.Table:
    """Return a table with one row per cell. Matrices are broadcast, and NaN becomes null."""
    shape = np.broadcast_shapes(*(matrix.shape for matrix in matrices.values()))
    arrays = []
    for field in create_schema(columns):
        matrix, valid = matrices[field.name], None
        if matrix.dtype.kind == "f" and (is_null := np.isnan(matrix)).any():
            matrix, valid = np.where(is_null, 0, matrix), np.broadcast_to(~is_null, shape).ravel()
        typed = matrix.astype(field.type.to_pandas_dtype(), copy=False)
        arrays.append(_wrap_array(np.broadcast_to(typed, shape).ravel(), field.type, valid))
    return pa.table(arrays, schema=create_schema(columns))


def grid_to_table(grid: Grid, zones: Zones) -> pa.Table:
    """Convert `grid` to an `hourly_grid` table."""
    matrices = create_key_matrices(months.list_hours(grid.month), zones) | {COUNT.name: grid.counts}
    status = pa.DictionaryArray.from_arrays(np.repeat(grid.status, len(zones)), STATUS_NAMES)
    return matrices_to_table(GRID_COLUMNS[:-1], matrices).append_column(HOUR_STATUS.name, status)


def table_to_grid(table: pa.Table, month: str, zones: Zones) -> Grid:
    """Convert an `hourly_grid` table, which must have passed `check_grid_layout`, to a grid."""
    counts = table[COUNT.name].to_numpy().astype(np.float32).reshape(-1, len(zones))
    names = table[HOUR_STATUS.name].take(np.arange(0, len(table), len(zones))).cast(pa.string())
    return Grid(month, counts, pc.index_in(names, pa.array(STATUS_NAMES)).to_numpy())


def compute_feature_matrices(
    feature_set: FeatureSet, hours: Array, counts: Array, zones: Zones
) -> dict[str, Array]:
    """Return the key, label and input matrices for the label hours `hours`, by column name."""
    return {
        **create_key_matrices(hours - feature_set.label_offset * HOUR, zones),
        feature_set.label.name: feature_set.get_labels(counts),
        **feature_set.compute(hours, counts),
    }


def drop_null_rows(table: pa.Table, required: Sequence[str]) -> pa.Table:
    """Return the rows without a null in `required`, without copying if there is none to drop."""
    masks = [table[name].is_valid() for name in required if table[name].null_count]
    return table.filter(reduce(pc.and_, masks)) if masks else table


def slice_hour_range(table: pa.Table, hour_range: HourRange, label_offset: int) -> pa.Table:
    """Return the rows of the sorted `table` whose label hour is in `hour_range`."""
    hours = table[PICKUP_HOUR.name].to_numpy()
    bounds = np.array(hour_range) - label_offset * HOUR
    start, stop = np.searchsorted(hours, bounds.astype(hours.dtype))
    return table.slice(start, max(stop - start, 0))


def compute_extent(table: pa.Table, required: Sequence[str]) -> Extent:
    """Return the row count, `pickup_hour` range and null count in `required` of `table`."""
    if not len(table):
        return Extent()
    hours = table[PICKUP_HOUR.name].to_numpy().view(np.int64)
    unit = table.schema.field(PICKUP_HOUR.name).type.unit
    first, last = (np.datetime64(int(end), unit) for end in (hours.min(), hours.max()))
    null_count = sum(table[name].null_count for name in required)
    return Extent(len(table), months.format_hour(first), months.format_hour(last), null_count)


def format_rows(table: pa.Table) -> list[dict[str, str]]:
    """Return the rows of `table` as strings, for previews and check results."""

    def format_value(value: object) -> str:
        if value is None:
            return "null"
        return f"{value:.6g}" if type(value) is float else str(value)

    return [{name: format_value(value) for name, value in row.items()} for row in table.to_pylist()]
