"""Time each operation on a root, and on a root with ten times the trips or the months.

A ratio above 10 means that an operation grows faster than its input.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dataset import generate_requests
from input_files import TLC_LAYOUT, write_yellow_source
from measure import CLI_COMMAND, measure_command, print_table
from ui_server import start_server

from taxi_assets import Dataset, Forecaster, backtest
from taxi_assets.core import months
from taxi_assets.defs.instance.runs import create_month_tags
from taxi_assets.pipeline.backfill import Backfill
from taxi_assets.pipeline.publish import remove_partition
from taxi_assets.store.root import Root

SCALE = 10
INTERFACES = ["Python", "command", "UI", "schedule"]
PLUGIN_SETTINGS = 'plugins = ["example_plugin"]'
COVARIATE_SETTINGS = """
[[covariates]]
name = "weather"
path = "../weather.parquet"
time_column = "time"
columns = ["temperature"]
"""

type Operation = tuple[str, str, Callable[[], object]]  # a name, an interface and the timed call


def iterate_operations(
    directory: Path, source: Path, month_names: list[str], interfaces: list[str]
) -> Iterator[Operation]:
    """Yield each operation once its inputs exist. The first builds the root that others read."""
    root, manifest_path = directory / "build", directory / "manifest.json"
    forecast_path = directory / "forecast.csv"
    doubled_source = write_doubled_source(directory / "doubled", source, month_names)
    hours = pd.date_range(month_names[0], periods=744 * (len(month_names) + 1), freq="h", tz="UTC")
    weather = pd.DataFrame({"time": hours, "temperature": np.sin(np.arange(len(hours)))})
    weather.to_parquet(directory / "weather.parquet")

    def create_root(name: str, source: Path, settings: str) -> Path:
        (directory / name).mkdir()
        content = f"source = {json.dumps(str(source))}\n{settings}"
        (directory / name / "settings.toml").write_text(content)
        return directory / name

    def build_in_process(*arguments) -> None:
        for result in Backfill(Root(create_root(*arguments)), month_names).run():
            assert not result.failure, result.failure

    def run_command(*arguments: object, root: Path = root) -> None:
        measure_command(*CLI_COMMAND, *arguments, "--root", root, env=env)

    def build_by_command(*arguments) -> None:
        run_command("backfill", month_names[0], month_names[-1], root=create_root(*arguments))

    def reproduce_fold() -> None:
        manifest_path.write_text(json.dumps(Dataset(root).get_manifest()))
        run_command("reproduce", manifest_path, "--output-root", directory / "reproduced")

    def iterate_server_operations(name: str, source: Path, settings: str) -> Iterator[Operation]:
        """Each is timed from its launch, on a server that is already running."""
        served_root = create_root(f"{name} UI", source, settings)
        with start_server([*CLI_COMMAND, "ui", "--root", served_root, "--port"], env) as client:
            tags = create_month_tags(month_names)
            yield name, "UI", partial(client.run_job, "build_month", tags)
            if name == "build":
                yield "`check`", "UI", partial(client.run_job, "check_month", tags)
            if "UI" in interfaces:  # unlike `remove`, this does not exclude it from the schedule
                remove_partition(Root(served_root), month_names[-1])
            yield f"{name}, newest month", "schedule", client.run_schedule

    env = {"PYTHONPATH": os.pathsep.join(sys.path)}  # includes the directory of example_plugin
    for name, inputs in {
        "build": (source, ""),
        "build with plugins": (source, PLUGIN_SETTINGS),
        "build with covariates": (source, COVARIATE_SETTINGS),
        "build with duplicates": (doubled_source, ""),
    }.items():
        yield name, "Python", partial(build_in_process, name, *inputs)
        yield name, "command", partial(build_by_command, f"{name} command", *inputs)
        if {"UI", "schedule"}.intersection(interfaces):
            yield from iterate_server_operations(name, *inputs)
    yield "`check`", "command", partial(run_command, "check")
    yield "`reproduce`", "command", reproduce_fold
    yield "`get_dropped_trips`", "Python", lambda: Dataset(root).get_dropped_trips(month_names[-1])
    trip_count = pq.read_metadata(next(source.iterdir())).num_rows * len(month_names)
    requests = generate_requests(Dataset(root), trip_count)
    yield "`as_of`, one request per trip", "Python", partial(Dataset(root).as_of, requests)
    yield "`forecast`", "Python", lambda: Forecaster().fit(Dataset(root)).predict(Dataset(root))
    yield "`forecast`", "command", partial(run_command, "forecast", "--output", forecast_path)
    yield "`backtest`, baselines", "Python", partial(backtest, root)
    yield "`backtest`, LightGBM", "command", partial(run_command, "backtest")


def write_doubled_source(directory: Path, source: Path, month_names: list[str]) -> Path:
    directory.mkdir()
    for name in (f"yellow_tripdata_{month}.parquet" for month in month_names):
        table = pq.read_table(source / name)
        pq.write_table(pa.concat_tables([table, table]), directory / name, **TLC_LAYOUT)
    return directory


def time_operations(
    work_directory: Path, month_count: int, row_count: int, interfaces: list[str]
) -> dict[tuple[str, str], float]:
    month_names = [months.add_months("2024-01", index) for index in range(month_count)]
    source = write_yellow_source(
        work_directory / f"yellow-{row_count}-{month_count}", month_names, row_count
    )
    seconds = {}
    with tempfile.TemporaryDirectory(dir=work_directory) as directory:
        operations = iterate_operations(Path(directory), source, month_names, interfaces)
        for name, interface, operation in operations:
            if not seconds or interface in interfaces:
                started = time.perf_counter()
                operation()
                seconds[name, interface] = time.perf_counter() - started
                print(f"{name}, {interface}: {seconds[name, interface]:.2f} s", file=sys.stderr)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    dimensions = ["trips", "months"]
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--scale", nargs="+", choices=dimensions, default=dimensions)
    parser.add_argument("--rows", type=int, default=350_000, help="rows in the small month")
    parser.add_argument("--work", type=Path, help="directory that caches the generated inputs")
    options = parser.parse_args()
    os.environ.pop("DAGSTER_HOME", None)
    sizes = {"trips": (1, SCALE * options.rows), "months": (SCALE, options.rows)}
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = (options.work or Path(temporary_directory)).resolve()
        time_operations(work_directory, 1, options.rows, [])  # a warm-up build
        small = time_operations(work_directory, 1, options.rows, options.interfaces)
        scaled = [
            time_operations(work_directory, *sizes[name], options.interfaces)
            for name in options.scale
        ]
    print_table(
        f"Seconds on one month of {options.rows:,} trips, and on {SCALE} times that (ratio)",
        [
            "operation",
            "interface",
            "small",
            *(f"{SCALE}x {name}" for name in options.scale),
        ],
        [
            [*key, f"{seconds:.2f}", *(f"{s[key]:.2f} ({s[key] / seconds:.1f})" for s in scaled)]
            for key, seconds in small.items()
        ],
    )


if __name__ == "__main__":
    main()
