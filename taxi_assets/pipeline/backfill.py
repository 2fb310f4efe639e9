"""Builds the requested months oldest first, and then whatever those builds made stale."""

from collections.abc import Collection, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from taxi_assets.core.columns import GRID
from taxi_assets.core.months import add_months
from taxi_assets.pipeline.listing import (
    find_source_file,
    get_source_warning,
    list_update_candidates,
)
from taxi_assets.pipeline.planner import (
    PartitionPlan,
    create_plan,
    list_runnable_months,
    plan_partition,
)
from taxi_assets.sources import ProgressCallback, Source, ignore_progress, open_source
from taxi_assets.sources.extensions import import_extensions
from taxi_assets.sources.lookup import refresh_zones
from taxi_assets.storage.staging import StagingDirectory, remove_abandoned_staging
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState

if TYPE_CHECKING:
    from taxi_assets.pipeline.builder import BuildResult, PartitionBuilder, PreparedPartition

MAX_PREPARED_MONTHS = 8  # staged ahead of the month that is being finished
PREPARING_THREAD_COUNT = 2  # one month alone leaves a core idle while it copies, sorts or flushes
MAX_BATCH_MONTHS = 12
MAX_PASSES = 3  # a second is needed only if a build made its own month or an earlier one stale


class Batch(NamedTuple):
    """Consecutive months with the same stages, which can share a Dagster run."""

    plans: list[PartitionPlan]
    results: Iterator[BuildResult]  # builds lazily, and omits a month that needs no build by then


class BuildQueue:
    """Builds months in order, while background threads prepare the trips of the next ones."""

    def __init__(self, builder: PartitionBuilder, plans: Sequence[PartitionPlan]) -> None:
        self._builder, self._executor = builder, ThreadPoolExecutor(PREPARING_THREAD_COUNT)
        self._queued = [plan for plan in plans if GRID in plan.stages]  # those that read trips
        self._started: dict[str, tuple[Future[PreparedPartition], StagingDirectory]] = {}
        self._start_queued()

    def build(self, plan: PartitionPlan) -> BuildResult:
        if plan.month not in self._started:
            return self._builder.build(plan)
        future, staging = self._started[plan.month]
        with staging:
            result = self._builder.finish(future.result(), staging)
        del self._started[plan.month]
        self._start_queued()
        return result

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        for future, staging in self._started.values():
            staging.close()
            # A preparation that is still running can create the directory again.
            future.add_done_callback(staging.__exit__)

    def _start_queued(self) -> None:
        while self._queued and len(self._started) < MAX_PREPARED_MONTHS:
            plan, staging = self._queued.pop(0), self._builder.root.create_staging_directory()
            future = self._executor.submit(self._builder.prepare, plan, staging)
            self._started[plan.month] = future, staging


def plan_update(root: Root, source: Source) -> tuple[BuildState, list[str]]:
    """Return the build state, and the months that `update` or a tick of the schedule builds."""
    if root.has_tables():
        refresh_zones(root, source)
        import_extensions(root)
    state = BuildState(root)
    return state, list_runnable_months(create_plan(state, list_update_candidates(state, source)))


class Backfill:
    def __init__(
        self,
        root: Root,
        months: Collection[str] = (),
        force: bool = False,
        source: Source | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self.root, self._force, self._progress = root, force, progress
        self._source = source or open_source(root.source_location)
        self._failed: set[str] = set()
        remove_abandoned_staging(root.storage.local_directory)
        if months or (root.zones is None and root.has_tables()):
            refresh_zones(root, self._source)
        import_extensions(root)
        self.build_state = state = BuildState(root)
        self._listing = {m: find_source_file(self._source, root.service.name, m) for m in months}
        if not force:  # a month whose raw file was deleted is upgraded only from the source
            for month in filter(state.is_pinned, state.manifests.keys() - self._listing.keys()):
                self._listing[month] = find_source_file(self._source, root.service.name, month)

    def create_plan(self) -> list[PartitionPlan]:
        """Return the builds that can start now. They can make further builds necessary."""
        plans = create_plan(self.build_state, self._listing, self._force)
        return [plan for plan in plans if not plan.is_waiting]

    def run(self) -> Generator[BuildResult]:
        """Yield the result of each build."""
        with closing(self.iterate_batches()) as batches:
            for batch in batches:
                yield from batch.results

    def iterate_batches(self) -> Generator[Batch]:
        """Yield the builds in batches. Consume a batch's results before requesting the next."""
        for _ in range(MAX_PASSES):
            if plans := [plan for plan in self.create_plan() if plan.month not in self._failed]:
                from taxi_assets.pipeline.builder import PartitionBuilder  # imports Arrow

                builder = PartitionBuilder(self.root, self._source, self._progress)
                with closing(BuildQueue(builder, plans)) as queue:
                    yield from self._iterate_pass(plans, queue)
            if not self._update_source_warnings() and not plans:
                return
            self._listing, self.build_state = {}, BuildState(self.root)

    def _iterate_pass(self, plans: list[PartitionPlan], queue: BuildQueue) -> Iterator[Batch]:
        prepared = {plan.month: plan for plan in plans if GRID in plan.stages}

        def get_plan(month: str) -> PartitionPlan | None:
            """An earlier build can change the plan of a month whose trips are current."""
            lookup = self._listing.get(month)
            return prepared.get(month) or plan_partition(
                self.build_state, month, lookup, self._force
            )

        def build_months(months: list[str]) -> Iterator[BuildResult]:
            for month in months:
                if (plan := get_plan(month)) and not plan.is_waiting:
                    result = queue.build(plan)
                    self._listing.pop(month, None)
                    self.build_state = result.build_state
                    if result.failure and result.build_state.manifests[month].failure:
                        self._failed.add(month)
                    yield result

        remaining = sorted({*(p.month for p in plans), *self.build_state.manifests} - self._failed)
        while remaining:
            if not (first := get_plan(remaining.pop(0))) or first.is_waiting:
                continue
            batch = [first]
            while len(batch) < MAX_BATCH_MONTHS and add_months(batch[-1].month, 1) in remaining:
                plan = get_plan(remaining[0])
                if not plan or (plan.stages, plan.force) != (first.stages, first.force):
                    break
                batch.append(plan)
                del remaining[0]
            yield Batch(batch, build_months([plan.month for plan in batch]))

    def _update_source_warnings(self) -> bool:
        """Update the requested months that needed no build. Return whether any was changed."""
        is_changed = False
        for month, lookup in self._listing.items():
            manifest = self.build_state.manifests.get(month)
            if manifest and manifest.warning != get_source_warning(manifest, lookup):
                is_changed = True
                with self.root.storage.lock(month):
                    if manifest := self.root.read_manifests([month]).get(month):
                        manifest.warning = get_source_warning(manifest, lookup)
                        self.root.write_manifest(month, manifest)
        return is_changed
