"""The statistics stored for each table, which describe it without a read of its files."""

from msgspec import Struct, field

from taxi_assets.core.cleaning import DUPLICATE_ROW
from taxi_assets.core.outages import Outage
from taxi_assets.core.splits import Extent


class TableStatistics(Struct, frozen=True, omit_defaults=True):
    row_count: int = field(name="rows")
    preview: list[dict[str, str]] = []

    # raw_trips
    source_file: str = ""
    column_types: dict[str, str] = {}
    time_note: str = field(default="", name="time_reading")  # how ambiguous times were parsed

    # clean_trips
    drop_counts: dict[str, int] = field(default={}, name="dropped")
    # The grid needs these, and the clean table does not hold them.
    vendor_pickups: dict[str, list[int]] = {}  # by vendor name and hour index
    uncountable_hours: list[int] = []  # absent or ambiguous in the file's time zone

    # hourly_grid
    hourly_pickups: list[int] = []  # citywide; 0 in skipped and missing hours
    unobserved_hours: dict[int, str] = field(default={}, name="unobserved")  # status by hour index
    zone_pickups: dict[int, int] = {}
    outages: list[Outage] = []  # the causes of the missing hours
    minor_absences: list[Outage] = []  # of small vendors and boroughs; the hours stay observed

    # features and splits
    months_read: list[str] = []
    extents: dict[str, Extent] = {}  # of each split, or of the null-free rows of features
    baseline_errors: dict[str, float] = field(default={}, name="val_errors")  # MAE on val

    def get_distinct_drop_counts(self) -> dict[str, int]:
        """Return `drop_counts` without the duplicate rows."""
        return {name: count for name, count in self.drop_counts.items() if name != DUPLICATE_ROW}
