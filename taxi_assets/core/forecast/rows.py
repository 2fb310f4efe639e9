"""Forecast rows, and their access to past counts and to the baseline: the typical count."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from taxi_assets.core.forecast.aggregates import compute_mean, compute_median
from taxi_assets.core.forecast.calendar import DAY, WEEK, YEAR, get_day_type, is_holiday_period
from taxi_assets.core.months import Array

type Lag = Array | int

MAX_HORIZON_HOURS = WEEK  # the baseline's shortest lag
BASELINE_WEEKS = 12
MAX_WINDOW_HOURS = 512
# The longest lag of any input: last year's holiday, the lead, a level window and its baseline.
HISTORY_HOURS = YEAR + WEEK + MAX_HORIZON_HOURS + MAX_WINDOW_HOURS + BASELINE_WEEKS * WEEK


class CountHistory:
    """The counts, with the citywide total as the last column, and a cache of their baselines."""

    def __init__(self, counts: Array, first_hour: int) -> None:
        self.first_hour = first_hour
        self.counts = np.column_stack([counts, counts.sum(axis=1)]).astype(np.float32, copy=False)
        hours = self.first_hour + np.arange(len(counts))
        self.regular_counts = np.where(is_holiday_period(hours)[:, None], np.nan, self.counts)
        self.columns = np.arange(self.counts.shape[1])
        self._baselines = np.empty((len(counts) + WEEK, len(self.columns)), np.float32)
        self._is_cached = np.zeros(len(self._baselines), bool)

    def gather(self, matrix: Array, hours: Array, zones: Array) -> Array:
        """Return `matrix` at these epoch hours and columns; NaN outside the matrix."""
        index = hours - self.first_hour
        values = matrix[index.clip(0, len(matrix) - 1), zones]
        return np.where((index >= 0) & (index < len(matrix)), values, np.float32("nan"))

    def get_baseline(self, hours: Array, zones: Array) -> Array:
        """Return the baseline, computing only the requested hours so that prediction is fast."""
        is_requested = np.zeros_like(self._is_cached)
        is_requested[(hours - self.first_hour).clip(0, len(is_requested) - 1)] = True
        missing = np.flatnonzero(is_requested & ~self._is_cached)
        for start in range(0, len(missing), WEEK):  # chunks limit peak memory
            index = missing[start : start + WEEK]
            rows = Rows(self, self.first_hour + index[:, None], np.array(WEEK), self.columns)
            self._baselines[index] = compute_baseline(rows)
        self._is_cached[missing] = True
        return self.gather(self._baselines, hours, zones)


@dataclass(frozen=True)
class Rows:
    """Label hours (since 1970), leads and zone column indices, as arrays that broadcast."""

    history: CountHistory
    hours: Array
    leads: Array
    zones: Array

    def select_city(self) -> Self:
        """Return the same hours and leads for the total of all zones."""
        return replace(self, zones=self.history.columns[-1:])

    def get_count(self, lag: Lag, *, regular: bool = False) -> Array:
        """Return the count `lag` hours before the label; if `regular`, NaN in holiday periods."""
        if np.any(lag < self.leads):
            raise ValueError(f"lag must be at least the lead, got lag={lag}, lead={self.leads}.")
        matrix = self.history.regular_counts if regular else self.history.counts
        return self.history.gather(matrix, self.hours - lag, self.zones)

    def get_baseline(self, lag: Lag = 0) -> Array:
        """Return the baseline `lag` hours before the label. It reads lags from `lag + WEEK` on."""
        return self.history.get_baseline(self.hours - lag, self.zones)

    def list_daily_lags(self, day_count: int) -> list[Array]:
        """Return the `day_count` shortest multiples of 24 hours that the lead allows."""
        return [(-(-self.leads // DAY) + day) * DAY for day in range(day_count)]


def list_weekly_counts(rows: Rows, week_count: int = BASELINE_WEEKS) -> list[Array]:
    """Return the regular counts at lags of 1 to `week_count` weeks."""
    return [rows.get_count(week * WEEK, regular=True) for week in range(1, week_count + 1)]


def compute_day_type_mean(rows: Rows, lags: Iterable[Lag] = range(WEEK, 29 * DAY, DAY)) -> Array:
    """Return the mean regular count at those `lags` that have the label's day type."""
    day_type = get_day_type(rows.hours)
    return compute_mean(
        np.where(get_day_type(rows.hours - lag) == day_type, count, np.nan)
        for lag in lags
        for count in [rows.get_count(lag, regular=True)]
    )


def compute_baseline(rows: Rows) -> Array:
    """Return the typical count at the label's hour of the week, from lags of 1 to 12 weeks."""
    weekly = list_weekly_counts(rows)
    estimates = [compute_mean(weekly[:4]), compute_median(weekly[:5]), compute_mean(weekly)]
    return compute_mean([*estimates, compute_day_type_mean(rows)])


def compute_fallback_baselines(history: CountHistory) -> list[list[float]]:
    """Return each zone's median count by hour of day, over the last 28 observations of it."""
    hours = history.first_hour + np.arange(len(history.counts))
    counts = history.counts[:, :-1]
    is_observed = ~np.isnan(counts).all(axis=1)
    by_hour = [counts[is_observed & (hours % DAY == hour)][-28:] for hour in range(DAY)]
    medians = [compute_median([*days, np.full(counts.shape[1], np.nan)]) for days in by_hour]
    baselines: list[list[float]] = np.nan_to_num(medians).tolist()
    return baselines
