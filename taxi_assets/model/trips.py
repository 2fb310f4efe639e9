"""Applies a root's cleaning rules outside a build: to a stored raw file, or to a caller's trips."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from taxi_assets.core import months
from taxi_assets.core.cleaning import NULL_TIME, CleaningRule, TripBatch, TripCleaner
from taxi_assets.core.columns import CLEAN, PICKUP_HOUR, RAW, ZONE
from taxi_assets.core.grid import PickupCounter
from taxi_assets.core.months import HOUR, Array
from taxi_assets.errors import TaxiError, prefix_file_errors
from taxi_assets.model import frames
from taxi_assets.model.counts import is_clock_change
from taxi_assets.model.snapshot import Snapshot
from taxi_assets.readers.duplicates import DuplicateFinder, mark_duplicates
from taxi_assets.readers.trips import TripFile
from taxi_assets.storage import compute_file_digest

SOURCE_ROW, DROP_REASON = "source_row", "drop_reason"
MAX_EMPTY_HOURS = 5  # a longer run of hours without a trip is a gap in the feed
MIN_VOLUME_SHARE = 0.05  # of the typical hour; a run of hours below it holds only stray timestamps
MAX_LATE_START_PROBABILITY = 1e-6


def read_dropped_trips(snapshot: Snapshot, month: str) -> pd.DataFrame:
    """Return the raw rows of `month` that cleaning drops. See `Dataset.get_dropped_trips`."""
    root, month = snapshot.root, months.parse_month(str(month))
    drop_counts = snapshot.require_table(CLEAN, month).statistics.drop_counts
    # A table of an earlier release was cleaned without the rules that its counts do not name.
    rules = [rule for rule in root.cleaning_rules if rule.reason in drop_counts]
    cleaner = TripCleaner(month, snapshot.zones, rules)
    with _open_raw_file(snapshot, month, rules) as (trip_file, directory):
        batches = _iter_marked_batches(trip_file, directory)
        rule_indices = np.concatenate([*map(cleaner.find_violated_rules, batches)])
        frame = trip_file.read_rows(rule_indices >= 0).to_pandas()
    rows, reasons = np.flatnonzero(rule_indices >= 0), [rule.reason for rule in rules]
    dropped: pd.DataFrame = frame.assign(
        **{SOURCE_ROW: rows, DROP_REASON: np.array(reasons)[rule_indices[rows]]}
    )
    return dropped


def read_raw_trips(snapshot: Snapshot, month: str) -> pd.DataFrame:
    """Return every row and column of a month's raw file, in any format that a build reads."""
    with _open_raw_file(snapshot, month, ()) as (trip_file, _):
        frame: pd.DataFrame = trip_file.read_rows(
            np.ones(sum(map(len, trip_file)), bool)
        ).to_pandas()
        return frame


@contextmanager
def _open_raw_file(
    snapshot: Snapshot, month: str, rules: Sequence[CleaningRule]
) -> Iterator[tuple[TripFile, Path]]:
    """Yield a month's verified raw file, and a temporary directory."""
    root, raw = snapshot.root, snapshot.require_table(RAW, month)
    if not snapshot.build_state.has_raw_file(month):
        command = root.format_command(f"backfill {month} --force")
        raise TaxiError(f"{raw.path} was deleted. To fetch it again, run `{command}`.")
    with TemporaryDirectory() as directory, prefix_file_errors(raw.path):
        path = root.storage.get_local_path(raw.path, Path(directory))
        if compute_file_digest(path) != raw.digest:
            raise snapshot.build_state.create_mismatch_error(raw.path)
        trip_file = TripFile(path, root.service, month, root.settings.source_timezone, rules)
        yield trip_file, Path(directory)


