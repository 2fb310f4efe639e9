"""One `@declare_check` function is run by both building and verification."""

import importlib

import pytest

from taxi_assets.core.checks import registry
from taxi_assets.core.checks.specs import DECLARED_CHECKS, Finding, declare_check
from taxi_assets.core.columns import STAGES
from taxi_assets.pipeline.verify import PartitionVerifier
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets_tests.support import roots, synthetic


@pytest.fixture
def restore_registry():
    """Undo the test's declarations. A test reloads `registry`, which collects them on import."""
    original_specs, original_checks = DECLARED_CHECKS.copy(), registry.CHECKS
    yield
    DECLARED_CHECKS[:] = original_specs
    registry.CHECKS = original_checks


@pytest.mark.parametrize("stage", STAGES)
def test_declared_check_runs_in_build_and_verification(root, restore_registry, stage):
    data_types = []

    @declare_check(stage, "warning", "never passes")
    def check_custom(data):
        data_types.append(type(data))
        return Finding("warn", 7, "Custom warning.")

    importlib.reload(registry)
    roots.run_backfill(root, "2024-01")
    stored_results = BuildState(Root(root)).get_table(stage, "2024-01").checks
    for results in (stored_results, PartitionVerifier(Root(root)).verify("2024-01")):
        assert [(r.level, r.value) for r in results if r.check == "custom"] == [("warn", 7)]
    build_type, verification_type = data_types
    assert build_type is verification_type
    assert "custom: Custom warning." in roots.get_statuses(root)["2024-01"].warnings


def test_declared_blocking_check_fails_build_and_verification(built_root, restore_registry):
    @declare_check("hourly_grid", "blocking", "at most 100 rows")
    def check_small_grid(data):
        row_count = len(data.table)
        return Finding("fail" if row_count > 100 else "pass", row_count, "Too many rows.")

    importlib.reload(registry)
    original_digests = roots.get_table_digests(built_root)
    expected = [("small_grid", 31 * 24 * synthetic.ZONE_COUNT)]
    [build_result] = roots.try_backfill(built_root, "2024-03", force=True)
    assert [(r.check, r.value) for r in build_result.failed_checks] == expected
    results = PartitionVerifier(Root(built_root)).verify("2024-03")
    assert [(r.check, r.value) for r in results if r.level == "fail"] == expected
    assert roots.get_table_digests(built_root) == original_digests
