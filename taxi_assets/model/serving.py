"""Inputs for a live forecast, computed by the code that builds the features table."""

from datetime import datetime

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.core.columns import GRID, PICKUP_HOUR, ZONE
from taxi_assets.core.months import HOUR
from taxi_assets.errors import TaxiError
from taxi_assets.model import frames
from taxi_assets.model.counts import (
    RecentCounts,
    is_clock_change,
    parse_recent_counts,
    warn_about_scale,
)
from taxi_assets.model.snapshot import Snapshot

NO_NULLS_NOTE = " The training splits contain no nulls."


def compute_serving_rows(
    snapshot: Snapshot, recent_counts: pd.DataFrame | None, hour: str | datetime | None
) -> pd.DataFrame:
    """Return each zone's inputs for one label hour. See `Dataset.serving_rows`."""
    features, zones = snapshot.load_feature_set(), snapshot.zones
    if recent_counts is None:
        recent = RecentCounts(np.empty(0, "datetime64[h]"), np.empty((0, len(zones))))
        last_hour = months.get_end_hour(snapshot.get_latest_month(GRID)) - HOUR
    else:
        recent = parse_recent_counts(recent_counts, zones)
        last_hour = recent.hours.max()
    label_hours = np.array([_resolve_label_hour(hour, last_hour, features.horizon)])

    counts_by_month = snapshot.read_counts(features.list_required_months(label_hours))
    history = features.gather_counts(label_hours, len(zones), counts_by_month.get)
    warn_about_scale(snapshot, recent, counts_by_month)
    rows = (recent.hours - label_hours[0]).astype(np.int64) + features.max_lag
    in_history = (rows >= 0) & (rows < len(history))
    overrides, rows = recent.counts[in_history], rows[in_history]
    history[rows] = np.where(np.isnan(overrides), history[rows], overrides)

    inputs = features.compute(label_hours, history)
    values = np.array([np.broadcast_to(matrix[0], len(zones)) for matrix in inputs.values()])
    frame = frames.to_frame(values.astype(frames.INPUT_DTYPE), list(inputs))
    _warn_about_gaps(snapshot, frame, label_hours[0], recent)
    snapshot.warnings += [
        f"The covariate {name} ends before the row that {months.format_hour(label_hours[0])} should"
        " read, so its inputs may differ from those that a later build stores. Update its file."
        for name, table in features.covariates.items()
        if table.covariate.kind == "past"
        and table.is_next_row_due(label_hours[0], features.horizon)
    ]
    frame.insert(0, ZONE.name, frames.to_zone_categorical(np.arange(len(zones)), zones))
    pickup_hour = (label_hours - features.label_offset * HOUR).astype("datetime64[us]")
    frame.insert(0, PICKUP_HOUR.name, pickup_hour.repeat(len(zones)))
    return frame


def _resolve_label_hour(
    requested: str | datetime | None, last_hour: np.datetime64, horizon: int
) -> np.datetime64:
    """Return the hour that contains `requested`. The default and maximum is last_hour + horizon."""
    max_hour = last_hour + horizon * HOUR
    if requested is None:
        return max_hour
    hour = np.datetime64(frames.to_local_times(pd.Series([requested]), "hour")[0], "h")
    if np.isnat(hour):
        raise TaxiError("hour is null. Pass a timestamp, or omit the argument.")
    if hour > max_hour:
        raise TaxiError(
            f"hour must be at most {months.format_hour(max_hour)}, got {months.format_hour(hour)}: "
            f"the last hour with counts is {months.format_hour(last_hour)} and horizon_hours = "
            f"{horizon}. Pass later counts as recent_counts."
        )
    return hour


def _warn_about_gaps(
    snapshot: Snapshot, inputs: pd.DataFrame, label_hour: np.datetime64, recent: RecentCounts
) -> None:
    """Warn if an input is null, or was computed from incomplete history.

    By default the splits contain no nulls, so a model is untrained for one: LightGBM reads it as 0.
    A mean that skips missing hours is not null, but differs from the value a later build stores.
    """
    if null_columns := ", ".join(inputs.columns[inputs.isna().any()]):
        noun = "counts or covariates" if snapshot.root.settings.covariates else "counts"
        note = "" if snapshot.root.settings.keep_null_inputs else NO_NULLS_NOTE
        snapshot.warnings.append(
            f"For {months.format_hour(label_hour)}, these inputs are null because their {noun} are "
            f"unknown: {null_columns}.{note}"
        )
        return
    lags = np.unique([lag for feature in snapshot.root.feature_set.inputs for lag in feature.lags])
    hours = label_hour - lags * HOUR
    built_months = np.array(snapshot.list_built_months(GRID), "datetime64[M]")
    is_available = np.isin(hours, recent.hours[~np.isnan(recent.counts).any(axis=1)])
    is_available |= np.isin(hours.astype(built_months.dtype), built_months)
    if len(missing := hours[~is_available & ~is_clock_change(hours) & (hours >= built_months[0])]):
        snapshot.warnings.append(
            f"The inputs for {months.format_hour(label_hour)} omit {len(missing)} hours starting "
            f"at {months.format_hour(missing.min())}, missing from the root and from recent_counts."
        )
