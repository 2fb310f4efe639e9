"""Holidays and day types of wall-clock hours since 1970."""

from functools import cache

import numpy as np

from taxi_assets.core.features.calendar import get_day_of_week
from taxi_assets.core.months import Array

DAY, WEEK, YEAR = 24, 168, 52 * 168  # in hours; YEAR preserves the day of the week

HOLIDAYS_PER_YEAR = 10
NEW_YEAR, MEMORIAL, JULY_4, LABOR, THANKSGIVING, CHRISTMAS = 0, 3, 5, 6, 8, 9
MAJOR_HOLIDAYS = [NEW_YEAR, MEMORIAL, JULY_4, LABOR, THANKSGIVING, CHRISTMAS]


def to_epoch_hour(hour: np.datetime64) -> int:
    """Return the wall-clock hours from 1970 to `hour`."""
    return int(hour.astype("datetime64[h]").astype(np.int64))


@cache
def list_holidays() -> Array:
    """Return the US federal holidays except Veterans Day, as ascending days since 1970.

    Every year has the same HOLIDAYS_PER_YEAR entries, so an index also identifies the holiday.
    """

    def get_date(month: int, day: int, weekday: str = "1111111") -> Array:
        first = np.array([f"{y}-{month:02}-{day:02}" for y in range(1990, 2200)], "datetime64[D]")
        return np.busday_offset(first, 0, roll="forward", weekmask=weekday)

    dates = [
        get_date(1, 1),
        get_date(1, 15, "Mon"),
        get_date(2, 15, "Mon"),
        get_date(5, 25, "Mon"),
        get_date(6, 19),
        get_date(7, 4),
        get_date(9, 1, "Mon"),
        get_date(10, 8, "Mon"),
        get_date(11, 22, "Thu"),
        get_date(12, 25),
    ]
    return np.column_stack(dates).ravel().astype(np.int64)


def find_nearest_holiday(hours: Array) -> tuple[Array, Array]:
    """Return the nearest holiday's index in `list_holidays()`, and the signed days since it."""
    holidays, days = list_holidays(), hours // DAY
    index = np.searchsorted((holidays[1:] + holidays[:-1]) / 2, days)
    return index, days - holidays[index]


def get_holiday_offset(hours: Array, max_days: int) -> Array:
    """Return the signed days since the nearest holiday, or `max_days + 1` beyond `max_days`."""
    _, offset = find_nearest_holiday(hours)
    return np.where(abs(offset) <= max_days, offset, max_days + 1)


def is_holiday_period(hours: Array) -> Array:
    """Return True on holidays, on Thanksgiving weekend, and from 23 December to 1 January."""
    index, offset = find_nearest_holiday(hours)
    holiday = index % HOLIDAYS_PER_YEAR
    result: Array = (
        (offset == 0)
        | ((holiday == THANKSGIVING) & (offset > 0) & (offset <= 3))
        | ((holiday == CHRISTMAS) & (offset >= -2))
        | ((holiday == NEW_YEAR) & (offset < 0))
    )
    return result


def get_day_type(hours: Array) -> Array:
    """Return 0 for Monday to Thursday and 1 to 3 for Friday to Sunday. Days start at 05:00."""
    day_type: Array = np.maximum(get_day_of_week(hours - 5) - 3, 0)
    return day_type
