"""Verification runs the checks on stored files, and detects modified ones."""

import os

import pandas as pd
import pytest

from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.pipeline.verify import PartitionVerifier
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots, synthetic


def get_failures(root, month="2024-02"):
    return {r.check: r for r in PartitionVerifier(Root(root)).verify(month) if r.level == "fail"}


def test_valid_month_passes_all_checks_with_or_without_raw_file(built_root):
    for _ in range(2):
        results = PartitionVerifier(Root(built_root)).verify("2024-02")
        assert {result.check: result.level for result in results} == dict.fromkeys(CHECKS, "pass")
        (built_root / "raw_trips/2024-02.parquet").unlink(missing_ok=True)


def test_damaged_grid_is_reported_with_backfill_as_only_remedy(built_root):
    path = built_root / "hourly_grid/2024-02.parquet"
    pd.read_parquet(path).assign(pickup_count=1).to_parquet(path)
    failures = get_failures(built_root)
    assert {"grid_complete", "no_leakage"} <= failures.keys()
    assert "taxi-assets backfill 2024-02" in failures["no_leakage"].message
    assert not any("taxi-assets check" in result.message for result in failures.values())


@pytest.mark.parametrize(
    ("path", "modify_table", "check", "message_fragment"),
    [
        ("raw_trips/2024-02.parquet", lambda t: t.drop(columns="VendorID"), "readable", "damaged"),
        ("clean_trips/2024-02.parquet", lambda t: t[3:], "rows_accounted", "3 unaccounted"),
        ("clean_trips/2024-02.parquet", lambda t: t[:99], "kept_share", "were kept"),
        (
            "clean_trips/2024-02.parquet",
            lambda t: t.assign(trip_distance=1.0),
            "rows_accounted",
            "changed",
        ),
        ("hourly_grid/2024-02.parquet", lambda t: t.drop(index=7), "grid_complete", "row 8"),
        (
            "hourly_grid/2024-02.parquet",
            lambda t: t.assign(pickup_count=1),
            "grid_complete",
            "do not match",
        ),
        (
            "features/2024-02.parquet",
            lambda t: t.assign(lag_24h=t["lag_24h"].shift(-synthetic.ZONE_COUNT)),
            "no_leakage",
            "The stored lag_24h",
        ),
        ("features/2024-02.parquet", lambda t: t.assign(tomorrow=1), "no_leakage", "columns"),
        (
            "splits/2024-02/val/2024-02.parquet",
            lambda t: t.assign(pickup_hour=t["pickup_hour"] + pd.Timedelta(hours=1)),
            "splits_ordered",
            "test/2024-02 starts at",
        ),
        (
            "splits/2024-02/test/2024-02.parquet",
            lambda t: t.assign(lag_1h=None),
            "splits_ordered",
            "nulls",
        ),
        (
            "splits/2024-02/test/2024-02.parquet",
            lambda t: t.assign(lag_1h=0),
            "splits_ordered",
            "changed",
        ),
    ],
)
def test_modified_file_fails_check_and_backfill_repairs_it(
    built_root, path, modify_table, check, message_fragment
):
    original_digests = roots.get_table_digests(built_root)
    modify_table(pd.read_parquet(built_root / path)).to_parquet(built_root / path, index=False)
    assert message_fragment in get_failures(built_root)[check].message
    roots.run_backfill(built_root)
    assert (roots.get_table_digests(built_root), get_failures(built_root)) == (original_digests, {})


def test_corruption_with_same_size_and_mtime_is_detected_and_recorded(built_root):
    file = built_root / "clean_trips/2024-02.parquet"
    content, stat = bytearray(file.read_bytes()), file.stat()
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert "rows_accounted" in get_failures(built_root)
    assert roots.get_states(built_root)["2024-02"] == "incomplete"
    assert roots.run_backfill(built_root) == {"2024-02": ["clean_trips"]}


def test_stale_table_fails_with_fix_command(built_root):
    [result] = get_failures(roots.write_settings(built_root, val_days=2)).values()
    assert result.check == "splits_ordered"
    assert "taxi-assets backfill 2024-02" in result.message
