import numpy as np
import pandas as pd
import pytest

from taxi_assets_tests.support import roots, synthetic

HOUR = pd.Timedelta(hours=1)
# Duration in hours (None: until the month ends), and the share of trips that remains.
OUTAGES = {"4 days": (96, 0.04), "12 days": (288, 0.04), "6 hours": (6, 0), "half": (None, 0)}


@pytest.mark.parametrize(
    ("outage", "first"),
    [
        ("4 days", "2024-01-27 07:00"),
        ("12 days", "2024-01-10 15:00"),
        ("6 hours", "2024-01-26 12:00"),
        ("half", "2024-01-16 12:00"),
    ],
)
def test_splits_exclude_labels_and_lags_from_outage(root, source, outage, first):
    length, share = OUTAGES[outage]
    outage_hours = pd.date_range(first, "2024-01-31 23:00", freq="h")[:length]
    trips = synthetic.generate_trips("2024-01", 200).to_pandas()
    dropped = trips["tpep_pickup_datetime"].dt.floor("h").isin(outage_hours)
    dropped &= np.random.default_rng(0).random(len(trips)) >= share
    trips[~dropped].to_parquet(source / "yellow_tripdata_2024-01.parquet")
    synthetic.write_month(source, "2024-02", synthetic.generate_trips("2024-02", 200))
    roots.run_backfill(root, "2024-01", "2024-02")

    grid = pd.read_parquet(root / "hourly_grid" / "2024-01.parquet")
    assert grid["hour_status"].eq("missing").equals(grid["pickup_hour"].isin(outage_hours))
    assert grid["pickup_count"].isna().equals(grid["pickup_hour"].isin(outage_hours))
    warnings = " ".join(roots.get_statuses(root)["2024-01"].warnings)
    assert f"no_outage: The feed was down for {len(outage_hours)} hours: {first} to" in warnings
    assert ("splits_filled" in warnings) == (outage != "6 hours")

    lags = (0, 1, 2, 24, 48, 72, 96, 120, 144, 168)
    affected = {hour + lag * HOUR for hour in outage_hours for lag in lags}
    for month, last in (("2024-01", "2024-01-31 23:00"), ("2024-02", "2024-02-29 23:00")):
        fold = [
            pd.read_parquet(root / "splits" / month / split_name)
            for split_name in ("train", "val", "test")
        ]
        hours = {hour for split in fold for hour in split["pickup_hour"].unique()}
        assert hours == set(pd.date_range("2024-01-08", last, freq="h")) - affected


def test_status_warns_of_too_few_trips_for_outage_detection(root, source):
    synthetic.write_month(source, "2024-01", synthetic.generate_trips("2024-01").slice(1_000, 50))
    roots.run_backfill(root, "2024-01")
    assert "too few to detect an outage" in " ".join(roots.get_statuses(root)["2024-01"].warnings)
