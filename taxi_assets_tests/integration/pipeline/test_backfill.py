"""A backfill skips current tables, and rebuilds reproducibly."""

import os
import shutil
import threading

import pytest

from taxi_assets.errors import TaxiError
from taxi_assets.pipeline.stages import trips
from taxi_assets.sources.directory import DirectorySource
from taxi_assets_tests.integration.pipeline.helpers import (
    ALL_STAGES,
    READY_STATES,
    compute_fresh_digests,
)
from taxi_assets_tests.support import roots


@pytest.mark.parametrize(
    ("owner", "name", "max_file_bytes", "expected"),
    [
        (DirectorySource, "fetch_file", 1 << 30, 1),
        (trips, "scan_trips", 1 << 30, 2),
        (trips, "scan_trips", 1_000, 1),
    ],
    ids=["downloads", "small_files", "large_files"],
)
def test_only_scans_of_small_files_overlap(
    root, expected_digests, monkeypatch, owner, name, max_file_bytes, expected
):
    function, active_calls, call_counts = getattr(owner, name), [], []
    has_overlap = threading.Event()

    def record_call(*arguments):
        active_calls.append(name)
        call_counts.append(len(active_calls))
        if len(active_calls) > 1:
            has_overlap.set()
        has_overlap.wait(30 if expected > 1 else 0.1)
        try:
            return function(*arguments)
        finally:
            active_calls.pop()

    monkeypatch.setattr(owner, name, record_call)
    monkeypatch.setattr(trips, "MAX_CONCURRENT_FILE_BYTES", max_file_bytes)
    roots.run_backfill(root, "2024-01", "2024-04")
    assert max(call_counts) == expected
    assert roots.get_table_digests(root) == expected_digests


def test_idle_backfill_writes_nothing(built_root):
    def get_mtimes():
        return {path: path.stat().st_mtime_ns for path in built_root.rglob("*")}

    before = get_mtimes()
    assert (
        "3 already current"
        in roots.run_cli("backfill", "2024-01", "2024-03", "--root", built_root).stdout
    )
    assert get_mtimes() == before


def test_force_rebuilds_current_month_with_identical_bytes(built_root):
    before = roots.get_table_digests(built_root)
    assert roots.run_backfill(built_root, "2024-02", force=True) == {"2024-02": ALL_STAGES}
    assert (roots.get_table_digests(built_root), roots.get_states(built_root)) == (
        before,
        READY_STATES,
    )


def test_touched_source_file_rebuilds_nothing(built_root, source):
    os.utime(source / "yellow_tripdata_2024-02.parquet")
    assert roots.run_backfill(built_root, "2024-02") == {"2024-02": []}
    assert roots.run_backfill(built_root, "2024-02") == {}


def test_copied_root_is_ready_despite_new_mtimes(built_root, tmp_path):
    copy = shutil.copytree(built_root, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(built_root)
    assert roots.get_states(copy) == READY_STATES
    assert roots.run_backfill(copy, "2024-01", "2024-04") == {"2024-04": ALL_STAGES}
    assert set(roots.get_states(copy).values()) == {"ready"}


def test_folds_share_earlier_months_through_hard_links(root):
    roots.run_backfill(root, "2024-01", "2024-04")
    for month in ("2024-01", "2024-02"):
        first, second = (root / f"splits/2024-{m}/train/{month}.parquet" for m in ("03", "04"))
        assert first.samefile(second)


def test_zones_are_reimported_when_source_changes_before_first_build(root, source, tmp_path):
    roots.try_backfill(roots.write_settings(root, source=tmp_path), "2024-01")
    roots.run_backfill(roots.write_settings(root, source=source), "2024-01")
    assert roots.get_table_digests(root) == compute_fresh_digests(
        root, tmp_path / "fresh", ["2024-01"]
    )


def test_newer_manifest_format_is_refused(built_root):
    (built_root / "records/2024-01.json").write_text('{"format": 2}')
    with pytest.raises(TaxiError, match="newer taxi-assets"):
        roots.run_backfill(built_root, "2024-01")
