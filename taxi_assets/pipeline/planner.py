"""Decides what must be built, for the commands, the schedule and the sensor.

A plan is a function of the build state and the source's listing. Planning makes no request to the
source, writes nothing and reads no table.
"""

from dataclasses import dataclass
from itertools import dropwhile

from taxi_assets.core import months
from taxi_assets.core.columns import CLEAN, FEATURES, RAW, STAGES
from taxi_assets.pipeline.listing import SourceListing, SourceLookupResult, list_built_months
from taxi_assets.sources import Source, SourceFileInfo
from taxi_assets.store.state import BuildState


@dataclass(frozen=True)
class PartitionPlan:
    month: str
    stages: tuple[str, ...] = STAGES  # those that may run; a current one is skipped unless forced
    force: bool = False
    lookup: SourceLookupResult | None = None  # None if the source has not been asked
    accept_replacement: bool = False  # even if it is worse than the stored file
    is_waiting: bool = False  # it can make progress only after an earlier month is rebuilt
    is_blocked: bool = False  # it needs a file, and the source has no usable one

    def should_build(self, state: BuildState, stage: str) -> bool:
        return stage in self.stages and (self.force or state.needs_build(stage, self.month))

    def requires_source_file(self, state: BuildState) -> bool:
        """Return whether the build fails unless it fetches the month's file."""
        is_due = self.force or any(state.needs_build(stage, self.month) for stage in (RAW, CLEAN))
        return is_due and not state.has_raw_file(self.month)

    def should_fetch(self, state: BuildState, file: SourceFileInfo) -> bool:
        is_new = has_new_version(state, self.month, file)
        return self.force or is_new or self.requires_source_file(state)


def create_plan(
    state: BuildState, listing: SourceListing, force: bool = False
) -> list[PartitionPlan]:
    """Plan the months in `listing`, and repairs of all other months, oldest first.

    Args:
        state: The root's build state.
        listing: The requested months, each with the source's answer. If empty, only repairs are
            planned.
        force: Whether to rebuild the requested months even if they are current, and to accept a
            replacement that is worse than the stored file.
    """
    plans: list[PartitionPlan] = []
    for month in sorted({*listing, *state.months}):
        plan = plan_partition(state, month, listing.get(month), force)
        if plan and (not plan.is_waiting or any(not other.is_blocked for other in plans)):
            plans.append(plan)
    return plans


def plan_partition(
    state: BuildState, month: str, lookup: SourceLookupResult | None, force: bool = False
) -> PartitionPlan | None:
    """Plan one month, as `create_plan` does. Return None if it needs no build."""
    if lookup and (force or has_new_version(state, month, lookup.file)):
        return PartitionPlan(month, STAGES, force, lookup, accept_replacement=force)
    if not (lookup or state.needs_repair(month)):
        return None
    if PartitionPlan(month).requires_source_file(state):
        is_blocked = lookup is not None and not has_usable_file(state, month, lookup)
        return PartitionPlan(month, STAGES, lookup=lookup, is_blocked=is_blocked)

    def is_current(stage: str) -> bool:
        return not state.get_problem(stage, month) and not state.needs_build(stage, month)

    stages = tuple(dropwhile(is_current, STAGES))
    if not stages:
        return None
    is_waiting = not any(state.needs_build(stage, month) for stage in stages)
    return PartitionPlan(month, stages, lookup=lookup, is_waiting=is_waiting)


def list_missing_stages(state: BuildState, plan: PartitionPlan) -> list[str]:
    """Return the unselected stages that are absent or stale, if `plan` cannot run without them."""
    upstream = (s for s in STAGES[: STAGES.index(plan.stages[-1])] if s not in plan.stages)
    missing = [
        stage
        for stage in upstream
        # Features that only wait on another month are the best that can be built for now.
        if state.get_problem(stage, plan.month)
        and (stage != FEATURES or state.needs_build(stage, plan.month))
    ]
    return [] if missing == [RAW] else missing  # clean_trips fetches the file that it needs


def list_runnable_months(plans: list[PartitionPlan]) -> list[str]:
    """Return the months that an unattended run should request now."""
    return [plan.month for plan in plans if not plan.is_waiting and not plan.is_blocked]


def has_new_version(state: BuildState, month: str, file: SourceFileInfo | None) -> bool:
    """Return whether `file` may be a version that was neither stored nor rejected."""
    seen_versions = [state.get_rejected_version(month)]
    if month in state.manifests and not state.is_pinned(month):
        seen_versions.append(state.manifests[month].source_version)
    return file is not None and not (file.version and file.version in seen_versions)


def has_usable_file(state: BuildState, month: str, lookup: SourceLookupResult) -> bool:
    """Return whether the source has a file for `month` that has not been rejected."""
    rejected = state.get_rejected_version(month)
    return lookup.file is not None and not (rejected and lookup.file.version == rejected)


def get_skip_reason(state: BuildState, source: Source) -> str:
    """Explain an update that has nothing to run."""
    built = list_built_months(state)
    after = f" after {built[-1]}" if built else ""
    reason = f"Nothing new: {source} has no usable {state.root.service.name} month{after}."
    if blocked := [month for month in state.months if state.get_first_problem(month)]:
        reason += f" Not ready until the source changes: {months.format_ranges(blocked)}."
    return reason
