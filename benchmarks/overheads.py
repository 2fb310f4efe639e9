"""Measure what a CSV file and what Dagster add to a build, each against a reference program."""

import shutil
import sys
from pathlib import Path
from statistics import median

from input_files import write_csv_file
from measure import CLI_COMMAND, PEERS_DIRECTORY, create_dagster_home, measure_command, print_table

from taxi_assets.core.services import SERVICES


def measure_csv_overhead(work_directory: Path, source: Path, month: str, repeats: int) -> None:
    parquet_path, root = source / f"yellow_tripdata_{month}.parquet", work_directory / "csv-root"

    def time_script(name: str, *arguments: object) -> float:
        result = measure_command(sys.executable, PEERS_DIRECTORY / name, *arguments)
        shutil.rmtree(root, ignore_errors=True)
        return float(result.lines[-1])

    rows = []
    for suffix in (".csv", ".csv.gz"):
        csv_path = write_csv_file(work_directory / f"{source.name}{suffix}", parquet_path, suffix)
        rounds = [
            (
                time_script("with_taxi_assets.py", csv_path.parent, root, month)
                - time_script("with_taxi_assets.py", source, root, month),
                time_script("read_csv_with_duckdb.py", csv_path),
                time_script(
                    "read_csv_with_duckdb.py", csv_path, *SERVICES["yellow"].columns.values()
                ),
            )
            for _ in range(repeats)
        ]
        overhead, *references = map(median, zip(*rounds, strict=True))
        figures = [overhead, *references, *(seconds / overhead for seconds in references)]
        rows.append([suffix, *(f"{figure:.2f}" for figure in figures)])
    header = ["format", "seconds beyond Parquet", "DuckDB, all columns", "DuckDB, 7 columns"]
    print_table(
        f"One month as CSV; median of {repeats}",
        [*header, "speedup, all columns", "speedup, 7 columns"],
        rows,
    )


def measure_dagster_overhead(work_directory: Path, source: Path, month: str, repeats: int) -> None:
    directory, rounds = work_directory / "dagster-overhead", []
    for _ in range(repeats):
        shutil.rmtree(directory, ignore_errors=True)
        options = ("--source", source, "--root", directory / "root")
        backfill = measure_command(*CLI_COMMAND, "backfill", month, *options)
        env = create_dagster_home(directory / "home")
        empty_asset = measure_command(sys.executable, PEERS_DIRECTORY / "empty_asset.py", env=env)
        rounds.append((backfill.seconds, empty_asset.seconds))
    shutil.rmtree(directory)
    backfill_seconds, empty_seconds = map(median, zip(*rounds, strict=True))
    figures = (backfill_seconds, empty_seconds, empty_seconds / backfill_seconds)
    print_table(
        f"Process seconds with a fresh Dagster instance; median of {repeats}",
        ["`backfill` of one small month", "recording one empty asset", "speedup"],
        [[f"{figure:.2f}" for figure in figures]],
    )
