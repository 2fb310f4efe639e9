"""One month's pickup counts as a matrix of hours by zones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from taxi_assets.core import months
from taxi_assets.core.cleaning import MICROSECONDS_PER_MINUTE, to_microseconds
from taxi_assets.core.months import Array
from taxi_assets.core.outages import Outage, detect_outages, find_runs
from taxi_assets.core.zones import Zones

TIME_ZONE_CAUSE = "time zone"  # of the hours that a file in another time zone cannot count


class HourStatus(IntEnum):
    """The state of an hour. Member names are the stored values of `hour_status`."""

    observed = 0
    skipped = 1
    repeated = 2
    missing = 3


@dataclass(frozen=True)
class Grid:
    """The pickup counts of one month, and the status of each hour."""

    month: str
    counts: Array  # hours by zones; NaN in skipped and missing hours
    status: Array  # one HourStatus per hour
    # A stored table has neither of these; its statistics have both.
    outages: Sequence[Outage] = ()  # the causes of the missing hours
    minor_absences: Sequence[Outage] = ()  # of small vendors and boroughs; still observed

    def get_observed_counts(self) -> Array:
        """Return the counts valid as labels and history: NaN unless the hour is observed."""
        return np.where((self.status == HourStatus.observed)[:, None], self.counts, np.nan)


class PickupCounter:
    """Accumulates pickup counts over batches, for every hour of `month` and every zone."""

    def __init__(self, month: str, zones: Zones) -> None:
        self.month, self.zones = month, zones
        self.counts = np.zeros((len(months.list_hours(month)), len(zones)), np.int64)
        self._minute_counts = np.zeros((len(self.counts), 60), np.int64)  # citywide

    def add_pickups(self, pickup: Array, zone: Array) -> None:
        """Count cleaned trips, given their pickup times in microseconds and zone IDs."""
        cell_indices = pickup - to_microseconds(months.get_start_hour(self.month))
        cell_indices //= MICROSECONDS_PER_MINUTE
        np.add.at(self._minute_counts.reshape(-1), cell_indices, 1)
        cell_indices //= 60
        cell_indices *= len(self.zones)
        cell_indices += self.zones.get_indices(zone)
        np.add.at(self.counts.reshape(-1), cell_indices, 1)

    def to_grid(
        self,
        vendor_pickups: Mapping[str, Sequence[int]] | None = None,
        uncountable_hours: Sequence[int] = (),
        accept_vendor_departure: bool = False,
    ) -> Grid:
        """Return the counts as a grid, with clock changes and outages marked.

        Args:
            vendor_pickups: The same trips, by vendor name and hour.
            uncountable_hours: Indices of the hours that are missing because of the time zone.
            accept_vendor_departure: Keep a vendor's absence observed if it lasts to the end.
        """
        status = np.full(len(self.counts), HourStatus.observed, np.int8)
        status[list(uncountable_hours)] = HourStatus.missing
        for name, hour_index in months.get_clock_changes(self.month).items():
            status[hour_index] = HourStatus[name]
        outages = [Outage(*run, TIME_ZONE_CAUSE) for run in find_runs(status == HourStatus.missing)]

        is_counted = np.isin(status, (HourStatus.observed, HourStatus.repeated))
        boroughs = np.array([zone.borough for zone in self.zones.records])
        report = detect_outages(
            np.where(is_counted, self.counts.sum(axis=1), np.nan),
            {name: is_counted * np.array(row) for name, row in (vendor_pickups or {}).items()},
            {
                name: is_counted * self.counts[:, boroughs == name].sum(axis=1)
                for name in set(boroughs.tolist()) - {""}
            },
            minute_counts=self._minute_counts,
            accept_vendor_departure=accept_vendor_departure,
        )
        status[report.missing] = HourStatus.missing
        counts = self.counts.astype(np.float32)
        counts[np.isin(status, (HourStatus.skipped, HourStatus.missing))] = np.nan
        outages = sorted(outages + report.outages, key=lambda outage: outage.start)
        return Grid(self.month, counts, status, outages, report.warnings)
