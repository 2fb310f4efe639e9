"""Every use of Dagster's private API, each with the reason that the public API is not enough.

pyproject.toml bounds Dagster's minor version, and test_internals.py exercises each of them.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION
from dagster._core.errors import DagsterUserCodeProcessError
from dagster._core.execution.api import create_execution_plan, execute_run
from dagster._core.instance.ref import InstanceRef
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.snap import snapshot_from_execution_plan

# Dagster's documentation gives this private path for the class, which `event_log` extends.
from dagster._core.storage.event_log import (
    ConsolidatedSqliteEventLogStorage as ConsolidatedSqliteEventLogStorage,
)
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable as CHECK_ROWS
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as EVENT_ROWS
from dagster_shared.error import SerializableErrorInfo

from taxi_assets.core.escaping import escape_control_characters

DATA_VERSION_TAG = "dagster/data_version"
IS_PLANNED = CHECK_ROWS.c.execution_status == "PLANNED"


class ReportedFailure(DagsterUserCodeProcessError):
    """Fails a step or a tick with one line for each cause. `dg.Failure` adds a stack trace."""

    def __init__(self, *causes: str) -> None:
        message = "\n".join(map(escape_control_characters, causes))
        info = SerializableErrorInfo(message, stack=[], cls_name=None)
        super().__init__(message, user_code_process_error_infos=[info])  # type: ignore[no-untyped-call]


def create_silent_output(output_name: str) -> dg.Output[None]:
    """Return an output that lets downstream steps run, and records no materialization.

    An ordinary output would materialize every month of the run again, with one data version.
    """
    return dg.Output(None, output_name, {SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True})


def create_check_target(record: dg.EventLogRecord) -> AssetCheckEvaluationTargetMaterializationData:
    """Tie a check result to a materialization. Without this the UI does not show the result."""
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )


def open_instance(home: Path) -> dg.DagsterInstance:
    """Open an instance that leaves stdout alone. `from_config` cannot override its log capture."""
    module = "dagster._core.storage.noop_compute_log_manager"
    overrides = {"compute_logs": {"module": module, "class": "NoOpComputeLogManager"}}
    return dg.DagsterInstance.from_ref(InstanceRef.from_dir(str(home), overrides=overrides))


def execute_with_origin(
    job: dg.JobDefinition,
    instance: dg.DagsterInstance,
    code_location: str,
    run_id: str,
    run_config: Mapping[str, Any],
    tags: Mapping[str, str],
) -> None:
    """Execute `job` in this process, as a run of `code_location`, and raise its error.

    A run of `execute_in_process` has no code location, so the UI cannot re-execute it.
    """
    location = RegisteredCodeLocationOrigin(code_location)
    plan = create_execution_plan(job, run_config, instance_ref=instance.get_ref())
    run = instance.create_run(
        job_name=job.name,
        run_id=run_id,
        run_config=run_config,
        status=None,
        tags=tags,
        root_run_id=None,
        parent_run_id=None,
        step_keys_to_execute=plan.step_keys_to_execute,
        execution_plan_snapshot=snapshot_from_execution_plan(plan, job.get_job_snapshot_id()),
        job_snapshot=job.get_job_snapshot(),
        parent_job_snapshot=job.get_parent_job_snapshot(),
        asset_selection=job.asset_selection,
        asset_check_selection=job.asset_check_selection,
        resolved_op_selection=None,
        op_selection=None,
        remote_job_origin=RemoteJobOrigin(
            RemoteRepositoryOrigin(location, "__repository__"), job.name
        ),
        job_code_origin=None,
        asset_graph=job.asset_layer.asset_graph,
    )
    selection = job.asset_selection_data
    full_job = selection.parent_job_def if selection else job  # `execute_run` selects again
    execute_run(InMemoryJob(full_job), run, instance, raise_on_error=True)


def get_data_versions(instance: dg.DagsterInstance, key: dg.AssetKey) -> dict[str, str]:
    """Return each month's latest data version. The public API takes a query for each month."""
    event_type = dg.DagsterEventType.ASSET_MATERIALIZATION
    tags = instance.event_log_storage.get_latest_tags_by_partition(
        key, event_type, [DATA_VERSION_TAG]
    )
    return {month: month_tags[DATA_VERSION_TAG] for month, month_tags in tags.items()}


