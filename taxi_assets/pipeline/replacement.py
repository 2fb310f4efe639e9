"""Rejects a new version of a month's file that is worse than the stored one."""

from taxi_assets.core import months
from taxi_assets.core.checks.history import check_history_continuous, compare_months
from taxi_assets.core.checks.quality import check_no_outage
from taxi_assets.core.checks.specs import CheckResult, Finding
from taxi_assets.core.columns import GRID
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.pipeline.stages.context import StageContext
from taxi_assets.store.manifests import PartitionManifest

MAX_NEW_MISSING_HOURS = 3  # a detected outage's edges can move by an hour or two


def find_regression(
    context: StageContext, stored: PartitionManifest, grid: TableStatistics
) -> CheckResult | None:
    """Compare the new `grid`, whose counts are in `context`, with the `stored` partition."""
    state, month = context.state, context.month
    command = state.root.format_command(f"backfill {month} --force")
    advice = f"To replace the stored file anyway, run `{command}`."
    old_count, new_count = (
        list(statistics.unobserved_hours.values()).count("missing")
        for statistics in (stored.tables[GRID].statistics, grid)
    )
    if new_count > old_count + MAX_NEW_MISSING_HOURS:
        message = (
            f"The new file for {month} has {new_count} missing hours, and the stored file has "
            f"{old_count}. {advice}"
        )
        return check_no_outage.create_result(Finding("fail", new_count, message))

    for later in (month, months.add_months(month, 1)):
        manifest = stored if later == month else state.manifests.get(later)
        is_accepted = later in state.root.settings.accepted_discontinuities
        if manifest and not manifest.discontinuity and not is_accepted:
            before, after = map(context.load_counts, (months.add_months(later, -1), later))
            if before is None or after is None:
                continue
            if (finding := compare_months(later, before, after)).level == "fail":
                finding = finding._replace(message=f"{finding.message} {advice}")
                return check_history_continuous.create_result(finding)
    return None
