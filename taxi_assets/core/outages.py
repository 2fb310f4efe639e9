"""Detects the hours of one month in which the feed, a vendor or a borough was down.

Real lows stay observed. Blizzards, holidays and March 2020 fall as far as an outage does, but
gradually, and in every vendor and borough at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from taxi_assets.core.months import Array

DAY, WEEK = 24, 168
FEED = "feed"  # the cause of an outage that affects all trips

# Baseline
MIN_BASELINE_DAY_RATIO = 0.2  # of the busiest day; lower days are excluded from a baseline
MIN_BASELINE_WEEKS = 3  # the median of fewer weeks does not reject a holiday
SHARE_PRIOR_TRIPS = 20  # shrinks a group's share in each hour of the day to its overall share

# Segmentation; scores are log-likelihood ratios
MODEL_STRAY_RATIO = 0.06  # of the expected trips, in the Poisson model of an outage
SWITCH_PENALTY = 6.0  # for each start and end of a candidate
MIN_HOUR_SCORE = -3.0  # negative, so that an ambiguous hour at an edge is included

# Acceptance of a candidate
MAX_STRAY_RATIO = 0.15  # of the trips expected at the level of the adjacent hours
MIN_FEED_TRIPS = 100  # expected in a feed outage
MIN_ADJACENT_LEVEL = 0.5  # of the baseline, on one side of a feed outage shorter than a day
ADJACENT_HOURS = 3
LOW_DEMAND_SCALE = 0.1  # of the baseline, for a second pass that covers late March 2020
MIN_GROUP_TRIPS = 50  # expected in a group's absence
MIN_GROUP_HOURS = 20  # a day, less its partial hours and edge errors
MAX_GROUP_GAP_HOURS = 4  # strays can outnumber the other trips at night and split an absence
MIN_LARGE_GROUP_SHARE = 0.095  # 10%, to the nearest percent
MIN_DOMINANT_GROUP_SHARE = 0.5

# Edges
MAX_EDGE_EXTENSION_HOURS = 6
STEP_NOISE_TRIPS = 2  # added to an hour's count, so that a step in tiny counts is ignored
MAX_PARTIAL_HOUR_RATIO = 0.7  # of the trips expected at the level of the adjacent hours
MAX_PARTIAL_NIGHT_HOUR_RATIO = 0.5  # night hours vary more
MAX_NIGHT_HOUR_RATIO = 0.25  # of the mean hour; defines a night hour
MIN_PARTIAL_HOUR_Z_SCORE = 3.5
MIN_PARTIAL_MINUTES_SCORE = 6.0


@dataclass(frozen=True)
class Outage:
    """The hour indices `start <= index < stop`. `cause` is FEED or a group's name."""

    start: int
    stop: int
    cause: str


@dataclass(frozen=True)
class OutageReport:
    missing: Array  # a bool for each hour; False at the skipped hour
    outages: list[Outage]  # sorted and disjoint; they cover exactly the missing hours
    warnings: list[Outage]  # absences of small groups, whose hours stay observed


def detect_outages(
    totals: Array,
    vendors: Mapping[str, Array],
    boroughs: Mapping[str, Array],
    *,
    minute_counts: Array | None = None,
    accept_vendor_departure: bool = False,
) -> OutageReport:
    """Return one month's missing hours, their causes, and the absences of small groups.

    Args:
        totals: Trips in each hour of the month, NaN at the skipped hour.
        vendors: The same trips by vendor. A key is reported unchanged as a cause.
        boroughs: The same trips by borough.
        minute_counts: The same trips, with shape (hours, 60). Without it, an hour at the edge of
            a feed outage is partial only if its total is clearly low.
        accept_vendor_departure: Keep a vendor's absence observed if it reaches the month's end.
    """
    exists = ~np.isnan(totals)
    totals = np.nan_to_num(totals).astype(float)
    feed_mask = _find_feed_outages(totals, exists, minute_counts)
    masks: dict[str, Array] = {}
    warnings: list[Outage] = []
    for is_vendor, groups in ((True, vendors), (False, boroughs)):
        for name in sorted(groups):
            counts = np.nan_to_num(groups[name]).astype(float)
            mask, share = _find_group_absence(counts, totals - counts)
            if share > MIN_DOMINANT_GROUP_SHARE:
                # This absence resembles a feed outage, so judge the feed by the other trips.
                for start, stop in find_runs(feed_mask):
                    mask[start:stop] |= mask[start:stop].any()
                feed_mask &= ~mask | _find_feed_outages(totals - counts, exists, None)
            for start, stop in find_runs(mask):
                if is_vendor and stop == len(totals) and accept_vendor_departure:
                    continue
                if share >= MIN_LARGE_GROUP_SHARE:
                    masks.setdefault(name, np.zeros(len(totals), bool))[start:stop] = True
                elif not (is_vendor and start == 0):  # a small vendor's arrival is no defect
                    warnings.append(Outage(start, stop, name))

    missing = np.zeros(len(totals), bool)
    outages: list[Outage] = []
    for cause, mask in {FEED: feed_mask, **masks}.items():
        outages += [Outage(*run, cause) for run in find_runs(mask & exists & ~missing)]
        missing |= mask & exists
    warnings = [warning for warning in warnings if not missing[warning.start : warning.stop].all()]
    return OutageReport(missing, sorted(outages, key=lambda outage: outage.start), warnings)


