"""A backfill repairs deleted and damaged files."""

import shutil

import pytest

from taxi_assets.core.columns import STAGES
from taxi_assets.pipeline import publish
from taxi_assets.store.root import Root
from taxi_assets_tests.integration.pipeline.helpers import READY_STATES, compute_fresh_digests
from taxi_assets_tests.support import roots


def test_deleted_raw_file_keeps_month_ready_and_is_fetched_on_demand(built_root):
    before = roots.get_table_digests(built_root)
    (built_root / "raw_trips/2024-02.parquet").unlink()
    assert (roots.get_states(built_root), roots.run_backfill(built_root, "2024-02")) == (
        READY_STATES,
        {},
    )
    (built_root / "clean_trips/2024-02.parquet").unlink()
    roots.run_backfill(built_root)
    assert roots.get_table_digests(built_root) == before


@pytest.mark.parametrize(
    "path", ["raw_trips/2024-02.parquet", "records/2024-02.json", "zones.json"]
)
def test_truncated_raw_file_manifest_or_zones_is_detected_and_repaired(built_root, path):
    before = roots.get_table_digests(built_root)
    (built_root / path).write_bytes((built_root / path).read_bytes()[:99])
    assert roots.get_states(built_root)["2024-02"] != "ready"
    roots.run_backfill(built_root, "2024-02")
    assert (roots.get_table_digests(built_root), roots.get_states(built_root)) == (
        before,
        READY_STATES,
    )


def test_root_without_manifests_or_source_is_rebuilt_from_raw_files(built_root, source):
    before = roots.get_table_digests(built_root)
    shutil.rmtree(source)
    shutil.rmtree(built_root / "records")
    roots.run_backfill(built_root, "2024-01", "2024-03")
    assert (roots.get_table_digests(built_root), roots.get_states(built_root)) == (
        before,
        READY_STATES,
    )


def test_unrepairable_month_keeps_later_months_stale_until_removed(built_root, source, tmp_path):
    (source / "yellow_tripdata_2024-01.parquet").unlink()
    for table in STAGES[:3]:
        (built_root / table / "2024-01.parquet").unlink()
    roots.try_backfill(roots.write_settings(built_root, horizon_hours=2))
    assert roots.get_states(built_root) == {
        "2024-01": "failed",
        "2024-02": "stale",
        "2024-03": "stale",
    }
    assert [result.month for result in roots.try_backfill(built_root)] == ["2024-01"]
    publish.remove_partition(Root(built_root), "2024-01")
    roots.run_backfill(built_root)
    assert roots.get_table_digests(built_root) == compute_fresh_digests(
        built_root, tmp_path / "fresh", ["2024-02", "2024-03"]
    )
