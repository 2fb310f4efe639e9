"""Arithmetic on "YYYY-MM" month strings, and their wall-clock hours in New York."""

import re
from datetime import datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from taxi_assets.errors import TaxiError

type Array = NDArray[Any]

TIME_ZONE = "America/New_York"
HOUR = np.timedelta64(1, "h")
MONTH_PATTERN = r"[12][0-9]{3}-(?:0[1-9]|1[0-2])"


def parse_month(text: str) -> str:
    """Return `text` if it is a YYYY-MM month, and raise `TaxiError` otherwise."""
    if not re.fullmatch(MONTH_PATTERN, text):
        raise TaxiError(f"{text!r} is not a month. Expected YYYY-MM, such as 2024-01.")
    return text


def add_months(month: str, offset: int) -> str:
    """Return the month `offset` months after `month`. `offset` may be negative."""
    year, month_index = divmod(to_ordinal(month) + offset, 12)
    return f"{year:04}-{month_index + 1:02}"


def to_ordinal(month: str) -> int:
    """Return the number of months between January of year 0 and `month`."""
    return int(month[:4]) * 12 + int(month[5:]) - 1


def list_range(first: str, last: str) -> list[str]:
    """Return the months from `first` to `last`, inclusive."""
    return [add_months(first, step) for step in range(to_ordinal(last) - to_ordinal(first) + 1)]


def find_gaps(months: list[str]) -> list[str]:
    """Return the months missing between the earliest and the latest of `months`."""
    if not months or to_ordinal(max(months)) - to_ordinal(min(months)) < len(months):
        return []
    return sorted(set(list_range(min(months), max(months))) - set(months))


def group_consecutive(months: list[str]) -> list[tuple[str, str]]:
    """Return the first and last month of each consecutive range in `months`."""
    ranges: list[tuple[str, str]] = []
    for month in sorted(months):
        first = ranges.pop()[0] if ranges and add_months(ranges[-1][1], 1) == month else month
        ranges.append((first, month))
    return ranges


def format_ranges(months: list[str]) -> str:
    """Format `months` as ranges, such as "2024-01 to 2024-03, 2024-07"."""
    ranges = group_consecutive(months)
    return ", ".join(first if first == last else f"{first} to {last}" for first, last in ranges)


def get_last_complete_month() -> str:
    """Return the month before the current month in New York."""
    return add_months(f"{datetime.now(ZoneInfo(TIME_ZONE)):%Y-%m}", -1)


def get_month(time: np.datetime64) -> str:
    """Return the month that contains `time`."""
    return str(time.astype("datetime64[M]"))


def get_start_hour(month: str) -> np.datetime64:
    """Return the first hour of `month`."""
    return np.datetime64(month, "h")


def get_end_hour(month: str) -> np.datetime64:
    """Return the exclusive end of `month`: the first hour of the next month."""
    return get_start_hour(add_months(month, 1))


def list_hours(month: str) -> Array:
    """Return the wall-clock hours of `month`: 24 per day, regardless of clock changes."""
    return np.arange(get_start_hour(month), get_end_hour(month))


def format_hour(hour: np.datetime64) -> str:
    """Format `hour` as "YYYY-MM-DD HH:MM"."""
    return str(hour.astype("datetime64[m]")).replace("T", " ")


@cache
def get_clock_changes(month: str) -> dict[str, int]:
    """Map "skipped" or "repeated" to the index of that daylight saving hour, if any."""
    first = datetime.fromisoformat(f"{month}-01").replace(tzinfo=ZoneInfo(TIME_ZONE))
    changes = {}
    for index in range(len(list_hours(month))):
        hour = first + timedelta(hours=index)
        first_offset, second_offset = hour.utcoffset(), hour.replace(fold=1).utcoffset()
        if first_offset and second_offset and first_offset != second_offset:
            changes["skipped" if first_offset < second_offset else "repeated"] = index
    return changes
