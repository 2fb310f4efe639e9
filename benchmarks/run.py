"""Generate synthetic inputs, benchmark taxi-assets and its peers, and print Markdown tables."""

import argparse
import compileall
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import input_files
import overheads
import peer_comparison
import s3_traffic
import scaling
import ui_backfill

import taxi_assets
from taxi_assets.core import months

DEFAULT_BENCHMARKS = ("peers", "small", "csv", "dagster", "memory", "s3-complete", "s3-referenced")
BENCHMARKS = (*DEFAULT_BENCHMARKS, "large", "history", "ui")
SMALL_ROW_COUNT = 50_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=DEFAULT_BENCHMARKS)
    parser.add_argument("--pandas", action="store_true", help="add the slow pandas peers")
    parser.add_argument("--months", type=int, default=12, help="number of months, from 2024-01")
    parser.add_argument("--rows", type=int, default=3_500_000, help="rows in a yellow month")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--source", type=Path, help="directory of yellow files, for peers, csv, ui")
    parser.add_argument("--work", type=Path, help="directory that caches the generated inputs")
    options = parser.parse_args()

    os.environ.pop("DAGSTER_HOME", None)
    compileall.compile_dir(Path(taxi_assets.__file__).parent, quiet=1)  # as pip does on install
    libraries = ("dagster", "pyarrow", "numpy", "pandas", "polars", "duckdb")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()},", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in libraries))

    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = (options.work or Path(temporary_directory)).resolve()
        month_names = [months.add_months("2024-01", index) for index in range(options.months)]

        def write_source(row_count: int) -> Path:
            directory = work_directory / f"yellow-{row_count}"
            return input_files.write_yellow_source(directory, month_names, row_count)

        def get_source() -> Path:
            return options.source.resolve() if options.source else write_source(options.rows)

        peer_options = (month_names, options.repeats, options.pandas)
        overhead_options = (month_names[0], options.repeats)
        if "peers" in options.only:
            peer_comparison.compare_peers(work_directory, get_source(), *peer_options)
        if "small" in options.only:
            source = write_source(SMALL_ROW_COUNT)
            peer_comparison.compare_peers(work_directory, source, *peer_options)
        if "csv" in options.only:
            overheads.measure_csv_overhead(work_directory, get_source(), *overhead_options)
        if "dagster" in options.only:
            source = write_source(SMALL_ROW_COUNT)
            overheads.measure_dagster_overhead(work_directory, source, *overhead_options)
        if "memory" in options.only:
            scaling.measure_peak_memory(work_directory, options.rows, ".parquet", [1, 2])
        for fold_files in ("complete", "referenced"):
            if f"s3-{fold_files}" in options.only:
                s3_traffic.measure_s3_traffic(work_directory, SMALL_ROW_COUNT, fold_files)
        if "large" in options.only:
            scaling.measure_large_files(work_directory, options.rows)
        if "history" in options.only:
            scaling.measure_long_history(work_directory, options.rows, options.repeats)
        if "ui" in options.only:
            ui_backfill.compare_ui_backfills(
                work_directory, get_source(), month_names, options.pandas
            )


if __name__ == "__main__":
    main()
