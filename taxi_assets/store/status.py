"""Each month's state, its warnings and the command that fixes it."""

from typing import Literal, NamedTuple

from msgspec import Struct

from taxi_assets.core import months
from taxi_assets.core.checks.drift import run_drift_checks
from taxi_assets.core.checks.specs import CheckResult
from taxi_assets.core.columns import CLEAN, RAW, SPLITS, STAGES
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.store.layout import parse_path_month
from taxi_assets.store.state import BuildState

type MonthState = Literal["ready", "stale", "failed", "incomplete"]


class MonthStatus(Struct):
    """An element of `status --json`."""

    month: str
    state: MonthState
    raw_rows: int | None
    clean_rows: int | None
    dropped: dict[str, int]
    warnings: list[str]
    cause: str | None  # why the month is not ready
    fix: str | None
    split_rows: dict[str, int]
    notes: list[str]
    synthetic: bool
    version: str | None  # of the fold


class RootProblem(NamedTuple):
    months: str
    state: str
    cause: str
    fix: str


def list_statuses(state: BuildState) -> list[MonthStatus]:
    return [get_month_status(state, month) for month in state.months]


def get_month_status(state: BuildState, month: str) -> MonthStatus:
    statistics = _get_statistics(state, month)
    raw, clean, fold = (statistics.get(stage) for stage in (RAW, CLEAN, SPLITS))
    month_state, cause = _get_month_state(state, month)
    return MonthStatus(
        month=month,
        state=month_state,
        raw_rows=raw.row_count if raw else None,
        clean_rows=clean.row_count if clean else None,
        dropped=clean.drop_counts if clean else {},
        warnings=_list_warnings(state, month),
        cause=cause,
        fix=cause and state.root.format_backfill_command(month),
        split_rows={name: part.row_count for name, part in fold.extents.items()} if fold else {},
        notes=[raw.time_note] if raw and raw.time_note else [],
        synthetic=state.root.is_synthetic,
        version=(table.rows_digest or None) if (table := state.get_table(SPLITS, month)) else None,
    )


def get_drift_results(state: BuildState, month: str) -> list[CheckResult]:
    """Compute the drift results on demand, so that they do not depend on the build order."""
    previous = _get_statistics(state, months.add_months(month, -1))
    return run_drift_checks(_get_statistics(state, month), previous, state.root.zones)


def find_absent_months(state: BuildState) -> list[RootProblem]:
    """Return a problem for each gap between the root's first and last months."""
    return [
        RootProblem(
            months.format_ranges(months.list_range(first, last)),
            "absent",
            "It is not built, so later folds lack it.",
            state.root.format_backfill_command(first, last),
        )
        for first, last in months.group_consecutive(months.find_gaps(state.months))
    ]


def get_fold_gap_warning(state: BuildState, month: str) -> str | None:
    """Warn if the fold lacks an interior month, or an earlier month that was requested."""
    if not (fold := state.get_table(SPLITS, month)):
        return None
    included, first_month = fold.statistics.months_read, state.get_first_fold_month(month)
    unbuilt = [other for other in state.months if first_month <= other < included[0]]
    if not (absent := sorted(unbuilt + months.find_gaps(unbuilt + included))):
        return None
    command = state.root.format_backfill_command(absent[0], absent[-1])
    return f"train lacks {months.format_ranges(absent)}. To fill the gap, run `{command}`."


def get_release_warning(state: BuildState, month: str) -> str | None:
    """Warn if another release built some of the month's tables with other code."""
    if state.is_pinned(month):
        return (
            "Another release of taxi-assets cleaned and counted these trips, and their raw file is "
            "gone. The grid stays as stored unless the source has the file."
        )
    if any(state.is_outdated(stage, month) for stage in STAGES):
        return (
            "Another release of taxi-assets built this month. To apply the current rules, run "
            f"`{state.root.format_backfill_command(month)}`."
        )
    return None


def _get_month_state(state: BuildState, month: str) -> tuple[MonthState, str | None]:
    if not (first_problem := state.get_first_problem(month)):
        return "ready", None
    if month in state.manifests and (failure := state.manifests[month].failure):
        return "failed", failure
    _, problem = first_problem
    if problem.is_withheld:
        return "failed", f"{problem.cause}."
    return "stale" if problem.is_stale else "incomplete", f"{problem.cause}."


def _list_warnings(state: BuildState, month: str) -> list[str]:
    if not (manifest := state.manifests.get(month)):
        return []
    results = [result for table in manifest.tables.values() for result in table.checks]
    results += get_drift_results(state, month)
    warnings = [f"{result.check}: {result.message}" for result in results if result.level == "warn"]
    warnings += [manifest.warning, get_fold_gap_warning(state, month) or ""]
    warnings.append(get_release_warning(state, month) or "")
    warnings += state.root.list_extension_warnings([month])
    if fold := manifest.tables.get(SPLITS):
        warnings += [
            f"{path} was not written by taxi-assets, and a reader of its directory will include it."
            for path in sorted(state.list_stored_files(SPLITS, month).keys() - fold.files.keys())
            # Parquet readers skip names that start with "." or "_".
            if path.count("/") > 2
            and not parse_path_month(path)
            and not path.rpartition("/")[2].startswith((".", "_"))
        ]
    return list(filter(None, warnings))


def _get_statistics(state: BuildState, month: str) -> dict[str, TableStatistics]:
    tables = state.manifests[month].tables if month in state.manifests else {}
    return {stage: table.statistics for stage, table in tables.items()}
