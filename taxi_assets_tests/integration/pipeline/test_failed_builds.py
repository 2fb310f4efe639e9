"""A failed build leaves the published tables unchanged."""

import shutil
from dataclasses import replace

import pytest

from taxi_assets.core.features import feature_set, lags
from taxi_assets.store import settings
from taxi_assets_tests.integration.pipeline.helpers import READY_STATES
from taxi_assets_tests.support import roots, synthetic


@pytest.mark.parametrize(
    "corrupt_source",
    [
        lambda file: file.write_text("<html>Try again later</html>"),
        lambda file: shutil.copy(file.with_name("yellow_tripdata_2024-04.parquet"), file),
        lambda file: shutil.rmtree(file.parent),
    ],
    ids=["not trips", "another month", "source deleted"],
)
def test_stored_raw_file_is_kept_until_replacement_passes_checks(
    built_root, source, corrupt_source
):
    before = roots.get_table_digests(built_root)
    corrupt_source(source / "yellow_tripdata_2024-02.parquet")
    roots.try_backfill(built_root, "2024-02")
    assert (roots.get_table_digests(built_root), roots.get_states(built_root)) == (
        before,
        READY_STATES,
    )
    assert "stored trips" in roots.get_statuses(built_root)["2024-02"].warnings[0]
    assert roots.try_backfill(built_root, "2024-02") == []

    # The stored file is used for a rebuild, and a valid source file clears the warning.
    (built_root / "clean_trips/2024-02.parquet").unlink()
    roots.run_backfill(built_root, "2024-02")
    assert roots.get_table_digests(built_root) == before
    synthetic.write_source(source, ["2024-02"])
    roots.run_backfill(built_root, "2024-02")
    assert roots.get_statuses(built_root)["2024-02"].warnings == []


def test_rejected_replacement_does_not_block_stale_rebuild(built_root, source):
    (source / "yellow_tripdata_2024-02.parquet").write_text("no trips")
    roots.try_backfill(roots.write_settings(built_root, horizon_hours=2), "2024-02")
    assert roots.get_states(built_root) == READY_STATES


def test_failed_check_publishes_nothing_and_keeps_previous_files(built_root, source, monkeypatch):
    before, valid_features = roots.get_table_digests(built_root), feature_set.create_feature_set()
    leaking_feature = replace(lags.create_lag(0), name="lag_0h")
    synthetic.write_month(source, "2024-03", synthetic.generate_trips("2024-03", 55))
    monkeypatch.setattr(
        settings,
        "create_feature_set",
        lambda *_: replace(valid_features, inputs=(*valid_features.inputs, leaking_feature)),
    )
    results = roots.try_backfill(built_root, "2024-03", "2024-04")
    assert [[r.check for r in result.failed_checks] for result in results] == [["no_leakage"]] * 4
    assert roots.get_table_digests(built_root) == before
    assert set(roots.get_states(built_root).values()) == {"failed"}


def test_failed_rebuild_of_ready_month_warns_until_next_backfill(built_root, source):
    (built_root / "raw_trips/2024-02.parquet").unlink()
    moved_source = source.rename(source.with_name("moved_source"))
    roots.try_backfill(built_root, "2024-02", force=True)
    assert roots.get_states(built_root) == READY_STATES
    assert "changed nothing" in roots.get_statuses(built_root)["2024-02"].warnings[0]
    moved_source.rename(source)
    roots.run_backfill(built_root, "2024-02")
    assert roots.get_statuses(built_root)["2024-02"].warnings == []
