"""The data quality checks on one month's trips, grid and splits."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taxi_assets.core import months, tables
from taxi_assets.core.checks.inputs import FoldData, GridData, TripData
from taxi_assets.core.checks.specs import MAX_EXAMPLE_ROWS, Finding, declare_check
from taxi_assets.core.cleaning import DUPLICATE_ROW
from taxi_assets.core.columns import CLEAN, COUNT, GRID, PICKUP_HOUR, RAW, SPLITS, ZONE
from taxi_assets.core.grid import TIME_ZONE_CAUSE, HourStatus
from taxi_assets.core.months import HOUR
from taxi_assets.core.outages import FEED, MIN_FEED_TRIPS, Outage, find_runs
from taxi_assets.core.splits import TEST, VAL
from taxi_assets.core.zones import Zones

KEPT_SHARE_WARNING, KEPT_SHARE_FAILURE = 0.9, 0.5
MIN_SPLIT_SHARE = 0.5


@declare_check(RAW, "blocking", "at least 1 row")
def check_readable(data: TripData) -> Finding:
    """Fails when the file is absent, truncated, not trip data, lacks a column or has no rows."""
    row_count = data.raw.row_count
    message = f"{data.raw.source_file} has {row_count:,} rows."
    return Finding("pass" if row_count else "fail", row_count, message)


@declare_check(CLEAN, "blocking", "0 rows unaccounted for")
def check_rows_accounted(data: TripData) -> Finding:
    """Fails when kept and dropped rows do not add up to the raw rows."""
    raw, kept = data.raw.row_count, data.clean.row_count
    dropped = sum(data.clean.drop_counts.values())
    message = f"Of {raw:,} raw rows, {kept:,} were kept and {dropped:,} dropped."
    if lost := raw - kept - dropped:
        return Finding("fail", abs(lost), f"{message} That leaves {lost:,} unaccounted for.")
    return Finding("pass", 0, message)


@declare_check(
    CLEAN, "blocking", f"warns under {KEPT_SHARE_WARNING}, fails under {KEPT_SHARE_FAILURE}"
)
def check_kept_share(data: TripData) -> Finding:
    """Fails when under half of the distinct rows are kept, and warns under 90%."""
    drop_counts = data.clean.get_distinct_drop_counts()
    duplicate_count = data.clean.drop_counts.get(DUPLICATE_ROW, 0)
    row_count = data.raw.row_count - duplicate_count
    share = data.clean.row_count / row_count
    rows = "distinct rows" if duplicate_count else "rows"
    message = f"{share:.1%} of the {row_count:,} {rows} in {data.raw.source_file} were kept."
    if share >= KEPT_SHARE_WARNING:
        return Finding("pass", share, message)
    reason = max(drop_counts, key=drop_counts.__getitem__)
    message += f" The most frequent drop reason is {reason} ({drop_counts[reason]:,} rows)."
    examples = data.drop_examples.get(reason, [])
    if share >= KEPT_SHARE_FAILURE:
        return Finding("warn", share, message, examples)
    message += " Check that the file holds this month's trips and that the zone lookup matches it."
    return Finding("fail", share, message, examples)


def find_grid_layout_error(table: pa.Table, month: str, zones: Zones) -> Finding | None:
    """Return a failure unless the rows are exactly the month's hours by `zones`, in order."""
    hours = months.list_hours(month).astype("datetime64[us]").view(np.int64)
    cell_count = len(hours) * len(zones)
    actual_hours = table[PICKUP_HOUR.name].cast(pa.timestamp("us")).to_numpy().view(np.int64)
    length = min(cell_count, len(table))
    mismatches = np.flatnonzero(
        (actual_hours[:length] != np.repeat(hours, len(zones))[:length])
        | (table[ZONE.name].to_numpy()[:length] != np.tile(zones.ids, len(hours))[:length])
    )
    if not (error_count := len(mismatches) + abs(len(table) - cell_count)):
        return None
    first_row = int(mismatches[0]) if len(mismatches) else length
    message = (
        f"The grid of {month} has {len(table):,} rows for {cell_count:,} cells. The first absent, "
        f"duplicate or unordered cell is at row {first_row + 1:,}."
    )
    examples = tables.format_rows(table.slice(first_row, MAX_EXAMPLE_ROWS))
    return Finding("fail", error_count, message, examples)


