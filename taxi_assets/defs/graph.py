"""Assembles the definitions of one root."""

import os
from collections.abc import Sequence

import dagster as dg

from taxi_assets.defs import assets, checks, jobs, schedules, sensors
from taxi_assets.defs.instance import home
from taxi_assets.defs.readers import DATASET_KEY, IO_MANAGER_KEY, DatasetResource, TableIOManager
from taxi_assets.defs.resources import PIPELINE_KEY, Pipeline, PipelineResource
from taxi_assets.defs.scope import Scope
from taxi_assets.pipeline.backfill import MAX_BATCH_MONTHS


def build_definitions(
    root: str | os.PathLike[str] | None = None,
    key_prefix: str | Sequence[str] | None = None,
    *,
    max_months_per_run: int = MAX_BATCH_MONTHS,
    pipeline: Pipeline | None = None,
) -> dg.Definitions:
    """Return the assets, checks, jobs, schedule, sensors and resources of one root.

    Runs and ticks reopen the root, so they use its current settings. Invalid settings do not
    prevent loading: they fail the check `every_month_sound`, and each run.

    Args:
        root: A directory or `s3://bucket/prefix`. Defaults to `$TAXI_ASSETS_ROOT`, then `./data`.
        key_prefix: A prefix for the asset keys. Joined with "_", it also prefixes the names of the
            ops, jobs, resources, schedule and sensors.
        max_months_per_run: How many months of a backfill share a run. Use 1 to spread a backfill
            over several workers.
        pipeline: A replacement for the resource that builds and verifies months.

    Returns:
        Definitions to pass to `dg.Definitions.merge`. They set no default executor or IO manager.

    Raises:
        TaxiError: If the root's location is invalid or unreachable.
    """
    scope = Scope.load(root, key_prefix)
    location = scope.root.location
    build_job = jobs.create_build_job(scope)
    return dg.Definitions(
        assets=[assets.create_monthly_assets(scope, max_months_per_run)],
        asset_checks=[checks.create_health_check(scope)],
        jobs=[build_job, jobs.create_check_job(scope)],
        schedules=[schedules.create_schedule(scope, build_job.name)],
        sensors=sensors.create_sensors(scope, build_job.name),
        resources={
            scope.get_name(PIPELINE_KEY): pipeline or PipelineResource(root=location),
            scope.get_name(IO_MANAGER_KEY): TableIOManager(root=location),
            scope.get_name(DATASET_KEY): DatasetResource(root=location),
        },
    )


def build_standalone_definitions() -> dg.Definitions:
    """Return the definitions of a code location that serves the default root and nothing else."""
    definitions = build_definitions(
        max_months_per_run=1 if home.has_custom_run_launcher() else MAX_BATCH_MONTHS
    )
    # The UI's Materialize button runs Dagster's implicit job, which uses the default executor.
    return dg.Definitions.merge(definitions, dg.Definitions(executor=dg.in_process_executor))


def get_partitions_definition(
    root: str | os.PathLike[str] | None = None,
) -> dg.MonthlyPartitionsDefinition:
    """Return the partitions of a root's assets, for a downstream asset to share.

    Args:
        root: The value that was passed to `build_definitions`.

    Returns:
        A partition for each month, with the key `YYYY-MM`, from the service's first month on.

    Raises:
        TaxiError: If the root's location is invalid or unreachable.
    """
    return Scope.load(root).create_partitions_definition()


def get_automation_condition() -> dg.AutomationCondition[dg.AssetKey]:
    """Return a condition that materializes a downstream partition whenever its month is built.

    `AutomationCondition.eager()` watches only the latest month, which TLC has not published yet.
    """
    eager = dg.AutomationCondition.eager().without(dg.AutomationCondition.in_latest_time_window())
    return eager.with_label("follow taxi months")
