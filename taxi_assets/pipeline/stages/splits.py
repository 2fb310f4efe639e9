"""The splits stage: one fold, which includes the features of earlier months."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from taxi_assets.core import months, splits, tables
from taxi_assets.core.checks.inputs import FoldData
from taxi_assets.core.columns import FEATURES, PICKUP_HOUR, SPLITS, ZONE
from taxi_assets.core.features.baselines import predict_baselines
from taxi_assets.core.splits import SPLIT_NAMES, TEST, TRAIN, VAL, Extent
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.pipeline.stages.context import (
    PREVIEW_ROW_COUNT,
    LinkedFile,
    StageContext,
    StagedTable,
)
from taxi_assets.store.layout import USABLE_ROWS, get_split_path, parse_path_month
from taxi_assets.store.tables import read_usable_rows
from taxi_assets.store.versions import combine_rows_digests, compute_rows_digest


def build_splits(context: StageContext) -> StagedTable:
    state, fold, settings = context.state, context.month, context.state.root.settings
    input_months = context.list_input_months(SPLITS)
    fingerprint = context.compute_fingerprint(SPLITS)
    ranges = splits.get_split_ranges(
        input_months[0], fold, settings.val_days, settings.test_days, settings.horizon_hours
    )
    files: dict[str, LinkedFile] = {}
    unwritten: dict[str, pa.Table] = {}
    extents: dict[str, dict[str, Extent]] = {split: {} for split in SPLIT_NAMES}
    rows_digests: dict[str, str] = {}
    referenced_months = []

    def stage_rows(split: str, month: str, rows: pa.Table) -> pa.Table:
        rows = tables.slice_hour_range(rows, ranges[split], state.root.feature_set.label_offset)
        extents[split][month] = tables.compute_extent(rows, state.root.list_required_columns())
        if len(rows) or month == fold:
            path = get_split_path(fold, split, month)
            unwritten[path] = rows
            rows_digests[path] = compute_rows_digest(rows)
        return rows

    for month in input_months[:-1]:
        features = state.manifests[month].tables[FEATURES]
        if month >= months.get_month(ranges[TRAIN].stop):  # the horizon's gap starts in this month
            stage_rows(TRAIN, month, read_usable_rows(state, month))
        elif (extent := features.statistics.extents[USABLE_ROWS]).row_count:
            origin, path = features.usable_rows_path, get_split_path(fold, TRAIN, month)
            if settings.fold_files == "referenced":
                referenced_months.append(month)
            else:
                change_token = state.get_change_token(FEATURES, month, origin)
                files[path] = LinkedFile(features.files[origin], origin, change_token)
            rows_digests[path] = features.rows_digest or compute_rows_digest(
                read_usable_rows(state, month)
            )
            extents[TRAIN][month] = extent
    if (usable_rows := context.data.get(USABLE_ROWS)) is None:  # an empty table is falsy
        usable_rows = read_usable_rows(state, fold)
    own_rows = {split: stage_rows(split, fold, usable_rows) for split in SPLIT_NAMES}

    totals = {split: splits.merge_extents(list(extents[split].values())) for split in SPLIT_NAMES}
    statistics = TableStatistics(
        sum(extent.row_count for extent in totals.values()),
        tables.format_rows(own_rows[VAL].slice(0, PREVIEW_ROW_COUNT)),
        months_read=input_months,
        extents=totals,
        baseline_errors=_compute_baseline_errors(context, own_rows[VAL]),
    )
    data, version = _create_fold_data(context, extents), combine_rows_digests(rows_digests)
    return StagedTable(
        fingerprint, statistics, files, data, version, tuple(referenced_months), unwritten
    )


def load_splits(context: StageContext) -> FoldData:
    extents: dict[str, dict[str, Extent]] = {split: {} for split in SPLIT_NAMES}
    state = context.state
    stored_paths = {path: path for path in state.list_stored_files(SPLITS, context.month)}
    stored_paths |= {path: file[0] for path, file in state.list_fold_files(context.month).items()}
    for path, stored_path in stored_paths.items():
        if month := parse_path_month(path):
            local_path = context.get_stored_file(stored_path)
            if (digest := context.digests[stored_path]) not in context.extents:
                rows, required = (
                    pq.ParquetFile(local_path).read(),
                    state.root.list_required_columns(),
                )
                context.extents[digest] = tables.compute_extent(rows, required)
            extents[path.split("/")[2]][month] = context.extents[digest]
    return _create_fold_data(context, extents)


def _create_fold_data(context: StageContext, extents: dict[str, dict[str, Extent]]) -> FoldData:
    settings, rows_per_day = context.state.root.settings, 24 * len(context.zones)
    expected = {VAL: settings.val_days * rows_per_day, TEST: settings.test_days * rows_per_day}
    return FoldData(extents, settings.horizon_hours, expected)


def _compute_baseline_errors(context: StageContext, val: pa.Table) -> dict[str, float]:
    """Return each baseline's mean absolute error, over the rows for which it is known."""
    if not len(val):
        return {}
    feature_set = context.state.root.feature_set
    hours, ids, labels = (val[c.name].to_numpy() for c in (PICKUP_HOUR, ZONE, feature_set.label))
    forecasts = predict_baselines(feature_set, hours, ids, context.zones, context.load_counts)
    errors = {name: np.abs(forecast - labels) for name, forecast in forecasts.items()}
    return {name: float(np.nanmean(e)) for name, e in errors.items() if not np.isnan(e).all()}