def count_trips(snapshot: Snapshot, trips: pd.DataFrame) -> pd.DataFrame:
    """Return the hourly counts of a caller's raw trips. See `Dataset.count_trips`."""
    root, zones = snapshot.root, snapshot.zones
    frames.require_columns(trips, [], "trips")
    with TemporaryDirectory() as directory, prefix_file_errors("trips"):
        path = Path(directory) / "trips.parquet"
        time_zone = _write_trips(snapshot, trips, path)
        # The month only resolves ambiguous times, and `_write_trips` leaves none.
        month = months.get_last_complete_month()
        trip_file = TripFile(path, root.service, month, time_zone, root.cleaning_rules)
        batches = list(_iter_marked_batches(trip_file, Path(directory)))
    pickups = np.concatenate([batch.pickup for batch in batches])
    hours, is_covered = _find_covered_hours(pickups[pickups != NULL_TIME].view("datetime64[us]"))

    counts = np.full((len(hours), len(zones)), np.nan, np.float32)
    for month in map(months.get_month, np.unique(hours[is_covered].astype("datetime64[M]"))):
        cleaner, counter = (
            TripCleaner(month, zones, root.cleaning_rules),
            PickupCounter(month, zones),
        )
        for kept in map(cleaner.clean_batch, batches):
            counter.add_pickups(kept.pickup, kept.zone)
        _, rows, month_rows = np.intersect1d(hours, months.list_hours(month), return_indices=True)
        counts[rows] = counter.counts[month_rows]
    counts[~is_covered | is_clock_change(hours)] = np.nan
    index = pd.DatetimeIndex(hours.astype("datetime64[us]"), name=PICKUP_HOUR.name)
    return pd.DataFrame(counts, index, pd.Index(zones.ids, name=ZONE.name), copy=False)


def _iter_marked_batches(trip_file: TripFile, directory: Path) -> Iterator[TripBatch]:
    finder = DuplicateFinder(trip_file, directory)
    for trips in trip_file:
        finder.add_batch(trips)
    is_duplicate = finder.find_duplicates()
    return iter(trip_file) if is_duplicate is None else mark_duplicates(trip_file, is_duplicate)


def _write_trips(snapshot: Snapshot, trips: pd.DataFrame, path: Path) -> str | None:
    """Write `trips` with naive times, and return their time zone if it is not New York's."""
    trips = trips.rename(columns=str)
    names = snapshot.root.service.find_column_names(list(trips.columns))
    times = {
        name: frames.to_local_times(trips[name], f"trips[{name!r}]")
        for name in (names["pickup"], names["dropoff"])
    }
    is_aware = any(pd.Timestamp(time).tzinfo for time in trips[names["pickup"]].dropna()[:1])
    try:
        pq.write_table(pa.Table.from_pandas(trips.assign(**times), preserve_index=False), path)
    except (pa.ArrowException, ValueError) as error:
        raise TaxiError(f"Each column of trips must have one name and one type: {error}.") from None
    return None if is_aware else snapshot.root.settings.source_timezone


def _find_covered_hours(pickups: Array) -> tuple[Array, Array]:
    """Return consecutive hours, and a mask of those that `pickups` covers from start to end.

    The hours end before that of the latest pickup. Stray timestamps do not extend them.
    """
    hours, first_indices, counts = np.unique(
        (pickups := np.sort(pickups)).astype("datetime64[h]"), return_index=True, return_counts=True
    )
    gaps = np.flatnonzero(np.diff(hours) > (MAX_EMPTY_HOURS + 1) * HOUR) + 1
    typical_count = np.median(np.repeat(counts, counts)) if len(hours) else 0
    runs = [
        run
        for run in np.split(np.arange(len(hours)), gaps)
        if len(run) and counts[run].max() >= MIN_VOLUME_SHARE * typical_count
    ]
    if not runs or hours[runs[0][0]] == hours[runs[-1][-1]]:
        raise TaxiError("trips has no complete hour. Pass the trips of a longer period.")
    span = np.arange(hours[runs[0][0]], hours[runs[-1][-1]])
    is_covered = np.zeros(len(span), bool)
    for run in runs:
        # A run's first hour is partial if its first pickup is too late to be so by chance.
        start, elapsed = hours[run[0]], (pickups[first_indices[run[0]]] - hours[run[0]]) / HOUR
        if (1 - elapsed) ** counts[run[:2]].max() < MAX_LATE_START_PROBABILITY:
            start += HOUR
        is_covered |= (span >= start) & (span < hours[run[-1]])
    return span, is_covered
