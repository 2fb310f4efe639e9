"""Measures the step in volume and zone shares at the boundary between consecutive months."""

from dataclasses import dataclass

import numpy as np

from taxi_assets.core.months import Array

WEEK = 168
MIN_VOLUME_RATIO, MAX_VOLUME_RATIO = 0.4, 2.5
MAX_ZONE_DISTANCE = 0.3  # total variation distance
MIN_MATCHED_HOURS = 48  # hours of the week that both months observed
MIN_TRIPS = 100  # in the busier week for the ratio, and in each week for the distance
NOISE_Z_SCORE = 5.0  # standard deviations above the mean distance of two samples of one population


@dataclass(frozen=True)
class WeekSummary:
    """For each hour of the week, the observed hour that is nearest to one end of a month."""

    hour_counts: list[int | None]  # by hours after the boundary, modulo WEEK; None if unobserved
    zone_counts: list[int]  # over the same hours


@dataclass(frozen=True)
class MonthSummary:
    first_week: WeekSummary
    last_week: WeekSummary


@dataclass(frozen=True)
class Continuity:
    """A measure is None if there are too few trips or observed hours to compute it."""

    volume_ratio: float | None = None  # the later month over the earlier one
    zone_distance: float | None = None
    zone_distance_limit: float = MAX_ZONE_DISTANCE  # higher for small samples

    @property
    def has_volume_step(self) -> bool:
        ratio = self.volume_ratio
        return ratio is not None and not MIN_VOLUME_RATIO <= ratio <= MAX_VOLUME_RATIO

    @property
    def has_zone_step(self) -> bool:
        return self.zone_distance is not None and self.zone_distance > self.zone_distance_limit

    @property
    def passed(self) -> bool:
        return not (self.has_volume_step or self.has_zone_step)


def summarize_month(counts: Array) -> MonthSummary:
    """Summarize a matrix of hours by zones, whose unobserved hours are NaN."""
    hours = np.flatnonzero(~np.isnan(counts).any(axis=1))
    return MonthSummary(
        first_week=_summarize_week(counts, hours, boundary=0),
        last_week=_summarize_week(counts, hours[::-1], boundary=len(counts)),
    )


def measure_continuity(previous: MonthSummary, current: MonthSummary) -> Continuity:
    """Compare the last week of `previous` with the first of `current`, over the same zones."""
    before, after = previous.last_week, current.first_week
    hour_counts = np.array([before.hour_counts, after.hour_counts], float)
    matched = hour_counts[:, ~np.isnan(hour_counts).any(axis=0)]
    if matched.shape[1] < MIN_MATCHED_HOURS or len(before.zone_counts) != len(after.zone_counts):
        return Continuity()
    before_count, after_count = matched.sum(axis=1).tolist()
    if max(before_count, after_count) < MIN_TRIPS:
        return Continuity()
    ratio = after_count / max(before_count, 1)
    if min(before_count, after_count) < MIN_TRIPS:
        return Continuity(ratio)
    return Continuity(ratio, *_measure_distance(np.array([before.zone_counts, after.zone_counts])))


def _summarize_week(counts: Array, hours: Array, boundary: int) -> WeekSummary:
    """`hours` are the observed hour indices, sorted by their distance from `boundary`."""
    week_hours, nearest = np.unique((hours - boundary) % WEEK, return_index=True)
    rows = counts[hours[nearest]].astype(np.int64)
    totals = dict(zip(week_hours.tolist(), rows.sum(axis=1).tolist(), strict=True))
    return WeekSummary([totals.get(hour) for hour in range(WEEK)], rows.sum(axis=0).tolist())


def _measure_distance(zone_counts: Array) -> tuple[float, float]:
    """Return the total variation distance between two rows of counts, and its limit."""
    trip_counts = zone_counts.sum(axis=1)
    distance = np.abs(zone_counts[0] / trip_counts[0] - zone_counts[1] / trip_counts[1]).sum() / 2
    # Under sampling alone, each zone's absolute difference in share is about half-normal.
    shares = zone_counts.sum(axis=0) / trip_counts.sum()
    variances = shares * (1 - shares) * (1 / trip_counts).sum()
    noise_mean = np.sqrt(2 / np.pi * variances).sum() / 2
    noise_deviation = np.sqrt((1 - 2 / np.pi) * variances.sum()) / 2
    noise_limit = float(noise_mean + NOISE_Z_SCORE * noise_deviation)
    return float(distance), max(MAX_ZONE_DISTANCE, noise_limit)