def find_runs(mask: Array) -> list[tuple[int, int]]:
    """Return the half-open index range of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _find_feed_outages(counts: Array, exists: Array, minute_counts: Array | None) -> Array:
    mask = np.zeros(len(counts), bool)
    if counts.sum() < MIN_FEED_TRIPS:
        return mask
    expected, mean_count = _compute_baseline(counts, exists)
    for start, stop in find_runs(counts == 0):
        expected_count = expected[start:stop].sum()
        if stop - start >= DAY:  # hourly medians underestimate a sparse month
            expected_count = max(expected_count, mean_count * (stop - start))
        elif expected_count >= MIN_FEED_TRIPS:  # fewer are expected during a real low
            expected_count *= max(_get_adjacent_levels(counts, expected, start, stop))
        mask[start:stop] = expected_count >= MIN_FEED_TRIPS

    for scale, min_hours in ((1.0, 1), (LOW_DEMAND_SCALE, DAY)):
        for start, stop in find_runs(_find_candidate_hours(counts, scale * expected)):
            if stop - start >= min_hours and _is_abrupt(counts, expected, start, stop):
                mask[start:stop] = True

    # The reversed views apply the rules for an outage's start to its end.
    for step in (1, -1):
        _extend_to_step(mask[::step], counts[::step], expected[::step])
        minutes = None if minute_counts is None else minute_counts[::step, ::step]
        _add_partial_hours(mask[::step], counts[::step], expected[::step], minutes)
    return mask


def _compute_baseline(counts: Array, exists: Array) -> tuple[Array, float]:
    """Return each hour's expected trips, and the mean of the hours that they derive from."""
    day_counts = np.convolve(counts, np.ones(DAY), "valid")
    is_low = np.convolve(day_counts < MIN_BASELINE_DAY_RATIO * day_counts.max(), np.ones(DAY)) > 0
    usable = exists & ~is_low
    if not usable.any():
        usable = counts > 0
    values = np.where(usable, counts, np.nan)
    mean_count = float(counts[usable].mean())

    padded = np.pad(values, 4 * WEEK, constant_values=np.nan)
    weeks = np.stack([padded[week * WEEK :][: len(values)] for week in range(9) if week != 4])
    daily = np.resize(_compute_median(values.reshape(-1, DAY)), len(values))
    has_weeks = np.isfinite(weeks).sum(axis=0) >= MIN_BASELINE_WEEKS
    expected = _compute_median(np.vstack([weeks, np.where(has_weeks, np.nan, daily)]))
    return np.nan_to_num(expected, nan=mean_count) * exists, mean_count


