"""A change makes exactly the affected tables stale."""

import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from taxi_assets.core import cleaning
from taxi_assets_tests.integration.pipeline.helpers import ALL_STAGES, READY_STATES, build_partition
from taxi_assets_tests.support import roots


def test_late_month_makes_later_months_stale_until_backfill(root):
    roots.run_backfill(root, "2024-02", "2024-03")
    build_partition(root, "2024-01")
    assert roots.get_states(root) == {"2024-01": "ready", "2024-02": "stale", "2024-03": "stale"}
    assert roots.run_backfill(root) == {"2024-02": ["features", "splits"], "2024-03": ["splits"]}


@pytest.mark.parametrize(
    ("setting", "stages"),
    [
        ({"val_days": 3}, ["splits"]),
        ({"horizon_hours": 3}, ["features", "splits"]),
        ({"features": "extended"}, ["features", "splits"]),
    ],
)
def test_changed_setting_rebuilds_only_affected_stages_without_reading_trips(
    built_root, source, setting, stages
):
    shutil.rmtree(source)
    shutil.rmtree(built_root / "raw_trips")
    roots.write_settings(built_root, **setting)
    assert set(roots.get_states(built_root).values()) == {"stale"}
    assert roots.run_backfill(built_root) == dict.fromkeys(READY_STATES, stages)
    assert roots.get_states(built_root) == READY_STATES


def test_edited_rule_makes_clean_trips_stale(built_root, edit_code):
    edited = replace(cleaning.CLEANING_RULES[-1], is_valid=lambda trips, *_: trips.fare >= 0)
    edit_code(cleaning, "CLEANING_RULES", (*cleaning.CLEANING_RULES[:-1], edited))
    assert roots.run_backfill(built_root) == dict.fromkeys(READY_STATES, ALL_STAGES[1:])


def test_table_metadata_holds_fingerprint(built_root):
    def read_fingerprints():
        paths = [
            path
            for path in roots.get_table_digests(built_root)
            if "raw" not in path and "2024-01/" not in path
        ]
        return {
            p: pq.read_metadata(built_root / p).metadata[b"taxi_assets.fingerprint"] for p in paths
        }

    before = read_fingerprints()
    roots.run_backfill(roots.write_settings(built_root, label="next_hour_pickup_count"))
    changed = {
        path.split("/")[0] for path, value in read_fingerprints().items() if before[path] != value
    }
    assert changed == {"features", "usable_rows", "splits"}


def test_gap_in_fold_warns(root):
    roots.run_backfill(root, "2024-01")
    roots.run_backfill(root, "2024-03")
    [warning] = roots.get_statuses(root)["2024-03"].warnings
    assert "train lacks 2024-02" in warning
