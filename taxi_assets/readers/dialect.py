"""Detection of a CSV file's encoding, header and delimiter from its first bytes."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from bs4 import UnicodeDammit

from taxi_assets.core.services import normalize_column_name
from taxi_assets.errors import InvalidFileError

ENCODINGS = ["utf-8", "windows-1252"]  # tried in order, unless there is a byte order mark
DELIMITERS = ",;\t|"
MAX_PREAMBLE_LINES = 100  # titles and export details above the header
BINARY_SIGNATURES = (b"PAR1", b"PK\x03\x04")  # Parquet and ZIP (.xlsx)
HTML_DESCRIPTION = "an HTML page or an error response"


@dataclass(frozen=True)
class Dialect:
    """The format of a CSV file, and the sample from which it was detected."""

    encoding: str
    delimiter: str
    header_line: int  # 1-based
    names: list[str]
    body_lines: list[str]  # the sample's lines after the header


def detect_dialect(sample: bytes, expected_columns: Sequence[str]) -> Dialect:
    """Detect the dialect of `sample`. The header is the line with the most `expected_columns`.

    Raises:
        InvalidFileError: `sample` is empty or binary, or has no header or delimiter.
    """
    if not sample.strip():
        raise InvalidFileError("is empty")
    decoded = UnicodeDammit(sample, user_encodings=ENCODINGS)
    text, encoding = decoded.unicode_markup, decoded.original_encoding
    if text is None or encoding is None or sample.startswith(BINARY_SIGNATURES):
        raise InvalidFileError("is not a text file")
    lines = re.split(r"\r\n|\r|\n", text)
    expected = set(map(normalize_column_name, expected_columns))
    match_counts = [
        len(expected.intersection(map(normalize_column_name, re.split(f"[{DELIMITERS}]", line))))
        for line in lines[:MAX_PREAMBLE_LINES]
    ]
    if not any(match_counts):
        if text.lstrip().startswith("<"):
            raise InvalidFileError(f"is not a CSV file: it contains {HTML_DESCRIPTION}")
        raise InvalidFileError(f"has no header line with a column such as {expected_columns[0]}")
    header_index = match_counts.index(max(match_counts))
    header, *body_lines = lines[header_index:]
    if "\0" in header:
        raise InvalidFileError("is UTF-16 without a byte order mark. Save it as UTF-8")
    try:
        delimiter = csv.Sniffer().sniff(re.sub('"[^"]*"', "name", header), DELIMITERS).delimiter
        names = split_fields(header, delimiter)
    except csv.Error:
        raise InvalidFileError(
            f"has no comma, semicolon or tab in its header on line {header_index + 1}"
        ) from None
    return Dialect(encoding, delimiter, header_index + 1, names, body_lines)


def split_fields(line: str, delimiter: str) -> list[str]:
    """Split one CSV line into fields, without surrounding whitespace."""
    [fields] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [field.strip() for field in fields]
