"""Parsers that convert a timestamp or text column to New York wall-clock times."""

import re
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from taxi_assets.core.months import TIME_ZONE
from taxi_assets.errors import InvalidFileError

NAIVE_TIMESTAMP = pa.timestamp("us")
UTC_TIMESTAMP = pa.timestamp("us", "UTC")
CONVERTED_NOTE = (
    "Its times carry a zone and are true instants, so they were converted to New York time."
)
IGNORED_NOTE = "Its times carry a zone but are New York wall-clock times, so the zone was ignored."
SOURCE_TIMEZONE_NOTE = "Its times carry a zone, and were read as times in source_timezone."

ISO_PATTERN = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?"
OFFSET_PATTERN = r"\s*(Z|UTC|[+-]\d\d(:?\d\d)?)$"
DATE_TIME_PATTERN = (
    r"(?i)^(?P<date>.+?)[, T]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)"
    r"(?:[.,]\d+)?\pZ*(?P<meridiem>[AP]M|)$"
)
DATE_FORMATS = {
    "month first": ("%m %d %Y", "%m %d %y", "%b %d %Y", "%B %d %Y"),
    "day first": ("%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%d %B %Y"),
    "year first": ("%Y %m %d", "%y %m %d", "%Y %b %d"),
}


@dataclass(frozen=True)
class TimestampParser:
    """One interpretation of a time column: its time zone or the order of its date fields."""

    note: str  # stored in the manifest and shown by `status`; empty if unambiguous
    parse: Callable[[pa.Array], pa.Array]  # raises ArrowInvalid on an invalid value
    time_zone: str = TIME_ZONE  # from which `parse` converts; UTC for instants


def list_candidate_parsers(sample: pa.Array, source_timezone: str | None) -> list[TimestampParser]:
    """Return the parsers that may apply to a column that starts with `sample`.

    Wall-clock times are in `source_timezone`, or in New York if it is None.

    Raises:
        InvalidFileError: The column is neither timestamps nor text.
    """
    parsers = _list_new_york_parsers(sample)
    if source_timezone is None or source_timezone == TIME_ZONE:
        return parsers
    return [
        _add_conversion(parser, source_timezone) if parser.time_zone == TIME_ZONE else parser
        for parser in parsers
    ]


def _add_conversion(parser: TimestampParser, time_zone: str) -> TimestampParser:
    def parse(values: pa.Array) -> pa.Array:
        times = parser.parse(values)
        instants = pc.assume_timezone(times, time_zone, ambiguous="earliest", nonexistent="latest")
        return _localize(TIME_ZONE, instants)

    note = SOURCE_TIMEZONE_NOTE if parser.note == IGNORED_NOTE else parser.note
    return TimestampParser(note, parse, time_zone)


def _list_new_york_parsers(sample: pa.Array) -> list[TimestampParser]:
    if pa.types.is_timestamp(sample.type) and sample.type.tz:
        wall_clock_zones = [zone for zone in ("UTC", sample.type.tz) if zone != TIME_ZONE]
        return [
            *(
                TimestampParser(IGNORED_NOTE, partial(_localize, zone))
                for zone in dict.fromkeys(wall_clock_zones)
            ),
            TimestampParser(CONVERTED_NOTE, partial(_localize, TIME_ZONE), "UTC"),
        ]
    if pa.types.is_timestamp(sample.type) or pa.types.is_null(sample.type):
        return [TimestampParser("", lambda times: times.cast(NAIVE_TIMESTAMP, safe=False))]
    if not pa.types.is_string(sample.type):
        raise InvalidFileError(f"has times of type {sample.type}, expected timestamps or text")

    def count_matches(pattern: str) -> int:
        return int(pc.match_substring_regex(sample, pattern).true_count)

    if count_matches(ISO_PATTERN + OFFSET_PATTERN) > count_matches(DATE_TIME_PATTERN):
        return [
            TimestampParser(CONVERTED_NOTE, _parse_with_offset, "UTC"),
            TimestampParser(IGNORED_NOTE, _parse_ignoring_offset),
        ]
    if count_matches(ISO_PATTERN + "$") == count_matches(DATE_TIME_PATTERN):
        return [TimestampParser("", _parse_iso)]
    return [
        TimestampParser(f"Its dates were read with the {order}.", partial(parse_formats, formats))
        for order, formats in DATE_FORMATS.items()
    ]


