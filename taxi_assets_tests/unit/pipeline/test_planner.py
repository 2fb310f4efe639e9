"""Plans for a stored root and a hand-written listing. No test here builds after planning."""

import shutil

import pytest

from taxi_assets.pipeline.listing import SourceLookupResult, find_source_file
from taxi_assets.pipeline.planner import create_plan, list_runnable_months
from taxi_assets.sources import open_source
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets_tests.support import roots

ALL_STAGES = ("raw_trips", "clean_trips", "hourly_grid", "features", "splits")
BUILT_MONTHS = ["2024-01", "2024-02", "2024-03"]
ABSENT = SourceLookupResult(None, "The source has no such file.")


def list_source(source, *months):
    return {month: find_source_file(open_source(str(source)), "yellow", month) for month in months}


def plan_root(root, listing=None, force=False):
    return create_plan(BuildState(Root(root)), listing or {}, force)


def get_stages(plans):
    return [(plan.month, plan.stages) for plan in plans]


def test_new_months_are_planned_oldest_first_with_all_stages(root, source):
    listing = list_source(source, "2024-03", "2024-01")
    plans = plan_root(root, listing)
    assert get_stages(plans) == [("2024-01", ALL_STAGES), ("2024-03", ALL_STAGES)]
    assert [plan.lookup for plan in plans] == [listing["2024-01"], listing["2024-03"]]
    assert list_runnable_months(plans) == ["2024-01", "2024-03"]


def test_current_months_are_not_planned(built_root, source):
    assert plan_root(built_root) == []
    assert plan_root(built_root, list_source(source, *BUILT_MONTHS)) == []
    assert plan_root(built_root, {"2024-02": ABSENT}) == []


def test_force_applies_only_to_listed_months(built_root, source):
    (built_root / "splits/2024-03/val/2024-03.parquet").unlink()
    plans = plan_root(built_root, list_source(source, "2024-01"), force=True)
    assert get_stages(plans) == [("2024-01", ALL_STAGES), ("2024-03", ("splits",))]
    assert [plan.force for plan in plans] == [True, False]


@pytest.mark.parametrize("version", ["another version", ""])
def test_new_or_unknown_source_version_plans_all_stages(built_root, source, version):
    file = list_source(source, "2024-02")["2024-02"].file._replace(version=version)
    plans = plan_root(built_root, {"2024-02": SourceLookupResult(file)})
    assert get_stages(plans) == [("2024-02", ALL_STAGES)]


@pytest.mark.parametrize(
    ("setting", "stages"),
    [({"test_days": 3}, ("splits",)), ({"horizon_hours": 3}, ("features", "splits"))],
)
def test_changed_setting_plans_affected_stages_of_each_month(built_root, setting, stages):
    plans = plan_root(roots.write_settings(built_root, **setting))
    assert get_stages(plans) == [(month, stages) for month in BUILT_MONTHS]
    assert list_runnable_months(plans) == BUILT_MONTHS


@pytest.mark.parametrize(
    ("deleted_stages", "expected"),
    [
        (["raw_trips"], []),
        (["clean_trips"], [("2024-03", ALL_STAGES[1:])]),
        (["hourly_grid"], [("2024-03", ALL_STAGES[2:])]),
        (["raw_trips", "hourly_grid"], [("2024-03", ALL_STAGES[2:])]),
        (["raw_trips", "clean_trips"], [("2024-03", ALL_STAGES)]),
    ],
)
def test_repair_starts_at_first_stage_that_must_run(built_root, deleted_stages, expected):
    for stage in deleted_stages:
        (built_root / stage / "2024-03.parquet").unlink()
    assert get_stages(plan_root(built_root)) == expected


def test_new_month_without_source_file_is_blocked(root):
    plans = plan_root(root, {"2024-01": ABSENT})
    assert [(plan.month, plan.is_blocked) for plan in plans] == [("2024-01", True)]
    assert list_runnable_months(plans) == []


def test_rejected_file_blocks_month_until_replaced(root, source):
    (file := source / "yellow_tripdata_2024-01.parquet").write_bytes(b"not Parquet")
    roots.try_backfill(root, "2024-01")
    assert plan_root(root) == []
    [plan] = plan_root(root, list_source(source, "2024-01"))
    assert plan.is_blocked
    file.write_bytes(b"another version")
    assert list_runnable_months(plan_root(root, list_source(source, "2024-01"))) == ["2024-01"]


def test_waiting_months_are_planned_only_after_unblocked_month(built_root, source):
    january_file = source / "yellow_tripdata_2024-01.parquet"
    moved_file = january_file.rename(source / "moved")
    for stage in ALL_STAGES[:3]:
        (built_root / stage / "2024-01.parquet").unlink()
    roots.try_backfill(roots.write_settings(built_root, horizon_hours=2))
    [plan] = plan_root(built_root, {"2024-01": ABSENT})
    assert (plan.month, plan.is_blocked) == ("2024-01", True)

    moved_file.rename(january_file)
    plans = plan_root(built_root, list_source(source, "2024-01"))
    assert [plan.month for plan in plans] == BUILT_MONTHS
    assert [plan.is_waiting for plan in plans] == [False, True, True]
    assert list_runnable_months(plans) == ["2024-01"]


def test_planning_is_repeatable_writes_nothing_and_needs_no_source(built_root, source):
    def get_mtimes():
        return {path: path.stat().st_mtime_ns for path in built_root.rglob("*")}

    listing = list_source(source, "2024-04")
    shutil.rmtree(source)
    state = BuildState(Root(roots.write_settings(built_root, val_days=2)))
    original_mtimes = get_mtimes()
    plans = create_plan(state, listing)
    assert [plan.month for plan in plans] == [*BUILT_MONTHS, "2024-04"]
    assert create_plan(state, listing) == plans
    assert get_mtimes() == original_mtimes
