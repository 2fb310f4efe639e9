"""Makes Dagster's record of the partitions agree with the root's manifests.

It edits only this root's assets, and leaves alone the months of unfinished runs.
"""

import dagster as dg

from taxi_assets.core.columns import STAGES
from taxi_assets.defs import events, internals
from taxi_assets.defs.instance import runs
from taxi_assets.defs.scope import ROOT_TAG, Scope
from taxi_assets.store.state import BuildState

MATERIALIZED = dg.DagsterEventType.ASSET_MATERIALIZATION
PLANNED = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED


def reconcile_partitions(
    instance: dg.DagsterInstance, scope: Scope, ending_run_id: str | None = None
) -> BuildState:
    """Clear what was removed or never attempted, and record what Dagster lacks.

    Args:
        instance: The instance to update.
        scope: The root, and the prefix of its assets.
        ending_run_id: A run that will record nothing more, and so counts as finished.

    Returns:
        The build state that the instance now agrees with.
    """
    with scope.root.storage.lock("reconciliation"):
        return _reconcile(instance, scope, ending_run_id)


def _reconcile(instance: dg.DagsterInstance, scope: Scope, ending_run_id: str | None) -> BuildState:
    # A table is published before it is recorded, so the manifests must be read after the events.
    running = runs.list_unfinished_months(instance, scope, ending_run_id)
    recorded = {
        stage: internals.get_data_versions(instance, scope.get_asset_key(stage)) for stage in STAGES
    }
    state = BuildState(scope.open_root())
    running |= runs.list_unfinished_months(instance, scope, ending_run_id)
    is_private = scope.is_private_instance(instance)

    def has_ended(run_id: str) -> bool:
        run = instance.get_run_by_id(run_id)
        if not run or run_id == ending_run_id:
            return True
        return run.is_finished and (is_private or runs.is_own_run(instance, scope, run))

    check_keys = scope.list_check_keys()
    # A month's page shows an error if the last run that planned it failed, even in another month.
    planned_months: set[str] = set()
    for run_id in filter(has_ended, internals.list_runs_with_planned_checks(instance, check_keys)):
        internals.delete_planned_checks(instance, check_keys, run_id)
        if run := instance.get_run_by_id(run_id):
            planned_months.update(runs.list_run_months(run))

    outdated: dict[str, list[str]] = {}  # the stages to record, by month
    for stage, versions in recorded.items():
        key = scope.get_asset_key(stage)
        tables = {m: t.content_digest for m in state.manifests if (t := state.get_table(stage, m))}
        different = {m for m in {*tables, *versions} - running if versions.get(m) != tables.get(m)}
        foreign = {
            month
            for month in different & versions.keys()
            if not is_private and not _is_recorded_by_root(instance, scope, key, month)
        }
        # `months` lists all folds in one request, where each check alone would list its own.
        attempted = (month for month in state.months if month in state.manifests)
        failed = {month for month in attempted if _is_failed(state, stage, month)}
        removed = different - foreign - tables.keys()
        abandoned = {
            month
            for month, run_id in internals.get_unfulfilled_plans(instance, key).items()
            if month not in failed and has_ended(run_id)
        }
        if removed:
            internals.unlink_events(instance, key, removed, MATERIALIZED)
            internals.delete_check_results(instance, key, removed, "SUCCEEDED")
        if cleared := (abandoned | removed | planned_months) - failed - running:
            internals.unlink_events(instance, key, cleared, PLANNED)
            internals.delete_check_results(
                instance, key, cleared - tables.keys() - foreign, "FAILED"
            )

        stale = different - foreign - removed
        # Dagster also keeps a copy of each asset's latest materialization, whichever month it is.
        latest = instance.get_latest_materialization_event(key) if removed else None
        if latest and latest.dagster_event and latest.dagster_event.partition in removed:
            stale.update(list(tables)[-1:])
            if not (tables or foreign or running or failed):
                instance.wipe_assets([key])
        for month in stale - running:
            outdated.setdefault(month, []).append(stage)

    for month, stages in sorted(outdated.items()):
        internals.delete_runless_checks(instance, scope.list_check_keys(stages), month)
        for event in events.iterate_table_events(instance, scope, state, month, stages, {}):
            instance.report_runless_asset_event(event)
    return state


def _is_recorded_by_root(
    instance: dg.DagsterInstance, scope: Scope, key: dg.AssetKey, month: str
) -> bool:
    """On a shared instance, another project or root may have an asset with the same key."""
    record = events.find_materialization(instance, key, month)
    tags = record and record.asset_materialization and record.asset_materialization.tags
    return (tags or {}).get(ROOT_TAG) == scope.root_id


def _is_failed(state: BuildState, stage: str, month: str) -> bool:
    problem = state.get_problem(stage, month)
    return problem is not None and (problem.is_withheld or bool(state.manifests[month].failure))
