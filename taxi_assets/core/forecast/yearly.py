"""Inputs that read the previous year and earlier holidays. They are NaN without that history."""

import numpy as np

from taxi_assets.core.forecast.aggregates import compute_mean
from taxi_assets.core.forecast.calendar import (
    DAY,
    HOLIDAYS_PER_YEAR,
    MAJOR_HOLIDAYS,
    WEEK,
    YEAR,
    find_nearest_holiday,
    list_holidays,
)
from taxi_assets.core.forecast.ratios import (
    compute_centered_ratio,
    compute_level,
    compute_ratio,
    compute_volume,
)
from taxi_assets.core.forecast.rows import MAX_WINDOW_HOURS, Rows
from taxi_assets.core.months import Array


def get_year_lag(rows: Rows) -> Array:
    """Return 52 weeks or, within 3 days of a holiday, the hours between its last two dates."""
    index, offset = find_nearest_holiday(rows.hours)
    days = list_holidays()[index] - list_holidays()[index - HOLIDAYS_PER_YEAR]
    year_lag: Array = np.where(abs(offset) <= 3, days * DAY, YEAR)
    return year_lag


def compute_last_year_count(rows: Rows) -> Array:
    """Return the count at `get_year_lag`, adjusted for the growth in volume since."""
    lag = get_year_lag(rows)
    count: Array = (rows.get_count(lag) + 1) * compute_volume(rows) / compute_volume(rows, lag) - 1
    return count


def compute_last_year_mean(rows: Rows) -> Array:
    """Return the growth-adjusted mean of the seven weekly lags centered on 52 weeks."""
    mean = compute_mean(rows.get_count(YEAR + week * WEEK, regular=True) for week in range(-3, 4))
    lag = YEAR - MAX_WINDOW_HOURS // 2 - rows.leads
    adjusted: Array = (mean + 1) * compute_volume(rows) / compute_volume(rows, lag) - 1
    return adjusted


def compute_last_year_city_ratio(rows: Rows) -> Array:
    """Return the city's ratio at `get_year_lag`, relative to its level in the weeks before."""
    city, lag = rows.select_city(), get_year_lag(rows)
    ratio: Array = compute_centered_ratio(city, lag) / compute_level(city, WEEK, lag, regular=True)
    return ratio


def compute_holiday_ratio(rows: Rows) -> Array:
    """Return the ratio at the label's hour of day on the last four major holidays."""
    holidays = list_holidays().reshape(-1, HOLIDAYS_PER_YEAR)[:, MAJOR_HOLIDAYS].ravel()
    days = rows.hours // DAY
    index = np.searchsorted(holidays, days - 7)
    return compute_ratio(rows, [(days - holidays[index - n]) * DAY for n in range(1, 5)], [1] * 4)
