"""Detects a shifted or broken clock from one month's hourly pickup counts."""

from dataclasses import dataclass

import numpy as np

from taxi_assets.core import months
from taxi_assets.core.cleaning import MICROSECONDS_PER_HOUR, to_microseconds
from taxi_assets.core.months import Array

DAY = 24
MARGIN_HOURS = 14  # on either side of the month; no time zone is further from UTC
UTC_SHIFTS = (4, 5)  # hours ahead of New York, in summer and in winter
MIN_DAYS = 3  # with trips, for any test
MIN_ACTIVE_DAY_RATIO = 0.1  # of the busiest day, for a day to count as having trips

# 12-hour clock
MIN_TWELVE_HOUR_TRIPS = 100
MAX_AFTERNOON_SHARE = 0.02  # of the trips, from 13:00 to 23:59; about 0.6 in real months

# The month's ends
MIN_SPILLED_TRIPS = 9  # real green months have up to 8 strays in the adjacent hour
MIN_SPILL_RATIO = 0.2  # of the trips expected in the same hours
MAX_VACANCY_RATIO = 0.1  # of the trips expected, in the hours that a shift would leave empty
REFERENCE_DAYS = 7  # the nearest days with trips, which give the expected counts

# Daily profile
MIN_PROFILE_TRIPS = 300
MIN_PROFILE_DAYS = 14  # with trips; a weekend or Christmas week resembles a shift of 3 hours
MIN_PROFILE_CORRELATION = 0.9
MIN_PROFILE_SHIFT = 3  # hours; a smaller shift also needs its vacant hours
MIN_VACANCY_TRIPS = 10  # expected in those hours
# Pickups by hour of the day, in percent of the mean. Rows: yellow 2024; green 2024; green
# 2020-04 and 2021-02; the demo, which has more trips after midnight.
# fmt: off
REFERENCE_PROFILES = np.array([
    [68, 46, 30, 21, 15, 15, 33, 66, 93, 102, 108, 116,
     128, 132, 141, 146, 149, 164, 174, 154, 139, 139, 126, 97],
    [44, 31, 22, 17, 15, 15, 37, 85, 111, 124, 124, 125,
     130, 132, 152, 166, 180, 195, 187, 148, 114, 99, 83, 65],
    [23, 12, 7, 7, 15, 29, 63, 115, 165, 178, 174, 167,
     162, 168, 170, 168, 172, 149, 132, 106, 78, 49, 44, 45],
    [67, 59, 44, 29, 19, 17, 25, 50, 84, 99, 97, 101,
     118, 134, 144, 155, 169, 187, 197, 186, 153, 113, 83, 71],
])
# fmt: on


@dataclass(frozen=True)
class ClockDefect:
    shift_hours: int | None  # positive if the times are too late; None for a 12-hour clock
    message: str  # a predicate that follows the file's name


def count_hourly_pickups(pickup: Array, month: str) -> Array:
    """Count times in microseconds by hour, from MARGIN_HOURS before `month` to as many after."""
    hour_count = len(months.list_hours(month)) + 2 * MARGIN_HOURS
    first_hour = to_microseconds(months.get_start_hour(month)) // MICROSECONDS_PER_HOUR
    indices = pickup // MICROSECONDS_PER_HOUR
    # The first and last bins collect the times that are out of range, and the nulls.
    indices -= first_hour - MARGIN_HOURS - 1
    np.clip(indices, 0, hour_count + 1, out=indices)
    return np.bincount(indices, minlength=hour_count + 2)[1:-1]


def detect_clock_defect(counts: Array) -> ClockDefect | None:
    """Return the clock's defect, or None if there is none or too little data to judge.

    Args:
        counts: Pickups by hour as read, from MARGIN_HOURS before the month to MARGIN_HOURS after.
    """
    days = np.nan_to_num(counts[MARGIN_HOURS:-MARGIN_HOURS]).reshape(-1, DAY)
    if _count_active_days(days) < MIN_DAYS:
        return None
    if _is_twelve_hour_clock(days):
        return ClockDefect(
            None,
            "has times on a 12-hour clock without AM and PM: "
            f"{days[:, 13:].sum():,.0f} of {days.sum():,.0f} pickups are from 13:00 to 23:59",
        )
    counts = np.nan_to_num(counts)
    # Reversing the time axis turns a negative shift into a positive one.
    for sign, side in ((1, "after"), (-1, "before")):
        if hours := _find_spill_hours(counts[::sign]):
            spilled_count = counts[::sign][-MARGIN_HOURS:][:hours].sum()
            evidence = f"{spilled_count:,.0f} pickups are just {side} the month"
            return _describe_shift(
                sign * hours, "at least " if hours == MARGIN_HOURS else "", evidence
            )
    if not (shift := _find_profile_shift(days)):
        return None
    quietest_hour = days.sum(axis=0).argmin()
    evidence = f"its daily profile is rotated, with the fewest pickups at {quietest_hour:02}:00"
    sign, hours = (1, shift) if shift > 0 else (-1, -shift)
    if _has_exact_vacancy(days[::sign, ::sign], hours):
        return _describe_shift(shift, "", evidence)
    return _describe_shift(shift, "about ", evidence) if hours >= MIN_PROFILE_SHIFT else None


