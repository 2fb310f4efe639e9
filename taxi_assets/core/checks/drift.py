"""Drift checks, which compare a month's statistics with those of the previous month."""

from typing import NamedTuple

from taxi_assets.core.checks.specs import DECLARED_CHECKS, CheckResult, Finding, declare_check
from taxi_assets.core.columns import CLEAN, GRID, RAW
from taxi_assets.core.services import SERVICES, normalize_column_name
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.core.zones import Zones

MEAN_VOLUME_RANGE = (0.7, 1.4)  # times the previous month's mean daily pickups
DAILY_VOLUME_RANGE = (1 / 3, 1.5)  # times its minimum and maximum; Christmas halves the minimum
MIN_ACTIVE_ZONE_PICKUPS = 10  # per day
INACTIVE_ZONE_RATIO = 0.05  # of the zone's previous share of the city's pickups
MAX_LISTED_CHANGES = 8
MEASUREMENT_COLUMNS = {
    normalize_column_name(name)
    for service in SERVICES.values()
    for field, name in service.columns.items()
    if field in ("distance", "fare")
}


class DriftData(NamedTuple):
    current: TableStatistics
    previous: TableStatistics
    zones: Zones | None


def run_drift_checks(
    current: dict[str, TableStatistics], previous: dict[str, TableStatistics], zones: Zones | None
) -> list[CheckResult]:
    """Run the drift checks of the stages in `current`. Both mappings are keyed by stage."""
    no_comparison = Finding("pass", 0, "The previous month is not built, so nothing was compared.")
    return [
        spec(DriftData(current[spec.stage], previous[spec.stage], zones))
        if spec.stage in previous
        else spec.create_result(no_comparison)
        for spec in DECLARED_CHECKS
        if spec.kind == "drift" and spec.stage in current
    ]


@declare_check(RAW, "drift", "0 columns changed")
def check_columns_steady(data: DriftData) -> Finding:
    """Warns when columns were added, removed or retyped since the previous month."""
    new, old = data.current.column_types, data.previous.column_types
    changes = [f"the column {name} was added" for name in new if name not in old]
    changes += [f"the column {name} was removed" for name in old if name not in new]
    changes += [
        f"the column {name} is {new[name]}, and was {old[name]}"
        for name in new
        if _is_retyped(name, new[name], old.get(name, ""))
    ]
    return _summarize_changes(changes, "The columns are those of the previous month.")


@declare_check(CLEAN, "drift", "0 drop reasons increased")
def check_drops_steady(data: DriftData) -> Finding:
    """Warns when a drop reason's share of the rows both doubles and gains a percentage point."""
    changes, previous_shares = [], _compute_drop_shares(data.previous)
    for reason, share in _compute_drop_shares(data.current).items():
        previous_share = previous_shares.get(reason, 0)
        if share > (limit := max(2 * previous_share, previous_share + 0.01)):
            changes.append(
                f"{reason} dropped {share:.1%} of the rows, expected at most {limit:.1%} "
                f"({previous_share:.1%} in the previous month)"
            )
    return _summarize_changes(changes, "No drop reason's share of the rows increased sharply.")


@declare_check(GRID, "drift", "0.7 to 1.4 times the previous month")
def check_volume_steady(data: DriftData) -> Finding:
    """Warns when mean daily pickups, or single days, are far from those of the previous month."""
    days = _compute_daily_pickups(data.current)
    previous_days = list(_compute_daily_pickups(data.previous).values())
    if not days or not sum(previous_days):
        return Finding("pass", 0, "There is no complete day to compare.")
    mean, previous_mean = sum(days.values()) / len(days), sum(previous_days) / len(previous_days)
    low, high = (previous_mean * factor for factor in MEAN_VOLUME_RANGE)
    message = (
        f"{mean:,.0f} pickups a day, expected {low:,.0f} to {high:,.0f} "
        f"({previous_mean:,.0f} in the previous month)."
    )
    if low <= mean <= high:
        low = min(previous_days) * DAILY_VOLUME_RANGE[0]
        high = max(previous_days) * DAILY_VOLUME_RANGE[1]
    outliers = {day: pickups for day, pickups in days.items() if not low <= pickups <= high}
    if outliers:
        message += f" Days outside {low:,.0f} to {high:,.0f}: {_format_days(list(outliers))}."
    rows = [{"day": str(day), "pickups": str(pickups)} for day, pickups in outliers.items()]
    return Finding("warn" if outliers else "pass", mean / previous_mean, message, rows)


@declare_check(GRID, "drift", "0 zones became inactive")
def check_zones_active(data: DriftData) -> Finding:
    """Warns when a zone with 10 pickups a day in the previous month falls under 5% of its share."""
    current, previous, zones = data
    city_ratio = sum(current.hourly_pickups) / max(sum(previous.hourly_pickups), 1)
    min_pickups = MIN_ACTIVE_ZONE_PICKUPS * len(previous.hourly_pickups) / 24
    changes = []
    for zone_id, previous_pickups in previous.zone_pickups.items():
        pickups = current.zone_pickups.get(zone_id, previous_pickups)
        limit = round(INACTIVE_ZONE_RATIO * city_ratio * previous_pickups)
        if previous_pickups >= min_pickups and pickups < limit:
            changes.append(
                f"{zones.format_zone(zone_id) if zones else zone_id} had {pickups:,} pickups, "
                f"expected at least {limit:,} ({previous_pickups:,} in the previous month)"
            )
    return _summarize_changes(changes, "No zone became inactive.")


def _is_retyped(name: str, new_type: str, old_type: str) -> bool:
    """pandas saves nullable integers as floats, so that change matters only in a measurement."""
    if {new_type, old_type} == {"integer", "float"}:
        return normalize_column_name(name) in MEASUREMENT_COLUMNS
    return bool(new_type and old_type and new_type != old_type)


def _summarize_changes(changes: list[str], pass_message: str) -> Finding:
    if not changes:
        return Finding("pass", 0, pass_message)
    listed = changes[:MAX_LISTED_CHANGES]
    if len(changes) > len(listed):
        listed.append(f"and {len(changes) - len(listed)} more")
    return Finding("warn", len(changes), f"{'; '.join(listed)}.")


def _compute_drop_shares(clean: TableStatistics) -> dict[str, float]:
    drop_counts = clean.get_distinct_drop_counts()
    distinct_row_count = clean.row_count + sum(drop_counts.values())
    return {reason: count / distinct_row_count for reason, count in drop_counts.items()}


def _compute_daily_pickups(grid: TableStatistics) -> dict[int, int]:
    """Return pickups by day of the month, without the days that have a missing hour."""
    excluded = {hour // 24 for hour, status in grid.unobserved_hours.items() if status == "missing"}
    days = (day for day in range(len(grid.hourly_pickups) // 24) if day not in excluded)
    return {day + 1: sum(grid.hourly_pickups[24 * day : 24 * day + 24]) for day in days}


def _format_days(days: list[int]) -> str:
    """Return text such as "3, 10 to 14"."""
    starts = [day for day in days if day - 1 not in days]
    ends = [day for day in days if day + 1 not in days]
    ranges = zip(starts, ends, strict=True)
    return ", ".join(f"{start}" if start == end else f"{start} to {end}" for start, end in ranges)
