"""Time Feast's join and as_of on the same requests. Requires the `feast` extra."""

import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

import dataset
import numpy as np
from measure import CLI_COMMAND, measure_command, print_table

from taxi_assets import Dataset
from taxi_assets.core.months import TIME_ZONE

REQUEST_COUNT, MONTH_COUNT, REPEATS = 50_000, 3, 3
JOINS = ("as_of", "get_historical_features")


def time_join(name: str, root: str, repository: str) -> None:
    """Print the seconds that join `name` takes. Runs in a subprocess to isolate peak memory."""
    data = Dataset(root)
    requests = dataset.generate_requests(data, REQUEST_COUNT).reset_index(names="request_index")
    times = requests[dataset.TIME_COLUMN].dt.tz_localize(TIME_ZONE, nonexistent="shift_forward")
    requests[dataset.TIME_COLUMN] = times.dt.tz_convert("UTC")
    if name == "as_of":
        started = time.perf_counter()
        actual = data.as_of(requests)
    else:
        from feast import FeatureStore

        store = FeatureStore(repository)
        started = time.perf_counter()
        actual = store.get_historical_features(
            requests, store.get_feature_service("demand")
        ).to_df()
    seconds = time.perf_counter() - started
    expected = data.as_of(requests).iloc[:, 3:]
    np.testing.assert_array_equal(actual.sort_values("request_index")[list(expected)], expected)
    print(seconds)


def main() -> None:
    with tempfile.TemporaryDirectory() as work_directory:
        root, repository = (
            dataset.build_synthetic_dataset(Path(work_directory), MONTH_COUNT).location,
            Path(work_directory, "feast"),
        )
        measure_command(*CLI_COMMAND, "feast", repository, "--root", root)
        measure_command(Path(sys.executable).with_name("feast"), "--chdir", repository, "apply")
        rows = []
        for name in JOINS:
            measurements = [
                measure_command(sys.executable, __file__, name, root, repository)
                for _ in range(REPEATS)
            ]
            seconds = median(float(result.lines[-1]) for result in measurements)
            peak_bytes = max(result.peak_bytes for result in measurements)
            rows.append([f"`{name}`", f"{seconds:.3f}", f"{peak_bytes / 1e6:,.0f}"])
    title = f"{REQUEST_COUNT:,} requests on {MONTH_COUNT} months, Feast {version('feast')}"
    print_table(title, ["join", "seconds", "peak memory, MB"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        time_join(*sys.argv[1:])
    else:
        main()
