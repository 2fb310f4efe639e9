"""Hours-by-zones count frames: reading the stored counts, and validating a caller's."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.core.columns import GRID, PICKUP_HOUR, ZONE
from taxi_assets.core.months import HOUR, TIME_ZONE, Array
from taxi_assets.core.zones import Zones
from taxi_assets.errors import TaxiError
from taxi_assets.model import frames
from taxi_assets.model.snapshot import Snapshot

HOURS_PER_WEEK = 168
MAX_SCALE_RATIO = 2.5
MIN_SCALE_TRIPS = 100  # with fewer trips, the ratio is sampling noise


class RecentCounts(NamedTuple):
    """Validated counts from a caller, in local time and in the zone lookup's order."""

    hours: Array
    counts: Array  # hours by zones, NaN where unknown


def read_count_frame(snapshot: Snapshot, first: str | None, last: str | None) -> pd.DataFrame:
    """Return the stored counts of the months `first` to `last`. See `Dataset.counts`."""
    last = months.parse_month(str(last or first or snapshot.get_latest_month(GRID)))
    first = months.parse_month(str(first or snapshot.list_built_months(GRID)[0]))
    if first > last:
        raise TaxiError(f"first ({first}) is after last ({last}). Pass the earlier month first.")
    for month in (first, last):
        snapshot.require_table(GRID, month)
    counts_by_month = snapshot.read_counts(months.list_range(first, last))
    if missing_months := months.find_gaps(list(counts_by_month)):
        snapshot.warnings.append(
            f"The counts of {months.format_ranges(missing_months)} are not built, and are "
            f"returned as NaN. See `{snapshot.root.format_command('status')}`."
        )
    hours = np.arange(months.get_start_hour(first), months.get_end_hour(last))
    matrix = np.full((len(hours), len(snapshot.zones)), np.nan, np.float32)
    for month, counts in counts_by_month.items():
        start = np.searchsorted(hours, months.get_start_hour(month))
        matrix[start : start + len(counts)] = counts
    index = pd.DatetimeIndex(hours.astype("datetime64[us]"), name=PICKUP_HOUR.name)
    return pd.DataFrame(matrix, index, pd.Index(snapshot.zones.ids, name=ZONE.name), copy=False)


def parse_recent_counts(frame: pd.DataFrame, zones: Zones) -> RecentCounts:
    """Validate `frame`, and set its clock-change hours to NaN as in the stored counts."""
    if not isinstance(frame, pd.DataFrame) or frame.empty or frame.index.nlevels > 1:
        raise TaxiError(
            "recent_counts must be a DataFrame with one row per hour and one column per zone, "
            "like the result of `Dataset.counts`."
        )
    counts = _parse_values(frame, zones)
    hours = _parse_index(frame)
    is_excluded = is_clock_change(hours)
    counts[is_excluded] = np.nan
    unique_hours, occurrences = np.unique(hours[~is_excluded], return_counts=True)
    if (occurrences > 1).any():
        duplicate = months.format_hour(unique_hours[occurrences > 1][0])
        raise TaxiError(f"recent_counts has {duplicate} more than once. Pass one row per hour.")
    return RecentCounts(hours, counts)


def warn_about_scale(snapshot: Snapshot, recent: RecentCounts, stored: dict[str, Array]) -> None:
    """Warn if the last week of `recent` has another scale than the stored counts.

    A cell is compared with its stored count, or else with the mean at its hour of the week.

    Args:
        snapshot: Receives the warning.
        recent: The caller's counts.
        stored: The counts of the months near `recent`. If empty, the latest month is read.
    """
    if not len(recent.hours):
        return
    latest = snapshot.list_built_months(GRID)[-1]
    if not stored and snapshot.build_state.get_problem(GRID, latest):
        return
    stored = stored or snapshot.read_counts([latest])
    stored_hours = np.concatenate([*map(months.list_hours, stored)]).astype(np.int64)
    frame = pd.DataFrame(np.concatenate([*stored.values()]), stored_hours)
    is_recent = recent.hours > recent.hours.max() - HOURS_PER_WEEK * HOUR
    hours, counts = recent.hours[is_recent].astype(np.int64), recent.counts[is_recent]
    typical = frame.groupby(stored_hours % HOURS_PER_WEEK).mean().reindex(hours % HOURS_PER_WEEK)
    exact = frame.reindex(hours).to_numpy()
    baseline = np.where(np.isnan(exact), typical.to_numpy(), exact)
    is_known = ~np.isnan(counts + baseline)
    actual, expected = counts[is_known].sum(), baseline[is_known].sum()
    if max(actual, expected) >= max(MIN_SCALE_TRIPS, MAX_SCALE_RATIO * min(actual, expected)):
        snapshot.warnings.append(
            f"recent_counts is on another scale than the stored counts: it has {actual:,.0f} trips "
            f"where they suggest {expected:,.0f}. Check that it counts all "
            f"{snapshot.root.service.name} trips, once each, in New York hours."
        )


def is_clock_change(hours: Array) -> Array:
    """Return a mask of the `hours` that a daylight saving transition skips or repeats."""
    transition_hours = [
        months.get_start_hour(month) + index * HOUR
        for month in map(months.get_month, np.unique(hours.astype("datetime64[M]")))
        for index in months.get_clock_changes(month).values()
    ]
    return np.isin(hours, np.array(transition_hours, hours.dtype))


def _parse_index(frame: pd.DataFrame) -> Array:
    """Return the index as local hours. Each value must be the start of an hour that has ended."""
    times = frames.to_local_times(frame.index.to_series(), "Each index value of recent_counts")
    hours = times.astype("datetime64[h]")
    if (is_unaligned := hours != times).any():
        raise TaxiError(
            f"recent_counts has the index value {pd.Timestamp(times[is_unaligned][0])}. "
            "Index each row by the start of its hour."
        )
    now = pd.Timestamp.now(TIME_ZONE).tz_localize(None).to_datetime64()
    if hours.max() + HOUR > now:
        raise TaxiError(
            f"recent_counts includes the hour {months.format_hour(hours.max())}, which has not "
            "ended in New York. Drop that row, or set the time zone of the index."
        )
    return hours


def _parse_values(frame: pd.DataFrame, zones: Zones) -> Array:
    """Return the values as an hours-by-zones matrix of non-negative integers and NaN."""
    indices = frames.to_zone_indices(pd.Series(list(frame.columns)), zones, "recent_counts.columns")
    columns = np.flatnonzero(indices >= 0)  # zones outside the lookup are dropped, as in cleaning
    occurrences = np.bincount(indices[columns], minlength=len(zones))
    if (is_invalid := occurrences != 1).any():
        raise TaxiError(
            f"recent_counts must have exactly one column per zone, got {occurrences[is_invalid][0]}"
            f" for {zones.format_zone(int(zones.ids[is_invalid][0]))}. Use 0 for an hour without "
            "pickups, and NaN for an unknown count."
        )
    try:
        ordered = frame.iloc[:, columns[indices[columns].argsort()]]
        counts = ordered.to_numpy(np.float32, na_value=np.nan, copy=True)
    except (TypeError, ValueError) as error:
        raise TaxiError(f"recent_counts must be numeric: {error}.") from None
    if (is_invalid := (counts < 0) | np.isinf(counts) | (counts > np.floor(counts))).any():
        raise TaxiError(
            f"recent_counts must contain non-negative integers, got {counts[is_invalid][0]:g}. "
            "Use NaN for an unknown count."
        )
    return counts
