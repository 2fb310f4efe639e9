"""Definitions on a real Dagster instance, with the test in place of the daemon."""

import dagster as dg
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)

from taxi_assets.core.columns import STAGES

REPOSITORY_ORIGIN = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("test"), "__repository__")


def create_month_tags(first, last=None):
    if last is None:
        return {"dagster/partition": first} if first else {}
    return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}


class Deployment:
    def __init__(self, definitions, instance):
        self.definitions, self.instance = definitions, instance

    def run(self, first=None, last=None, assets=None, job="build_month", **options):
        return self.definitions.resolve_job_def(job).execute_in_process(
            instance=self.instance,
            asset_selection=assets and [dg.AssetKey.from_coercible(asset) for asset in assets],
            tags=create_month_tags(first, last) | options.pop("tags", {}),
            raise_on_error=False,
            **options,
        )

    def run_requests(self, tick):
        """Execute the runs that `tick` requested, and return their months."""
        for request in tick.run_requests:
            options = {"tags": request.tags, "run_config": request.run_config}
            self.run(request.partition_key, assets=request.asset_selection, **options)
        return [request.partition_key for request in tick.run_requests]

    def create_started_run(self, first, last=None, job="build_month"):
        """Record a run as started, without executing it."""
        job = self.definitions.resolve_job_def(job) if isinstance(job, str) else job
        run = self.instance.create_run_for_job(job, tags=create_month_tags(first, last))
        self.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", job.name), run.run_id)
        return self.instance.get_run_by_id(run.run_id)

    def create_queued_run(self, first, last, backfill_id):
        job = self.definitions.resolve_job_def("build_month")
        return self.instance.create_run_for_job(
            job,
            tags=create_month_tags(first, last) | {"dagster/backfill": backfill_id},
            status=dg.DagsterRunStatus.QUEUED,
            remote_job_origin=RemoteJobOrigin(REPOSITORY_ORIGIN, job.name),
        )

    def evaluate_schedule(self, name="new_months"):
        repository = self.definitions.get_repository_def()
        with dg.build_schedule_context(self.instance, repository_def=repository) as context:
            return self.definitions.resolve_schedule_def(name).evaluate_tick(context)

    def evaluate_sensor(self, name, cursor=None):
        definitions = self.definitions
        with dg.build_sensor_context(self.instance, cursor, definitions=definitions) as context:
            return definitions.resolve_sensor_def(name).evaluate_tick(context)

    def get_partition_statuses(self, asset):
        """Return the status that the UI shows for each month, unless it is missing."""
        key = dg.AssetKey.from_coercible(asset)
        partitions = self.definitions.resolve_asset_graph().get(key).partitions_def
        statuses = self.instance.get_status_by_partition(
            key, partitions.get_partition_keys(), partitions
        )
        return {month: status.value for month, status in (statuses or {}).items() if status}

    def get_common_statuses(self):
        """Return the partition statuses, after asserting that all five assets have the same."""
        first, *others = map(self.get_partition_statuses, STAGES)
        assert others == [first] * len(others)
        return first

    def get_check_statuses(self, asset, name):
        """Return the status that the UI shows for each month of a check."""
        key = dg.AssetCheckKey(dg.AssetKey.from_coercible(asset), name)
        partitions = self.definitions.resolve_asset_graph().get(key).partitions_def
        state = self.instance.event_log_storage.get_asset_check_state([(key, partitions)])[key]
        return {
            month: status.value
            for status, subset in state.subsets.items()
            for month in subset.value.get_partition_keys()
        }

    def list_check_executions(self, asset, name):
        key = dg.AssetCheckKey(dg.AssetKey.from_coercible(asset), name)
        return self.instance.event_log_storage.get_asset_check_execution_history(key, limit=100)

    def list_log_lines(self, result, level):
        entries = self.instance.all_logs(result.run_id)
        return [e.user_message for e in entries if not e.dagster_event and e.level == level]


def get_step_error(result):
    [event] = result.get_step_failure_events()
    return event.step_failure_data.error
