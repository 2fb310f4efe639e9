"""`xy("all")`, `xy(index=True)` and `to_long_format`, and their use with extensions."""

import tracemalloc
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from taxi_assets import Dataset, TaxiError, backtest
from taxi_assets_tests.integration.model.helpers import ZONE, read_split
from taxi_assets_tests.integration.model.test_backtest_feature_sets import ColumnMeanEstimator
from taxi_assets_tests.support import roots

KEYS = ["pickup_hour", ZONE]
PLUGIN = """
from taxi_assets import feature

@feature(lags=[24])
def twice_yesterday(history):
    return 2 * history.get_lag(24)
"""

pytestmark = pytest.mark.filterwarnings("ignore:In the fold of")


def read_features(root, months):
    return pd.concat(pd.read_parquet(root / f"features/{month}.parquet") for month in months)


def assert_xy_equals(xy, rows, label="pickup_count"):
    (x, y), expected = xy, rows.set_index(KEYS, drop=False)
    pd.testing.assert_frame_equal(x.astype("float32"), expected[list(x)].astype("float32"))
    pd.testing.assert_series_equal(y, expected[label].astype("int32"))


def test_xy_all_includes_gaps_between_splits(root_and_settings):
    root, settings = root_and_settings
    data, rows = Dataset(root), read_features(root, ["2024-01", "2024-02"]).dropna()
    assert_xy_equals(data.xy("all", month="2024-02", index=True), rows, data.label)
    split_row_count = len(data.xy("train", "val", "test", month="2024-02")[0])
    assert len(rows) - split_row_count == 2 * (settings.get("horizon_hours", 1) - 1) * 12


def test_xy_index_labels_rows_of_splits(shared_root):
    rows = pd.concat(read_split(shared_root, split) for split in ("train", "test"))
    assert_xy_equals(Dataset(shared_root).xy("test", "train", index=True), rows)


def test_xy_rejects_all_with_other_split(shared_root):
    with pytest.raises(TaxiError, match='"all" alone'):
        Dataset(shared_root).xy("all", "val")


def test_xy_rejects_manifest_with_wrong_row_count(writable_root):
    path, row_count = writable_root / "records/2024-03.json", 5 * 24 * 12
    path.write_text(path.read_text().replace(f'"val":[{row_count},', f'"val":[{row_count + 1},'))
    with pytest.raises(TaxiError, match="1,440 rows, but their manifests list 1,441"):
        Dataset(writable_root).xy("val")


def test_xy_peak_memory_is_near_result_size(get_root, monkeypatch):
    data = Dataset(get_root("2024-01 2025-01"))
    monkeypatch.setattr("taxi_assets.model.fold.THREAD_COUNT", 1)
    data.xy("val")  # loads modules and caches
    tracemalloc.start()
    try:
        x, y = data.xy("all")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.15 * (x.memory_usage().sum() + y.nbytes)


def test_to_long_format_matches_grid_with_null_for_skipped_hour(shared_root):
    grid = pd.read_parquet(shared_root / "hourly_grid").sort_values([ZONE, "pickup_hour"])
    expected = grid.rename(columns={ZONE: "unique_id", "pickup_hour": "ds", "pickup_count": "y"})
    expected = expected[["unique_id", "ds", "y"]].astype({"y": "float32"}).reset_index(drop=True)
    with pytest.warns(UserWarning, match="y is NaN in 1 of 2,184 hours.*fill_unknown=True"):
        pd.testing.assert_frame_equal(Dataset(shared_root).to_long_format(), expected)

    skipped_hour = pd.Timestamp("2024-03-10 02:00")
    last_week = expected.loc[expected["ds"] == skipped_hour - timedelta(days=7), "y"]
    expected.loc[expected["ds"] == skipped_hour, "y"] = last_week.to_numpy()
    pd.testing.assert_frame_equal(Dataset(shared_root).to_long_format(fill_unknown=True), expected)


@pytest.mark.filterwarnings("ignore:.*weather")
def test_frames_and_backtest_support_extensions(year_source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "frame_features.py").write_text(PLUGIN)
    times = pd.date_range("2024-01-15", "2024-03-01", freq="h")
    pd.DataFrame({"time": times, "rain": np.arange(len(times))}).to_parquet("weather.parquet")
    weather = {"name": "weather", "time_column": "time", "columns": ["rain"]}
    root = roots.write_settings(
        tmp_path / "root",
        source=year_source,
        keep_null_inputs=True,
        fold_files="referenced",
        plugins=["frame_features"],
        covariates=[weather | {"path": str(tmp_path / "weather.parquet")}],
    )
    roots.run_backfill(root, "2024-01", "2024-02")
    data, rows = Dataset(root), read_features(root, ["2024-01", "2024-02"])

    for splits in (["all"], ["train", "val", "test"]):
        x, y = data.xy(*splits, index=True)
        assert_xy_equals((x, y), rows)
        assert x[["twice_yesterday", "weather_rain"]].isna().any().all()
    assert data.to_long_format()["y"].sum() == rows["pickup_count"].sum()

    feature_sets = {"plugin": ["twice_yesterday"], "covariate": ["weather_rain"]}
    metrics = backtest(data, ColumnMeanEstimator(), feature_sets=feature_sets, folds=["2024-02"])
    val, mae = read_split(root, "val", "2024-02"), metrics.groupby("model")["mae"].last()
    for name, [column] in feature_sets.items():
        assert mae[name] == pytest.approx((val[column] - val["pickup_count"]).abs().mean())
