"""Real TLC files, compared with independently computed statistics and SQL."""

import json
import subprocess
import sys

import duckdb
import pandas as pd
import polars as pl
import pytest

from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets_tests.support import reference, roots

MAX_CLEAN_ROW_BYTES = 19  # two plain timestamps, and dictionary indices for zone and distance


@pytest.fixture(scope="module")
def reference_database(real_data):
    files = sorted((real_data / "green").glob("green_tripdata_202[45]-*.parquet"))
    return reference.compute_grid(files, "lpep", 263)


@pytest.fixture(scope="module")
def expected_features(reference_database):
    return reference.compute_features(reference_database)


def test_each_green_month_matches_expected_statistics(real_data, tmp_path):
    for month, expected in json.loads((real_data / "green_expected.json").read_text()).items():
        root = roots.write_settings(tmp_path / month, service="green", source=real_data / "green")
        roots.run_backfill(root, month)
        status = roots.get_statuses(root)[month]
        grid = pd.read_parquet(root / f"hourly_grid/{month}.parquet")
        unobserved = grid[grid["hour_status"] != "observed"]
        splits = {
            name: pd.read_parquet(root / "splits" / month / name)
            for name in ("train", "val", "test")
        }
        expected["dropped"]["duplicate_row"] = 0  # no real row equals another
        assert expected == {
            "raw_rows": status.raw_rows,
            "clean_rows": len(pd.read_parquet(root / f"clean_trips/{month}.parquet")),
            "dropped": status.dropped,
            "grid_rows": len(grid),
            "grid_pickups": grid["pickup_count"].sum(),
            "unobserved_hours": dict(
                zip(unobserved["pickup_hour"].astype(str), unobserved["hour_status"], strict=True)
            ),
            "built_alone": {
                name: {"rows": len(rows), **rows[["pickup_count", "lag_168h"]].sum()}
                for name, rows in splits.items()
            },
        }
        raw, clean = (root / table / f"{month}.parquet" for table in ("raw_trips", "clean_trips"))
        assert (
            raw.read_bytes() == (real_data / f"green/green_tripdata_{month}.parquet").read_bytes()
        )
        assert clean.stat().st_size <= MAX_CLEAN_ROW_BYTES * status.clean_rows + 50_000


def test_grid_matches_sql_reference(green_root, reference_database):
    grid = pd.read_parquet(green_root / "hourly_grid")
    expected = reference_database.sql(
        "SELECT hour AS pickup_hour, zone AS pickup_location_id, total AS pickup_count, status "
        "FROM grid ORDER BY 1, 2"
    ).df()
    assert (grid.pop("hour_status") == expected.pop("status")).all()
    reference.assert_frames_equal(grid, expected)


def test_features_match_sql_reference_across_leap_day_and_dst(green_root, expected_features):
    reference.assert_frames_equal(pd.read_parquet(green_root / "features"), expected_features)


def test_fold_holds_all_usable_rows_through_its_month(green_root, expected_features):
    usable_rows = expected_features.dropna()
    bounds = ["2024-01-01", "2024-11-19", "2024-11-24", "2024-12-01"]
    for split, start, stop in zip(("train", "val", "test"), bounds, bounds[1:], strict=False):
        expected = usable_rows[usable_rows["pickup_hour"].between(start, stop, inclusive="left")]
        reference.assert_frames_equal(
            pd.read_parquet(green_root / "splits/2024-11" / split), expected
        )


def test_polars_and_duckdb_read_same_tables_as_pandas(green_root):
    tables = (
        "clean_trips/2024-03.parquet",
        "hourly_grid/2024-03.parquet",
        "features/2024-03.parquet",
    )
    for path in (*tables, "splits/2024-04/train"):
        files = green_root / path / "*.parquet" if "splits" in path else green_root / path
        expected = pd.read_parquet(green_root / path)
        for actual in (pl.read_parquet(files).to_pandas(), duckdb.read_parquet(str(files)).df()):
            pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


@pytest.mark.parametrize("flags", [[], ["--dirty"]])
def test_synthetic_yellow_trips_reproduce_january_statistics(real_data, tmp_path, flags):
    counts = real_data / "yellow_counts/yellow_counts_2024-01.parquet"
    generator_script = real_data.parent / "tools/standin_yellow.py"
    subprocess.run(
        [sys.executable, generator_script, counts, tmp_path / "source", *flags], check=True
    )
    root = roots.write_settings(tmp_path / "root", source=tmp_path / "source")
    roots.run_backfill(root, "2024-01")

    status = roots.get_statuses(root)["2024-01"]
    assert flags or status.raw_rows == 2_964_624
    assert (status.dropped["outside_month"], status.clean_rows) == (18, 2_964_624 - 18 - 12_018)
    assert status.split_rows == {"train": 75_744, "val": 31_560, "test": 44_184}
    grid = pd.read_parquet(root / "hourly_grid")
    assert (len(grid), round((grid["pickup_count"] == 0).mean(), 4)) == (195_672, 0.6105)
    names = ["lag_1h", "lag_24h", "lag_168h", "week_mean"]
    expected_errors = {"val": [4.200, 5.372, 3.891, 4.803], "test": [4.350, 5.072, 2.980, 4.728]}
    for split, errors in expected_errors.items():
        rows = pd.read_parquet(root / "splits/2024-01" / split)
        actual = rows[names].sub(rows["pickup_count"], axis=0).abs().mean()
        assert list(actual) == pytest.approx(errors, abs=6e-4)
    recorded = BuildState(Root(root)).get_table("splits", "2024-01").statistics.baseline_errors
    assert recorded == pytest.approx(
        dict(zip(names, expected_errors["val"], strict=True)), abs=6e-4
    )
    assert (
        root / "clean_trips/2024-01.parquet"
    ).stat().st_size <= MAX_CLEAN_ROW_BYTES * status.clean_rows
