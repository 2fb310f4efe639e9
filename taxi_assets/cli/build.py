"""The commands that build: demo, backfill, update and remove."""

import sys
import time
from collections.abc import Collection
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING

import click

from taxi_assets import notifications
from taxi_assets.cli.options import Overrides, open_root, save_overrides
from taxi_assets.cli.recorder import RunRecorder
from taxi_assets.cli.terminal import ProgressBars, print_line
from taxi_assets.core import months
from taxi_assets.core.columns import CLEAN, RAW
from taxi_assets.defs.instance import home
from taxi_assets.errors import TaxiError
from taxi_assets.pipeline import planner
from taxi_assets.pipeline.backfill import Backfill, plan_update
from taxi_assets.pipeline.listing import REMOVED_DIRECTORY, mark_months
from taxi_assets.sources import Source, open_source
from taxi_assets.store import status
from taxi_assets.store.root import SYNTHETIC_MONTHS, Root
from taxi_assets.store.state import BuildState

if TYPE_CHECKING:
    from taxi_assets.pipeline.builder import BuildResult


def run_demo(location: str, verbose: bool) -> None:
    from taxi_assets.sources.synthetic import initialize_demo_root

    initialize_demo_root(Root(location))
    root = open_root(location, {})
    save_overrides(root, {})
    print_line("The demo's trips and zone names are synthetic.")
    _run_builds(RunRecorder(root, verbose), SYNTHETIC_MONTHS)
    print_line()
    print_line("Next:")
    for arguments, purpose in (
        ("status", "each month's state"),
        ("backtest", "scores of the baselines and a model"),
        ("ui", "the graph and its checks, in a browser"),
    ):
        print_line(f"  {root.format_command(arguments)}  # {purpose}")
    print_line("  taxi-assets backfill 2024-01 2024-03  # real yellow trips from TLC, into ./data")


def run_backfill(
    location: str | None,
    first: str,
    last: str | None,
    force: bool,
    overrides: Overrides,
    verbose: bool,
) -> None:
    root = open_root(location, overrides)
    requested = root.parse_month_range(first, last)
    save_overrides(root, overrides)
    _run_builds(RunRecorder(root, verbose), requested, force)


def run_update(location: str | None, overrides: Overrides, verbose: bool) -> None:
    root = open_root(location, overrides)
    save_overrides(root, overrides)
    recorder, source = RunRecorder(root, verbose), open_source(root.source_location)
    with recorder.alert_on_error(notifications.UPDATE_SUBJECT):
        build_state, planned = plan_update(root, source)
    if not planned:
        print_line(planner.get_skip_reason(build_state, source))
        recorder.finish()
        return
    if any(home.list_run_locks(home.get_dagster_home(root)).values()) and (
        running := recorder.runner.list_running_months() & set(planned)
    ):
        print_line(f"Already running: {months.format_ranges(list(running))}.")
        planned = [month for month in planned if month not in running]
    _run_builds(recorder, planned, source=source)


def remove_months(
    location: str | None, first: str, last: str | None, yes: bool, verbose: bool
) -> None:
    from taxi_assets.pipeline import publish
    from taxi_assets.store.ownership import classify_files

    root = Root(location)
    requested = root.parse_month_range(first, last)
    state = BuildState(root)
    files = [classify_files(state, m, state.manifests.get(m)) for m in requested]
    if not (present := [month for month, f in zip(requested, files, strict=True) if f.owned]):
        message = f"{root.location} has no data for {months.format_ranges(requested)}."
        if foreign := ", ".join(sorted(path for f in files for path in f.foreign)):
            message += f" taxi-assets did not write {foreign}, and does not delete them."
        raise TaxiError(message)
    if not yes:
        click.confirm(f"Delete {months.format_ranges(present)} from {root.location}?", abort=True)
    mark_months(root, REMOVED_DIRECTORY, present)
    for month in reversed(present):
        for path in publish.remove_partition(root, month):
            print_line(f"Kept {path}, which taxi-assets did not write.", "yellow")
    print_line(f"Removed {months.format_ranges(present)}.")
    _run_builds(RunRecorder(root, verbose), [], has_removals=True)


def _run_builds(
    recorder: RunRecorder,
    requested: Collection[str],
    force: bool = False,
    source: Source | None = None,
    has_removals: bool = False,
) -> None:
    start_time, progress = time.monotonic(), ProgressBars()
    with recorder.alert_on_error("backfill"):
        backfill = Backfill(recorder.root, requested, force, source, progress.update_download)
    results: dict[str, BuildResult] = {}
    failed: set[str] = set()
    planned = {plan.month for plan in backfill.create_plan()}

    def report_result(result: BuildResult) -> BuildResult:
        results[result.month] = result
        if result.failure:
            failed.add(result.month)
        _print_result(result)
        progress.update_months(len(results), len(planned.union(results)))
        return result

    with (
        progress.show() if planned else nullcontext(),
        closing(backfill.iterate_batches()) as batches,
    ):
        progress.update_months(0, len(planned))
        for batch in batches:  # Dagster is imported only now, while the first trips are read
            recorder.runner.record_builds(batch.plans, map(report_result, batch.results))

    not_ready = set()
    for month in sorted({*requested, *results}):
        month_status = status.get_month_status(backfill.build_state, month)
        if month not in failed:
            for warning in month_status.warnings:
                print_line(f"{month}  warning: {warning}", "yellow")
            if month_status.cause:
                not_ready.add(month)
                print_line(f"{month}  {month_status.state}: {month_status.cause}", "red", err=True)
    recorder.finish(has_removals)
    built = {month for month, result in results.items() if result.built_stages} - failed
    counts = {
        "built": built,
        "already current": {*requested} - built - failed - not_ready,
        "failed": failed,
    }
    summary = ", ".join(f"{len(group)} {label}" for label, group in counts.items() if group)
    failed_ranges = f" ({months.format_ranges(list(failed))})" if failed else ""
    seconds = time.monotonic() - start_time
    print_line(f"{summary or 'Nothing to rebuild'}{failed_ranges}, in {seconds:.1f} s.")
    if failed or not_ready:
        sys.exit(1)


def _print_result(result: BuildResult) -> None:
    month, tables = result.month, result.build_state.manifests[result.month].tables
    if result.failure:
        kept = "The stored tables are unchanged." if tables else "Nothing was published."
        if result.build_state.manifests[month].withheld_stages:
            kept = f"The month has only {', '.join(tables)}."
        print_line(f"{month}  failed: {result.failure} {kept}", "red", err=True)
    elif RAW in result.built_stages:
        raw, clean = tables[RAW].statistics, tables[CLEAN].statistics
        kept = f"kept {clean.row_count:,} of {raw.row_count:,} trips"
        print_line(f"{month}  built: {kept}. {raw.time_note}".strip())
    elif result.built_stages:
        print_line(f"{month}  rebuilt {', '.join(result.built_stages)}.")
