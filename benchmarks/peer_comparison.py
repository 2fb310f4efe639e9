"""Build the same months with taxi-assets and with each peer, in interleaved rounds."""

import os
import shutil
import sys
from pathlib import Path
from statistics import median

from measure import CLI_COMMAND, PEERS_DIRECTORY, create_dagster_home, measure_command, print_table
from validation import require_equal_tables

PIPELINE, CLI = "taxi-assets stages and checks, without Dagster", "`taxi-assets backfill`"
POLARS, DUCKDB, PANDAS, DAGSTER = "Polars", "DuckDB", "pandas", "pandas as Dagster assets"
SCRIPTS = {
    PIPELINE: "with_taxi_assets.py",
    POLARS: "with_polars.py",
    DUCKDB: "with_duckdb.py",
    PANDAS: "with_pandas.py",
    DAGSTER: "with_dagster.py",
}


def compare_peers(
    work_directory: Path, source: Path, months: list[str], repeats: int, with_pandas: bool
) -> None:
    pandas_peers = (PANDAS, DAGSTER) if with_pandas else ()
    measurements = {name: [] for name in (PIPELINE, CLI, POLARS, DUCKDB, *pandas_peers)}
    reference_root, peer_root = work_directory / "reference", work_directory / "peer"
    for round_index in range(repeats):
        for name, results in measurements.items():
            if name == DAGSTER and round_index > 0:  # one round takes minutes
                continue
            root = reference_root if name == PIPELINE else peer_root
            shutil.rmtree(root, ignore_errors=True)
            os.sync()  # so that no program waits for the writes of the previous one
            if name == CLI:
                arguments = (months[0], months[-1], "--source", source, "--root", root)
                results.append(measure_command(*CLI_COMMAND, "backfill", *arguments))
            else:
                env = create_dagster_home(root / "home") if name == DAGSTER else None
                command = (sys.executable, PEERS_DIRECTORY / SCRIPTS[name], source, root, *months)
                results.append(measure_command(*command, env=env))
            if name != PIPELINE and round_index == 0:
                require_equal_tables(reference_root, peer_root, months)
    for root in (reference_root, peer_root):
        shutil.rmtree(root)

    process_seconds = {
        name: median(result.seconds for result in results) for name, results in measurements.items()
    }
    month_seconds = {
        name: median(float(result.lines[-1]) for result in results) / len(months)
        for name, results in measurements.items()
        if name != CLI
    }
    print_table(
        f"{len(months)} months of {source.name}; median of {repeats}"
        f"{f' ({DAGSTER}: 1 run)' * with_pandas}; outputs are equal",
        [
            "program",
            "seconds per month, excluding imports",
            "process seconds",
            "CPU seconds",
            "peak memory, MB",
        ],
        [
            [
                name,
                f"{month_seconds[name]:.3f}" if name in month_seconds else "",
                f"{process_seconds[name]:.2f}",
                f"{median(result.cpu_seconds for result in results):.2f}",
                f"{max(result.peak_bytes for result in results) / 1e6:,.0f}",
            ]
            for name, results in measurements.items()
        ],
    )
    fastest_peer_seconds = min(month_seconds[POLARS], month_seconds[DUCKDB])
    speedups = {
        "stages vs. the faster of Polars and DuckDB": fastest_peer_seconds / month_seconds[PIPELINE]
    }
    for name in (POLARS, *pandas_peers):
        speedups[f"`backfill` vs. {name}"] = process_seconds[name] / process_seconds[CLI]
    print_table(
        "Speedups",
        ["comparison", "speedup"],
        [[name, f"{speedup:.2f}"] for name, speedup in speedups.items()],
    )
