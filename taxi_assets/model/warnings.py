"""Combines the warnings of one public call into a single Python warning of bounded length."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from textwrap import shorten

from taxi_assets.core import months
from taxi_assets.core.columns import CLEAN, GRID
from taxi_assets.store.state import BuildState
from taxi_assets.store.status import get_drift_results, get_release_warning

MAX_MESSAGE_COUNT, MAX_MESSAGE_LENGTH, MAX_MONTH_LIST_LENGTH = 12, 600, 150
COUNT_CHECKS = ("no_outage", "volume_steady", "zones_active", "kept_share", "drops_steady")

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"
_collected_messages: ContextVar[list[str]] = ContextVar("collected_messages")


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list of messages, which the outermost block emits as one warning if it succeeds."""
    if (messages := _collected_messages.get(None)) is not None:
        yield messages
        return
    with _collected_messages.set(messages := []):
        yield messages
    if lines := [shorten(message, MAX_MESSAGE_LENGTH) for message in dict.fromkeys(messages)]:
        if (omitted_count := len(lines) - MAX_MESSAGE_COUNT) > 0:
            lines[MAX_MESSAGE_COUNT:] = [f"{omitted_count} more: see `taxi-assets status`."]
        # Outside the package, level 2 is contextlib and level 3 is the user's call.
        warnings.warn("\n".join(lines), stacklevel=3, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def list_count_warnings(state: BuildState, selected_months: Iterable[str]) -> list[str]:
    """Return one message for each check that warns about the counts of `selected_months`.

    A message names the affected months, and quotes the result of the latest one.
    """
    messages: dict[str, dict[str, str]] = defaultdict(dict)  # by check and month
    for month in sorted(selected_months):
        tables = filter(None, (state.get_table(stage, month) for stage in (CLEAN, GRID)))
        results = [result for table in tables for result in table.checks]
        for result in (*results, *get_drift_results(state, month)):
            if result.level == "warn" and result.check in COUNT_CHECKS:
                messages[f"{result.check} warns"][month] = result.message
        if release_warning := get_release_warning(state, month):
            messages["Tables are outdated"][month] = release_warning
    return [_summarize_months(subject, by_month) for subject, by_month in messages.items()]


def _summarize_months(subject: str, messages_by_month: dict[str, str]) -> str:
    *earlier_months, latest = messages_by_month
    month_list = shorten(months.format_ranges(earlier_months), MAX_MONTH_LIST_LENGTH)
    others = f" (and in {month_list})" if earlier_months else ""
    return f"{subject} in {latest}{others}: {messages_by_month[latest]}"
