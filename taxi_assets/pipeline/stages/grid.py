"""The hourly_grid stage."""

import numpy as np
import pyarrow.parquet as pq

from taxi_assets.core import tables
from taxi_assets.core.checks.inputs import GridData
from taxi_assets.core.columns import CLEAN, GRID
from taxi_assets.core.grid import HourStatus
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.errors import TaxiError
from taxi_assets.pipeline.stages.context import PREVIEW_ROW_COUNT, StageContext, StagedTable
from taxi_assets.pipeline.stages.trips import count_clean_trips
from taxi_assets.store.layout import get_table_path


def build_grid(context: StageContext) -> StagedTable:
    if CLEAN in context.data:
        counter = context.data[CLEAN].counter
    else:
        counter = count_clean_trips(context, context.get_verified_file(CLEAN))
    clean = context.get_table(CLEAN).statistics
    grid = counter.to_grid(
        clean.vendor_pickups,
        clean.uncountable_hours,
        accept_vendor_departure=context.month
        in context.state.root.settings.accepted_discontinuities,
    )
    context.observed_counts[context.month] = grid.get_observed_counts()

    table = tables.grid_to_table(grid, context.zones)
    counts = np.nan_to_num(grid.counts).astype(np.int64)
    statistics = TableStatistics(
        len(table),
        tables.format_rows(table.slice(int(counts.argmax()), PREVIEW_ROW_COUNT)),
        hourly_pickups=counts.sum(axis=1).tolist(),
        unobserved_hours={
            int(hour): HourStatus(grid.status[hour]).name for hour in np.flatnonzero(grid.status)
        },
        zone_pickups=dict(
            zip(context.zones.ids.tolist(), counts.sum(axis=0).tolist(), strict=True)
        ),
        outages=list(grid.outages),
        minor_absences=list(grid.minor_absences),
    )
    fingerprint, path = context.compute_fingerprint(GRID), get_table_path(GRID, context.month)
    data = GridData(table, statistics, counter, clean.row_count)
    return StagedTable(fingerprint, statistics, {}, data, unwritten={path: table})


def load_grid(context: StageContext) -> GridData:
    manifest = context.get_table(GRID)
    table = pq.ParquetFile(context.get_stored_file(manifest.path)).read()
    if not (clean := context.data.get(CLEAN)):
        raise TaxiError("its clean trips cannot be read")
    return GridData(table, manifest.statistics, clean.counter, clean.clean.row_count)
