"""Conversions of text values and of decoding errors, which the readers share."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib

from taxi_assets.errors import InvalidFileError

NULL_STRINGS = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "NaT", "None", "\\N"]
DECODING_ERRORS = (
    pa.ArrowException,
    UnicodeError,
    OSError,
    EOFError,
    csv.Error,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    NotImplementedError,  # a ZIP compression method
)


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Re-raise decoding errors as `InvalidFileError`."""
    try:
        yield
    except DECODING_ERRORS as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # a system error, not a defect of the file
        detail = " ".join(str(error).split())[:200]
        raise InvalidFileError(
            f"is truncated or corrupt ({detail}). Replace it with a complete copy"
        ) from None


def normalize_column(column: pa.Array) -> pa.Array:
    """Decode a dictionary column, trim text, and replace `NULL_STRINGS` with null."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if re.fullmatch("(large_)?(string|binary)(_view)?", str(column.type)):
        column = pc.utf8_trim(column.cast(pa.string()), ' \t\xa0"')
        if (is_null := pc.is_in(column, pa.array(NULL_STRINGS))).true_count:
            return pc.if_else(is_null, None, column)
    return column


def cast_to_float(decimal_comma: bool, column: pa.Array) -> pa.Array:
    """Cast `column` to float64, accepting thousands separators and decimal commas in text."""
    if pa.types.is_string(column.type):
        thousands, decimal = (".", ",") if decimal_comma else (",", ".")
        if pc.match_substring(column, thousands).true_count:
            pattern = rf"^-?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$"
            grouped = pc.match_substring_regex(column, pattern)
            column = pc.if_else(grouped, pc.replace_substring(column, thousands, ""), column)
        if decimal_comma:
            column = pc.replace_substring(column, ",", ".")
    return column.cast(pa.float64(), safe=False)


def count_decimals(separator: str, rows: list[list[str]]) -> int:
    """Count the fields whose decimal separator is `separator`. Skip ambiguous ones like 1,234."""
    unambiguous = re.compile(rf"-?(0{separator}\d+|\d+{separator}(\d\d?|\d{{4,}}))")
    return sum(bool(unambiguous.fullmatch(field)) for row in rows for field in row)
