"""The resource that builds and verifies the months of a run, and the run's configuration."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Protocol

import dagster as dg
from pydantic import Field

from taxi_assets.core.checks.specs import CheckResult
from taxi_assets.core.columns import CLEAN, RAW
from taxi_assets.core.months import format_ranges
from taxi_assets.defs.instance import runs
from taxi_assets.defs.scope import Scope
from taxi_assets.pipeline.backfill import BuildQueue
from taxi_assets.pipeline.builder import BuildResult, PartitionBuilder
from taxi_assets.pipeline.listing import (
    SourceLookupResult,
    describe_available_months,
    find_source_file,
)
from taxi_assets.pipeline.planner import PartitionPlan, list_missing_stages
from taxi_assets.pipeline.verify import PartitionVerifier
from taxi_assets.sources import open_source
from taxi_assets.sources.extensions import import_extensions
from taxi_assets.sources.lookup import refresh_zones
from taxi_assets.storage.staging import remove_abandoned_staging
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState

PIPELINE_KEY = "taxi_pipeline"

type Verification = tuple[str, list[CheckResult]]  # a month and its results


class BuildConfig(dg.Config):
    """The options of a run that builds months."""

    force: bool = Field(True, description="Fetch and rebuild tables even if they are current.")


class Pipeline(Protocol):
    """What the step requires of its resource. The commands supply builds that have begun."""

    def build(
        self, context: dg.AssetExecutionContext, scope: Scope, plans: Sequence[PartitionPlan]
    ) -> Iterator[BuildResult]:
        """Yield a result for each plan in order, except for those that are skipped."""

    def verify(self, months: Sequence[str]) -> Iterator[Verification]:
        """Yield the results of every check, for each of `months`."""


class PipelineResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Builds and verifies the months of a root."""

    root: str

    def build(
        self, context: dg.AssetExecutionContext, scope: Scope, plans: Sequence[PartitionPlan]
    ) -> Iterator[BuildResult]:
        root = Root(self.root)
        source = open_source(root.source_location)
        if RAW in plans[0].stages and root.has_tables():
            refresh_zones(root, source)
        import_extensions(root)
        state = BuildState(root)
        remove_abandoned_staging(root.storage.local_directory)

        @cache
        def find_file(month: str) -> SourceLookupResult:
            return find_source_file(source, root.service.name, month)

        def is_unpublished(month: str) -> bool:
            is_stored = state.get_table(RAW, month) or state.list_stored_files(RAW, month)
            return not is_stored and find_file(month).is_unpublished

        accepted, unpublished = [], []
        for plan in plans:
            uses_source = RAW in plan.stages or (
                CLEAN in plan.stages and plan.requires_source_file(state)
            )
            if uses_source and is_unpublished(plan.month):
                unpublished.append(plan.month)
            elif missing := list_missing_stages(state, plan):
                cause = (
                    f"Its inputs are absent or stale: {', '.join(missing)}. Materialize them too, "
                    f"or run `{root.format_backfill_command(plan.month)}`."
                )
                stage = plan.stages[-1]
                yield BuildResult(plan.month, state, failure=cause, failed_stage=stage)
            else:
                accepted.append(
                    replace(plan, lookup=find_file(plan.month) if uses_source else None)
                )
        if unpublished:
            available = describe_available_months(root, source)
            message = f"Skipped {format_ranges(unpublished)}: not in the source. {available}"
            runs.log_warning(context, message)
            # Otherwise a backfill of all months starts a process for each year without a file.
            for run in runs.list_queued_backfill_runs(context, scope):
                if all(map(is_unpublished, run_months := runs.list_run_months(run))):
                    message = f"Skipped {format_ranges(run_months)}: not in the source. {available}"
                    context.instance.report_run_canceled(run, message)

        with closing(BuildQueue(PartitionBuilder(root, source), accepted)) as queue:
            if accepted:  # meanwhile, the queue reads this month's trips
                runs.wait_for_previous_month(context, scope, accepted[0].month)
            yield from map(queue.build, accepted)

    def verify(self, months: Sequence[str]) -> Iterator[Verification]:
        verifier = PartitionVerifier(Root(self.root))
        return ((month, verifier.verify(month)) for month in months)
