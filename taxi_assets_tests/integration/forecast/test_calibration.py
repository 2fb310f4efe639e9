"""Coverage and accuracy on real counts. `benchmarks/forecast_accuracy.py` has the full table."""

import pandas as pd
import pytest

from benchmarks.counts_source import write_trips_from_counts
from taxi_assets import Dataset, Forecaster, TaxiError
from taxi_assets_tests.support import roots


def build_manhattan_root(real_data, directory):
    counts = real_data / "manhattan_counts"
    for month in ("2023-01", "2023-02", "2023-03"):
        write_trips_from_counts(counts, directory / "source", month)
    settings = {"source": directory / "source", "zones": counts / "manhattan_zones.csv"}
    roots.run_backfill(roots.write_settings(directory / "root", **settings), "2023-01", "2023-03")
    return Dataset(directory / "root")


def assert_calibrated_and_accurate(data, end):
    forecaster = Forecaster(168, level=80).fit(data, end=end)
    # A step of 46 hours spreads each lead over the hours of the day.
    rows = forecaster.predict_many(data, pd.date_range(end, periods=12, freq="46h"))
    counts = data.counts()
    for name, frame in {"actual": counts, "last_week": counts.shift(168)}.items():
        rows = rows.join(frame.stack().rename(name), on=["pickup_hour", "pickup_location_id"])
    assert rows[["forecast", "lower", "upper"]].notna().all(axis=None)
    rows = rows.dropna()
    is_covered = rows["actual"].between(rows["lower"], rows["upper"])

    leads = pd.cut(rows["lead_hours"], [0, 6, 24, 72, 168])[rows["forecast"] >= 5]
    by_lead = is_covered.groupby(leads, observed=False).mean()
    assert by_lead.between(0.75, 0.85).all(), by_lead
    # Counts are integers and often 0, so the intervals of small forecasts cover more than `level`.
    volumes = pd.cut(rows["forecast"], [0, 0.5, 5], right=False)
    by_volume = is_covered.groupby(volumes, observed=False).mean()
    assert (by_volume >= 0.75).all(), by_volume
    errors = rows[["forecast", "last_week"]].sub(rows["actual"], axis=0).abs().mean()
    assert errors["forecast"] < 0.9 * errors["last_week"], errors


def test_manhattan_intervals_are_calibrated(real_data, tmp_path):
    assert_calibrated_and_accurate(build_manhattan_root(real_data, tmp_path), "2023-03-01")


def test_green_intervals_are_calibrated(green_root):
    assert_calibrated_and_accurate(Dataset(green_root), "2024-03-01")


def test_predict_rejects_other_service(forecaster, green_root):
    with pytest.raises(TaxiError, match="it has green trips, and the fit had yellow trips"):
        forecaster.predict(Dataset(green_root))
