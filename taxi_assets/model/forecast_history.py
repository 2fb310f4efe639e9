"""The counts that precede a forecast's origin: the stored ones, extended by a caller's."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.core.columns import GRID
from taxi_assets.core.forecast.calendar import DAY, WEEK, to_epoch_hour
from taxi_assets.core.forecast.rows import BASELINE_WEEKS, HISTORY_HOURS, CountHistory
from taxi_assets.core.months import HOUR, Array
from taxi_assets.errors import TaxiError
from taxi_assets.model import frames
from taxi_assets.model.counts import RecentCounts, is_clock_change, warn_about_scale
from taxi_assets.model.snapshot import Snapshot

type Time = str | datetime | np.datetime64


@dataclass(frozen=True)
class KnownCounts:
    """The counts of consecutive hours."""

    hours: Array
    counts: Array  # hours by zones, NaN where unknown
    is_provided: Array  # whether the root or the caller has each hour, even as an outage

    def get_history(self, origin: np.datetime64) -> CountHistory:
        """Return the HISTORY_HOURS before `origin`, or as many as there are."""
        start, stop = np.searchsorted(self.hours, [origin - HISTORY_HOURS * HOUR, origin])
        return CountHistory(self.counts[start:stop], to_epoch_hour(self.hours[start]))

    def list_gap_warnings(self, origin: np.datetime64) -> list[str]:
        """Warn of hours that the baseline lacks, and of an outage on the day before `origin`."""
        age = (origin - self.hours).astype(np.int64)
        missing = self.hours[~self.is_provided & (age > 0) & (age <= BASELINE_WEEKS * WEEK)]
        if len(missing := missing[~is_clock_change(missing)]):
            return [
                f"The forecast lacks {len(missing):,} hours of history from "
                f"{months.format_hour(missing[0])} on, so its intervals may be too narrow. Build "
                "those months, or pass their counts as recent_counts."
            ]
        if np.isnan(self.counts[(age > 0) & (age <= DAY)]).all():
            return [
                f"No count is known in the {DAY} hours before {months.format_hour(origin)}, so "
                "the forecast's intervals may be too narrow."
            ]
        return []


def parse_hours(times: list[Time], argument: str) -> Array:
    """Convert `times` to New York hours. Each must be the start of an hour."""
    local_times = frames.to_local_times(pd.Series(times), argument)
    hours = local_times.astype("datetime64[h]")
    if (is_invalid := hours != local_times).any():
        raise TaxiError(
            f"{argument} must be the start of an hour, such as 2024-01-31 14:00, got "
            f"{pd.Timestamp(local_times[is_invalid][0])}."
        )
    return hours


def get_known_range(
    snapshot: Snapshot, recent: RecentCounts | None = None
) -> tuple[np.datetime64, np.datetime64]:
    """Return the first hour and the exclusive end of the root's counts and `recent` together."""
    built_months = snapshot.list_built_months(GRID)
    start, end = months.get_start_hour(built_months[0]), months.get_end_hour(built_months[-1])
    if recent:
        return min(start, recent.hours.min()), max(end, recent.hours.max() + HOUR)
    return start, end


def resolve_origins(
    snapshot: Snapshot, origins: Array | None, recent: RecentCounts | None
) -> Array:
    """Validate `origins`. The default is the end of `recent`, or else of the stored counts."""
    if origins is None and recent:
        return np.array([recent.hours.max() + HOUR])
    if origins is None:
        return np.array([months.get_end_hour(snapshot.get_latest_month(GRID))])
    start, end = get_known_range(snapshot, recent)
    if origins.max() > end:
        raise TaxiError(
            f"origin must be at most {months.format_hour(end)}, the end of the known counts, got "
            f"{months.format_hour(origins.max())}. Build later months, or pass recent_counts "
            "(--recent-trips on the command line)."
        )
    if origins.min() <= start:
        raise TaxiError(
            f"origin must be after {months.format_hour(start)}, the start of the known counts, got "
            f"{months.format_hour(origins.min())}."
        )
    return origins


def read_known_counts(
    snapshot: Snapshot, start: np.datetime64, end: np.datetime64, recent: RecentCounts | None = None
) -> KnownCounts:
    """Read the hours from `start` up to `end`. A known count of `recent` takes precedence."""
    hours = np.arange(start, end)
    counts = np.full((len(hours), len(snapshot.zones)), np.nan, np.float32)
    is_provided = np.zeros(len(hours), bool)
    stored = snapshot.read_counts(months.list_range(*map(months.get_month, hours[[0, -1]])))
    sources = [RecentCounts(months.list_hours(month), stored[month]) for month in stored]
    if recent:
        is_past = recent.hours < end
        sources.append(RecentCounts(recent.hours[is_past], recent.counts[is_past]))
        warn_about_scale(snapshot, sources[-1], dict(list(stored.items())[-2:]))
    for source in sources:
        in_range = (source.hours >= start) & (source.hours < end)
        index, values = (source.hours[in_range] - start).astype(np.int64), source.counts[in_range]
        counts[index] = np.where(np.isnan(values), counts[index], values)
        is_provided[index] = True
    return KnownCounts(hours, counts, is_provided)
