"""The boundaries of a fold's train, val and test splits."""

from typing import NamedTuple

import numpy as np

from taxi_assets.core import months
from taxi_assets.core.months import HOUR

TRAIN, VAL, TEST = SPLIT_NAMES = ("train", "val", "test")


class HourRange(NamedTuple):
    """The half-open interval [start, stop) of label hours."""

    start: np.datetime64
    stop: np.datetime64


class Extent(NamedTuple):
    """The size and `pickup_hour` range of a set of rows. Without rows, the hours are empty."""

    row_count: int = 0
    first_hour: str = ""
    last_hour: str = ""
    null_count: int = 0


def get_split_ranges(
    first_month: str, month: str, val_days: int, test_days: int, horizon: int
) -> dict[str, HourRange]:
    """Return the label hours of each split of the fold from `first_month` to `month`."""
    end = months.get_end_hour(month)
    test_start = end - 24 * test_days * HOUR
    val_start = test_start - 24 * val_days * HOUR
    # Exclude the labels that are not yet known when the next split's first forecast is made.
    gap = (horizon - 1) * HOUR
    return {
        TRAIN: HourRange(months.get_start_hour(first_month), val_start - gap),
        VAL: HourRange(val_start, test_start - gap),
        TEST: HourRange(test_start, end),
    }


def merge_extents(extents: list[Extent]) -> Extent:
    """Return the extent of the concatenation of the rows that `extents` describe."""
    non_empty = [extent for extent in extents if extent.row_count]
    return Extent(
        sum(extent.row_count for extent in non_empty),
        min((extent.first_hour for extent in non_empty), default=""),
        max((extent.last_hour for extent in non_empty), default=""),
        sum(extent.null_count for extent in non_empty),
    )
