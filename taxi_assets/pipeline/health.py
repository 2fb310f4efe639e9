"""The health of the whole root. Dagster's check badges show only the month that ran last."""

import time
from typing import NamedTuple

import msgspec

from taxi_assets.core import months
from taxi_assets.core.checks.specs import CheckLevel
from taxi_assets.errors import UnreachableError
from taxi_assets.pipeline.listing import TIMEOUT_SECONDS, list_new_files
from taxi_assets.pipeline.planner import has_usable_file
from taxi_assets.sources import open_source
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets.store.status import RootProblem, find_absent_months, list_statuses

POLL_STATE_PATH = ".watch/unbuilt.json"
POLL_INTERVAL_SECONDS = 3_600
OVERDUE_DAYS = 2  # two ticks of the daily schedule
MAX_LISTED_PROBLEMS = 6


class HealthReport(NamedTuple):
    level: CheckLevel
    message: str
    problems: list[RootProblem]
    warnings: list[tuple[str, str]]  # month and text, newest first; they do not affect the level


class _PollState(msgspec.Struct):
    polled_at: float = msgspec.field(default=0, name="looked_at")
    first_seen: dict[str, float] = {}  # of each published month that is not built


def get_health_report(state: BuildState) -> HealthReport:
    statuses = list_statuses(state)
    warnings = [(status.month, text) for status in reversed(statuses) for text in status.warnings]
    failures = [RootProblem(s.month, s.state, s.cause, s.fix or "") for s in statuses if s.cause]
    failures += find_absent_months(state)
    if problems := sorted(failures + _find_overdue_months(state)):
        first = problems[0]
        listed = [f"{p.months} is {p.state}" for p in problems[:MAX_LISTED_PROBLEMS]]
        if len(problems) > len(listed):
            listed.append(f"and {len(problems) - len(listed)} more")
        message = f"{'; '.join(listed)}. {first.months}: {first.cause} To fix it: {first.fix}"
        return HealthReport("fail" if failures else "warn", message, problems, warnings)
    if not statuses:
        return HealthReport("pass", "No month is built yet.", [], [])
    message = f"Every month is ready: {months.format_ranges(state.months)}."
    if warnings:
        message += f" See the warnings for {months.format_ranges(list(dict(warnings)))}."
    return HealthReport("pass", message, [], warnings)


def create_error_report(cause: str) -> HealthReport:
    """Return the report for a root that cannot be opened, for example due to invalid settings."""
    return HealthReport("fail", cause, [RootProblem("all", "unknown", cause, "")], [])


def poll_source(state: BuildState, is_schedule_running: bool) -> None:
    """Record when the source first had each month that the schedule should build."""
    root, now = state.root, time.time()
    previous = _read_poll_state(root)
    if not is_schedule_running:
        if previous.polled_at:
            root.storage.delete([POLL_STATE_PATH])
    elif now - previous.polled_at >= POLL_INTERVAL_SECONDS:
        try:
            listing = list_new_files(state, open_source(root.source_location, TIMEOUT_SECONDS))
            unbuilt = [month for month in listing if has_usable_file(state, month, listing[month])]
        except UnreachableError:  # the schedule's own tick reports it
            unbuilt = list(previous.first_seen)
        first_seen = {month: previous.first_seen.get(month, now) for month in unbuilt}
        root.write(POLL_STATE_PATH, msgspec.json.encode(_PollState(now, first_seen)))


def _find_overdue_months(state: BuildState) -> list[RootProblem]:
    return [
        RootProblem(
            month,
            "overdue",
            f"The source has had it for {days} days, and the schedule has not built it.",
            state.root.format_command("update"),
        )
        for month, first_seen in _read_poll_state(state.root).first_seen.items()
        if (days := int(time.time() - first_seen) // 86_400) >= OVERDUE_DAYS
        and month not in state.months
    ]


def _read_poll_state(root: Root) -> _PollState:
    try:
        return msgspec.json.decode(root.storage.read(POLL_STATE_PATH) or b"", type=_PollState)
    except msgspec.DecodeError:
        return _PollState()
