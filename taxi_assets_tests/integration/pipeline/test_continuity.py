"""history_continuous, and the rejection of a replacement that is worse than the stored file."""

import itertools

import numpy as np
import pandas as pd
import pytest

from taxi_assets.pipeline.builder import PartitionBuilder
from taxi_assets.pipeline.planner import PartitionPlan
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots, synthetic

MONTHS = synthetic.MONTHS[:3]
WITHHELD = {"2024-01": "ready", "2024-02": "failed", "2024-03": "failed"}


def write_sample(source, month):
    trips = synthetic.generate_trips(month)
    synthetic.write_month(source, month, trips.filter(np.arange(len(trips)) % 5 == 0))


@pytest.fixture
def sampled_root(root, source):
    """The volume steps down at 2024-02, and stays there."""
    for month in MONTHS[1:]:
        write_sample(source, month)
    return root


def test_step_withholds_features_and_spanning_folds(sampled_root):
    output = roots.run_cli("backfill", "2024-01", "2024-03", "--root", sampled_root, code=1).stdout
    assert "history_continuous" in output
    assert roots.get_states(sampled_root) == WITHHELD
    for month in MONTHS[1:]:
        cause = roots.get_statuses(sampled_root)[month].cause
        assert "first week of 2024-02 has 0.2" in cause
        assert "2024-01" in cause
    published = roots.get_table_digests(sampled_root)
    assert {"hourly_grid/2024-02.parquet", "features/2024-03.parquet"} <= published.keys()
    assert "features/2024-02.parquet" not in published
    assert {path.split("/")[1] for path in published if path.startswith("splits")} == {"2024-01"}
    assert roots.try_backfill(sampled_root, "2024-01", "2024-03") == []
    assert "history_continuous" in roots.run_cli("check", "--root", sampled_root, code=1).stdout


def test_every_build_order_converges(sampled_root, source, tmp_path):
    outcomes = []
    for index, order in enumerate(itertools.permutations(MONTHS)):
        root = roots.write_settings(tmp_path / str(index), source=source)
        for month in order:
            PartitionBuilder(Root(root)).build(PartitionPlan(month))
        roots.try_backfill(root)
        outcomes.append((roots.get_states(root), roots.get_table_digests(root)))
    assert outcomes == [(WITHHELD, outcomes[0][1])] * 6


def test_fold_after_the_boundary_is_published(sampled_root):
    roots.try_backfill(roots.write_settings(sampled_root, train_months=1), "2024-01", "2024-03")
    assert roots.get_states(sampled_root) == WITHHELD | {"2024-03": "ready"}


def test_accepting_the_step_publishes_and_revoking_it_withholds(sampled_root):
    roots.try_backfill(sampled_root, "2024-01", "2024-03")
    withheld = roots.get_table_digests(sampled_root)
    roots.run_backfill(roots.write_settings(sampled_root, accepted_discontinuities=["2024-02"]))
    assert roots.get_states(sampled_root) == dict.fromkeys(MONTHS, "ready")
    roots.try_backfill(roots.write_settings(sampled_root, accepted_discontinuities=[]))
    assert roots.get_table_digests(sampled_root) == withheld


def test_removing_the_earlier_month_releases_the_withheld_tables(sampled_root):
    roots.try_backfill(sampled_root, "2024-01", "2024-03")
    roots.run_cli("remove", "2024-01", "--yes", "--root", sampled_root)
    assert roots.get_states(sampled_root) == dict.fromkeys(MONTHS[1:], "ready")


def test_corrected_file_releases_the_withheld_tables(root, source, expected_digests):
    write_sample(source, "2024-02")
    roots.try_backfill(root, "2024-01", "2024-04")
    assert list(roots.get_states(root).values()) == ["ready", "failed", "failed", "failed"]
    synthetic.write_month(source, "2024-02")
    roots.run_backfill(root, "2024-02")
    assert roots.get_table_digests(root) == expected_digests


def write_truncated_month(source, month):
    trips = synthetic.generate_trips(month)
    is_kept = trips["tpep_pickup_datetime"].to_numpy() < np.datetime64(f"{month}-20")
    synthetic.write_month(source, month, trips.filter(is_kept))


@pytest.mark.parametrize(
    ("write_replacement", "month", "fragment"),
    [
        (write_truncated_month, "2024-02", "240 missing hours, and the stored file has 0"),
        (write_sample, "2024-03", "first week of 2024-03"),
        (write_sample, "2024-01", "first week of 2024-02"),
    ],
)
def test_worse_replacement_is_rejected_unless_forced(
    built_root, source, write_replacement, month, fragment
):
    original = roots.get_table_digests(built_root)
    write_replacement(source, month)
    [result] = roots.try_backfill(built_root, month)
    assert result.is_rejected_replacement
    assert fragment in result.failure
    assert "--force" in roots.get_statuses(built_root)[month].warnings[0]
    assert roots.try_backfill(built_root, month) == []
    assert PartitionBuilder(Root(built_root)).build(PartitionPlan(month, force=True)).failure
    assert roots.get_table_digests(built_root) == original
    assert roots.get_states(built_root) == dict.fromkeys(MONTHS, "ready")

    roots.try_backfill(built_root, month, force=True)
    stored = pd.read_parquet(built_root / f"raw_trips/{month}.parquet")
    assert stored.equals(pd.read_parquet(source / f"yellow_tripdata_{month}.parquet"))


def test_rejected_replacement_is_retried_once_its_step_is_accepted(built_root, source):
    write_sample(source, "2024-03")
    roots.try_backfill(built_root, "2024-03")
    roots.write_settings(built_root, accepted_discontinuities=["2024-03"])
    assert "raw_trips" in roots.run_backfill(built_root, "2024-03")["2024-03"]
