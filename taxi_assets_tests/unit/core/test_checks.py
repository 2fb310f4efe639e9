"""Each data quality check, on valid and on defective data."""

import numpy as np
import pyarrow as pa
import pytest

from taxi_assets.core import tables
from taxi_assets.core.checks import quality
from taxi_assets.core.checks.inputs import FoldData, GridData, TripData
from taxi_assets.core.grid import PickupCounter
from taxi_assets.core.splits import Extent
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.core.zones import DEFAULT_ZONES, Zones

ZONES = Zones(DEFAULT_ZONES[:3])


def create_trip_data(raw_row_count, kept_row_count, drop_counts):
    raw = TableStatistics(raw_row_count, source_file="trips.parquet")
    return TripData(raw, TableStatistics(kept_row_count, drop_counts=drop_counts), {}, None)


def replace_counts(table, transform):
    counts = transform(table["pickup_count"].to_pylist())
    return table.set_column(2, "pickup_count", pa.array(counts, pa.int32()))


@pytest.mark.parametrize(
    ("modify_table", "level"),
    [
        (lambda table: table, "pass"),
        (lambda table: table.slice(1), "fail"),
        (lambda table: table.slice(0, len(table) - 1), "fail"),
        (lambda table: pa.concat_tables([table, table.slice(len(table) - 1)]), "fail"),
        (lambda table: table.take([1, 0, *range(2, len(table))]), "fail"),
        (lambda table: table.take([0, 0, *range(2, len(table))]), "fail"),
        (lambda table: replace_counts(table, lambda c: [c[0] + 1, *c[1:]]), "fail"),
        (lambda table: replace_counts(table, lambda c: [c[0] + 1, c[1] - 1, *c[2:]]), "fail"),
        (lambda table: replace_counts(table, lambda c: [None, *c[1:]]), "fail"),
        (lambda table: replace_counts(table, lambda c: [count or 0 for count in c]), "fail"),
    ],
)
def test_grid_complete_fails_on_incorrect_cell(modify_table, level):
    counter = PickupCounter("2024-03", ZONES)
    # The hour that daylight saving time skips gets trips too.
    counter.counts[:] = np.random.default_rng(0).poisson(9, counter.counts.shape)
    table = modify_table(tables.grid_to_table(counter.to_grid(), ZONES))
    result = quality.check_grid_complete(
        GridData(table, TableStatistics(len(table)), counter, counter.counts.sum())
    )
    assert result.level == level


def test_grid_complete_fails_on_uncounted_trip():
    counter = PickupCounter("2024-01", ZONES)
    table = tables.grid_to_table(counter.to_grid(), ZONES)
    result = quality.check_grid_complete(GridData(table, TableStatistics(len(table)), counter, 1))
    assert (result.level, result.value) == ("fail", 1)


@pytest.mark.parametrize(("kept_row_count", "level"), [(97, "pass"), (96, "fail"), (98, "fail")])
def test_rows_accounted_fails_on_lost_or_duplicated_row(kept_row_count, level):
    data = create_trip_data(100, kept_row_count, {"reversal": 1, "unknown_zone": 2})
    assert quality.check_rows_accounted(data).level == level


@pytest.mark.parametrize(
    ("kept_row_count", "level"), [(90, "pass"), (89, "warn"), (50, "warn"), (49, "fail")]
)
def test_kept_share_warns_under_90_percent_and_fails_under_50(kept_row_count, level):
    data = create_trip_data(100, kept_row_count, {"reversal": 100 - kept_row_count})
    assert quality.check_kept_share(data).level == level


def create_extents(first_day, last_day, null_count=0):
    return {
        "2024-01": Extent(9, f"2024-01-{first_day} 00:00", f"2024-01-{last_day} 23:00", null_count)
    }


@pytest.mark.parametrize(
    ("overrides", "horizon", "level"),
    [
        ({}, 1, "pass"),
        ({"val": {"2024-01": Extent()}}, 1, "pass"),
        ({}, 2, "fail"),
        ({"val": create_extents(19, 24)}, 1, "fail"),
        ({"val": create_extents(25, 31), "test": create_extents(20, 24)}, 1, "fail"),
        ({"test": create_extents(25, 31, null_count=1)}, 1, "fail"),
        (
            {"train": create_extents(10, 19) | {"2023-12": create_extents(10, 19)["2024-01"]}},
            1,
            "fail",
        ),
    ],
)
def test_splits_ordered_fails_on_overlap_misordering_or_null(overrides, horizon, level):
    extents = {
        "train": create_extents(10, 19),
        "val": create_extents(20, 24),
        "test": create_extents(25, 31),
    } | overrides
    assert quality.check_splits_ordered(FoldData(extents, horizon, {})).level == level


@pytest.mark.parametrize(("test_row_count", "level"), [(252, "pass"), (251, "warn")])
def test_splits_filled_warns_when_over_half_of_rows_are_dropped(test_row_count, level):
    extents = {"val": {"2024-01": Extent(5 * 24 * 3)}, "test": {"2024-01": Extent(test_row_count)}}
    data = FoldData(extents, 1, {"val": 5 * 24 * 3, "test": 7 * 24 * 3})
    assert quality.check_splits_filled(data).level == level
