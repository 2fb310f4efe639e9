"""Builds one partition. Its tables are staged and validated, and then all or none are published."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from taxi_assets.core import months
from taxi_assets.core.checks import registry
from taxi_assets.core.checks.history import check_history_continuous
from taxi_assets.core.checks.registry import create_stage_failure, run_checks
from taxi_assets.core.checks.specs import CheckResult
from taxi_assets.core.columns import CLEAN, FEATURES, GRID, RAW, SPLITS
from taxi_assets.core.months import Array
from taxi_assets.core.zones import Zones
from taxi_assets.errors import DigestMismatchError, InvalidFileError, TaxiError, format_error
from taxi_assets.pipeline.fetch import fetch_raw_file, recover_raw_file
from taxi_assets.pipeline.listing import SourceLookupResult, find_source_file, get_source_warning
from taxi_assets.pipeline.planner import PartitionPlan
from taxi_assets.pipeline.publish import publish_partition
from taxi_assets.pipeline.replacement import find_regression
from taxi_assets.pipeline.stages import STAGE_TABLE
from taxi_assets.pipeline.stages.context import StageContext, StagedFile, StagedTable
from taxi_assets.sources import (
    ProgressCallback,
    Source,
    SourceFileInfo,
    ignore_progress,
    import_zones,
    open_source,
)
from taxi_assets.sources.extensions import import_extensions
from taxi_assets.storage.staging import StagingDirectory
from taxi_assets.store.declarations import get_release
from taxi_assets.store.layout import get_manifest_path
from taxi_assets.store.manifests import Discontinuity, PartitionManifest, TableManifest
from taxi_assets.store.ownership import classify_files
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState

logger = logging.getLogger(__name__)

WRITER_THREAD_COUNT = 2


class CheckFailedError(TaxiError):
    def __init__(self, results: list[CheckResult]) -> None:
        super().__init__(" ".join(result.message for result in results))
        self.results = results


class WorseReplacementError(CheckFailedError):
    """A new version of a month's file passes the checks, but is worse than the stored one."""


class ValidatedTable(NamedTuple):
    staged: StagedTable
    checks: list[CheckResult]
    seconds: float

    def add_to(self, state: BuildState, stage: str, month: str) -> None:
        manifest = TableManifest(
            self.staged.fingerprint,
            {path: file.entry for path, file in self.staged.files.items()},
            self.staged.statistics,
            self.checks,
            built_at=time.time(),
            code_digest=state.get_code_digest(stage),
            release=get_release(),
            rows_digest=self.staged.rows_digest,
            referenced_months=list(self.staged.referenced_months),
        )
        state.add_staged_table(stage, month, manifest)


@dataclass(frozen=True)
class PreparedPartition:
    """The stages of a month that need no other month: staged and validated, but not published."""

    plan: PartitionPlan
    manifest: PartitionManifest | None  # as it was stored when the preparation began
    fetched: SourceFileInfo | None = None
    tables: Mapping[str, ValidatedTable] = field(default_factory=dict)
    observed_counts: Mapping[str, Array] = field(default_factory=dict)
    error: TaxiError | OSError | None = None
    is_stored_file: bool = True  # False if the trips came from another file than the stored one


@dataclass(frozen=True)
class BuildResult:
    month: str
    build_state: BuildState  # after the build
    stage_seconds: Mapping[str, float] = field(default_factory=dict)  # of each published stage
    failure: str = ""
    failed_checks: Sequence[CheckResult] = ()
    failed_stage: str = ""  # empty if the failure belongs to no stage, such as a full disk
    is_rejected_replacement: bool = False  # the stored tables remain in use

    @property
    def built_stages(self) -> list[str]:
        return list(self.stage_seconds)


