"""The five monthly assets and their checks.

They share one step, so that a month's trips are read once and a replaced file is published only
when every table made from it has passed. Any of them can still be materialized or checked alone.
"""

import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.core.columns import CLEAN, FEATURES, GRID, RAW, SPLITS, STAGES
from taxi_assets.defs import alerts, events, internals, metadata
from taxi_assets.defs.instance import home, runs
from taxi_assets.defs.instance.reconciliation import reconcile_partitions
from taxi_assets.defs.readers import IO_MANAGER_KEY
from taxi_assets.defs.resources import PIPELINE_KEY, BuildConfig, Pipeline
from taxi_assets.defs.scope import HEALTH_CHECK_NAME, ROOT_TAG, STEP_NAME, Scope
from taxi_assets.errors import TaxiError, format_error
from taxi_assets.pipeline.builder import BuildResult
from taxi_assets.pipeline.planner import PartitionPlan
from taxi_assets.store.state import BuildState

DESCRIPTIONS = {
    RAW: "The publisher's file for the month, byte for byte. A row is a trip.",
    CLEAN: "A row is a trip that passed every cleaning rule.",
    GRID: "A row is one zone in one wall-clock hour, with its number of pickups.",
    FEATURES: "A row is one zone and hour: the label, and inputs known before it.",
    SPLITS: "One fold of a rolling backtest: train, val and test rows of features.",
}

type Event = dg.AssetMaterialization | dg.AssetCheckEvaluation | dg.Output[None]


def create_monthly_assets(scope: Scope, max_months_per_run: int) -> dg.AssetsDefinition:
    partitions, pipeline_key = scope.create_partitions_definition(), scope.get_name(PIPELINE_KEY)
    with warnings.catch_warnings():
        # A check result for each month is a preview feature; pyproject.toml bounds the version.
        warnings.filterwarnings("ignore", message=".*partitions_def.*AssetCheckSpec.*preview")
        check_specs = [
            dg.AssetCheckSpec(
                check.name,
                asset=scope.get_asset_key(check.stage),
                description=check.description,
                partitions_def=partitions,
            )
            for check in CHECKS.values()
        ]
    state = BuildState(scope.root, only=[])

    @dg.multi_asset(
        name=scope.get_name(STEP_NAME),
        specs=[_create_spec(scope, state, stage, partitions) for stage in STAGES],
        check_specs=check_specs,
        can_subset=True,
        backfill_policy=(
            dg.BackfillPolicy.multi_run(max_months_per_run) if max_months_per_run > 1 else None
        ),
        required_resource_keys={pipeline_key},
        op_tags={ROOT_TAG: scope.root_id},
    )
    def run_step(context: dg.AssetExecutionContext, config: BuildConfig) -> Iterator[Any]:
        pipeline: Pipeline = getattr(context.resources, pipeline_key)
        failures: list[str] = []
        with home.hold_run_lock(Path(context.instance.root_directory), context.run.run_id):
            try:
                if context.selected_asset_keys:
                    is_complete = yield from _build(context, scope, pipeline, config, failures)
                else:
                    is_complete = yield from _verify(context, scope, pipeline, failures)
                if not is_complete:
                    reconcile_partitions(context.instance, scope, context.run.run_id)
            except (TaxiError, OSError) as error:
                failures.append(format_error(error))
        if failures:
            raise internals.ReportedFailure(*failures)

    return run_step


def _create_spec(
    scope: Scope, state: BuildState, stage: str, partitions: dg.MonthlyPartitionsDefinition
) -> dg.AssetSpec:
    root = scope.root
    description = (
        f"{'Synthetic. ' if root.is_synthetic else ''}{DESCRIPTIONS[stage]}\n\n"
        f"For the state of all months, see [{HEALTH_CHECK_NAME}]({scope.health_check_path})."
    )
    return dg.AssetSpec(
        scope.get_asset_key(stage),
        # A dependency on earlier months would make UI backfills fail. They are read from the root,
        # listed in the metadata and tracked by fingerprint.
        deps=[scope.get_asset_key(upstream) for upstream in STAGES[: STAGES.index(stage)][-1:]],
        description=f"Invalid settings. {description}" if scope.load_error else description,
        partitions_def=partitions,
        group_name="_".join(scope.prefix)
        or ("synthetic_demo" if root.is_synthetic else root.service.name),
        kinds={"parquet"},
        code_version=events.get_code_version(state, stage),
        metadata={} if scope.load_error else metadata.get_definition_metadata(root, stage),
        skippable=True,
    ).with_io_manager_key(scope.get_name(IO_MANAGER_KEY))


