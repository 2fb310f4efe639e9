"""Converts a month's manifest to Dagster events, for a run and for reconciliation alike."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache

import dagster as dg

from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.core.checks.specs import CheckLevel, CheckResult
from taxi_assets.core.columns import STAGES
from taxi_assets.core.escaping import escape_markdown
from taxi_assets.defs import internals, metadata
from taxi_assets.defs.scope import ROOT_TAG, Scope
from taxi_assets.store.state import BuildState
from taxi_assets.store.status import get_drift_results

type RecordFinder = Callable[[str], dg.EventLogRecord | None]  # a stage's latest materialization


def iterate_table_events(
    instance: dg.DagsterInstance,
    scope: Scope,
    state: BuildState,
    month: str,
    stages: Collection[str],
    stage_seconds: Mapping[str, float],
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """Yield each table's materialization and check results. Store an event before the next."""
    tables, drift_results = state.manifests[month].tables, get_drift_results(state, month)
    find_record = _create_record_finder(instance, scope, month)
    for stage in stages:
        entries = metadata.get_materialization_metadata(state, stage, month, scope.prefix)
        if stage in stage_seconds:
            entries["build seconds"] = round(stage_seconds[stage], 3)
        tags = {
            ROOT_TAG: scope.root_id,
            internals.DATA_VERSION_TAG: tables[stage].content_digest,
            "dagster/data_version_is_user_provided": "true",
            "dagster/code_version": get_code_version(state, stage),
        }
        for upstream in STAGES[: STAGES.index(stage)][-1:]:
            if record := find_record(upstream):
                name = scope.get_asset_key(upstream).to_user_string()
                tags[f"dagster/input_data_version/{name}"] = tables[upstream].content_digest
                tags[f"dagster/input_event_pointer/{name}"] = str(record.storage_id)
        yield dg.AssetMaterialization(scope.get_asset_key(stage), None, entries, month, tags)
        results = [result for result in drift_results if CHECKS[result.check].stage == stage]
        yield from _iterate_evaluations(scope, month, tables[stage].checks + results, find_record)


def iterate_check_events(
    instance: dg.DagsterInstance, scope: Scope, month: str, results: Iterable[CheckResult]
) -> Iterator[dg.AssetCheckEvaluation]:
    """Return each result, tied to the month's latest materialization if it has one."""
    return _iterate_evaluations(
        scope, month, results, _create_record_finder(instance, scope, month)
    )


def _create_record_finder(instance: dg.DagsterInstance, scope: Scope, month: str) -> RecordFinder:
    return cache(lambda stage: find_materialization(instance, scope.get_asset_key(stage), month))


def _iterate_evaluations(
    scope: Scope, month: str, results: Iterable[CheckResult], find_record: RecordFinder
) -> Iterator[dg.AssetCheckEvaluation]:
    for result in results:
        if result.check not in CHECKS:  # stored by another release
            continue
        stage = CHECKS[result.check].stage
        record = find_record(stage)
        yield dg.AssetCheckEvaluation(
            asset_key=scope.get_asset_key(stage),
            check_name=result.check,
            passed=result.level == "pass",
            metadata=metadata.get_check_metadata(result),
            target_materialization_data=internals.create_check_target(record) if record else None,
            severity=get_severity(result.level),
            description=escape_markdown(result.message),
            partition=month,
        )


def find_materialization(
    instance: dg.DagsterInstance, key: dg.AssetKey, month: str | None = None
) -> dg.EventLogRecord | None:
    """Return the latest materialization of `month`, or of any month."""
    records_filter = dg.AssetRecordsFilter(key, asset_partitions=[month] if month else None)
    return next(iter(instance.fetch_materializations(records_filter, limit=1).records), None)


def get_code_version(state: BuildState, stage: str) -> str:
    return state.get_code_digest(stage) or "copy"  # no code transforms the raw file


def get_severity(level: CheckLevel) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.WARN if level == "warn" else dg.AssetCheckSeverity.ERROR