def _compute_median(rows: Array) -> Array:
    """Return each column's lower median, ignoring NaNs; NaN if the column has no other value."""
    ordered, value_count = np.sort(rows, axis=0), np.isfinite(rows).sum(axis=0)
    median: Array = ordered[(value_count - 1) // 2, np.arange(rows.shape[1])]
    return median


def _score_outage(counts: Array, expected: Array) -> Array:
    """Return the Poisson log-likelihood ratio of an outage against the expected rate."""
    scores: Array = counts * np.log(MODEL_STRAY_RATIO) + (1 - MODEL_STRAY_RATIO) * expected
    return scores


def _find_candidate_hours(counts: Array, expected: Array) -> Array:
    """Return the low hours of a two-state segmentation (forward and backward Viterbi passes)."""

    def add_score(total: float, score: float) -> float:
        if total < -SWITCH_PENALTY:
            return score - SWITCH_PENALTY
        return score + (total if total < SWITCH_PENALTY else SWITCH_PENALTY)

    scores = _score_outage(counts, expected)
    values: list[float] = scores.tolist()
    forward = np.array(list(accumulate(values, add_score)))
    backward = np.array(list(accumulate(values[::-1], add_score)))[::-1]
    mask: Array = forward + backward - scores > MIN_HOUR_SCORE
    return mask


def _get_level(counts: Array, expected: Array, hours: slice) -> float:
    """Return the ratio of observed to expected trips in `hours`, at most 1."""
    return min(1.0, float((counts[hours].sum() + 1) / (expected[hours].sum() + 1)))


def _get_adjacent_levels(counts: Array, expected: Array, start: int, stop: int) -> list[float]:
    """Return the level on each side of a run, except a side that is outside the month."""
    sides = [slice(max(start - ADJACENT_HOURS, 0), start), slice(stop, stop + ADJACENT_HOURS)]
    return [_get_level(counts, expected, side) for side in sides if counts[side].size]


def _is_abrupt(counts: Array, expected: Array, start: int, stop: int) -> bool:
    """Return whether a candidate is far below the hours on both sides, or on one if it is long."""
    levels = _get_adjacent_levels(counts, expected, start, stop)
    is_long = stop - start >= DAY
    level = max(levels, default=0) if is_long else min(levels)
    interior = slice(start + 1, stop - 1) if stop - start > 2 else slice(start, stop)
    return bool(
        expected[start:stop].sum() >= MIN_FEED_TRIPS
        and any(
            counts[hours].sum() <= MAX_STRAY_RATIO * level * expected[hours].sum()
            for hours in (slice(start, stop), interior)  # the edge hours may be partial
        )
        and (is_long or max(levels) >= MIN_ADJACENT_LEVEL)
    )


def _extend_to_step(mask: Array, counts: Array, expected: Array) -> None:
    """Move a long outage's start back to a nearby step in `counts`, or to the month's start.

    On New Year's night, an outage's stray trips are as many as an ordinary night's trips.
    """
    for start, stop in find_runs(mask):
        if stop - start < DAY or not counts[start:stop].any():
            continue
        for hour in range(start, max(start - MAX_EDGE_EXTENSION_HOURS, 0) - 1, -1):
            if hour == 0:
                mask[:start] |= _get_level(counts, expected, slice(start)) < MAX_PARTIAL_HOUR_RATIO
            elif (
                expected[hour]
                and counts[hour] + STEP_NOISE_TRIPS < MAX_STRAY_RATIO * counts[hour - 1]
            ):
                mask[hour:start] = True
                break


def _add_partial_hours(
    mask: Array, counts: Array, expected: Array, minute_counts: Array | None = None
) -> None:
    """Add the hour before each outage to `mask` if the outage started during it."""
    for start, _ in find_runs(mask):
        if (hour := start - 1) < 0:
            continue
        level = _get_level(counts, expected, slice(max(hour - ADJACENT_HOURS, 0), hour))
        expected_count = level * expected[hour]
        is_night = expected[hour] < MAX_NIGHT_HOUR_RATIO * expected.mean()
        mask[hour] = counts[hour] < min(
            (MAX_PARTIAL_NIGHT_HOUR_RATIO if is_night else MAX_PARTIAL_HOUR_RATIO) * expected_count,
            expected_count - MIN_PARTIAL_HOUR_Z_SCORE * np.sqrt(expected_count),
        )
        if minute_counts is not None:
            minute_shares = minute_counts.sum(axis=0) / minute_counts.sum()
            scores = _score_outage(minute_counts[hour], minute_counts[hour].sum() * minute_shares)
            mask[hour] |= scores[::-1].cumsum().max() >= MIN_PARTIAL_MINUTES_SCORE


def _find_group_absence(counts: Array, other_counts: Array) -> tuple[Array, float]:
    """Return the hours without a group, and its share of the other hours (0 if never absent).

    The group is compared with all other trips in the same hours, so that real lows cancel out.
    """
    mask = np.zeros(len(counts), bool)
    by_day = np.stack([counts, other_counts]).reshape(2, -1, DAY)
    day_counts = by_day.sum(axis=2)
    usable = day_counts >= MIN_BASELINE_DAY_RATIO * day_counts.max(axis=1, keepdims=True)
    profiles = by_day[:, usable.all(axis=0)].sum(axis=1)
    if profiles.sum(axis=1).min() < MIN_GROUP_TRIPS:
        return mask, 0.0
    profiles += SHARE_PRIOR_TRIPS * profiles.sum(axis=1, keepdims=True) / profiles.sum()
    expected = other_counts * np.resize(profiles[0] / profiles[1], len(counts))

    candidates = _find_candidate_hours(counts, expected)
    for start, stop in find_runs(~candidates):
        candidates[start:stop] = stop - start <= MAX_GROUP_GAP_HOURS
    for start, stop in find_runs(candidates):
        expected_count = expected[start:stop].sum()
        mask[start:stop] = (
            stop - start >= MIN_GROUP_HOURS
            and expected_count >= MIN_GROUP_TRIPS
            and counts[start:stop].sum() <= MAX_STRAY_RATIO * expected_count
        )
    if not mask.any():
        return mask, 0.0
    for step in (1, -1):
        _add_partial_hours(mask[::step], counts[::step], expected[::step])
    return mask, float(counts[~mask].sum() / max((counts + other_counts)[~mask].sum(), 1))
