"""Roots in each released storage format can be opened and extended."""

import shutil
from pathlib import Path

import pytest

from taxi_assets import Dataset
from taxi_assets.pipeline.builder import PartitionBuilder
from taxi_assets.pipeline.planner import PartitionPlan
from taxi_assets.store.manifests import FORMAT_VERSION
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots, synthetic

READY = {"2024-02": "ready", "2024-03": "ready"}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored_root(request, tmp_path):
    directory = Path(__file__).parents[2] / "stored" / f"format-{request.param}"
    return shutil.copytree(directory, tmp_path / "root")


def test_stored_root_is_ready_and_passes_checks(stored_root):
    assert roots.get_states(stored_root) == READY
    x, y = Dataset(stored_root).xy("train")
    assert (len(y), y.sum(), x["lag_168h"].sum()) == (1_948, 2_404, 2_455)  # from DuckDB
    roots.run_cli("check", "--root", stored_root)


def test_stored_root_warns_until_backfill_upgrades_it(stored_root, tmp_path):
    warnings = roots.get_statuses(stored_root)["2024-02"].warnings
    assert any("Another release" in warning for warning in warnings)
    (source := stored_root / "source").mkdir()
    for month in READY:
        raw_file = stored_root / f"raw_trips/{month}.parquet"
        shutil.copy(raw_file, source / f"yellow_tripdata_{month}.parquet")
    roots.run_backfill(stored_root, "2024-03")

    statuses = roots.get_statuses(stored_root).values()
    assert [status.state for status in statuses] == ["ready", "ready"]
    assert not any("Another release" in text for status in statuses for text in status.warnings)
    fresh_root = roots.write_settings(tmp_path / "fresh", source=source)
    shutil.copy(stored_root / "zones.json", fresh_root)
    shutil.copytree(stored_root / "raw_trips", fresh_root / "raw_trips")
    shutil.copytree(stored_root / "clean_trips", fresh_root / "clean_trips")
    roots.run_backfill(fresh_root, "2024-02", "2024-03")
    assert roots.get_table_digests(stored_root) == roots.get_table_digests(fresh_root)


def test_month_without_raw_file_keeps_its_grid_and_serves_later_folds(stored_root):
    grid = (stored_root / "hourly_grid/2024-02.parquet").read_bytes()
    shutil.rmtree(stored_root / "raw_trips")
    assert roots.get_states(stored_root) == READY
    (source := stored_root / "source").mkdir()
    trips = synthetic.generate_trips("2024-04")
    synthetic.write_month(source, "2024-04", trips.filter(trips["PULocationID"].to_numpy() <= 2))
    roots.write_settings(stored_root, accepted_discontinuities=["2024-04"])
    for arguments in (["backfill", "2024-04"], ["backfill", "2024-02"], ["update"], ["check"]):
        roots.run_cli(*arguments, "--root", stored_root)

    assert roots.get_states(stored_root) == READY | {"2024-04": "ready"}
    assert (stored_root / "hourly_grid/2024-02.parquet").read_bytes() == grid
    assert (stored_root / "splits/2024-04/train/2024-02.parquet").exists()
    assert roots.run_backfill(stored_root, "2024-04") == {}


def test_fold_that_mixes_releases_is_stale(stored_root):
    PartitionBuilder(Root(stored_root)).build(PartitionPlan("2024-03", ("features", "splits")))
    assert roots.get_states(stored_root) == {"2024-02": "ready", "2024-03": "stale"}
    roots.run_backfill(stored_root)
    assert roots.get_states(stored_root) == READY
