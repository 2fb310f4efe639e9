"""The cleaning rules. A dropped trip is attributed to the first rule that it violates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from taxi_assets.core import months
from taxi_assets.core.months import Array
from taxi_assets.core.zones import Zones

NULL_TIME = np.iinfo(np.int64).min
MICROSECONDS_PER_MINUTE = 60_000_000
MICROSECONDS_PER_HOUR = 3_600_000_000
DUPLICATE_ROW = "duplicate_row"


@dataclass(frozen=True)
class TripBatch:
    """A batch of trips, with one array per field. Times are wall-clock microseconds.

    Null is `NULL_TIME` in a time, NaN in a distance or fare, and 0 in a code.
    """

    pickup: Array
    dropoff: Array
    zone: Array
    distance: Array
    # Only yellow and green files have these fields. They are null for other services.
    vendor: Array | int = 0
    fare: Array | float = np.nan
    payment: Array | int = 0
    licensee: Array | int = 0  # only fhvhv files have it: 3 for HV0003
    is_duplicate: Array | bool = False  # whether the row equals an earlier one in every raw column
    raw_columns: Mapping[str, Array] = field(default_factory=dict)  # those that the rules declare

    def __len__(self) -> int:
        return len(self.pickup)

    def format_rows(self, rows: Iterable[int]) -> list[dict[str, str]]:
        """Return the trips at the indices `rows` as strings, for previews and check results."""

        def format_time(microseconds: np.int64) -> str:
            time = microseconds.view("datetime64[us]").astype("datetime64[s]")
            return "null" if microseconds == NULL_TIME else str(time).replace("T", " ")

        return [
            {
                "pickup": format_time(self.pickup[row]),
                "dropoff": format_time(self.dropoff[row]),
                "zone": str(self.zone[row]),
                "miles": str(self.distance[row]),
            }
            for row in rows
        ]


@dataclass(frozen=True)
class CleaningRule:
    """A row filter, whose `reason` is recorded for the trips that fail `is_valid`."""

    reason: str
    description: str  # the condition under which a trip is kept
    is_valid: Callable[[TripBatch, str, Zones], Array | bool]
    columns: tuple[str, ...] = ()  # the raw columns that `is_valid` reads from `raw_columns`


def to_microseconds(hour: np.datetime64) -> int:
    """Return `hour` as microseconds since the epoch."""
    return int(hour.astype("datetime64[us]").astype(np.int64))


def _is_in_range(times: Array, start: np.datetime64, end: np.datetime64) -> Array:
    return (times >= to_microseconds(start)) & (times < to_microseconds(end))


def _is_first_occurrence(trips: TripBatch, month: str, zones: Zones) -> Array | bool:
    return ~trips.is_duplicate if isinstance(trips.is_duplicate, np.ndarray) else True


def _is_in_month(trips: TripBatch, month: str, zones: Zones) -> Array:
    return _is_in_range(trips.pickup, months.get_start_hour(month), months.get_end_hour(month))


def _has_known_zone(trips: TripBatch, month: str, zones: Zones) -> Array:
    return zones.get_indices(trips.zone) >= 0


def _has_valid_duration(trips: TripBatch, month: str, zones: Zones) -> Array:
    # Vendors 6 and 7 report invalid dropoff times for real trips.
    valid: Array = (trips.dropoff > trips.pickup) | (trips.vendor == 6) | (trips.vendor == 7)
    if (repeated_index := months.get_clock_changes(month).get("repeated")) is not None:
        bounds = months.list_hours(month)[repeated_index : repeated_index + 2]
        in_hour = _is_in_range(trips.pickup, *bounds) & _is_in_range(trips.dropoff, *bounds)
        valid |= in_hour & (trips.dropoff < trips.pickup)
    valid &= trips.dropoff != NULL_TIME
    return valid


def _has_valid_distance(trips: TripBatch, month: str, zones: Zones) -> Array:
    return trips.distance >= 0


def _is_not_reversal(trips: TripBatch, month: str, zones: Zones) -> Array:
    # A negative fare with payment type 0 (Flex Fare) is a real trip: it reverses no other row.
    return np.asarray(np.logical_not(trips.fare < 0) | (trips.payment == 0))


CLEANING_RULES = (
    CleaningRule(
        DUPLICATE_ROW,
        "No earlier row of the file is equal in every column.",
        _is_first_occurrence,
    ),
    CleaningRule("outside_month", "The pickup time is in the file's month.", _is_in_month),
    CleaningRule("unknown_zone", "The lookup has a borough for the pickup zone.", _has_known_zone),
    CleaningRule(
        "bad_duration",
        "The dropoff is after the pickup, or the vendor is 6 or 7, or the dropoff precedes the "
        "pickup and both are in the hour that repeats when daylight saving time ends.",
        _has_valid_duration,
    ),
    CleaningRule("negative_distance", "The distance is at least 0.", _has_valid_distance),
    CleaningRule(
        "reversal",
        "The trip is not a refund (a negative fare with a payment type other than 0 or null).",
        _is_not_reversal,
    ),
)


class TripCleaner:
    """Applies `rules` to one month's batches, and counts the drops by reason."""

    def __init__(
        self, month: str, zones: Zones, rules: Sequence[CleaningRule] = CLEANING_RULES
    ) -> None:
        self.month, self.zones, self.rules = month, zones, rules
        self.drop_counts = {rule.reason: 0 for rule in rules}
        self.drop_examples: dict[str, list[dict[str, str]]] = {}  # first dropped rows by reason

    def find_violated_rules(self, trips: TripBatch) -> Array:
        """Return the index in `rules` of the first that each trip violates, or -1 if it is kept."""
        indices = np.full(len(trips), -1, np.int16)
        for index, rule in enumerate(self.rules):
            is_invalid = np.logical_not(rule.is_valid(trips, self.month, self.zones))
            indices[(indices < 0) & is_invalid] = index
        return indices

    def clean_batch(self, trips: TripBatch) -> TripBatch:
        """Return the valid trips, with only the fields that are stored or counted."""
        valid, valid_count = np.ones(len(trips), bool), len(trips)
        for rule in self.rules:
            if (is_valid := rule.is_valid(trips, self.month, self.zones)) is True:
                continue
            passed = valid & is_valid
            drop_count = valid_count - int(np.count_nonzero(passed))
            if drop_count and rule.reason not in self.drop_examples:
                self.drop_examples[rule.reason] = trips.format_rows(
                    np.flatnonzero(valid != passed)[:5]
                )
            self.drop_counts[rule.reason] += drop_count
            valid, valid_count = passed, valid_count - drop_count
        rows = np.flatnonzero(valid)
        # The indices are valid, and mode="clip" is faster than the default bounds check.
        columns: dict[str, Any] = {
            name: column.take(rows, mode="clip")
            for name in ("pickup", "dropoff", "zone", "distance", "vendor", "licensee")
            if isinstance(column := getattr(trips, name), np.ndarray)
        }
        return TripBatch(**columns)
