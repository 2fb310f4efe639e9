"""The data that each stage's checks receive, whether it was just built or read from the root."""

from dataclasses import dataclass

import pyarrow as pa

from taxi_assets.core.features.feature_set import FeatureSet
from taxi_assets.core.grid import PickupCounter
from taxi_assets.core.months import Array
from taxi_assets.core.splits import Extent
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.core.zones import Zones


@dataclass(frozen=True)
class TripData:
    """For raw_trips and clean_trips, which come from one scan of the raw file."""

    raw: TableStatistics
    clean: TableStatistics
    drop_examples: dict[str, list[dict[str, str]]]  # by drop reason
    counter: PickupCounter | None  # None when only the manifest's statistics are available


@dataclass(frozen=True)
class GridData:
    table: pa.Table
    statistics: TableStatistics
    counter: PickupCounter  # the clean trips by hour and zone, unobserved hours included
    clean_row_count: int


@dataclass(frozen=True)
class FeatureData:
    table: pa.Table
    month: str
    feature_set: FeatureSet
    counts: Array  # from `FeatureSet.gather_counts`
    zones: Zones
    previous_counts: Array | None = None  # the previous month's observed counts, if it is built
    is_step_accepted: bool = False


@dataclass(frozen=True)
class FoldData:
    extents: dict[str, dict[str, Extent]]  # of each file, by split and then by month
    horizon: int
    expected_row_counts: dict[str, int]  # of val and test, if no row were dropped
