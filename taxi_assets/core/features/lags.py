"""Lag features, which read a zone's earlier counts."""

from collections.abc import Iterable
from itertools import count, islice
from math import ceil

import numpy as np

from taxi_assets.core.columns import COUNT
from taxi_assets.core.features.base import Feature, History
from taxi_assets.core.features.calendar import is_weekend
from taxi_assets.core.months import HOUR, Array

DAY, WEEK = 24, 168
DEFAULT_LAGS = (1, 2, DAY, WEEK)


def create_lag(hours: int, label_offset: int = 0) -> Feature:
    """Return a feature for the count `hours` before `pickup_hour` (label hour - `label_offset`)."""
    lag = hours + label_offset
    return Feature(
        f"lag_{hours}h" if hours else COUNT.name,
        "int32",
        f"The zone's count {hours} h before pickup_hour." if hours else COUNT.description,
        lambda history: history.get_lag(lag),
        lags=range(lag, lag + 1),
    )


def create_default_lags(horizon: int, label_offset: int) -> list[Feature]:
    """Return the default lags. Each one below `horizon` becomes the smallest unused valid lag."""
    defaults = (0, *DEFAULT_LAGS) if label_offset else DEFAULT_LAGS
    allowed = [hours for hours in defaults if hours + label_offset >= horizon]
    substitutes = (hours for hours in count(horizon - label_offset) if hours not in allowed)
    allowed += list(islice(substitutes, len(defaults) - len(allowed)))
    return [create_lag(hours, label_offset) for hours in sorted(allowed)]


def create_week_mean(horizon: int, label_offset: int) -> list[Feature]:
    """Return the mean of the daily lags that `horizon` allows, or no feature if under two remain.

    The name is `week_mean` only if all seven days are allowed.
    """
    daily_lags = [hours for hours in range(DAY, WEEK + 1, DAY) if hours + label_offset >= horizon]
    if len(daily_lags) < 2:
        return []
    first = daily_lags[0]
    lags = range(first + label_offset, WEEK + label_offset + 1, DAY)

    def compute(history: History) -> Array:
        total = history.get_lag(lags[0]).copy()
        for hours in lags[1:]:
            total += history.get_lag(hours)
        return total / len(lags)

    name = "week_mean" if first == DAY else f"week_mean_from_{first}h"
    description = f"Mean of the zone's counts {first}, {first + DAY}, … 168 h before pickup_hour."
    return [Feature(name, "float32", description, compute, lags)]


def create_baselines(horizon: int) -> list[Feature]:
    """Return the baseline forecasts that `horizon` allows, with lags from the label hour."""
    allowed = [create_lag(hours) for hours in (1, DAY, WEEK) if hours >= horizon]
    return allowed + (create_week_mean(horizon, 0) if horizon <= DAY else [])


class SeasonalFeatures:
    """Declares the seasonal means of the label hour, and the recent level relative to them.

    The means skip unknown counts, so a gap in the history does not make rows null.
    """

    RECENT_HOURS = 6
    SMOOTHING_TRIPS = 10  # added to both terms of the ratio, to keep low-volume zones near 1

    def __init__(self, horizon: int) -> None:
        self.horizon = horizon
        self.weekly_lags = range(WEEK, 4 * WEEK + 1, WEEK)
        self.daily_lags = range(ceil(horizon / DAY) * DAY, 4 * WEEK + 1, DAY)
        self.lookback = horizon + self.RECENT_HOURS - 1

    def create_all(self) -> list[Feature]:
        """Return the four seasonal features."""
        all_lags = range(self.horizon, 4 * WEEK + self.lookback + 1)
        return [
            Feature(
                "same_weekday_mean",
                "float32",
                "Mean of the non-null counts 1, 2, 3 and 4 weeks before the label hour.",
                self._compute_weekday_mean,
                self.weekly_lags,
            ),
            Feature(
                "same_day_type_mean",
                "float32",
                "Mean of the non-null counts at the label's hour of day, over the previous 28 "
                "days of the same type (weekday or weekend).",
                self._compute_day_type_mean,
                self.daily_lags,
            ),
            Feature(
                "recent_level",
                "float32",
                "Ratio of the counts to the seasonal mean (the average of same_weekday_mean and "
                "same_day_type_mean) over the last six allowed hours, with weights that halve "
                "each hour; 1 is typical.",
                lambda history: history.compute_cached(self._compute_recent_level),
                all_lags,
            ),
            Feature(
                "expected_count",
                "float32",
                "Seasonal mean of the label hour, multiplied by recent_level.",
                lambda history: (
                    history.compute_cached(self._compute_seasonal_mean)[self.lookback :]
                    * history.compute_cached(self._compute_recent_level)
                ),
                all_lags,
            ),
        ]

    def _compute_weekday_mean(self, history: History) -> Array:
        return _compute_masked_mean((history.get_lag(hours), True) for hours in self.weekly_lags)

    def _compute_day_type_mean(self, history: History) -> Array:
        weekend = is_weekend(history.hours)
        return _compute_masked_mean(
            (history.get_lag(hours), (is_weekend(history.hours - hours * HOUR) == weekend)[:, None])
            for hours in self.daily_lags
        )

    def _compute_seasonal_mean(self, history: History) -> Array:
        """Return the seasonal mean of the label hours and of the `lookback` hours before them."""
        extended = history.extend_back(self.lookback)
        total: Array = self._compute_weekday_mean(extended) + self._compute_day_type_mean(extended)
        return total / 2

    def _compute_recent_level(self, history: History) -> Array:
        seasonal = history.compute_cached(self._compute_seasonal_mean)
        row_count = len(history.hours)
        actual = np.full_like(seasonal[:row_count], self.SMOOTHING_TRIPS)
        expected = actual.copy()
        for step in range(self.RECENT_HOURS):
            lag = self.horizon + step
            lagged_count = history.get_lag(lag)
            lagged_mean = seasonal[self.lookback - lag :][:row_count]
            valid = ~np.isnan(lagged_count + lagged_mean)
            np.add(actual, 0.5**step * lagged_count, out=actual, where=valid)
            np.add(expected, 0.5**step * lagged_mean, out=expected, where=valid)
        return np.where(np.isnan(seasonal[self.lookback :]), np.nan, actual / expected)


def _compute_masked_mean(terms: Iterable[tuple[Array, Array | bool]]) -> Array:
    """Return the elementwise mean of (counts, mask) pairs, skipping NaN and masked values."""
    total: Array | float = 0.0
    term_count: Array | int = 0
    for counts, mask in terms:
        valid = ~np.isnan(counts) & mask
        total += np.where(valid, counts, 0)
        term_count += valid.view(np.uint8)
    with np.errstate(invalid="ignore"):  # 0 / 0 gives NaN where no term is valid
        mean: Array = np.divide(total, term_count)
    return mean
