"""The model's inputs, as functions of rows."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from taxi_assets.core.features.calendar import get_day_of_week
from taxi_assets.core.features.covariates import Covariate, CovariateTable
from taxi_assets.core.forecast import calendar, ratios, yearly
from taxi_assets.core.forecast.aggregates import compute_mean, compute_median
from taxi_assets.core.forecast.calendar import DAY, HOLIDAYS_PER_YEAR, WEEK, YEAR
from taxi_assets.core.forecast.rows import Rows, compute_day_type_mean, list_weekly_counts
from taxi_assets.core.months import Array

type Input = Callable[[Rows], Array]
type CovariateReader = Callable[[Array], dict[str, Array]]  # `get_values` of hours, at horizon 1


def get_holiday_id(rows: Rows) -> Array:
    """Return the position in the year of the holiday within 7 days, or -1."""
    index, offset = calendar.find_nearest_holiday(rows.hours)
    return np.where(abs(offset) <= 7, index % HOLIDAYS_PER_YEAR, -1)


def get_weekday_baseline(rows: Rows, day_of_week: int) -> Array:
    """Return the baseline at the label's hour of day on the latest `day_of_week`."""
    return rows.get_baseline((get_day_of_week(rows.hours) - day_of_week) % 7 * DAY)


def make_relative(compute: Input) -> Input:
    """Return an input that divides a count by the label's baseline."""
    return lambda rows: (compute(rows) + 1) / (rows.get_baseline() + 1)


def make_citywide(compute: Input) -> Input:
    """Return an input that applies `compute` to the total of all zones."""
    return lambda rows: compute(rows.select_city())


_COUNT_INPUTS: dict[str, Input] = {
    "weekly_mean_4": lambda rows: compute_mean(list_weekly_counts(rows, 4)),
    "weekly_mean_12": lambda rows: compute_mean(list_weekly_counts(rows)),
    "weekly_median_12": lambda rows: compute_median(list_weekly_counts(rows)),
    "day_type_mean": compute_day_type_mean,
    "recent_day_type_mean": lambda rows: compute_day_type_mean(rows, rows.list_daily_lags(7)),
    "daily_mean_7": lambda rows: compute_mean(map(rows.get_count, rows.list_daily_lags(7))),
    "last_day_count": lambda rows: rows.get_count(rows.list_daily_lags(1)[0]),
    "last_week_count": lambda rows: rows.get_count(WEEK),
    "last_year_count": yearly.compute_last_year_count,
    "last_year_mean": yearly.compute_last_year_mean,
    "previous_hour_baseline": lambda rows: rows.get_baseline(1),
    "next_hour_baseline": lambda rows: rows.get_baseline(WEEK - 1),
    "wednesday_baseline": partial(get_weekday_baseline, day_of_week=2),
    "saturday_baseline": partial(get_weekday_baseline, day_of_week=5),
    "sunday_baseline": partial(get_weekday_baseline, day_of_week=6),
    "volume": lambda rows: ratios.compute_volume(rows) - 1,
}
INPUTS: dict[str, Input] = {
    "lead": lambda rows: rows.leads,
    "zone": lambda rows: rows.zones,
    "hour_of_day": lambda rows: rows.hours % DAY,
    "day_of_week": lambda rows: get_day_of_week(rows.hours),
    "week_of_year": lambda rows: rows.hours // DAY % 365.25 // 7,
    "holiday_id": get_holiday_id,
    "holiday_offset": lambda rows: calendar.get_holiday_offset(rows.hours, 7),
    "last_day_holiday_offset": lambda rows: calendar.get_holiday_offset(
        rows.hours - rows.list_daily_lags(1)[0], 1
    ),
    "is_holiday_period": lambda rows: calendar.is_holiday_period(rows.hours),
    "baseline": Rows.get_baseline,
    "volume": ratios.compute_volume,
    **{f"relative_{name}": make_relative(compute) for name, compute in _COUNT_INPUTS.items()},
    **{f"level_{n}h": partial(ratios.compute_level, half_life=n) for n in (1, 3, 8, 24, 96)},
    **{
        f"city_level_{n}h": make_citywide(partial(ratios.compute_level, half_life=n))
        for n in (3, 8, 24)
    },
    "regular_level": partial(ratios.compute_level, half_life=WEEK, regular=True),
    "last_day_ratio": ratios.compute_day_ratio,
    "city_last_day_ratio": make_citywide(ratios.compute_day_ratio),
    "daily_ratio_7": lambda rows: ratios.compute_ratio(
        rows, rows.list_daily_lags(7), [0.85**day for day in range(7)]
    ),
    "smoothed_daily_ratio_7": ratios.compute_smoothed_week_ratio,
    "last_week_ratio": partial(ratios.compute_centered_ratio, lag=WEEK),
    "last_year_ratio": partial(ratios.compute_centered_ratio, lag=YEAR),
    "city_last_year_ratio": yearly.compute_last_year_city_ratio,
    "holiday_ratio": yearly.compute_holiday_ratio,
}


def gather_covariate(rows: Rows, covariate: Covariate, read: CovariateReader) -> dict[str, Array]:
    """Return each row's values by input name. A past covariate is read as of the row's origin."""
    hours = rows.hours - rows.leads + 1 if covariate.kind == "past" else rows.hours
    unique_hours, hour_index = np.unique(hours, return_inverse=True)
    matrices = read(unique_hours.astype("datetime64[h]"))
    return {name: matrix[hour_index, rows.zones] for name, matrix in matrices.items()}


def compute_inputs(rows: Rows, zone_ids: Array, covariates: Iterable[CovariateTable]) -> Array:
    """Return a float32 matrix with a column for each of INPUTS, then for each covariate column."""
    columns = [compute(rows) for compute in INPUTS.values()]
    for table in covariates:
        read = partial(table.get_values, zone_ids=zone_ids, horizon=1)
        columns += gather_covariate(rows, table.covariate, read).values()
    return np.stack(np.broadcast_arrays(*columns), dtype=np.float32).reshape(len(columns), -1).T
