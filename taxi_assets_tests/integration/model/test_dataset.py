import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from taxi_assets import Dataset, TaxiError
from taxi_assets.store.state import BuildState
from taxi_assets_tests.integration.model.helpers import EVENT_TIME, ZONE, read_split
from taxi_assets_tests.support import roots, synthetic

YEAR_COLUMNS = {"month", "position_within_year", "year_circle_x", "year_circle_y"}


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_split_matches_stored_files(shared_root, split):
    data = Dataset(shared_root)
    pd.testing.assert_frame_equal(data.split(split), read_split(shared_root, split))
    pd.testing.assert_frame_equal(
        data.split(split, "2024-02"), read_split(shared_root, split, "2024-02")
    )


def test_xy_returns_chronological_rows_without_label_in_inputs(root_and_settings):
    root, settings = root_and_settings
    data, label = Dataset(root), settings.get("label", "pickup_count")
    x, y = data.xy("val", "train", month="2024-03")
    rows = pd.concat([read_split(root, "train"), read_split(root, "val")], ignore_index=True)

    assert data.label == y.name == label
    assert set(x) == set(rows) - {label, "pickup_hour"} - YEAR_COLUMNS
    assert list(x[ZONE].cat.categories) == list(range(1, 13))
    assert set(x.drop(columns=ZONE).dtypes) == {np.dtype("float32")}
    np.testing.assert_array_equal(x.astype(float), rows[list(x)].astype(float))
    pd.testing.assert_series_equal(y, rows[label])
    pd.testing.assert_frame_equal(data.inputs(rows, "2024-03"), x)


def test_feature_names_include_time_of_year_when_train_spans_year(get_root, tmp_path):
    root = roots.copy_root(get_root("2024-01 2025-01"), tmp_path / "root")
    data = Dataset(root)
    assert set(data.feature_names) >= YEAR_COLUMNS
    assert list(data.xy("val")[0]) == data.feature_names
    assert not YEAR_COLUMNS & set(data.xy("val", month="2024-12")[0])
    assert set(data.split("val", "2024-12")) >= YEAR_COLUMNS

    roots.run_backfill(roots.write_settings(root, train_months=12))
    assert not YEAR_COLUMNS & set(data.feature_names)


def test_zones_include_name_and_borough(shared_root):
    zones = Dataset(shared_root).zones
    assert list(zones.index) == list(range(1, 13))
    assert zones.loc[7].to_dict() == {"zone": "Synthetic zone 7", "borough": "Synthetic borough"}


def test_counts_match_grid_with_nan_for_unobserved_hours(get_root):
    root = get_root("2024-03", "2024-11")
    grid = pd.read_parquet(root / "hourly_grid")
    expected = grid[grid["hour_status"] == "observed"].pivot(
        index="pickup_hour", columns=ZONE, values="pickup_count"
    )
    with pytest.warns(UserWarning, match="2024-04 to 2024-10 are not built"):
        counts = Dataset(root).counts()
    assert list(counts.index) == list(pd.date_range("2024-03", "2024-11-30 23:00", freq="h"))
    pd.testing.assert_frame_equal(counts.dropna(), expected.astype("float32"))
    assert counts.loc[["2024-03-10 02:00", "2024-11-03 01:00"]].isna().all(axis=None)
    pd.testing.assert_frame_equal(Dataset(root).counts("2024-11"), counts.loc["2024-11"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.split("validation"), 'splits "train", "val" and "test"'),
        (lambda data: data.xy(), "Expected one or more"),
        (lambda data: data.xy("train", "2024-02"), "pass month="),
        (lambda data: data.split("val", "March"), "not a month"),
        (
            lambda data: data.split("val", "2024-07"),
            "only for 2024-01 to 2024-03.*backfill 2024-07",
        ),
        (lambda data: data.counts("2024-03", "2024-01"), "earlier month first"),
        (lambda data: data.counts("2024-01", "2024-05"), "backfill 2024-05"),
        (lambda data: data.inputs(data.split("val").drop(columns="lag_2h")), "name: lag_2h"),
    ],
)
def test_dataset_rejects_invalid_arguments(shared_root, call, message):
    with pytest.raises(TaxiError, match=message):
        call(Dataset(shared_root))


def test_dataset_rejects_missing_root_without_creating_it(tmp_path):
    data = Dataset(tmp_path / "typo")
    for call in (lambda: data.split("val"), data.counts, data.serving_rows, lambda: data.zones):
        with pytest.raises(TaxiError, match="Check the path, or run `taxi-assets backfill"):
            call()
    assert not (tmp_path / "typo").exists()


def test_split_rejects_stale_fold_until_backfill(writable_root):
    data = Dataset(writable_root)
    assert len(data.split("test")) == 7 * 24 * 12
    roots.write_settings(writable_root, test_days=3, features="extended")
    with pytest.raises(TaxiError, match=r"2024-03 is stale.*`taxi-assets backfill 2024-03 --root"):
        data.split("test")
    roots.run_backfill(writable_root, "2024-03")
    assert len(data.split("test")) == 3 * 24 * 12


