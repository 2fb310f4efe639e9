"""Reader for a covariate's Parquet or CSV file."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from taxi_assets.core.features.covariates import Covariate, CovariateTable
from taxi_assets.core.months import Array
from taxi_assets.core.services import normalize_column_name
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers import limits, timestamps
from taxi_assets.readers.dialect import detect_dialect
from taxi_assets.readers.lookup import iter_rows
from taxi_assets.readers.values import (
    cast_to_float,
    count_decimals,
    normalize_column,
    translate_read_errors,
)

MIN_DAILY_DELAY_HOURS = 24  # a row's hour and this delay cover the longest day, of 25 hours


class _AmbiguousDatesError(InvalidFileError):
    """More than one order of the date fields is valid for every value."""


class _Columns(NamedTuple):
    """The columns that a covariate names, before conversion."""

    arrays: dict[str, pa.Array]
    format_location: Callable[[int], str]  # of a row index
    decimal_comma: bool = False

    def convert[T](self, name: str, convert: Callable[[pa.Array], T], expected: str) -> T:
        """Return the converted column, or raise an error that locates the first invalid value."""
        column = self.arrays[name]
        try:
            return convert(column)
        except pa.ArrowNotImplementedError, pa.ArrowTypeError:
            raise InvalidFileError(
                f"has {name} of type {column.type}, expected {expected}"
            ) from None
        except pa.ArrowInvalid:

            def convert_prefix(prefix: pa.Array) -> None:
                with suppress(_AmbiguousDatesError):
                    convert(prefix)

            row = timestamps.find_first_invalid(convert_prefix, column)
            value = repr(str(column[row])[:40]) if column[row].is_valid else "null"
            raise InvalidFileError(
                f"has {value} in {name} {self.format_location(row)}, expected {expected}"
            ) from None


def read_covariate(content: bytes, covariate: Covariate) -> CovariateTable:
    """Return the rows of a covariate's file.

    Raises:
        InvalidFileError: `content` is malformed, lacks a column, or has an invalid value or a
            duplicate key.
    """
    keys = [name for name in (covariate.time_column, covariate.zone_column) if name]
    with translate_read_errors():
        read = _read_parquet if content.startswith(b"PAR1") else _read_csv
        columns = read(content, [*keys, *covariate.columns])
    if not (row_count := len(columns.arrays[keys[0]])):
        raise InvalidFileError("has no rows")

    zone_ids, times = np.zeros(row_count, np.int64), np.zeros(row_count, "datetime64[s]")
    if covariate.zone_column:
        to_zone_ids = partial(_to_zone_ids, columns.decimal_comma)
        zone_ids = columns.convert(covariate.zone_column, to_zone_ids, "a zone ID")
    if covariate.time_column:
        times = _read_times(columns, covariate.time_column, covariate, zone_ids)
    order = np.lexsort((times, zone_ids))
    times, zone_ids = times[order], zone_ids[order]
    if len(repeats := np.flatnonzero((times[1:] == times[:-1]) & (zone_ids[1:] == zone_ids[:-1]))):
        first, second = map(int, order[repeats[0] : repeats[0] + 2])
        key = " and ".join(f"{name} {columns.arrays[name][first]}" for name in keys)
        hint = "" if covariate.zone_column else ", or set zone_column"
        raise InvalidFileError(
            f"has the duplicate key {key}, {columns.format_location(first)} and "
            f"{columns.format_location(second)}. Keep one row for each key{hint}"
        )
    to_values = partial(_to_values, columns.decimal_comma)
    values = {
        covariate.get_feature_name(name): columns.convert(name, to_values, "a finite number")[order]
        for name in covariate.columns
    }
    return CovariateTable(covariate, times, zone_ids, values)


def _read_parquet(content: bytes, names: list[str]) -> _Columns:
    file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    limits.enforce_limit(file.metadata.num_rows, limits.MAX_COVARIATE_ROWS, "rows")
    available = file.schema_arrow.names
    selected = {name: available[_find_column(name, available)] for name in names}
    table = file.read(list(set(selected.values())))
    arrays = {name: normalize_column(table[s].combine_chunks()) for name, s in selected.items()}
    return _Columns(arrays, lambda row: f"in row {row + 1:,}")


def _read_csv(content: bytes, names: list[str]) -> _Columns:
    dialect = detect_dialect(content, names)
    indices = {name: _find_column(name, dialect.names) for name in names}
    field_count = max(index for index, name in enumerate(dialect.names, 1) if name)
    line_numbers, rows = [], []
    for line_number, fields in iter_rows(dialect):
        if len(fields) < field_count or any(fields[field_count:]):
            raise InvalidFileError(
                f"has the wrong number of fields on line {line_number:,}: "
                f"expected {field_count}, got {len(fields)}"
            )
        line_numbers.append(line_number)
        rows.append(fields)
    arrays = {
        name: normalize_column(pa.array([row[index] for row in rows], pa.string()))
        for name, index in indices.items()
    }
    comma_count, point_count = count_decimals(",", rows), count_decimals(r"\.", rows)
    for name, column in arrays.items() if comma_count == point_count else ():
        row = pc.index(pc.match_substring_regex(column, r"^-?\d+,\d{3}$"), True).as_py()
        if row >= 0:
            raise InvalidFileError(
                f"has the ambiguous number {column[row]} in {name} on line {line_numbers[row]:,}. "
                "Save it with decimal points and no thousands separators"
            )
    return _Columns(arrays, lambda row: f"on line {line_numbers[row]:,}", comma_count > point_count)


def _find_column(name: str, available: list[str]) -> int:
    """Return the index of the column `name`. Without an exact match, compare normalized names."""
    normalized = normalize_column_name(name) or None
    matches = [index for index, other in enumerate(available) if other == name] or [
        index for index, other in enumerate(available) if normalize_column_name(other) == normalized
    ]
    if not matches:
        raise InvalidFileError(
            f"lacks the column {name}. Its columns are {', '.join(available)[:400]}"
        )
    if len(matches) > 1:
        raise InvalidFileError(f"has more than one column named {name}")
    return matches[0]


def _to_values(decimal_comma: bool, column: pa.Array) -> Array:
    if pa.types.is_string(column.type):
        for word, digit in (("true", "1"), ("false", "0")):
            column = pc.replace_substring_regex(column, f"(?i)^{word}$", digit)
    floats = cast_to_float(decimal_comma, column).cast(pa.float32(), safe=False)
    if pc.is_inf(floats).true_count:
        raise pa.ArrowInvalid
    values: Array = floats.to_numpy(zero_copy_only=False)
    return values


def _to_zone_ids(decimal_comma: bool, column: pa.Array) -> Array:
    ids: Array = cast_to_float(decimal_comma, column).cast(pa.int64()).fill_null(-1).to_numpy()
    if ((ids < 0) | (ids > limits.MAX_ZONE_ID)).any():
        raise pa.ArrowInvalid
    return ids


def _read_times(columns: _Columns, name: str, covariate: Covariate, zone_ids: Array) -> Array:
    """Return the time column as UTC instants."""
    column = columns.arrays[name]
    times, has_offset = columns.convert(name, _parse_times, "a time such as 2024-01-31 14:00")
    is_daily = pa.types.is_date(column.type) or (
        pa.types.is_string(column.type)
        and not pc.match_substring_regex(column, r":|\dT\d").true_count
    )
    if is_daily and covariate.kind == "past" and covariate.delay_hours < MIN_DAILY_DELAY_HOURS:
        raise InvalidFileError(
            f"has dates in {name}, so a row would be read before its day ends. Set delay_hours to "
            f'at least {MIN_DAILY_DELAY_HOURS}, or kind = "known_future" if it is known in advance'
        )

    # A time that a clock change skips becomes the last second before the change.
    earliest, latest = (
        pc.assume_timezone(times, covariate.timezone, ambiguous=choice, nonexistent="earliest")
        .cast(pa.timestamp("s"))
        .to_numpy()
        for choice in ("earliest", "latest")
    )
    instants = np.where(has_offset, times, earliest)
    occurrences: dict[tuple[int, np.datetime64], list[int]] = {}
    for row in np.flatnonzero((earliest != latest) & ~has_offset).tolist():
        occurrences.setdefault((zone_ids[row], times[row]), []).append(row)
    # A time that a clock change repeats may have two rows, in the order of the file. A single row
    # may describe both occurrences, so a past covariate cannot read it before the second has ended.
    for rows in occurrences.values():
        if len(rows) > 1 or covariate.kind == "past":
            second = rows[-1] if times[0] <= times[-1] else rows[0]
            instants[second] = latest[second]
    return instants


def _parse_times(column: pa.Array) -> tuple[Array, Array]:
    """Return `datetime64[s]` values, and a mask of those that had an offset and are now UTC."""
    if column.null_count:
        raise pa.ArrowInvalid
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        times = column.cast(pa.timestamp("s"), safe=False).to_numpy()
        return times, np.full(len(times), bool(getattr(column.type, "tz", None)))
    if not pa.types.is_string(column.type):
        raise pa.ArrowTypeError
    encoded = column.dictionary_encode()  # parse each distinct value once
    parsed, indices = _parse_text(encoded.dictionary.to_pylist()), encoded.indices.to_numpy()
    naive = [
        (time.astimezone(UTC) if time.tzinfo else time).replace(tzinfo=None) for time in parsed
    ]
    has_offset = np.array([time.tzinfo is not None for time in parsed])
    return np.array(naive, "datetime64[s]")[indices], has_offset[indices]


def _parse_text(values: list[str]) -> list[datetime]:
    """Parse ISO 8601, or else the one order of date fields that is valid for all of `values`."""
    with suppress(ValueError):
        return [datetime.fromisoformat(re.sub(r" ?UTC$", "Z", value)) for value in values]
    values = [value if ":" in value else f"{value} 0:00" for value in values]
    text = pa.array([re.sub(r"^([^:]*:\d\d)(?!:)", r"\1:00", value) for value in values])
    results = []
    for formats in timestamps.DATE_FORMATS.values():
        with suppress(pa.ArrowInvalid):
            results.append(timestamps.parse_formats(formats, text).to_pylist())
    if not results:
        raise pa.ArrowInvalid
    if any(result != results[0] for result in results):
        raise _AmbiguousDatesError(
            f"has dates such as {values[0]!r}, whose day and month could be in either order. "
            "Save them as YYYY-MM-DD"
        )
    times: list[datetime] = results[0]
    return times
