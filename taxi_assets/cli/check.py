"""The `check` command."""

import sys

from taxi_assets.cli.recorder import RunRecorder
from taxi_assets.cli.terminal import ProgressBars, print_line
from taxi_assets.core import months
from taxi_assets.core.checks.specs import CheckResult
from taxi_assets.errors import TaxiError
from taxi_assets.pipeline.verify import PartitionVerifier
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState


def run_checks(location: str | None, first: str | None, last: str | None, verbose: bool) -> None:
    root = Root(location)
    requested = root.parse_month_range(first, last) if first else None
    present = [
        month for month in BuildState(root).months if requested is None or month in requested
    ]
    if not present:
        subject = f"{months.format_ranges(requested)} is not" if requested else "no month is"
        raise TaxiError(f"Nothing to check: {subject} built in {root.location}.")
    if requested and (absent := sorted({*requested} - {*present})):
        print_line(f"Skipped, because not built: {months.format_ranges(absent)}.", "yellow")

    recorder, progress, verifier = (
        RunRecorder(root, verbose),
        ProgressBars(),
        PartitionVerifier(root),
    )
    failed = []

    def verify_month(month: str) -> tuple[str, list[CheckResult]]:
        progress.update_months(present.index(month), len(present))
        results = verifier.verify(month)
        for result in results:
            _print_result(month, result)
        if any(result.level == "fail" for result in results):
            failed.append(month)
        else:
            print_line(f"{month}  passed.")
        return month, results

    with progress.show():
        for first_month, last_month in months.group_consecutive(present):
            run_months = months.list_range(first_month, last_month)
            recorder.runner.record_checks(run_months, map(verify_month, run_months))
    recorder.finish()
    if failed:
        command = root.format_backfill_command(failed[0], failed[-1])
        print_line(
            f"Checks failed in {months.format_ranges(failed)}. To rebuild, run `{command}`.", "red"
        )
        sys.exit(1)


def _print_result(month: str, result: CheckResult) -> None:
    if result.level == "warn":
        print_line(f"{month}  warning: {result.check}: {result.message}", "yellow")
    elif result.level == "fail":
        print_line(f"{month}  failed: {result.check}: {result.message}", "red", err=True)
        for row in result.rows:
            values = ", ".join(f"{column} = {value}" for column, value in row.items())
            print_line(f"    {values}", err=True)
