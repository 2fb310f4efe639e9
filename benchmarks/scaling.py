"""Measure how time, memory and disk use scale with file size and with the number of months."""

import shutil
import sys
import time
from pathlib import Path
from statistics import median

from input_files import write_fhvhv_source, write_yellow_source
from measure import CLI_COMMAND, PEERS_DIRECTORY, measure_command, print_table

from taxi_assets.core import months
from taxi_assets.pipeline.builder import PartitionBuilder
from taxi_assets.pipeline.planner import PartitionPlan
from taxi_assets.store.root import Root

MONTH = "2024-01"


def measure_peak_memory(work_directory: Path, row_count: int, suffix: str, copy_counts) -> None:
    root, rows = work_directory / "memory", []
    fhvhv_row_count = row_count * 40 // 7  # 20 million for a yellow month of 3.5 million
    for copy_count in copy_counts:
        source = work_directory / f"fhvhv{suffix}-{row_count}-x{copy_count}"
        write_fhvhv_source(source, MONTH, fhvhv_row_count, suffix, copy_count)
        shutil.rmtree(root, ignore_errors=True)
        options = ("--service", "fhvhv", "--source", source, "--root", root)
        result = measure_command(*CLI_COMMAND, "backfill", MONTH, *options)
        rows.append([str(copy_count), f"{result.seconds:.2f}", f"{result.peak_bytes / 1e6:,.0f}"])
    shutil.rmtree(root)
    print_table(
        f"`backfill` of {fhvhv_row_count:,} fhvhv rows as {suffix}",
        ["copies of each trip", "seconds", "peak memory, MB"],
        rows,
    )


def measure_large_files(work_directory: Path, row_count: int) -> None:
    measure_peak_memory(work_directory, row_count, ".csv.gz", [1])
    root, results = work_directory / "large", []
    script = PEERS_DIRECTORY / "with_taxi_assets.py"
    for size in (row_count, 10 * row_count):
        source = write_yellow_source(work_directory / f"yellow-{size}", [MONTH], size)
        measurements = []
        for _ in range(3):
            shutil.rmtree(root, ignore_errors=True)
            measurements.append(measure_command(sys.executable, script, source, root, MONTH))
        seconds = median(float(result.lines[-1]) for result in measurements)
        title = f"stages of one yellow month, {size:,} rows"
        results.append((title, seconds, measurements[-1].peak_bytes))
    shutil.rmtree(root)
    print_table(
        "Large files",
        ["input", "seconds", "peak memory, MB"],
        [[title, f"{seconds:.2f}", f"{peak / 1e6:,.0f}"] for title, seconds, peak in results],
    )


def measure_long_history(work_directory: Path, row_count: int, repeats: int) -> None:
    """Compare months 2 and 60. The other 118 have few trips, since only their grids are read."""
    all_months = months.list_range("2013-12", "2023-11")
    measured_months = [all_months[1], all_months[59]]
    source, root = work_directory / f"history-{row_count}", work_directory / "history"
    write_yellow_source(source, measured_months, row_count)
    write_yellow_source(source, all_months, row_count // 100)
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    steps = [months.add_months(month, offset) for month in measured_months for offset in (0, 1)]
    (root / "settings.toml").write_text(f"accepted_discontinuities = {steps}\n")

    def time_backfill(first, last, *flags):
        options = ("--source", source, "--root", root, *flags)
        return measure_command(*CLI_COMMAND, "backfill", first, last, *options).seconds

    def time_stages(month):
        started = time.perf_counter()
        assert not PartitionBuilder(Root(root)).build(PartitionPlan(month, force=True)).failure
        return time.perf_counter() - started

    costs = []
    for month in measured_months:
        time_backfill(all_months[0], months.add_months(month, -1))
        previous_size = _get_disk_usage(root)
        time_backfill(month, month)
        costs.append(
            {
                "added MB": (_get_disk_usage(root) - previous_size) / 1e6,
                "stages, seconds": median(time_stages(month) for _ in range(3 * repeats)),
                "`backfill`, seconds": median(
                    time_backfill(month, month, "--force") for _ in range(repeats)
                ),
            }
        )
    time_backfill(all_months[0], all_months[-1])
    early, late = costs
    print_table(
        "Cost of one month",
        ["", "month 2", "month 60", "ratio"],
        [
            [name, f"{early[name]:.3f}", f"{late[name]:.3f}", f"{late[name] / early[name]:.2f}"]
            for name in early
        ],
    )
    _measure_idle_commands(root, all_months, 3 * repeats)
    shutil.rmtree(root)


def _measure_idle_commands(root: Path, all_months: list[str], repeats: int) -> None:
    backfill_arguments = ["backfill", all_months[0], all_months[-1], "--root", root]
    commands = {
        '`python -c "import pyarrow.parquet"`': [sys.executable, "-c", "import pyarrow.parquet"],
        "`--help`": [*CLI_COMMAND, "--help"],
        "`status`": [*CLI_COMMAND, "status", "--root", root],
        "`backfill`, all months current": [*CLI_COMMAND, *backfill_arguments],
        "`update`, no new month": [*CLI_COMMAND, "update", "--root", root],
    }
    rounds = [
        [measure_command(*command).seconds for command in commands.values()] for _ in range(repeats)
    ]
    medians = [median(column) for column in zip(*rounds, strict=True)]
    print_table(
        f"Commands on {len(all_months)} months",
        ["command", "seconds", "ratio to the import"],
        [
            [name, f"{seconds:.3f}", f"{seconds / medians[0]:.2f}"]
            for name, seconds in zip(commands, medians, strict=True)
        ],
    )


def _get_disk_usage(root: Path) -> int:
    """Return the bytes under `root`, excluding `.dagster` and counting hard links once."""
    stats = (path.stat() for path in root.rglob("*") if ".dagster" not in path.parts)
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())