class PartitionBuilder:
    """Executes plans. It holds only caches, so threads can share it."""

    def __init__(
        self, root: Root, source: Source | None = None, progress: ProgressCallback = ignore_progress
    ) -> None:
        self.root, self._progress = root, progress
        self._source = source or open_source(root.source_location)
        self._source_lock = threading.Lock()  # concurrent months download one file at a time
        self._latest_counts: dict[str, Array] = {}  # of the last finished grid, by its digest

    def build(self, plan: PartitionPlan) -> BuildResult:
        with self.root.create_staging_directory() as staging:
            return self.finish(self.prepare(plan, staging), staging)

    def prepare(self, plan: PartitionPlan, staging: StagingDirectory) -> PreparedPartition:
        """Fetch, clean and count the month's trips as needed. An error is returned, not raised."""
        state = BuildState(self.root, only=[plan.month])
        prepared = PreparedPartition(plan, deepcopy(state.manifests.get(plan.month)))
        try:
            with self._source_lock:
                zones = self.root.zones or self._import_zones()
                import_extensions(self.root)
                raw_file, lookup = None, self._find_source_file(plan, state)
                prepared = replace(prepared, plan=replace(plan, lookup=lookup or plan.lookup))
                if lookup and lookup.file and plan.should_fetch(state, lookup.file):
                    prepared = replace(prepared, fetched=lookup.file, is_stored_file=False)
                    raw_file, fetched = fetch_raw_file(
                        self._source, lookup.file, plan.month, staging.path, self._progress
                    )
                    prepared = replace(prepared, fetched=fetched)
                elif lookup and plan.requires_source_file(state):
                    raw_file = recover_raw_file(state, plan.month, staging.path)
                    if raw_file is None:
                        raise InvalidFileError(lookup.absence_reason)
            if raw_file:
                stored = state.get_table(RAW, plan.month)
                is_stored = stored is not None and stored.digest == raw_file.staged.entry.digest
                prepared = replace(prepared, is_stored_file=is_stored)
                if is_stored and not plan.force and state.has_raw_file(plan.month):
                    raw_file = None

            context = StageContext(state, plan.month, zones, staging.path, raw_file)
            tables = _build_trip_stages(context, plan)
            return replace(prepared, tables=tables, observed_counts=context.observed_counts)
        except InvalidFileError as error:
            unreadable = CheckFailedError([create_stage_failure(RAW, str(error), value=0)])
            return replace(prepared, error=unreadable)
        except (TaxiError, OSError) as error:
            return replace(prepared, error=error)

    def _find_source_file(
        self, plan: PartitionPlan, state: BuildState
    ) -> SourceLookupResult | None:
        """Return the source's answer, or None if the plan has no use for a new file."""
        lacks_trips = plan.should_build(state, CLEAN) and not state.has_raw_file(plan.month)
        if RAW not in plan.stages and not lacks_trips:
            return None
        return plan.lookup or find_source_file(self._source, self.root.service.name, plan.month)

    def _import_zones(self) -> Zones:
        try:
            return import_zones(self.root, self._source)
        except InvalidFileError as error:  # not a failure of the trip file's `readable` check
            raise TaxiError(str(error)) from None

    def finish(self, prepared: PreparedPartition, staging: StagingDirectory) -> BuildResult:
        """Build the remaining stages and publish. Earlier months should have finished."""
        with self.root.storage.lock(prepared.plan.month):
            try:
                state = BuildState(self.root)
                if state.manifests.get(prepared.plan.month) != prepared.manifest:
                    prepared = self.prepare(prepared.plan, staging)
                try:
                    return self._build_and_publish(state, prepared, staging)
                except DigestMismatchError:  # another process replaced an earlier month meanwhile
                    prepared = self.prepare(prepared.plan, staging)
                    return self._build_and_publish(BuildState(self.root), prepared, staging)
            except (TaxiError, OSError) as error:
                staging.close()  # on a full disk, this frees space for the manifest
                return self._record_failure(prepared, error)

    def _build_and_publish(
        self, state: BuildState, prepared: PreparedPartition, staging: StagingDirectory
    ) -> BuildResult:
        if prepared.error:
            raise prepared.error
        plan, month, zones = prepared.plan, prepared.plan.month, self.root.zones
        assert zones  # imported by `prepare`
        tables = {s: t for s, t in prepared.tables.items() if s == RAW or s in plan.stages}
        for stage, table in tables.items():
            table.add_to(state, stage, month)
        counts = self._recall_previous_counts(state, month) | dict(prepared.observed_counts)
        if GRID in tables:
            self._latest_counts = {state.manifests[month].tables[GRID].digest: counts[month]}
        context = StageContext(state, month, zones, staging.path, observed_counts=counts)
        _reject_worse_replacement(context, prepared)
        discontinuity = None
        for stage in (FEATURES, SPLITS):
            if plan.should_build(state, stage):
                if table_or_none := _build_unless_withheld(context, stage):
                    tables[stage] = table_or_none
                else:
                    discontinuity = state.get_discontinuity(SPLITS, month)

        manifest = state.get_or_create_manifest(month)
        manifest.failure, manifest.is_uncommitted = "", False
        if prepared.fetched:
            manifest.source_version = prepared.fetched.version
            manifest.rejected_version = manifest.rejected_under = ""
            manifest.rejection = manifest.warning = ""
        elif plan.lookup:
            manifest.warning = get_source_warning(manifest, plan.lookup)
        if manifest != prepared.manifest:
            staged = {stage: table.staged for stage, table in tables.items()}
            publish_partition(state, month, prepared.manifest, staged, staging.path)
            logger.info("%s: published %s.", month, ", ".join(staged) or "its manifest")
        result = BuildResult(
            month, state, {stage: table.seconds for stage, table in tables.items()}
        )
        if not discontinuity:
            return result
        stage = manifest.withheld_stages[0]
        return replace(
            result,
            failure=f"{stage} is withheld: {discontinuity.message}",
            failed_checks=[discontinuity] if stage == FEATURES else [],
            failed_stage=stage,
        )

    def _recall_previous_counts(self, state: BuildState, month: str) -> dict[str, Array]:
        """Return the previous month's counts if this builder has just built its current grid."""
        previous = months.add_months(month, -1)
        grid = state.get_table(GRID, previous)
        counts = self._latest_counts.get(grid.digest) if grid else None
        return {} if counts is None or state.get_problem(GRID, previous) else {previous: counts}

    def _record_failure(
        self, prepared: PreparedPartition, error: TaxiError | OSError
    ) -> BuildResult:
        month, cause, state = prepared.plan.month, format_error(error), BuildState(self.root)
        logger.info("%s: failed. %s", month, cause)
        previous, manifest = state.manifests.get(month), state.get_or_create_manifest(month)
        manifest.is_uncommitted = False
        is_bad_file = isinstance(prepared.error, CheckFailedError)
        if is_bad_file and prepared.is_stored_file and state.is_outdated(CLEAN, month):
            manifest.is_raw_file_refused = True
        is_rejected = is_bad_file or isinstance(error, WorseReplacementError)
        if rejected := prepared.fetched if is_rejected else None:
            manifest.rejected_version, manifest.rejection = rejected.version, cause
            manifest.rejected_under = state.compute_rules_digest(month)
        keeps_stored_file = (
            rejected is not None
            and not prepared.is_stored_file
            and not PartitionPlan(month).requires_source_file(state)
        )
        if keeps_stored_file:
            manifest.warning = get_source_warning(manifest, SourceLookupResult(rejected))
        elif state.get_first_problem(month):
            manifest.failure = cause
        else:
            manifest.warning = f"The latest build failed, and changed nothing: {cause}"
        with suppress(OSError, TaxiError):  # the disk may be full, or the store unreachable
            if get_manifest_path(month) not in classify_files(state, month, previous).foreign:
                self.root.write_manifest(month, manifest)
        failed_checks = error.results if isinstance(error, CheckFailedError) else []
        failed_stage = registry.CHECKS[failed_checks[0].check].stage if failed_checks else ""
        return BuildResult(month, state, {}, cause, failed_checks, failed_stage, keeps_stored_file)


