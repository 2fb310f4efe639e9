"""Asks the source for the months that the planner needs to know about."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from taxi_assets.core import months
from taxi_assets.core.columns import RAW
from taxi_assets.errors import UnreachableError
from taxi_assets.sources import Source, SourceFileInfo
from taxi_assets.sources.locations import HTTP_PREFIXES
from taxi_assets.store.manifests import PartitionManifest
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState

TIMEOUT_SECONDS = 30  # for the source, in a tick; Dagster allows 60 s, and an alert can take 10
RECENT_MONTH_COUNT = 3  # built months that an update checks for a replaced file
# Each holds an empty file named after a month.
SKIPPED_DIRECTORY = ".watch/skipped"  # unpublished when an update found a later month
REMOVED_DIRECTORY = ".watch/removed"  # deleted by the user, so no update builds it again


class SourceLookupResult(NamedTuple):
    """A month's file in the source, or the reason that there is none."""

    file: SourceFileInfo | None
    absence_reason: str = ""
    is_unpublished: bool = False  # the source answered that it has no such file


type SourceListing = dict[str, SourceLookupResult]


def find_source_file(source: Source, service: str, month: str) -> SourceLookupResult:
    """Look up one month. An unreachable source is reported as the reason for an absence."""
    try:
        file = source.find_trip_file(service, month)
    except UnreachableError as error:
        return SourceLookupResult(None, str(error))
    if file:
        return SourceLookupResult(file)
    return SourceLookupResult(None, source.get_absence_message(service, month), is_unpublished=True)


def describe_available_months(root: Root, source: Source) -> str:
    """Name the source's months. For a web server, which limits requests, name only the latest."""
    service, candidates = root.service.name, reversed(root.list_partition_months())
    found = (month for month in candidates if source.find_trip_file(service, month))
    try:
        available = list(islice(found, 1 if _is_web_source(root) else None))
    except UnreachableError as error:
        return str(error)
    if not available:
        return f"{source} has no {service} month."
    qualifier = "months up to " if _is_web_source(root) else ""
    return f"{source} has {qualifier}{months.format_ranges(available)}."


def mark_months(root: Root, directory: str, marked: Iterable[str]) -> None:
    for month in marked:
        root.write(f"{directory}/{month}", b"")


def _list_marked_months(root: Root, directory: str) -> set[str]:
    names = {path.rpartition("/")[2] for path in root.storage.list_files(directory)}
    return names.intersection(root.list_partition_months())


def _is_web_source(root: Root) -> bool:
    return root.source_location.lower().startswith(HTTP_PREFIXES)


def list_built_months(state: BuildState) -> list[str]:
    return [month for month in state.manifests if state.get_table(RAW, month)]


def list_new_files(state: BuildState, source: Source) -> SourceListing:
    """Return the files after the newest built month, and those that an update had to skip.

    For an empty root, return only the latest file. Months that the user removed are left out.
    """
    root, built = state.root, list_built_months(state)
    skipped = _list_marked_months(root, SKIPPED_DIRECTORY)
    removed = _list_marked_months(root, REMOVED_DIRECTORY).difference(state.months)
    listing = {}
    for month in reversed(root.list_partition_months()):
        is_new = not built or month > built[-1] or (month in skipped and month not in built)
        if is_new and (file := source.find_trip_file(root.service.name, month)):
            listing[month] = SourceLookupResult(file)
            if not built:
                break
    return {month: listing[month] for month in sorted(listing.keys() - removed)}


def list_update_candidates(state: BuildState, source: Source) -> SourceListing:
    """Look up new months, the most recently built ones, and those that are not ready.

    Raises:
        UnreachableError: The source did not give a definite answer, or an HTTP source has none of
            the most recently built months.
    """
    listing = list_new_files(state, source)
    recent = list_built_months(state)[-RECENT_MONTH_COUNT:]
    if recent and (newer := [month for month in listing if month > recent[-1]]):
        mark_months(state.root, SKIPPED_DIRECTORY, months.find_gaps([recent[-1], *newer]))
    for month in state.months:
        is_candidate = month in recent or state.get_first_problem(month) or state.is_pinned(month)
        if is_candidate and month not in listing:
            listing[month] = SourceLookupResult(
                source.find_trip_file(state.root.service.name, month),
                f"{source} has no file for {month}.",
            )
    # A web server gives the same answer for an unpublished month and for a URL that has moved.
    has_file = any(listing[month].file for month in listing if recent and month >= recent[0])
    if recent and not has_file and _is_web_source(state.root):
        raise UnreachableError(
            f"{source} has no file for {months.format_ranges(recent)}, which this root built. The "
            "URL may have moved, or access may have been revoked. Check the source setting."
        )
    return listing


def get_source_warning(manifest: PartitionManifest, lookup: SourceLookupResult) -> str:
    """Return the warning for a month that keeps its stored file, or "" if there is none."""
    if lookup.file is None:
        return f"The stored trips could not be compared with the source: {lookup.absence_reason}"
    if manifest.rejection and lookup.file.version == manifest.rejected_version:
        return f"The stored trips are kept, and the source's file is rejected: {manifest.rejection}"
    return ""
