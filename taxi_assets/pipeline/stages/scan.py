"""The streaming scan of a raw file, which validates, cleans and counts its trips."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from taxi_assets.core import clock, tables, time_zones
from taxi_assets.core.checks.inputs import TripData
from taxi_assets.core.cleaning import TripBatch, TripCleaner
from taxi_assets.core.grid import PickupCounter
from taxi_assets.core.months import TIME_ZONE
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.core.vendors import VendorCounter
from taxi_assets.core.zones import DEFAULT_ZONES, format_zone_ids
from taxi_assets.errors import InvalidFileError, TaxiError
from taxi_assets.pipeline.stages.context import PREVIEW_ROW_COUNT, StageContext
from taxi_assets.readers.duplicates import DuplicateFinder, mark_duplicates
from taxi_assets.readers.prefetch import prefetch
from taxi_assets.readers.trips import TripFile
from taxi_assets.sources.lookup import LOOKUP_FILE_NAME


def scan_trips(
    context: StageContext,
    path: Path,
    source_name: str,
    consume: Callable[[Iterable[pa.Table]], int],
    is_legacy: bool = False,
) -> TripData:
    """Pass the clean trips of the raw file at `path` to `consume`, and return the statistics.

    Args:
        consume: Returns its own count of the rows. Duplicates are known only at the end of the
            file, so if there are any it is called again, and must replace its first output.
        is_legacy: Keep duplicates, and accept any clock and lookup, as earlier releases did.

    Raises:
        InvalidFileError: The file is malformed, or its clock is shifted.
        TaxiError: The source's lookup lacks a zone that has trips.
    """
    root = context.state.root
    trip_file = TripFile(
        path, root.service, context.month, root.settings.source_timezone, root.cleaning_rules
    )
    if trip_file.reader.is_synthetic != root.is_synthetic:
        kind = "not the demo's" if root.is_synthetic else "synthetic"
        raise InvalidFileError(f"is {kind}, and real and synthetic months never share a root")

    inspector, cleaning = _RawInspector(context, trip_file), _CleaningPass(context)
    # Decoding and inspecting take about as long as cleaning and writing, so each pair has a thread.
    batches = prefetch(map(inspector.add_batch, trip_file))
    kept_row_count = consume(map(cleaning.clean_batch, batches))
    uncountable_hours = []
    if not is_legacy:
        uncountable_hours = inspector.validate_clock()
        inspector.validate_zones(source_name)
        if (is_duplicate := inspector.duplicate_finder.find_duplicates()) is not None:
            cleaning = _CleaningPass(context)
            marked = prefetch(mark_duplicates(trip_file, is_duplicate))
            kept_row_count = consume(map(cleaning.clean_batch, marked))

    raw = TableStatistics(
        trip_file.reader.row_count,
        inspector.preview,
        source_file=source_name,
        column_types=trip_file.column_types,
        time_note=trip_file.timestamp_parser.note,
    )
    clean = TableStatistics(
        kept_row_count,
        cleaning.preview,
        drop_counts=cleaning.cleaner.drop_counts,
        vendor_pickups=cleaning.vendor_counter.get_hourly_pickups(),
        uncountable_hours=uncountable_hours,
    )
    return TripData(raw, clean, cleaning.cleaner.drop_examples, cleaning.counter)


class _RawInspector:
    """Accumulates the evidence for defects that only the whole file shows, before any filter."""

    def __init__(self, context: StageContext, trip_file: TripFile) -> None:
        self._month, self._settings = context.month, context.state.root.settings
        self._time_zone = trip_file.timestamp_parser.time_zone
        self._hourly_pickups = clock.count_hourly_pickups(np.empty(0, np.int64), context.month)
        # A lookup that the `zones` setting names may be a subset on purpose.
        required_ids = [] if self._settings.zones else [zone.id for zone in DEFAULT_ZONES]
        self._unlisted_ids = sorted(set(required_ids) - set(context.zones.ids.tolist()))
        self._unlisted_ids_with_trips: set[int] = set()
        self.duplicate_finder = DuplicateFinder(trip_file, context.staging)
        self.preview: list[dict[str, str]] = []

    def add_batch(self, trips: TripBatch) -> TripBatch:
        """Record `trips`, and return them unchanged."""
        self.duplicate_finder.add_batch(trips)
        self._hourly_pickups += clock.count_hourly_pickups(trips.pickup, self._month)
        if self._unlisted_ids:
            is_unlisted = np.isin(trips.zone, self._unlisted_ids)
            self._unlisted_ids_with_trips.update(trips.zone[is_unlisted].tolist())
        self.preview = self.preview or trips.format_rows(range(min(PREVIEW_ROW_COUNT, len(trips))))
        return trips

    def validate_clock(self) -> list[int]:
        """Raise for a defective clock, and return the hours that the time zone makes unknown."""
        counts, uncountable_hours = self._hourly_pickups, []
        if self._time_zone != TIME_ZONE:
            is_cut = time_zones.find_cut_hours(self._month, self._time_zone, counts)
            is_ambiguous = time_zones.find_ambiguous_hours(self._month, self._time_zone)
            uncountable_hours = np.flatnonzero(is_cut | is_ambiguous).tolist()
            if is_cut.any():
                # Such a file spills over one end as a shifted one does, so only its profile counts.
                counts = np.pad(
                    counts[clock.MARGIN_HOURS : -clock.MARGIN_HOURS], clock.MARGIN_HOURS
                )
        if not (defect := clock.detect_clock_defect(counts)):
            return uncountable_hours
        if defect.shift_hours is None:
            remedy = "Export it with 24-hour times"
        elif time_zone := self._settings.source_timezone:
            remedy = f'It was read with source_timezone = "{time_zone}". Correct that setting'
        else:
            remedy = (
                "If the source's times are in another zone, name it in settings.toml, as in "
                'source_timezone = "UTC"'
            )
        raise InvalidFileError(f"{defect.message}. {remedy}, or use the original file")

    def validate_zones(self, source_name: str) -> None:
        if zone_ids := self._unlisted_ids_with_trips:
            # Not an InvalidFileError: the lookup is at fault, so the trip file is not rejected.
            raise TaxiError(
                f"The source's {LOOKUP_FILE_NAME} lacks zones that have trips in {source_name}: "
                f"{format_zone_ids(zone_ids)}. Restore the complete lookup, or pass it as --zones "
                "to count only its zones."
            )


class _CleaningPass:
    def __init__(self, context: StageContext) -> None:
        self.cleaner = TripCleaner(context.month, context.zones, context.state.root.cleaning_rules)
        self.counter = PickupCounter(context.month, context.zones)
        self.vendor_counter = VendorCounter(context.month)
        self.preview: list[dict[str, str]] = []

    def clean_batch(self, trips: TripBatch) -> pa.Table:
        kept = self.cleaner.clean_batch(trips)
        self.counter.add_pickups(kept.pickup, kept.zone)
        self.vendor_counter.add_trips(kept)
        table = tables.trips_to_table(kept)
        self.preview = self.preview or tables.format_rows(table.slice(0, PREVIEW_ROW_COUNT))
        return table