def test_xy_does_not_fall_back_from_stale_latest_fold(writable_root):
    (writable_root / "records" / "2024-02.json").unlink()
    data = Dataset(writable_root)
    assert len(data.split("val", "2024-01")) == 5 * 24 * 12
    with pytest.raises(TaxiError, match="2024-03 is stale"):
        data.xy("train")


def test_split_warns_about_failed_later_month(root, source):
    (source / "yellow_tripdata_2024-02.parquet").write_text("not trips")
    roots.try_backfill(root, "2024-01", "2024-02")
    with pytest.warns(UserWarning, match="is 2024-01: building 2024-02 failed") as caught:
        assert Dataset(root).split("val")["pickup_hour"].max() == pd.Timestamp("2024-01-24 23:00")
    assert caught[0].filename == __file__


def test_xy_warns_about_missing_month_in_fold(get_root):
    with pytest.warns(UserWarning, match="train lacks 2024-02.*backfill 2024-02"):
        Dataset(get_root("2024-01", "2024-03")).xy("train")


def test_xy_rejects_empty_split(get_root):
    data = Dataset(get_root("2024-02", val_days=15, test_days=12))
    with pytest.raises(TaxiError, match=r"train of 2024-02 is empty.*backfill 2024-01"):
        data.xy("train", "val")
    assert len(data.split("test")) == 12 * 24 * 12


def test_split_error_names_val_days_when_horizon_empties_val(get_root, tmp_path):
    root = roots.copy_root(get_root("2024-01", horizon_hours=121), tmp_path / "root")
    with pytest.raises(TaxiError, match=r"last 120 hours, and it has 120\. Raise val_days above 5"):
        Dataset(root).split("val")
    roots.run_backfill(roots.write_settings(root, val_days=6))
    assert len(Dataset(root).split("val")) == 24 * 12


def test_xy_rejects_corrupt_file_with_unchanged_size_and_mtime(writable_root):
    path = writable_root / "splits/2024-03/train/2024-02.parquet"
    original_stat, content = path.stat(), bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    with pytest.raises(TaxiError, match=r"Digest mismatch for .*2024-02\.parquet"):
        Dataset(writable_root).xy("train")


def test_split_rejects_missing_file(writable_root):
    (writable_root / "splits/2024-03/train/2024-01.parquet").unlink()
    with pytest.raises(TaxiError, match=r"2024-01\.parquet is missing.*backfill 2024-03"):
        Dataset(writable_root).split("train")


def test_split_returns_new_fold_after_concurrent_rebuild(root, source, monkeypatch):
    roots.run_backfill(root, "2024-01", "2024-02")
    original, read_verified = Dataset(root).split("train"), BuildState.read_verified

    def read_then_rebuild(build_state, path, entry):
        monkeypatch.setattr(BuildState, "read_verified", read_verified)
        content = read_verified(build_state, path, entry)
        synthetic.write_month(source, "2024-01", synthetic.generate_trips("2024-01", 90))
        roots.run_backfill(root, "2024-01")
        return content

    # With one thread, the rebuild happens between the reads of the first and second files.
    monkeypatch.setattr("taxi_assets.model.snapshot.THREAD_COUNT", 1)
    monkeypatch.setattr(BuildState, "read_verified", read_then_rebuild)
    actual = Dataset(root).split("train")
    pd.testing.assert_frame_equal(actual, read_split(root, "train", "2024-02"))
    assert actual["pickup_count"].sum() > original["pickup_count"].sum()


def test_relative_root_is_unaffected_by_chdir(shared_root, tmp_path, monkeypatch):
    monkeypatch.chdir(shared_root.parent)
    data = Dataset(shared_root.name)
    monkeypatch.chdir(tmp_path)
    assert data.months == ["2024-01", "2024-02", "2024-03"]


def test_package_imports_pandas_lazily_and_never_dagster(shared_root):
    script = (
        "import sys, taxi_assets\n"
        "assert 'pandas' not in sys.modules\n"
        "taxi_assets.Dataset(sys.argv[1]).xy('val'), taxi_assets.backtest(sys.argv[1])\n"
        "assert 'dagster' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, shared_root], check=True)


def test_xy_warns_about_failed_first_month_within_train_months(root, source):
    (source / "yellow_tripdata_2024-01.parquet").write_bytes(b"not Parquet")
    roots.try_backfill(root, "2024-01", "2024-03")
    with pytest.warns(UserWarning, match="train lacks 2024-01"):
        Dataset(root).xy("train")
    roots.run_backfill(roots.write_settings(root, train_months=2))
    assert roots.get_statuses(root)["2024-03"].warnings == []


def test_xy_warns_about_mostly_empty_val(get_root):
    with pytest.warns(UserWarning, match="val has 1% of its rows"):
        Dataset(get_root("2024-01 2024-02", horizon_hours=120)).xy("val")


def test_inputs_warns_about_null_values(shared_root):
    data, times = Dataset(shared_root), ["2024-03-05 10:00", "2024-06-01 10:00"]
    with pytest.warns(UserWarning, match="1 of 2 rows have a null input"):
        data.inputs(data.as_of(pd.DataFrame({ZONE: 3, EVENT_TIME: times})))
