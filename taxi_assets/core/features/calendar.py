"""Calendar features, which depend only on the timestamp."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Literal

import numpy as np

from taxi_assets.core.features.base import Feature, History
from taxi_assets.core.months import HOUR, Array

type ArrayFunction = Callable[[Array], Array]


def get_hour_of_day(hours: Array) -> Array:
    """Return the hour of the day, 0 to 23, of each `datetime64[h]` value."""
    return hours.astype(np.int64) % 24


def get_day_of_week(hours: Array) -> Array:
    """Return the day of the week, 0 (Monday) to 6, of each `datetime64[h]` value."""
    return (hours.astype(np.int64) // 24 + 3) % 7  # 1970-01-01 was a Thursday


def is_weekend(hours: Array) -> Array:
    """Return a mask of the hours on a Saturday or Sunday."""
    return get_day_of_week(hours) >= 5


def _get_month_number(hours: Array) -> Array:
    return hours.astype("datetime64[M]").astype(np.int64) % 12 + 1


def _get_period_position(unit: Literal["Y", "M"], hours: Array) -> Array:
    """Return the 1-based day number divided by the days in its year ("Y") or month ("M")."""
    period = hours.astype(f"datetime64[{unit}]")
    start = period.astype("datetime64[D]")
    end = (period + np.timedelta64(1, unit)).astype("datetime64[D]")
    day = np.timedelta64(1, "D")
    position: Array = (hours.astype("datetime64[D]") - start + day) / (end - start)
    return position


@cache
def _list_holidays(year: int) -> list[np.datetime64]:
    import holidays  # slow to import, and only the extended features need it

    return [np.datetime64(day) for day in holidays.country_holidays("US", years=year)]


def _is_holiday(hours: Array) -> Array:
    years = np.unique(hours.astype("datetime64[Y]")).astype(np.int64) + 1970
    days = [day for year in years.tolist() for day in _list_holidays(year)]
    return np.isin(hours.astype("datetime64[D]"), np.array(days, "datetime64[D]"))


def _declare(name: str, data_type: str, description: str, compute: ArrayFunction) -> Feature:
    return Feature(name, data_type, description, lambda history: compute(history.hours))


def _declare_cyclic(name: str, formula: str, get_phase: ArrayFunction) -> list[Feature]:
    """Return the sine and cosine of `get_phase`, which gives a fraction of the period."""

    def declare(suffix: str, function: ArrayFunction) -> Feature:
        def compute(hours: Array) -> Array:
            return function(2 * np.pi * get_phase(hours))

        return _declare(f"{name}_{suffix}", "float32", f"{suffix}(2π · {formula}).", compute)

    return [declare("sin", np.sin), declare("cos", np.cos)]


def _declare_yearly(name: str, description: str, transform: ArrayFunction) -> Feature:
    """Return a feature that applies `transform` to the position within the year."""

    def compute(history: History) -> Array:
        return transform(_get_period_position("Y", history.hours))

    return Feature(name, "float32", description, compute, requires_full_year=True)


_MONTH = _declare("month", "int32", "Month, 1 to 12.", _get_month_number)

BASE_FEATURES = (
    _declare("hour_of_day", "int32", "Hour, 0 to 23.", get_hour_of_day),
    _declare("day_of_week", "int32", "Weekday, 0 (Monday) to 6.", get_day_of_week),
    _declare("is_weekend", "bool", "Saturday or Sunday.", is_weekend),
    replace(_MONTH, requires_full_year=True),
    *_declare_cyclic("hour", "hour_of_day / 24", lambda hours: get_hour_of_day(hours) / 24),
    *_declare_cyclic("day_of_week", "day_of_week / 7", lambda hours: get_day_of_week(hours) / 7),
    _declare_yearly(
        "position_within_year", "Day of the year (1 January is 1) / 365 or 366.", lambda x: x
    ),
    _declare_yearly(
        "year_circle_x",
        "(sin + 1) / 2 of 2π · position_within_year.",
        lambda position: (np.sin(2 * np.pi * position) + 1) / 2,
    ),
    _declare_yearly(
        "year_circle_y",
        "(cos + 1) / 2 of 2π · position_within_year.",
        lambda position: (np.cos(2 * np.pi * position) + 1) / 2,
    ),
)
EXTENDED_FEATURES = (
    *_declare_cyclic(
        "day_of_month", "day of the month / days in the month", partial(_get_period_position, "M")
    ),
    _declare("is_holiday", "bool", "A US federal holiday, or its observed date.", _is_holiday),
)


def shift_to_pickup_hour(feature: Feature, label_offset: int) -> Feature:
    """Return a calendar feature evaluated at `pickup_hour`: the label hour minus `label_offset`."""

    def compute(history: History) -> Array:
        return feature.compute(replace(history, hours=history.hours - label_offset * HOUR))

    return replace(feature, compute=compute)
