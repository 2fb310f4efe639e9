"""The check that a month's counts continue those of the previous month."""

from taxi_assets.core import months
from taxi_assets.core.checks.inputs import FeatureData
from taxi_assets.core.checks.specs import Finding, declare_check
from taxi_assets.core.columns import FEATURES
from taxi_assets.core.continuity import (
    MAX_VOLUME_RATIO,
    MAX_ZONE_DISTANCE,
    MIN_VOLUME_RATIO,
    measure_continuity,
    summarize_month,
)
from taxi_assets.core.months import Array

VOLUME_RANGE = f"{MIN_VOLUME_RATIO} to {MAX_VOLUME_RATIO}"


@declare_check(
    FEATURES, "blocking", f"volume ratio {VOLUME_RANGE}; zone distance up to {MAX_ZONE_DISTANCE}"
)
def check_history_continuous(data: FeatureData) -> Finding:
    """Fails when the volume or the zones' shares step at the boundary with the previous month. The
    month's features, and every fold that spans the boundary, are then withheld.
    """
    if data.is_step_accepted:
        return Finding("pass", 0, f"{data.month} is in accepted_discontinuities.")
    if data.previous_counts is None:
        return Finding("pass", 0, "The previous month is not built, so nothing was compared.")
    counts = data.feature_set.get_labels(data.counts)
    return compare_months(data.month, data.previous_counts, counts)


def compare_months(month: str, previous_counts: Array, counts: Array) -> Finding:
    """Compare the first observed week of `month` with the last one of the previous month."""
    previous = months.add_months(month, -1)
    step = measure_continuity(summarize_month(previous_counts), summarize_month(counts))
    if step.volume_ratio is None:
        return Finding("pass", 0, "There are too few trips or observed hours to compare.")
    volume = (
        f"The first week of {month} has {step.volume_ratio:.2f} times the pickups of the last week "
        f"of {previous}, expected {VOLUME_RANGE}."
    )
    if step.passed:
        return Finding("pass", step.volume_ratio, volume)
    fix = (
        f'Replace the incorrect file or, if the step is real, add "{month}" to '
        "accepted_discontinuities in settings.toml."
    )
    if step.has_volume_step:
        message = f"history_continuous failed. {volume} One file may be a sample. {fix}"
        return Finding("fail", step.volume_ratio, message)
    message = (
        f"history_continuous failed. The zones' shares of pickups step from {previous} to {month} "
        f"by a total variation distance of {step.zone_distance:.2f}, expected at most "
        f"{step.zone_distance_limit:.2f}. One file's zone columns may be swapped. {fix}"
    )
    return Finding("fail", step.zone_distance or 0, message)
