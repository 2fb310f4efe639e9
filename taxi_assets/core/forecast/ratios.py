"""Recent counts relative to their baselines. A ratio of 1 is typical demand."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from taxi_assets.core.forecast.rows import MAX_WINDOW_HOURS, Lag, Rows
from taxi_assets.core.months import Array


def compute_ratio(rows: Rows, lags: Sequence[Lag], weights: Iterable[float]) -> Array:
    """Return weighted counts over weighted baselines. A lag below the lead is raised to it."""
    actual: Any = 0
    expected: Any = 0
    for requested_lag, weight in zip(lags, weights, strict=True):
        lag = np.maximum(requested_lag, rows.leads)
        count, baseline = rows.get_count(lag), rows.get_baseline(lag)
        is_known = ~np.isnan(count + baseline)
        actual = actual + weight * np.where(is_known, count, 0)
        expected = expected + weight * np.where(is_known, baseline, 0)
    ratio: Array = np.where(expected > 0, (actual + 2) / (expected + 2), np.nan)
    return ratio


def compute_centered_ratio(rows: Rows, lag: Lag) -> Array:
    """Return the ratio over the three hours centered on `lag`."""
    return compute_ratio(rows, [lag - 1, lag, lag + 1], [0.5, 1, 0.5])


def compute_day_ratio(rows: Rows) -> Array:
    """Return the centered ratio on the latest day that the lead allows."""
    return compute_centered_ratio(rows, rows.list_daily_lags(1)[0])


def compute_smoothed_week_ratio(rows: Rows) -> Array:
    """Return the ratio over three hours on each of the latest seven days."""
    lags = [lag + shift for lag in rows.list_daily_lags(7) for shift in (-1, 0, 1)]
    return compute_ratio(rows, lags, [1] * len(lags))


def compute_decayed_sums(
    rows: Rows, half_life: float, lag: Lag, regular: bool = False
) -> tuple[Array, Array, Array]:
    """Return exponentially weighted sums of the count, the baseline and the known hours.

    The window ends `lead + lag` hours before the label. Its length is a power of two, of at least
    four half-lives and at most MAX_WINDOW_HOURS, so earlier history never changes the result.
    """
    history, last_hours = rows.history, rows.hours - rows.leads - lag
    step_count = int(np.ceil(np.log2(min(4 * half_life, MAX_WINDOW_HOURS))))
    hours = np.arange(last_hours.min() - 2**step_count + 1, last_hours.max() + 1)[:, None]
    columns, column_index = np.unique(rows.zones, return_inverse=True)
    count = history.gather(history.regular_counts if regular else history.counts, hours, columns)
    baseline = history.get_baseline(hours, columns)
    is_known = ~np.isnan(count + baseline)
    sums = np.where(is_known, np.stack([count, baseline, is_known]), 0)
    for step in (2**power for power in range(step_count)):
        sums[:, step:] += 0.5 ** (step / half_life) * sums[:, :-step]
    actual, expected, weight = sums[:, last_hours - hours[0], column_index]
    return actual, expected, weight


def compute_level(rows: Rows, half_life: float, lag: Lag = 0, regular: bool = False) -> Array:
    """Return recent counts over their baselines; 1 if they are typical or unknown."""
    actual, expected, _ = compute_decayed_sums(rows, half_life, lag, regular)
    level: Array = (actual + 3) / (expected + 3)
    return level


def compute_volume(rows: Rows, lag: Lag = 0) -> Array:
    """Return the mean count over MAX_WINDOW_HOURS, plus 1."""
    actual, _, weight = compute_decayed_sums(rows, np.inf, lag)
    volume: Array = actual / np.where(weight > 0, weight, np.nan) + 1
    return volume