@declare_check(GRID, "blocking", "0 incorrect cells or trips")
def check_grid_complete(data: GridData) -> Finding:
    """Fails when a cell is absent, duplicated or out of order, or differs from the clean trips."""
    table, counter = data.table, data.counter
    if failure := find_grid_layout_error(table, counter.month, counter.zones):
        return failure
    grid = tables.table_to_grid(table, counter.month, counter.zones)
    is_null = np.isin(grid.status, (HourStatus.skipped, HourStatus.missing))
    mismatches = np.flatnonzero(
        np.where(is_null[:, None], ~np.isnan(grid.counts), grid.counts != counter.counts)
    )
    included = int(pc.sum(table[COUNT.name], min_count=0).as_py())
    excluded = int(counter.counts[is_null].sum())
    message = (
        f"Of {data.clean_row_count:,} clean trips, {included:,} are in the {len(table):,} cells "
        f"and {excluded:,} in skipped or missing hours."
    )
    if error_count := len(mismatches) or abs(data.clean_row_count - included - excluded):
        examples = tables.format_rows(table.take(mismatches[:MAX_EXAMPLE_ROWS]))
        message = f"The counts do not match the clean trips. {message}"
        return Finding("fail", error_count, message, examples)
    return Finding("pass", 0, message)


@declare_check(GRID, "warning", "0 missing hours")
def check_no_outage(data: GridData) -> Finding:
    """Warns when the feed, a vendor or a borough was down, and names the hours."""
    month, statistics = data.counter.month, data.statistics
    statuses, hour_count = statistics.unobserved_hours, len(months.list_hours(month))
    is_missing = np.array([statuses.get(index) == "missing" for index in range(hour_count)])
    # An earlier release stored no causes, and detected only outages of the feed.
    outages = statistics.outages or [Outage(*run, FEED) for run in find_runs(is_missing)]
    sentences = []
    for group, consequence in (
        (outages, "They are marked missing, and no label or lag uses them."),
        (statistics.minor_absences, "That is under 10% of the trips, so the hours stay observed."),
    ):
        if group:
            sentences += [*_describe_outages(month, group), consequence]
    if sentences:
        rows = [_format_outage(month, outage) for outage in outages + statistics.minor_absences]
        return Finding("warn", int(is_missing.sum()), " ".join(sentences), rows)
    if (trip_count := sum(statistics.hourly_pickups)) < MIN_FEED_TRIPS:
        message = (
            f"The month has only {trip_count} trips, too few to detect an outage. Its zero counts "
            "may be incorrect."
        )
        return Finding("warn", 0, message)
    return Finding("pass", 0, "No hour is missing.")


def _describe_outages(month: str, outages: list[Outage]) -> Iterator[str]:
    """Yield one sentence for each cause."""
    subjects = {
        FEED: "The feed was down",
        TIME_ZONE_CAUSE: "Times are absent or ambiguous in the file's time zone",
    }
    for cause in dict.fromkeys(outage.cause for outage in outages):
        selected = [outage for outage in outages if outage.cause == cause]
        hour_count = sum(outage.stop - outage.start for outage in selected)
        rows = (_format_outage(month, outage) for outage in selected)
        ranges = "; ".join(f"{row['first hour']} to {row['last hour']}" for row in rows)
        subject = subjects.get(cause, f"Trips of {cause} are absent")
        yield f"{subject} for {hour_count} hour{'s' * (hour_count > 1)}: {ranges}."


def _format_outage(month: str, outage: Outage) -> dict[str, str]:
    hours = months.list_hours(month)
    return {
        "first hour": months.format_hour(hours[outage.start]),
        "last hour": months.format_hour(hours[outage.stop - 1]),
        "cause": outage.cause,
    }


@declare_check(SPLITS, "blocking", "0 violations")
def check_splits_ordered(data: FoldData) -> Finding:
    """Fails when the splits overlap, are out of order or hold a null. With keep_null_inputs, only
    a null label counts.
    """
    files = [
        (split, f"{split}/{month}", extent)
        for split, extents in data.extents.items()
        for month, extent in sorted(extents.items())
        if extent.row_count
    ]
    violations = [
        f"{name} holds {extent.null_count:,} nulls"
        for _, name, extent in files
        if extent.null_count
    ]
    for (split, name, extent), (next_split, next_name, next_extent) in pairwise(files):
        gap = 1 if split == next_split else data.horizon
        if np.datetime64(next_extent.first_hour) - np.datetime64(extent.last_hour) < gap * HOUR:
            violations.append(
                f"{next_name} starts at {next_extent.first_hour}, less than {gap} h after "
                f"{name} ends at {extent.last_hour}"
            )
    if not violations:
        return Finding("pass", 0, "train, val and test are in order and do not overlap.")
    rows = [{"violation": violation} for violation in violations]
    return Finding("fail", len(violations), f"{violations[0]}.", rows)


@declare_check(SPLITS, "warning", f"at least {MIN_SPLIT_SHARE} of the rows")
def check_splits_filled(data: FoldData) -> Finding:
    """Warns when val or test lost over half of its rows."""
    shares = {
        split: sum(extent.row_count for extent in data.extents[split].values()) / expected
        for split, expected in data.expected_row_counts.items()
    }
    message = f"val has {shares[VAL]:.0%} of its rows, and test {shares[TEST]:.0%}."
    if (min_share := min(shares.values())) >= MIN_SPLIT_SHARE:
        return Finding("pass", min_share, message)
    message += " The other rows lack a label or history, or are in the horizon's gap."
    return Finding("warn", min_share, message)
