"""A root's runs: requesting them, finding them among other projects' runs, and logging to them."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from taxi_assets.core import months
from taxi_assets.core.columns import STAGES
from taxi_assets.core.escaping import escape_control_characters
from taxi_assets.defs.instance import home
from taxi_assets.defs.scope import ROOT_TAG, STEP_NAME, Scope

PARTITION_TAG = "dagster/partition"
BACKFILL_TAG = "dagster/backfill"
RANGE_START_TAG = "dagster/asset_partition_range_start"
RANGE_END_TAG = "dagster/asset_partition_range_end"

EXECUTING = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
IN_PROGRESS = [*EXECUTING, dg.DagsterRunStatus.CANCELING]
UNFINISHED = [dg.DagsterRunStatus.QUEUED, *IN_PROGRESS]
KILLED_MESSAGE = "The run's process was killed. No partial table was published. Run it again."
GRACE_SECONDS = 120  # far longer than a live run spends outside its step
PREVIOUS_MONTH_TIMEOUT_SECONDS = 20  # a lost worker must not block the others
POLL_INTERVAL_SECONDS = 0.2


def create_run_config(scope: Scope, force: bool) -> dict[str, Any]:
    return {"ops": {scope.get_name(STEP_NAME): {"config": {"force": force}}}}


def create_month_tags(run_months: Sequence[str]) -> dict[str, str]:
    """Return the tags of a run over consecutive months."""
    if len(run_months) == 1:
        return {PARTITION_TAG: run_months[0]}
    return {RANGE_START_TAG: run_months[0], RANGE_END_TAG: run_months[-1]}


def create_run_request(
    scope: Scope,
    run_key: str,
    month: str,
    stages: Collection[str] = STAGES,
    tags: Mapping[str, str] | None = None,
) -> dg.RunRequest:
    """Request a build of the tables that are not current. The oldest month is dequeued first."""
    return dg.RunRequest(
        run_key,
        run_config=create_run_config(scope, force=False),
        partition_key=month,
        asset_selection=[scope.get_asset_key(stage) for stage in stages],
        asset_check_keys=scope.list_check_keys(stages),
        tags={"dagster/priority": str(-months.to_ordinal(month)), **(tags or {})},
    )


def list_run_months(run: dg.DagsterRun) -> list[str]:
    first = run.tags.get(RANGE_START_TAG) or run.tags.get(PARTITION_TAG)
    if not first:
        return []
    return months.list_range(months.parse_month(first), run.tags.get(RANGE_END_TAG, first))


def get_step_ownership(
    instance: dg.DagsterInstance, scope: Scope, run: dg.DagsterRun
) -> dict[str, bool]:
    """Return whether each step of `run` is this root's. Names can collide, so a tag decides."""
    plan_id = run.execution_plan_snapshot_id
    if not plan_id or not (plan := instance.get_execution_plan_snapshot(plan_id)):
        return {}
    root_ids = {step.key: (step.tags or {}).get(ROOT_TAG) for step in plan.steps}
    is_private = scope.is_private_instance(instance)  # its runs may predate a move of the root
    return {
        key: root_id is not None if is_private else root_id == scope.root_id
        for key, root_id in root_ids.items()
    }


def is_own_run(instance: dg.DagsterInstance, scope: Scope, run: dg.DagsterRun) -> bool:
    return any(get_step_ownership(instance, scope, run).values())


def list_unfinished_months(
    instance: dg.DagsterInstance,
    scope: Scope,
    excluded_run_id: str | None = None,
    statuses: Sequence[dg.DagsterRunStatus] = UNFINISHED,
) -> set[str]:
    return {
        month
        for run in instance.get_runs(dg.RunsFilter(statuses=statuses))
        if run.run_id != excluded_run_id and is_own_run(instance, scope, run)
        for month in list_run_months(run)
    }


def list_running_months(instance: dg.DagsterInstance, scope: Scope) -> set[str]:
    """Return the months that a process on this machine is building now."""
    locks = home.list_run_locks(Path(instance.root_directory))
    runs = (instance.get_run_by_id(run_id) for run_id, is_held in locks.items() if is_held)
    own_runs = (run for run in runs if run and is_own_run(instance, scope, run))
    return {month for run in own_runs for month in list_run_months(run)}


