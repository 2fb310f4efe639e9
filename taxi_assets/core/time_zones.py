"""The hours of a New York month that a file in another time zone cannot count."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from taxi_assets.core import months
from taxi_assets.core.clock import DAY, MARGIN_HOURS, MAX_VACANCY_RATIO
from taxi_assets.core.months import TIME_ZONE, Array


def find_ambiguous_hours(month: str, time_zone: str) -> Array:
    """Return a mask of the hours whose times repeat in `time_zone` when its clocks go back."""
    is_ambiguous = [
        [time.replace(fold=0).utcoffset() != time.replace(fold=1).utcoffset() for time in bounds]
        for bounds in _convert_hour_bounds(month, time_zone)
    ]
    return np.asarray(np.any(is_ambiguous, axis=1))


def find_cut_hours(month: str, time_zone: str, counts: Array) -> Array:
    """Return a mask of the hours that the file lacks because it was cut to `time_zone`'s month.

    For UTC these are the last 4 or 5 hours, if they are nearly empty.

    Args:
        counts: Pickups by New York hour, with `MARGIN_HOURS` on either side of the month.
    """
    is_outside = np.array(
        [
            any(time.month != int(month[5:]) for time in bounds)
            for bounds in _convert_hour_bounds(month, time_zone)
        ]
    )
    days = counts[MARGIN_HOURS:-MARGIN_HOURS].reshape(-1, DAY)
    expected_count = np.median(days[:, np.flatnonzero(is_outside) % DAY].sum(axis=1))
    is_cut = days.ravel()[is_outside].sum() < MAX_VACANCY_RATIO * expected_count
    return np.asarray(is_outside & is_cut)


def _convert_hour_bounds(month: str, time_zone: str) -> list[list[datetime]]:
    """Return the first and last minute of each New York hour of `month`, in `time_zone`."""
    new_york, zone = ZoneInfo(TIME_ZONE), ZoneInfo(time_zone)
    starts = (hour.replace(tzinfo=new_york) for hour in months.list_hours(month).tolist())
    return [
        [time.astimezone(zone) for time in (start, start + timedelta(minutes=59))]
        for start in starts
    ]
