"""The private Dagster API that `internals` uses, on Dagster's default storage."""

import re
from pathlib import Path

import dagster as dg
import pytest

import taxi_assets
from taxi_assets.defs import internals

KEY = dg.AssetKey("table")
CHECK_KEY = dg.AssetCheckKey(KEY, "valid")


@pytest.fixture(scope="module")
def _shared_instance(tmp_path_factory):
    with internals.open_instance(tmp_path_factory.mktemp("home")) as instance:
        yield instance


@pytest.fixture
def instance(_shared_instance):
    _shared_instance.wipe_assets([KEY])
    return _shared_instance


def test_no_other_module_imports_private_dagster_api():
    files = Path(taxi_assets.__file__).parent.rglob("*.py")
    pattern = re.compile(r"(from|import) dagster(\._|_shared)")
    assert [file.name for file in files if pattern.search(file.read_text())] == ["internals.py"]


def test_silent_output_runs_downstream_step_and_records_nothing(instance):
    @dg.multi_asset(specs=[dg.AssetSpec(KEY, skippable=True)])
    def upstream():
        yield internals.create_silent_output("table")

    @dg.asset(deps=[KEY])
    def downstream() -> None: ...

    result = dg.materialize([upstream, downstream], instance=instance)
    keys = [event.asset_key for event in result.get_asset_materialization_events()]
    assert keys == [dg.AssetKey("downstream")]


def test_failed_run_has_origin_no_stack_trace_and_removable_planned_checks(instance):
    @dg.multi_asset(
        specs=[dg.AssetSpec(KEY)], check_specs=[dg.AssetCheckSpec(CHECK_KEY.name, asset=KEY)]
    )
    def failing():
        raise internals.ReportedFailure("first\x1b", "second")

    jobs = [dg.define_asset_job("job", executor_def=dg.in_process_executor)]
    job = dg.Definitions(assets=[failing], jobs=jobs).resolve_job_def("job")
    run_id = "00000000-0000-4000-8000-000000000000"
    with pytest.raises(internals.ReportedFailure):
        internals.execute_with_origin(job, instance, "location", run_id, {}, {})

    assert instance.get_run_by_id(run_id).remote_job_origin.location_name == "location"
    [entry] = instance.all_logs(run_id, dg.DagsterEventType.STEP_FAILURE)
    error = entry.dagster_event.step_failure_data.error
    assert (error.message, error.stack) == ("first\\x1b\nsecond", [])
    assert internals.list_runs_with_planned_checks(instance, [CHECK_KEY]) == [run_id]
    internals.delete_planned_checks(instance, [CHECK_KEY], run_id)
    assert instance.get_latest_asset_check_evaluation_record(CHECK_KEY) is None


def test_one_partition_is_cleared_and_others_are_kept(instance):
    def report_check(month):
        [record] = instance.fetch_materializations(KEY, limit=1).records
        target = internals.create_check_target(record)
        evaluation = dg.AssetCheckEvaluation(KEY, "valid", True, {}, target, partition=month)
        instance.report_runless_asset_event(evaluation)

    for month in ("a", "b"):
        tags = {"dagster/data_version": month.upper()}
        instance.report_runless_asset_event(dg.AssetMaterialization(KEY, None, {}, month, tags))
        report_check(month)
    internals.delete_runless_checks(instance, [CHECK_KEY], "b")
    report_check("b")  # without the deletion, this would violate a unique index
    internals.unlink_events(instance, KEY, ["a"], dg.DagsterEventType.ASSET_MATERIALIZATION)
    internals.delete_check_results(instance, KEY, ["a"], "SUCCEEDED")

    assert instance.get_materialized_partitions(KEY) == {"b"}
    assert internals.get_data_versions(instance, KEY) == {"b": "B"}
    executions = instance.event_log_storage.get_asset_check_execution_history(CHECK_KEY, 9)
    assert [execution.partition for execution in executions] == ["b"]
