"""The features stage, which also reads the grids of earlier months."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from taxi_assets.core import months, tables
from taxi_assets.core.checks.inputs import FeatureData
from taxi_assets.core.columns import FEATURES, GRID
from taxi_assets.core.features.feature_set import CountsLoader
from taxi_assets.core.months import Array
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.pipeline.stages.context import PREVIEW_ROW_COUNT, StageContext, StagedTable
from taxi_assets.store.layout import USABLE_ROWS, get_table_path
from taxi_assets.store.tables import read_observed_counts
from taxi_assets.store.versions import compute_rows_digest


def build_features(context: StageContext) -> StagedTable:
    root, month, zones = context.state.root, context.month, context.zones
    feature_set, hours = root.load_feature_set(zones), months.list_hours(month)
    counts = feature_set.gather_counts(hours, len(zones), context.load_counts)
    matrices = tables.compute_feature_matrices(feature_set, hours, counts, zones)
    table = tables.matrices_to_table(feature_set.columns, matrices)
    required = root.list_required_columns()
    usable_rows = context.data[USABLE_ROWS] = tables.drop_null_rows(table, required)

    # The preview starts at the last day's largest count, where every input is known.
    last_day = np.nan_to_num(feature_set.get_labels(counts)[-24:])
    preview_row = len(table) - last_day.size + int(last_day.argmax())
    statistics = TableStatistics(
        len(table),
        tables.format_rows(table.slice(preview_row, PREVIEW_ROW_COUNT)),
        months_read=context.list_input_months(FEATURES),
        extents={USABLE_ROWS: tables.compute_extent(usable_rows, required)},
    )
    outputs = {get_table_path(FEATURES, month): table}
    if len(usable_rows) < len(table):
        outputs[get_table_path(USABLE_ROWS, month)] = usable_rows
    fingerprint = context.compute_fingerprint(FEATURES)
    data = _create_feature_data(context, table, counts, context.load_counts)
    rows_digest = compute_rows_digest(usable_rows)
    return StagedTable(fingerprint, statistics, {}, data, rows_digest, unwritten=outputs)


def load_features(context: StageContext) -> FeatureData:
    state, month, zones = context.state, context.month, context.zones

    @cache
    def load_counts(other: str) -> Array | None:
        """Raise for a damaged grid, which a build would omit."""
        return read_observed_counts(state, other, zones) if state.get_table(GRID, other) else None

    manifest, feature_set = context.get_table(FEATURES), state.root.feature_set
    local_paths = {path: context.get_stored_file(path) for path in manifest.files}
    counts = feature_set.gather_counts(months.list_hours(month), len(zones), load_counts)
    table = pq.ParquetFile(local_paths[manifest.path]).read()
    return _create_feature_data(context, table, counts, load_counts)


def _create_feature_data(
    context: StageContext, table: pa.Table, counts: Array, load_counts: CountsLoader
) -> FeatureData:
    root, month = context.state.root, context.month
    return FeatureData(
        table,
        month,
        root.load_feature_set(context.zones),
        counts,
        context.zones,
        previous_counts=load_counts(months.add_months(month, -1)),
        is_step_accepted=month in root.settings.accepted_discontinuities,
    )
