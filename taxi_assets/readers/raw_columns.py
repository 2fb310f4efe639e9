"""Conversion of any raw column to a NumPy array whose type does not depend on the file's format."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taxi_assets.core.months import TIME_ZONE, Array
from taxi_assets.readers.values import cast_to_float

NUMBER_PATTERN = r"^[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?$"
TIME_PATTERN = r"\d\d?:\d\d:\d\d"


class RawColumnConverter:
    """Converts the batches of one normalized column.

    Numbers become float64 with NaN, times `datetime64[us]` in New York with NaT, and anything else
    objects with None. A text column has the kind of most values in its first batch that has any.

    Args:
        decimal_comma: Whether the file's decimal separator is a comma.
        parse_times: The file's timestamp parser.
        is_aware: Whether the file's pickup times are timestamps with a time zone.
    """

    def __init__(
        self, decimal_comma: bool, parse_times: Callable[[pa.Array], pa.Array], is_aware: bool
    ) -> None:
        self._decimal_comma, self._parse_times = decimal_comma, parse_times
        self._is_aware = is_aware
        self._kind: Literal["number", "time", "object"] | None = None

    def __call__(self, column: pa.Array) -> Array:
        """Raises `ArrowInvalid` for a value that is not of the column's kind."""
        self._kind = self._kind or _infer_kind(column)
        if self._kind == "time":
            if getattr(column.type, "tz", None) and not self._is_aware:
                column = pc.local_timestamp(column.cast(pa.timestamp("us", TIME_ZONE), safe=False))
            else:
                column = self._parse_times(column)
        elif self._kind != "object":
            column = cast_to_float(self._decimal_comma, column)
        values: Array = np.asarray(column.to_numpy(zero_copy_only=False))
        return values


def _infer_kind(column: pa.Array) -> Literal["number", "time", "object"] | None:
    """Return None if `column` has neither a type nor a value that shows its kind."""
    if pa.types.is_timestamp(column.type):
        return "time"
    if not pa.types.is_string(column.type):
        is_numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        is_number = any(test(column.type) for test in (*is_numeric, pa.types.is_boolean))
        return None if pa.types.is_null(column.type) else "number" if is_number else "object"
    if not (value_count := len(column) - column.null_count):
        return None
    if 2 * pc.match_substring_regex(column, NUMBER_PATTERN).true_count >= value_count:
        return "number"
    is_time = 2 * pc.match_substring_regex(column, TIME_PATTERN).true_count >= value_count
    return "time" if is_time else "object"
