"""Tests of the exported files that do not require Feast."""

import pandas as pd
import pytest

from taxi_assets import TaxiError
from taxi_assets.model.feast_export import DATA_PATH, export_repository, validate_export
from taxi_assets.model.snapshot import Snapshot
from taxi_assets_tests.support import roots


def test_export_timestamps_count_at_end_of_hour_in_utc(shared_root, tmp_path):
    assert "feast apply" in roots.run_cli("feast", tmp_path, "--root", shared_root).stdout
    rows = pd.read_parquet(tmp_path / DATA_PATH).set_index("event_timestamp")
    grid = pd.read_parquet(shared_root / "hourly_grid").set_index("pickup_hour")
    for hour, event_time in (("01-20 13:00", "01-20 19:00Z"), ("03-20 13:00", "03-20 18:00Z")):
        expected = grid.loc[f"2024-{hour}", "pickup_count"]
        assert list(rows.loc[pd.Timestamp(f"2024-{event_time}"), "lag_1h"]) == list(expected)


def test_export_rejects_unrelated_directory(shared_root, tmp_path):
    (tmp_path / "feature_store.yaml").write_text("user config")
    with pytest.raises(TaxiError, match="is not empty"):
        export_repository(Snapshot(str(shared_root)), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["feature_store.yaml"]


def test_reexport_refreshes_data_and_preserves_user_config(writable_root, tmp_path):
    directory = tmp_path / "repo"
    export_repository(Snapshot(str(writable_root)), directory)
    (directory / "feature_store.yaml").write_text("user config")
    roots.run_backfill(writable_root, "2024-04")
    with pytest.raises(TaxiError, match=r"run `taxi-assets feast \. --root"):
        validate_export(directory / DATA_PATH)
    export_repository(Snapshot(str(writable_root)), directory)
    assert validate_export(directory / DATA_PATH).latest_event_time == pd.Timestamp(
        "2024-05-01 03:00Z"
    )
    assert (directory / "feature_store.yaml").read_text() == "user config"
