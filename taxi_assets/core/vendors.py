"""Hourly pickup counts by vendor, which outage detection needs and `clean_trips` omits."""

import numpy as np

from taxi_assets.core import months
from taxi_assets.core.cleaning import MICROSECONDS_PER_HOUR, TripBatch, to_microseconds

MAX_VENDOR_ID = 30  # TLC has assigned 1 to 7; a null or larger ID belongs to no vendor


class VendorCounter:
    """Accumulates counts by `VendorID`, or for fhvhv by the licensee (HV0003 is Uber)."""

    def __init__(self, month: str) -> None:
        self._start = to_microseconds(months.get_start_hour(month))
        self._counts = np.zeros((len(months.list_hours(month)), MAX_VENDOR_ID + 2), np.int64)
        self._name_format = "vendor {}"

    def add_trips(self, trips: TripBatch) -> None:
        """Count cleaned trips."""
        vendor_ids = trips.vendor
        if isinstance(trips.licensee, np.ndarray):
            vendor_ids, self._name_format = trips.licensee, "vendor HV{:04}"
        cell_indices = trips.pickup - self._start
        cell_indices //= MICROSECONDS_PER_HOUR
        cell_indices *= self._counts.shape[1]
        cell_indices += np.clip(vendor_ids, 0, MAX_VENDOR_ID + 1)
        np.add.at(self._counts.reshape(-1), cell_indices, 1)

    def get_hourly_pickups(self) -> dict[str, list[int]]:
        """Return the pickups in each hour, by the name of each vendor that has any."""
        return {
            self._name_format.format(vendor_id): self._counts[:, vendor_id].tolist()
            for vendor_id in range(1, MAX_VENDOR_ID + 1)
            if self._counts[:, vendor_id].any()
        }
