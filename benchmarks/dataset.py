"""Time every Dataset call on 1 and 60 synthetic months, and as_of against pandas.merge_asof."""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from measure import print_table

from taxi_assets import Dataset
from taxi_assets.core import months
from taxi_assets.pipeline.backfill import Backfill
from taxi_assets.sources import synthetic
from taxi_assets.store.root import Root

ZONE_COLUMN, TIME_COLUMN = "pickup_location_id", "event_timestamp"
REQUEST_COUNT = 1_000_000


def build_synthetic_dataset(directory: Path, month_count: int, features: str = "base") -> Dataset:
    """Build `month_count` months from few trips. All 263 zones give realistic table sizes."""
    month_names = [months.add_months("2020-01", index) for index in range(month_count)]
    (source := directory / "source").mkdir(parents=True, exist_ok=True)
    for month in month_names:
        if not (path := source / f"yellow_tripdata_{month}.parquet").exists():
            pq.write_table(synthetic.generate_trips(month, 200), path)
    return build_dataset(
        directory / f"{features}-{month_count}", source, month_names, features=features
    )


def build_dataset(
    directory: Path, source: Path, month_names: list[str], **settings: str
) -> Dataset:
    root = Root(directory)
    root.apply_overrides({"source": str(source.resolve()), **settings})
    root.save_settings()
    for result in Backfill(root, month_names, False).run():
        assert not result.failure, result.failure
    return Dataset(root.location)


def generate_requests(data: Dataset, count: int) -> pd.DataFrame:
    """Return `count` unsorted requests, at uniformly random microseconds of the built months."""
    rng = np.random.default_rng(0)
    start, end = months.get_start_hour(data.months[0]), months.get_end_hour(data.months[-1])
    microsecond = np.timedelta64(1, "us")
    times = start + rng.integers(0, (end - start) // microsecond, count) * microsecond
    return pd.DataFrame({ZONE_COLUMN: rng.integers(1, 264, count, np.int32), TIME_COLUMN: times})


def merge_asof(data: Dataset, requests: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The pandas baseline. It reads only the columns `names`, and does not restore row order."""
    stored = pd.read_parquet(
        f"{data.location}/features", columns=["pickup_hour", ZONE_COLUMN, *names]
    )
    sorted_requests = requests.sort_values(TIME_COLUMN).reset_index()
    return pd.merge_asof(
        sorted_requests, stored, left_on=TIME_COLUMN, right_on="pickup_hour", by=ZONE_COLUMN
    )


def time_call(call, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def measure_calls(data: Dataset, repeats: int) -> dict[str, str]:
    requests = generate_requests(data, REQUEST_COUNT)
    actual = data.as_of(requests)
    names = list(actual.columns[2:])
    expected = merge_asof(data, requests, names).set_index("index").sort_index()
    np.testing.assert_array_equal(actual[names].to_numpy(), expected[names].to_numpy(np.float32))
    del expected

    recent_counts, utc_requests = data.counts(data.months[-1]), requests.copy()
    utc_requests[TIME_COLUMN] = utc_requests[TIME_COLUMN].dt.tz_localize("UTC")
    calls = {
        "months": lambda: data.months,
        "label": lambda: data.label,
        "feature_names": lambda: data.feature_names,
        "zones": lambda: data.zones,
        'split("val")': lambda: data.split("val"),
        'split("train")': lambda: data.split("train"),
        'xy("train", "val")': lambda: data.xy("train", "val"),
        "counts()": data.counts,
        "serving_rows()": data.serving_rows,
        "serving_rows(a month of counts)": lambda: data.serving_rows(recent_counts),
        "inputs(a million rows)": lambda: data.inputs(actual),
        "as_of(one request)": lambda: data.as_of(requests[:1]),
        "as_of(a million, in UTC)": lambda: data.as_of(utc_requests),
        "as_of(a million)": lambda: data.as_of(requests),
        "merge_asof(a million)": lambda: merge_asof(data, requests, names),
    }
    seconds = {name: time_call(call, repeats) for name, call in calls.items()}
    ratio = seconds["merge_asof(a million)"] / seconds["as_of(a million)"]
    milliseconds = {f"`{name}`": f"{1000 * value:,.1f}" for name, value in seconds.items()}
    return milliseconds | {"`merge_asof` / `as_of`": f"{ratio:.1f}x"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, nargs="+", default=[1, 60])
    parser.add_argument("--features", choices=["base", "extended"], default="base")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=Path, help="directory that caches the built roots")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*have a null input")  # the first week has no history

    libraries = (f"{name} {version(name)}" for name in ("pandas", "pyarrow", "numpy"))
    print(f"{os.cpu_count()} cores,", ", ".join(libraries))
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = options.work or Path(temporary_directory)
        columns = [
            measure_calls(
                build_synthetic_dataset(work_directory, count, options.features), options.repeats
            )
            for count in options.months
        ]
    print_table(
        f"Milliseconds, median of {options.repeats}, with {options.features} features",
        ["call", *(f"months: {count}" for count in options.months)],
        [[name, *(column[name] for column in columns)] for name in columns[0]],
    )


if __name__ == "__main__":
    main()
