"""The taxi zones, which form the column axis of every count matrix."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from taxi_assets.core.months import Array


class Zone(NamedTuple):
    """A row of the zone lookup."""

    id: int
    name: str = ""
    borough: str = ""


DEFAULT_ZONES = [Zone(zone_id) for zone_id in range(1, 264)]
MAX_LISTED_RANGES = 20


def format_zone_ids(zone_ids: Iterable[int]) -> str:
    """Format IDs as text such as "57, 104, 105 and 201 to 263"."""
    ids = np.array(sorted(zone_ids))
    items: list[str] = []
    for run in np.split(ids, np.flatnonzero(np.diff(ids) != 1) + 1):
        items += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    if len(items) > MAX_LISTED_RANGES:
        items[MAX_LISTED_RANGES:] = ["others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


class Zones:
    """A set of zones, sorted by ID."""

    def __init__(self, zones: Iterable[Zone]) -> None:
        self.records = sorted(zones)
        self.ids = np.array([zone.id for zone in self.records], np.int32)
        # IDs start at 1, so both ends are -1, and clipping maps out-of-range IDs to -1.
        self._index_by_id = np.full(self.ids[-1] + 2, -1, np.int32)
        self._index_by_id[self.ids] = np.arange(len(self.ids))

    def __len__(self) -> int:
        return len(self.records)

    def get_indices(self, ids: Array) -> Array:
        """Return the matrix column index of each of `ids`, or -1 for an unknown ID."""
        return self._index_by_id.take(ids, mode="clip")

    def format_zone(self, zone_id: int) -> str:
        """Format a zone as "name (ID)", or as "zone ID" if it has no name."""
        name = next((zone.name for zone in self.records if zone.id == zone_id), "")
        return f"{name} ({zone_id})" if name else f"zone {zone_id}"