def _describe_shift(shift: int, qualifier: str, evidence: str) -> ClockDefect:
    amount = f"{qualifier}{abs(shift)} hour{'s' * (abs(shift) > 1)}"
    direction = "ahead of" if shift > 0 else "behind"
    cause = ", as in unlabelled UTC" if shift in UTC_SHIFTS else ""
    return ClockDefect(
        shift, f"has times shifted {amount} {direction} New York time{cause}: {evidence}"
    )


def _is_twelve_hour_clock(days: Array) -> bool:
    return bool(
        days.sum() >= MIN_TWELVE_HOUR_TRIPS
        and days[:, 13:].sum() <= MAX_AFTERNOON_SHARE * days.sum()
        and days[:, 1:12].any(axis=0).all()  # a morning-only extract has no trips at night
    )


def _count_active_days(days: Array) -> int:
    """Return the number of days with over MIN_ACTIVE_DAY_RATIO of the busiest day's trips."""
    day_counts = days.sum(axis=1)
    return int((day_counts > MIN_ACTIVE_DAY_RATIO * day_counts.max()).sum())


def _find_spill_hours(counts: Array) -> int:
    """Return the positive shift that explains trips after the month and none at its start, or 0."""
    first, after = counts[MARGIN_HOURS:][:MARGIN_HOURS], counts[-MARGIN_HOURS:]
    hours = int((after - first).cumsum().argmax()) + 1
    spilled_count = after[:hours].sum()
    if spilled_count < MIN_SPILLED_TRIPS:
        return 0
    days = counts[MARGIN_HOURS:-MARGIN_HOURS].reshape(-1, DAY)
    is_spill = spilled_count >= MIN_SPILL_RATIO * _get_expected_count(days[::-1, :hours])
    # A full margin with a late start is an export of other dates, unless the start is near.
    is_bounded = hours < MARGIN_HOURS or days[:2].any()
    return hours if is_spill and is_bounded and _is_vacant(days[:, :hours]) else 0


def _is_vacant(days: Array) -> bool:
    """Return whether the first row of `days` has almost no trips, compared with the next rows."""
    return bool(days[0].sum() <= MAX_VACANCY_RATIO * _get_expected_count(days[1:]))


def _has_exact_vacancy(days: Array, hours: int) -> bool:
    """Return whether exactly the month's first `hours` hours are significantly empty."""
    return (
        _get_expected_count(days[1:, :hours]) >= MIN_VACANCY_TRIPS
        and _is_vacant(days[:, :hours])
        and not _is_vacant(days[:, hours : hours + 1])
    )


def _get_expected_count(days: Array) -> float:
    """Return the median sum of the first REFERENCE_DAYS rows that have trips."""
    sums = days.sum(axis=1)
    return float(np.median(sums[sums > 0][:REFERENCE_DAYS])) if sums.any() else 0.0


def _find_profile_shift(days: Array) -> int:
    """Return the rotation at which the daily profile best matches a reference, or 0."""
    profile = days.sum(axis=0)
    if profile.sum() < MIN_PROFILE_TRIPS or _count_active_days(days) < MIN_PROFILE_DAYS:
        return 0
    shifts = np.arange(-11, 13)
    rotations = profile[(np.arange(DAY) + shifts[:, None]) % DAY]
    correlations = (_standardize(rotations) @ _standardize(REFERENCE_PROFILES).T).max(axis=1)
    is_match = correlations.max() >= MIN_PROFILE_CORRELATION
    return int(shifts[correlations.argmax()]) if is_match else 0


def _standardize(profiles: Array) -> Array:
    """Return each row's square root, which stabilizes the variance, with mean 0 and norm 1."""
    centered = np.sqrt(profiles) - np.sqrt(profiles).mean(axis=1, keepdims=True)
    unit: Array = centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-9)
    return unit