def _build(
    context: dg.AssetExecutionContext,
    scope: Scope,
    pipeline: Pipeline,
    config: BuildConfig,
    failures: list[str],
) -> Generator[Event, None, bool]:
    """Build the run's months. Return whether the events match what the run planned."""
    if not (months := runs.list_run_months(context.run)):
        failures.append("No month is selected. Choose a partition, and launch the run again.")
        return False
    stages = tuple(s for s in STAGES if scope.get_asset_key(s) in context.selected_asset_keys)
    plans = [PartitionPlan(month, stages, config.force) for month in months]
    succeeded = []
    for result in pipeline.build(context, scope, plans):
        _log_result(context, result)
        for event in _iterate_result_events(context.instance, scope, result, stages):
            if isinstance(event, dg.AssetMaterialization) or (
                event.asset_check_key in context.selected_asset_check_keys
            ):
                yield event
        if result.failure:
            failures.append(
                alerts.format_failure(result.month, result.failed_stage, result.failure)
            )
        else:
            succeeded.append(result.month)
    alerts.resolve_alerts(scope.root, succeeded)
    if succeeded != months:
        return False
    for key in map(scope.get_asset_key, stages):
        yield internals.create_silent_output(context.assets_def.get_output_name_for_asset_key(key))
    return True


def _iterate_result_events(
    instance: dg.DagsterInstance, scope: Scope, result: BuildResult, stages: tuple[str, ...]
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    state, month = result.build_state, result.month
    recorded = [stage for stage in stages if not result.failure or stage in result.built_stages]
    if recorded:
        yield from events.iterate_table_events(
            instance, scope, state, month, recorded, result.stage_seconds
        )
    # The failed checks of a rejected replacement do not describe the tables that are kept.
    if not result.is_rejected_replacement:
        yield from events.iterate_check_events(instance, scope, month, result.failed_checks)


def _log_result(context: dg.AssetExecutionContext, result: BuildResult) -> None:
    month = result.month
    for stage, seconds in result.stage_seconds.items():
        runs.log_info(context, f"{month} {stage}: built in {seconds:.2f} s.")
    if result.failure:
        runs.log_error(context, alerts.format_failure(month, result.failed_stage, result.failure))
    elif warning := result.build_state.manifests[month].warning:
        action = "rebuilt from the stored file" if result.built_stages else "unchanged"
        runs.log_warning(context, f"{month}: {action}. {warning}")
    elif not result.built_stages:
        runs.log_info(context, f"{month}: already current.")


def _verify(
    context: dg.AssetExecutionContext, scope: Scope, pipeline: Pipeline, failures: list[str]
) -> Generator[Event, None, bool]:
    """Check the run's months, or all. Return whether the events match what the run planned."""
    state, requested = BuildState(scope.open_root()), runs.list_run_months(context.run)
    if not (months := requested or state.months):
        failures.append("No month is built, so there is nothing to check.")
    for month, results in pipeline.verify(months):
        if failed := [result for result in results if result.level == "fail"]:
            cause = " ".join(result.message for result in failed)
            failures.append(alerts.format_failure(month, CHECKS[failed[0].check].stage, cause))
        else:
            alerts.resolve_alerts(scope.root, [month])
        evaluated = [r for r in results if _is_verifiable(state, CHECKS[r.check].stage, month)]
        for event in events.iterate_check_events(context.instance, scope, month, evaluated):
            if event.asset_check_key in context.selected_asset_check_keys:
                yield event
    return bool(requested) and not failures


def _is_verifiable(state: BuildState, stage: str, month: str) -> bool:
    """An absent or stale table fails the run, but its checks have not run and so have no result."""
    problem = state.get_problem(stage, month)
    return state.get_table(stage, month) is not None and not (problem and problem.is_stale)
