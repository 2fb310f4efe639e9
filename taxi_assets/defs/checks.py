"""The unpartitioned check, which reports the health of the whole root."""

from typing import Any

import dagster as dg

from taxi_assets.core.columns import SPLITS
from taxi_assets.core.escaping import escape_markdown
from taxi_assets.defs import events, internals, metadata
from taxi_assets.defs.scope import HEALTH_CHECK_NAME, ROOT_TAG, Scope
from taxi_assets.errors import TaxiError, format_error
from taxi_assets.pipeline import health
from taxi_assets.store.state import BuildState

MAX_TABLE_ROWS = 50


def create_health_check(scope: Scope) -> dg.AssetChecksDefinition:
    @dg.asset_check(
        asset=scope.get_asset_key(SPLITS),
        name=HEALTH_CHECK_NAME,
        description="Fails while any month from the first to the last is failed, stale, incomplete "
        "or absent. Warns when the schedule is on and has left a published month unbuilt for days.",
        op_tags={ROOT_TAG: scope.root_id},
    )
    def check_health() -> dg.AssetCheckResult:
        try:
            report = health.get_health_report(BuildState(scope.open_root()))
        except (TaxiError, OSError) as error:
            report = health.create_error_report(format_error(error))
        return dg.AssetCheckResult(**_get_result_fields(report))

    return check_health


def record_health(instance: dg.DagsterInstance, scope: Scope, report: health.HealthReport) -> None:
    """Record `report` as the check's result, unless it already is the latest one."""
    key = scope.get_asset_key(SPLITS)
    record = events.find_materialization(instance, key)
    evaluation = dg.AssetCheckEvaluation(
        key,
        HEALTH_CHECK_NAME,
        target_materialization_data=internals.create_check_target(record) if record else None,
        **_get_result_fields(report),
    )
    latest = instance.get_latest_asset_check_evaluation_record(evaluation.asset_check_key)
    event = latest and latest.event and latest.event.dagster_event
    if not event or event.event_specific_data != evaluation:
        instance.report_runless_asset_event(evaluation)


def _get_result_fields(report: health.HealthReport) -> dict[str, Any]:
    tables = {
        "problems": [problem._asdict() for problem in report.problems],
        "warnings": [{"month": month, "warning": text} for month, text in report.warnings],
    }
    return {
        "passed": report.level == "pass",
        "severity": events.get_severity(report.level),
        "description": escape_markdown(report.message),
        "metadata": {"value": len(report.problems), "threshold": "0 problems"}
        | {
            key: metadata.create_table(rows[:MAX_TABLE_ROWS])
            for key, rows in tables.items()
            if rows
        },
    }