def _build_trip_stages(context: StageContext, plan: PartitionPlan) -> dict[str, ValidatedTable]:
    """Build the stages up to the grid, and flush their files so that publishing does not wait."""
    storage, raw_file = context.state.root.storage, context.raw_file
    with ThreadPoolExecutor(1) as executor:
        flushed = raw_file and executor.submit(storage.flush, raw_file.staged.local_path)
        # A new file must pass all three stages, even if fewer were selected.
        tables = {
            stage: _build_stage(context, stage)
            for stage in (RAW, CLEAN, GRID)
            if raw_file or (stage != RAW and plan.should_build(context.state, stage))
        }
    if flushed:
        flushed.result()
    for stage, table in tables.items():
        for file in table.staged.files.values():
            if isinstance(file, StagedFile):
                storage.flush(file.local_path, evict=stage != GRID)  # later months read only grids
    return tables


def _reject_worse_replacement(context: StageContext, prepared: PreparedPartition) -> None:
    stored = prepared.manifest
    is_replacement = stored and GRID in stored.tables and not prepared.is_stored_file
    if stored and is_replacement and not prepared.plan.accept_replacement:
        grid = prepared.tables[GRID].staged.statistics
        if regression := find_regression(context, stored, grid):
            raise WorseReplacementError([regression])


def _build_unless_withheld(context: StageContext, stage: str) -> ValidatedTable | None:
    """Build features or splits. At a discontinuity, withhold the table and return None."""
    state, month = context.state, context.month
    if stage == FEATURES or not state.get_discontinuity(SPLITS, month):
        try:
            return _build_stage(context, stage)
        except CheckFailedError as error:
            if [result.check for result in error.results] != [check_history_continuous.name]:
                raise
            fingerprint = context.compute_fingerprint(FEATURES)
            state.manifests[month].discontinuity = Discontinuity(fingerprint, error.results[0])
            state.withhold_table(FEATURES, month)
    state.withhold_table(SPLITS, month)
    return None


def _build_stage(context: StageContext, stage: str) -> ValidatedTable:
    """Build and validate one table, and add it to the context's build state."""
    state, month, start = context.state, context.month, time.perf_counter()
    for required in STAGE_TABLE[stage].required_stages:
        # Features that only wait on another month are the best that can be built for now.
        if state.get_problem(required, month) and (
            required != FEATURES or state.needs_build(required, month)
        ):
            raise TaxiError(
                f"{required} of {month} is absent or stale. Materialize it too, or run "
                f"`{state.root.format_backfill_command(month)}`."
            )
    staged = STAGE_TABLE[stage].build(context)
    with ThreadPoolExecutor(WRITER_THREAD_COUNT) as executor:
        futures = {
            path: executor.submit(context.stage_table, path, rows, staged.fingerprint)
            for path, rows in staged.unwritten.items()
        }
        results = run_checks(stage, staged.data)
    files = {**staged.files, **{path: future.result() for path, future in futures.items()}}
    if failed := [result for result in results if result.level == "fail"]:
        raise CheckFailedError(failed)
    written = replace(staged, files=files, data=None, unwritten={})
    table = ValidatedTable(written, results, time.perf_counter() - start)
    context.data[stage] = staged.data
    table.add_to(state, stage, month)
    logger.info("%s: staged %s in %.2f s.", month, stage, table.seconds)
    return table
