"""Selection of the timestamp parser whose result best matches the file's month."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from taxi_assets.core import months
from taxi_assets.core.clock import MARGIN_HOURS, count_hourly_pickups
from taxi_assets.core.months import Array
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers.timestamps import TimestampParser, find_first_invalid

NIGHT_HOURS = slice(2, 6)  # the hours of lowest demand
EARLY_STOP_PICKUPS = 1_000  # stop when one parser has twice the runner-up's count plus this


def select_parser(
    parsers: list[TimestampParser], pickups: Iterable[pa.Array], month: str
) -> TimestampParser:
    """Return the parser that puts the most `pickups` inside `month`.

    If the difference is not significant, prefer the parser with clearly the fewest night pickups.

    Raises:
        InvalidFileError: Two parsers tie.
    """
    if len(parsers) == 1:
        return parsers[0]
    hourly = _count_hourly_pickups(parsers, pickups, month)
    in_month = hourly[:, MARGIN_HOURS:-MARGIN_HOURS]
    inside_counts = in_month.sum(axis=1)
    outside_counts = hourly.sum(axis=1) - inside_counts
    night_counts = in_month.reshape(len(parsers), -1, 24)[:, :, NIGHT_HOURS].sum(axis=(1, 2))

    best = int(inside_counts.argmax())
    # Real files contain a few trips of adjacent months, so a small difference may be noise.
    noise = 3 * np.sqrt(outside_counts + outside_counts[best])
    near_best = inside_counts[best] - inside_counts <= noise
    quietest = int(np.where(near_best, night_counts, np.inf).argmin())
    alternatives = near_best & (hourly != hourly[quietest]).any(axis=1)
    tied = (inside_counts == inside_counts[best]) & (hourly != hourly[best]).any(axis=1)
    if alternatives.any() and (night_counts[alternatives] > 2 * night_counts[quietest] + 10).all():
        best = quietest
    elif inside_counts[best] and tied.any():
        raise InvalidFileError(
            f"has ambiguous times: two time zones or date orders match {month} equally well. "
            "Save them as New York times without a time zone: YYYY-MM-DD HH:MM:SS"
        )
    return parsers[best]


def _count_hourly_pickups(
    parsers: list[TimestampParser], pickups: Iterable[pa.Array], month: str
) -> Array:
    """Return pickup counts as a matrix of parsers by hours, including both margins."""
    hourly = np.zeros((len(parsers), len(months.list_hours(month)) + 2 * MARGIN_HOURS), int)
    for values in pickups:
        for counts, parser in zip(hourly, parsers, strict=True):
            counts += count_hourly_pickups(
                _parse_valid_prefix(parser, values).view(np.int64), month
            )
        *_, second_largest, largest = np.sort(hourly.sum(axis=1))
        if largest > 2 * second_largest + EARLY_STOP_PICKUPS:
            break
    return hourly


def _parse_valid_prefix(parser: TimestampParser, values: pa.Array) -> Array:
    """Parse `values` up to the first invalid one, which is reported if `parser` is selected."""
    try:
        times: Array = parser.parse(values).drop_null().to_numpy()
    except pa.ArrowInvalid:
        prefix = values[: find_first_invalid(parser.parse, values)]
        return _parse_valid_prefix(parser, prefix) if len(prefix) else np.empty(0, "datetime64[us]")
    return times