def list_queued_backfill_runs(
    context: dg.AssetExecutionContext, scope: Scope
) -> Iterator[dg.DagsterRun]:
    """Yield the runs of this run's backfill that are still queued, and have only our steps."""
    instance, backfill_id = context.instance, context.run.tags.get(BACKFILL_TAG)
    if backfill_id:
        queued = dg.RunsFilter(
            statuses=[dg.DagsterRunStatus.QUEUED], tags={BACKFILL_TAG: backfill_id}
        )
        for run in instance.get_runs(queued):
            ownership = get_step_ownership(instance, scope, run)
            if ownership and all(ownership.values()) and list_run_months(run):
                yield run


def wait_for_previous_month(context: dg.AssetExecutionContext, scope: Scope, month: str) -> None:
    """Let another worker finish the month before, which would otherwise make `month` stale."""
    deadline, previous = (
        time.monotonic() + PREVIOUS_MONTH_TIMEOUT_SECONDS,
        months.add_months(month, -1),
    )
    while time.monotonic() < deadline and previous in list_unfinished_months(
        context.instance, scope, context.run.run_id, EXECUTING
    ):
        time.sleep(POLL_INTERVAL_SECONDS)


def fail_dead_runs(
    instance: dg.DagsterInstance, scope: Scope, grace_seconds: float = GRACE_SECONDS
) -> list[str]:
    """Mark killed runs as failed, which frees their slots in the queue, and return their IDs.

    A run that was killed in its step has an abandoned lock. One that was killed outside it is
    detected by inactivity, unless it may be on another machine. A run that also has another
    project's steps is left to that project.
    """
    directory, dead_run_ids = Path(instance.root_directory), []
    in_progress = instance.get_runs(dg.RunsFilter(statuses=IN_PROGRESS))
    locks = home.list_run_locks(directory)
    abandoned = {run_id for run_id, is_held in locks.items() if not is_held}
    for run_id in sorted(abandoned.union(run.run_id for run in in_progress)):
        run = instance.get_run_by_id(run_id)
        if run and not run.is_finished:
            ownership = get_step_ownership(instance, scope, run)
            if locks.get(run_id) or not any(ownership.values()):
                continue
            if all(ownership.values()) and (
                run_id in abandoned or _is_inactive(instance, run, grace_seconds)
            ):
                instance.report_run_failed(run, KILLED_MESSAGE)
                dead_run_ids.append(run_id)
        if run_id in abandoned:
            home.delete_run_lock(directory, run_id)
    return dead_run_ids


def _is_inactive(instance: dg.DagsterInstance, run: dg.DagsterRun, seconds: float) -> bool:
    records = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    is_local = isinstance(instance.run_launcher, dg.DefaultRunLauncher)
    return is_local and all(time.time() - record.timestamp >= seconds for record in records)


def get_failure_message(instance: dg.DagsterInstance, scope: Scope, run: dg.DagsterRun) -> str:
    """Return why `run` failed, or "" if the failure is another project's."""
    ownership = get_step_ownership(instance, scope, run)
    if not any(ownership.values()):
        return ""
    event_types = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    for entry in instance.all_logs(run.run_id, event_types):
        event = entry.get_dagster_event()
        if event.is_step_failure and ownership.get(event.step_key or ""):
            error = event.step_failure_data.error
            return (error.cause or error).message.strip() if error else KILLED_MESSAGE
        if event.is_run_failure and all(ownership.values()):
            return event.message or KILLED_MESSAGE
    return ""


def _log_to_run(level: int, context: dg.AssetExecutionContext, message: str) -> None:
    """Add a line to the run's page. `context.log` would drop it under `python_log_level`."""
    run, step_key = context.run, context.op_execution_context.get_step_execution_context().step.key
    text = escape_control_characters(message)
    entry = dg.EventLogEntry(None, level, text, run.run_id, time.time(), step_key, run.job_name)  # type: ignore[no-untyped-call]
    context.instance.handle_new_event(entry)


log_info = partial(_log_to_run, logging.INFO)
log_warning = partial(_log_to_run, logging.WARNING)
log_error = partial(_log_to_run, logging.ERROR)
