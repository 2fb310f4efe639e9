"""Tests against Feast, which requires a separate environment: pip install ".[feast]"."""

import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from taxi_assets import Dataset, TaxiError
from taxi_assets_tests.integration.model.helpers import EVENT_TIME, ZONE
from taxi_assets_tests.support import roots

feast = pytest.importorskip("feast", reason="needs the feast extra")
pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.xdist_group("feast"),
]


def run_export(root, directory):
    """Export `root`, and return the arguments of each Feast command that the CLI prints."""
    lines = roots.run_cli("feast", directory, "--root", root).stdout.splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("  feast ")]


def run_feast(arguments, directory):
    subprocess.run([Path(sys.executable).with_name("feast"), *arguments], cwd=directory, check=True)


def create_store(root, directory):
    """Export, apply and materialize. Apply needs a subprocess, as it imports the repository."""
    apply_arguments, (_, start, end) = run_export(root, directory)
    run_feast(apply_arguments, directory)
    store = feast.FeatureStore(str(directory))
    store.materialize(datetime.fromisoformat(start), datetime.fromisoformat(end))
    return store


def get_historical_features(store, requests):
    return store.get_historical_features(requests, store.get_feature_service("demand")).to_df()


def get_online_features(store):
    zones = [{ZONE: zone} for zone in range(1, 13)]
    return store.get_online_features(store.get_feature_service("demand"), zones).to_df()


@pytest.fixture(scope="module")
def dataset_and_store(get_root, tmp_path_factory):
    """A dataset and its store, set up by running the printed commands verbatim."""
    settings = {"label": "next_hour_pickup_count", "features": "extended"}
    root = get_root("2024-02 2024-03", "2024-11", **settings)
    directory = tmp_path_factory.mktemp("feast") / "a repo"
    for arguments in run_export(root, directory):
        run_feast(arguments, directory)
    return Dataset(root), feast.FeatureStore(str(directory))


def test_historical_features_match_as_of_with_duplicates(dataset_and_store):
    data, store = dataset_and_store
    rng = np.random.default_rng(0)
    days = ("2024-02-01", "2024-02-29", "2024-03-10", "2024-03-31", "2024-11-03", "2024-11-30")
    hours = pd.DatetimeIndex(
        [h for d in days for h in pd.date_range(d, periods=24, freq="h", tz="America/New_York")]
    )
    offsets = (0, 1, 1_800_000_000, 3_599_999_999)
    times = [hour + timedelta(microseconds=offset) for hour in hours for offset in offsets]
    requests = pd.DataFrame({EVENT_TIME: times, ZONE: rng.integers(1, 13, len(times))})
    requests = pd.concat([requests, requests[:50]], ignore_index=True).reset_index(
        names="request_index"
    )

    actual, expected = get_historical_features(store, requests), data.as_of(requests)
    names = list(expected.columns[3:])
    assert expected["lag_1h"].nunique() > 5
    np.testing.assert_array_equal(actual.sort_values("request_index")[names], expected[names])


def test_historical_features_are_null_outside_built_months(dataset_and_store):
    times = ["2024-01-31 23:59", "2024-04-01 01:00", "2024-06-01 00:00", "2024-12-01 01:00"]
    times = pd.to_datetime([*times, "2024-03-05 00:00"]).tz_localize("America/New_York")
    actual = get_historical_features(
        dataset_and_store[1], pd.DataFrame({EVENT_TIME: times, ZONE: [3, 3, 3, 3, 99]})
    )
    assert list(actual["lag_24h"].isna()) == [True] * 5


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        (EVENT_TIME, "datetime64[ns]"),
        (EVENT_TIME, "str"),
        ("ts", "datetime64[us]"),
        ("ts", "timestamp[us][pyarrow]"),
    ],
)
def test_historical_features_reject_naive_timestamps(dataset_and_store, column, dtype):
    times = pd.Series([datetime(2024, 3, 5, 12, 30)]).astype(dtype)
    with pytest.raises(TaxiError, match=f"^{column} must be timezone-aware"):
        get_historical_features(dataset_and_store[1], pd.DataFrame({column: times, ZONE: 3}))


@pytest.mark.parametrize(
    ("column", "other_columns"), [("ts", {}), (EVENT_TIME, {"created": datetime(2024, 1, 1)})]
)
def test_historical_features_need_time_zone_only_in_join_column(
    dataset_and_store, column, other_columns
):
    times = pd.to_datetime(["2024-03-05 12:30"]).tz_localize("America/New_York")
    requests = pd.DataFrame({column: times, ZONE: 3} | other_columns)
    # The label is next_hour_pickup_count, so the row for the label hour 12:00 is that of 11:00.
    assert list(get_historical_features(dataset_and_store[1], requests)["hour_of_day"]) == [11]


def test_materialize_stops_at_last_built_hour(dataset_and_store):
    data, store = dataset_and_store
    expected = data.serving_rows(hour="2024-11-30 23:00").iloc[:, 2:]
    np.testing.assert_array_equal(get_online_features(store)[list(expected)], expected)
    store.materialize(datetime(2024, 11, 30, tzinfo=UTC), datetime(2025, 6, 1, tzinfo=UTC))
    np.testing.assert_array_equal(get_online_features(store)[list(expected)], expected)


def test_store_rejects_stale_export_until_reexport(writable_root, tmp_path):
    store = create_store(writable_root, tmp_path / "repo")
    requests = pd.DataFrame({EVENT_TIME: pd.to_datetime(["2024-04-05 12:00Z"]), ZONE: 3})
    roots.write_settings(writable_root, horizon_hours=2)
    with pytest.raises(TaxiError, match="has changed since it was exported"):
        get_historical_features(store, requests)
    roots.run_backfill(roots.write_settings(writable_root, horizon_hours=1), "2024-04")
    with pytest.raises(TaxiError, match="has changed since it was exported"):
        get_historical_features(store, requests)
    with pytest.raises(Exception, match="has changed since it was exported"):
        store.materialize(datetime(2024, 3, 31, tzinfo=UTC), datetime(2024, 5, 1, tzinfo=UTC))

    store = create_store(writable_root, tmp_path / "repo")
    expected = Dataset(writable_root).as_of(requests)
    assert get_historical_features(store, requests)["week_mean"][0] == expected["week_mean"][0]
    assert set(get_online_features(store)["month"]) == {4}