def find_first_invalid(parse: Callable[[pa.Array], object], values: pa.Array) -> int:
    """Return the index of the first of `values` for which `parse` raises `ArrowInvalid`."""

    def is_prefix_invalid(last_index: int) -> bool:
        try:
            parse(values[: last_index + 1])
        except pa.ArrowInvalid:
            return True
        return False

    return bisect_left(range(len(values)), True, key=is_prefix_invalid)


def lacks_seconds(value: str) -> bool:
    """Return whether `value` is a date and a time with hours and minutes only."""
    return bool(re.match(r"[^:]+[ T]\d\d?:\d\d(?![:\d])", value))


def _localize(zone: str, instants: pa.Array) -> pa.Array:
    return pc.local_timestamp(instants.cast(pa.timestamp("us", zone), safe=False))


def _parse_with_offset(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.replace_substring_regex(text, OFFSET_PATTERN, r"\1"), "UTC", "Z")
    return _localize(TIME_ZONE, _parse_iso(text, UTC_TIMESTAMP))


def _parse_ignoring_offset(text: pa.Array) -> pa.Array:
    return _parse_iso(pc.replace_substring_regex(text, OFFSET_PATTERN, ""))


def _parse_iso(text: pa.Array, data_type: pa.DataType = NAIVE_TIMESTAMP) -> pa.Array:
    # Arrow would accept a date alone, or a time without seconds, and fill in zeros.
    lengths = pc.binary_length(text)
    if pc.less(lengths, len("2024-01-31 23:59:59")).true_count or (
        data_type.tz and pc.equal(pc.utf8_slice_codeunits(text, 16, 17), ":").false_count
    ):
        raise pa.ArrowInvalid
    if pc.greater(lengths, len("2024-01-31 23:59:59.123456")).true_count:
        text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
    return text.cast(data_type)


def parse_formats(formats: tuple[str, ...], text: pa.Array) -> pa.Array:
    """Parse text such as "1/31/2024 9:05:03 PM". Arrow's strptime would accept 30 February."""
    parts = pc.extract_regex(text, DATE_TIME_PATTERN)
    if parts.null_count > text.null_count:
        raise pa.ArrowInvalid
    date, *time_parts, meridiem = parts.flatten()
    hour, minute, second = (part.cast(pa.int64()) for part in time_parts)
    if pc.and_(pc.not_equal(meridiem, ""), pc.greater(hour, 12)).true_count:
        raise pa.ArrowInvalid
    hour = pc.if_else(pc.and_(pc.not_equal(meridiem, ""), pc.equal(hour, 12)), 0, hour)
    hour = pc.if_else(pc.equal(pc.ascii_upper(meridiem), "PM"), pc.add(hour, 12), hour)
    seconds = pc.add(pc.multiply(pc.add(pc.multiply(hour, 60), minute), 60), second)

    date = date.dictionary_encode()  # parse each distinct date once
    dates = [_parse_date(formats, value) for value in date.dictionary.to_pylist()]
    days = pa.array(dates, NAIVE_TIMESTAMP)
    return pc.add(days.take(date.indices), seconds.cast(pa.duration("s")))


def _parse_date(formats: tuple[str, ...], date: str) -> datetime:
    for date_format in formats:
        with suppress(ValueError):
            return datetime.strptime(" ".join(re.findall(r"\w+", date)), date_format)
    raise pa.ArrowInvalid
