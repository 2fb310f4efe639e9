"""The `status` command."""

import click
import msgspec

from taxi_assets.cli.terminal import STATE_COLORS, print_line
from taxi_assets.core.splits import SPLIT_NAMES
from taxi_assets.store.archive import format_archive_size, list_archived_files
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets.store.status import MonthStatus, find_absent_months, list_statuses

ROW_FORMAT = "{:<9}{:<11}" + "{:>12}" * 5


def show_status(location: str | None, as_json: bool) -> None:
    root = Root(location)
    build_state = BuildState(root)
    rows = list_statuses(build_state)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(rows)))
        return
    if not rows:
        print_line(
            f"{root.location} has no month yet. Try `{root.format_command('backfill 2024-01')}`."
        )
        return

    print_line(
        f"{'Synthetic ' if root.is_synthetic else ''}{root.service.name} trips in {root.location}"
    )
    print_line()
    print_line(ROW_FORMAT.format("month", "state", "raw rows", "clean rows", *SPLIT_NAMES))
    gaps = find_absent_months(build_state)
    for row in rows:
        while gaps and gaps[0].months < row.month:
            gap = gaps.pop(0)
            print_line(f"{gap.months}  absent", "yellow")
            print_line(f"  fix: {gap.fix}")
        _print_month(root, row)
    if archived := list_archived_files(root):
        print_line()
        print_line(
            f"Archive of replaced inputs: {format_archive_size(archived)}. "
            f"To delete it, run `{root.format_command('prune')}`."
        )


def _print_month(root: Root, row: MonthStatus) -> None:
    row_counts = (row.raw_rows, row.clean_rows, *map(row.split_rows.get, SPLIT_NAMES))
    line = ROW_FORMAT.format(
        row.month, row.state, *("-" if count is None else f"{count:,}" for count in row_counts)
    )
    print_line(line, STATE_COLORS[row.state] if row.cause else None)
    if row.cause:
        print_line(f"  cause: {row.cause}")
        print_line(f"  fix: {row.fix}")
        if row.raw_rows is None:
            print_line(f"  or, to discard it: {root.format_command(f'remove {row.month}')}")
    for warning in row.warnings:
        print_line(f"  warning: {warning}", "yellow")
    for note in row.notes:
        print_line(f"  note: {note}")