# Open-source Dagster does not implement `wipe_asset_partitions`, and it shows whatever a failed run
# planned as failed. `wipe_assets` would discard the history of every other month, and restoring
# those would trigger every downstream asset. These functions edit the event log's indexes instead.
# Each event stays on the page of its run.


def get_unfulfilled_plans(instance: dg.DagsterInstance, key: dg.AssetKey) -> dict[str, str]:
    """Return the ID of the run, for each month that was last planned and not materialized."""
    storage = instance.event_log_storage
    attempts = storage.get_latest_asset_partition_materialization_attempts_without_materializations(
        key
    )
    return {month: run_id for month, (run_id, _) in attempts.items()}


def unlink_events(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    months: Collection[str],
    event_type: dg.DagsterEventType,
) -> None:
    """Remove the events of one type in `months` from an asset's history."""
    statement = EVENT_ROWS.update().where(
        EVENT_ROWS.c.asset_key == key.to_string(),
        EVENT_ROWS.c.partition.in_(months),
        EVENT_ROWS.c.dagster_event_type == event_type.value,
    )
    _execute(instance, statement.values(asset_key=None, partition=None))
    instance.wipe_asset_cached_status([key])


def delete_check_results(
    instance: dg.DagsterInstance, key: dg.AssetKey, months: Collection[str], status: str
) -> None:
    """Delete the results of an asset's checks in `months` that have `status`."""
    statement = CHECK_ROWS.delete().where(
        CHECK_ROWS.c.asset_key == key.to_string(),
        CHECK_ROWS.c.partition.in_(months),
        CHECK_ROWS.c.execution_status == status,
    )
    _execute(instance, statement)


def delete_runless_checks(
    instance: dg.DagsterInstance, keys: Collection[dg.AssetCheckKey], month: str
) -> None:
    """Make room for new results: a unique index allows a month one result that has no run."""
    is_runless = sqlalchemy.and_(CHECK_ROWS.c.run_id == "", CHECK_ROWS.c.partition == month)
    _execute(instance, CHECK_ROWS.delete().where(_is_one_of(keys), is_runless))


def list_runs_with_planned_checks(
    instance: dg.DagsterInstance, keys: Collection[dg.AssetCheckKey]
) -> list[str]:
    """Return the IDs of the runs that planned one of these checks and have not evaluated it."""
    query = sqlalchemy.select(CHECK_ROWS.c.run_id).where(_is_one_of(keys), IS_PLANNED).distinct()
    return _execute(instance, query)


def delete_planned_checks(
    instance: dg.DagsterInstance, keys: Collection[dg.AssetCheckKey], run_id: str
) -> None:
    _execute(
        instance,
        CHECK_ROWS.delete().where(_is_one_of(keys), IS_PLANNED, CHECK_ROWS.c.run_id == run_id),
    )


def _is_one_of(keys: Collection[dg.AssetCheckKey]) -> sqlalchemy.ColumnElement[bool]:
    return sqlalchemy.and_(
        CHECK_ROWS.c.asset_key.in_({key.asset_key.to_string() for key in keys}),
        CHECK_ROWS.c.check_name.in_({key.name for key in keys}),
    )


def _execute(instance: dg.DagsterInstance, statement: sqlalchemy.Executable) -> list[Any]:
    """Return the result's first column. A hosted instance has no SQL access, and is skipped."""
    if not isinstance(storage := instance.event_log_storage, SqlEventLogStorage):
        return []
    with storage.index_connection() as connection:
        result = connection.execute(statement)
        return list(result.scalars()) if result.returns_rows else []
