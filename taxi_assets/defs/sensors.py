"""The sensors, which are on by default. Those that send alerts never contact the source."""

from functools import partial

import dagster as dg

from taxi_assets import notifications
from taxi_assets.core.columns import GRID, STAGES
from taxi_assets.defs import alerts, checks
from taxi_assets.defs.instance import runs
from taxi_assets.defs.instance.reconciliation import reconcile_partitions
from taxi_assets.defs.schedules import SCHEDULE_NAME
from taxi_assets.defs.scope import HEALTH_CHECK_NAME, Scope
from taxi_assets.errors import TaxiError, format_error
from taxi_assets.pipeline import health
from taxi_assets.pipeline.listing import TIMEOUT_SECONDS
from taxi_assets.pipeline.planner import create_plan
from taxi_assets.sources import import_zones, open_source
from taxi_assets.storage import compute_digest
from taxi_assets.store import manifests
from taxi_assets.store.state import BuildState

INTERVAL_SECONDS = 10
MAX_ATTEMPTS = 3  # for one state of a month; after that, only the schedule retries it
REPAIR_STATE_TAG = "taxi-assets/heals"
IN_ORDER_TAG = "taxi-assets/in-order"  # with several workers, limit this tag to one run at a time


def create_sensors(scope: Scope, job_name: str) -> list[dg.SensorDefinition]:
    is_running = dg.DefaultSensorStatus.RUNNING
    sensor = partial(
        dg.sensor, minimum_interval_seconds=INTERVAL_SECONDS, default_status=is_running
    )

    @sensor(name=scope.get_name("heal_stale_months"), job_name=job_name)
    def request_repairs(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Once other runs have ended, rebuilds the tables that are stale or damaged."""
        runs.fail_dead_runs(context.instance, scope)
        if runs.list_unfinished_months(context.instance, scope):
            return dg.SkipReason("Waiting for runs to end, since they may make more months stale.")
        try:
            requests = _create_repair_requests(context.instance, scope)
        except (TaxiError, OSError) as error:  # which watch_root reports
            return dg.SkipReason(format_error(error))
        return requests or dg.SkipReason("No stale partition can be rebuilt.")

    @sensor(
        name=scope.get_name("watch_root"),
        description=f"Keeps the partitions and {HEALTH_CHECK_NAME} in agreement with the root. "
        "Sends alerts for gaps and invalid settings.",
    )
    def watch_root(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        instance = context.instance
        try:
            state = reconcile_partitions(instance, scope)
            report = health.get_health_report(state)
        except (TaxiError, OSError) as error:
            state, report = None, health.create_error_report(format_error(error))
        checks.record_health(instance, scope, report)
        try:
            alerts.send_pending_alerts(scope.root)
            if state is None:
                notifications.send_alert(scope.root, "root", report.message)
            elif not runs.list_unfinished_months(instance, scope):
                notifications.resolve_alerts(state.root, {"root"})
                notifications.send_gap_alert(state)
        except (TaxiError, OSError) as error:
            return dg.SkipReason(f"{report.message} {format_error(error)}")
        return dg.SkipReason(report.message)

    @sensor(name=scope.get_name("watch_source"), minimum_interval_seconds=300)
    def watch_source(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """While the schedule is on, asks the source each hour for months that are overdue."""
        is_schedule_running = any(
            state.instigator_name == scope.get_name(SCHEDULE_NAME) and state.is_running
            for state in context.instance.all_instigator_state()
        )
        try:
            health.poll_source(BuildState(scope.open_root()), is_schedule_running)
        except (TaxiError, OSError) as error:
            return dg.SkipReason(format_error(error))
        return dg.SkipReason(f"The schedule is {'on' if is_schedule_running else 'off'}.")

    @dg.run_failure_sensor(
        name=scope.get_name("alert_failed_runs"),
        description="Posts each failed month to the alert webhook.",
        minimum_interval_seconds=INTERVAL_SECONDS,
        default_status=is_running,
        monitor_all_code_locations=True,  # a command's runs have a code location of their own
    )
    def alert_failed_run(context: dg.RunFailureSensorContext) -> None:
        alerts.queue_run_alerts(context.instance, scope, context.dagster_run)
        try:
            alerts.send_pending_alerts(scope.root)
        except TaxiError as error:  # watch_root sends it again
            context.log.warning(str(error))

    return [request_repairs, watch_root, watch_source, alert_failed_run]


def _create_repair_requests(instance: dg.DagsterInstance, scope: Scope) -> list[dg.RunRequest]:
    root = scope.open_root()
    if root.zones is None and root.has_tables():
        import_zones(root, open_source(root.source_location, TIMEOUT_SECONDS))
    state = BuildState(root)
    requests: list[dg.RunRequest] = []
    for plan in create_plan(state, {}):
        repair_key = scope.get_name(_compute_repair_key(state, plan.month))
        attempt_count = instance.get_runs_count(dg.RunsFilter(tags={REPAIR_STATE_TAG: repair_key}))
        # A waiting month can progress only after an earlier one of this tick.
        if attempt_count < MAX_ATTEMPTS and (requests or not plan.is_waiting):
            tags = {REPAIR_STATE_TAG: repair_key}
            if GRID not in plan.stages:
                tags[IN_ORDER_TAG] = "true"
            run_key = f"{repair_key}/{attempt_count}"
            requests.append(runs.create_run_request(scope, run_key, plan.month, plan.stages, tags))
    return requests


def _compute_repair_key(state: BuildState, month: str) -> str:
    """Return a key that changes with the month's tables and inputs, but not when a run fails."""
    built = manifests.PartitionManifest(
        state.root.service.name, tables=state.manifests[month].tables
    )
    expected = "".join(
        state.compute_fingerprint(stage, month, state.list_current_inputs(stage, month))
        for stage in STAGES
    )
    return f"{month}/{compute_digest(manifests.encode_manifest(built) + expected.encode())[:12]}"
