"""The daily schedule that builds new months."""

import dagster as dg

from taxi_assets import notifications
from taxi_assets.core import months
from taxi_assets.defs.instance import runs
from taxi_assets.defs.internals import ReportedFailure
from taxi_assets.defs.scope import Scope
from taxi_assets.errors import TaxiError, format_error
from taxi_assets.pipeline import planner
from taxi_assets.pipeline.backfill import plan_update
from taxi_assets.pipeline.listing import TIMEOUT_SECONDS
from taxi_assets.sources import open_source

SCHEDULE_NAME = "new_months"


def create_schedule(scope: Scope, job_name: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=scope.get_name(SCHEDULE_NAME),
        cron_schedule="0 6 * * *",  # daily, since TLC publishes 25 to 85 days late
        execution_timezone=months.TIME_ZONE,
        job_name=job_name,
        description="Builds new months, retries failed ones and detects replaced files.",
    )
    def request_runs(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        try:
            root = scope.open_root()
            source = open_source(root.source_location, TIMEOUT_SECONDS)
            state, runnable = plan_update(root, source)
        except (TaxiError, OSError) as error:
            causes = [format_error(error)]
            try:
                notifications.send_alert(scope.root, notifications.UPDATE_SUBJECT, causes[0])
            except (TaxiError, OSError) as alert_error:
                causes.append(format_error(alert_error))
            raise ReportedFailure(*causes) from None
        notifications.resolve_alerts(scope.root, {notifications.UPDATE_SUBJECT})
        if not runnable:
            return dg.SkipReason(planner.get_skip_reason(state, source))
        runs.fail_dead_runs(context.instance, scope)
        running = runs.list_unfinished_months(context.instance, scope)
        requests = [runs.create_run_request(scope, m, m) for m in runnable if m not in running]
        return requests or dg.SkipReason(f"Already running: {months.format_ranges(runnable)}.")

    return request_runs
