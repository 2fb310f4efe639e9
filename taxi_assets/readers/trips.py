"""Reader that converts a trip file of any supported layout to `TripBatch` objects."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taxi_assets.core.cleaning import MICROSECONDS_PER_MINUTE, NULL_TIME, CleaningRule, TripBatch
from taxi_assets.core.months import Array
from taxi_assets.core.services import LICENSEE_COLUMN, Service, normalize_column_name
from taxi_assets.errors import InvalidFileError, TaxiError
from taxi_assets.readers import timestamps
from taxi_assets.readers.csv import CsvReader
from taxi_assets.readers.parquet import ParquetReader
from taxi_assets.readers.raw_columns import RawColumnConverter
from taxi_assets.readers.time_inference import select_parser
from taxi_assets.readers.values import cast_to_float, normalize_column, translate_read_errors

MISSING_SECONDS_MESSAGE = (
    "has trip times without seconds{}, as spreadsheets save them, so short trips would be "
    "dropped for zero duration. Replace it with the original file"
)
TEXT_FIELDS = ("pickup", "dropoff", "licensee")  # in a CSV file; the others are numbers
MIN_ROWS_FOR_SECONDS_CHECK = 500  # in fewer rows, whole minutes may be a coincidence


class TripFile:
    """An iterable of the `TripBatch` objects in a Parquet or CSV file, or in a ZIP of parts.

    Opening and iterating raise `InvalidFileError`, whose message omits the file name. Each batch
    also holds the raw columns that `rules` declare.

    Attributes:
        reader: The format's reader.
        timestamp_parser: The timestamp parser selected for the file.
    """

    def __init__(
        self,
        path: Path,
        service: Service,
        month: str,
        source_timezone: str | None = None,
        rules: Iterable[CleaningRule] = (),
    ) -> None:
        with translate_read_errors():
            is_parquet = path.name.endswith((".parquet", ".parquet.zip"))
            self.reader = ParquetReader(path) if is_parquet else CsvReader(path)
            self._service = service
            self._column_indices = service.find_columns(self.reader.column_names)
            time_indices = [self._column_indices["pickup"], self._column_indices["dropoff"]]
            pickup, dropoff = map(normalize_column, self.reader.read_sample(time_indices))
            parsers = timestamps.list_candidate_parsers(pickup, source_timezone)
            pickup_kind, dropoff_kind = _get_time_kind(pickup.type), _get_time_kind(dropoff.type)
            if pickup_kind != dropoff_kind and "null" not in (pickup_kind, dropoff_kind):
                raise InvalidFileError(
                    f"has pickup times of type {pickup.type} and dropoff times of type "
                    f"{dropoff.type}, which cannot be compared. Save both with the same type"
                )
            self.timestamp_parser = select_parser(parsers, self._iter_pickups(), month)
        self._is_aware = pickup_kind == "aware"
        self._raw_indices = {
            name: self._find_raw_column(name, rule) for rule in rules for name in rule.columns
        }

    def _find_raw_column(self, name: str, rule: CleaningRule) -> int:
        names = [normalize_column_name(other) for other in self.reader.column_names]
        if normalize_column_name(name) not in names:
            # Not an InvalidFileError: the rule is at fault, so the trip file is not rejected.
            raise TaxiError(
                f"The cleaning rule {rule.reason} reads the column {name}, which these trips lack. "
                f"Their columns are {', '.join(self.reader.column_names)}."
            )
        return names.index(normalize_column_name(name))

    def _create_raw_converter(self) -> RawColumnConverter:
        parse_times = self.timestamp_parser.parse
        return RawColumnConverter(self.reader.decimal_comma, parse_times, self._is_aware)

    @property
    def column_types(self) -> dict[str, str]:
        """The type family of each column, by lower-case name. It is empty for CSV columns."""
        names = (name.strip().lower() for name in self.reader.column_names)
        return dict(zip(names, self.reader.column_types, strict=True))

    def iter_raw_rows(
        self, indices: list[int], is_selected: Array
    ) -> Iterator[tuple[Array, list[pa.Array]]]:
        """After an iteration, yield the selected rows' indices and their columns at `indices`."""
        with translate_read_errors():
            for rows, columns in self.reader.iter_selected_rows(indices, is_selected):
                # In CSV, padding and the spelling of null are not part of a value.
                is_text = isinstance(self.reader, CsvReader)
                yield rows, list(map(normalize_column, columns)) if is_text else columns

    def read_rows(self, is_selected: Array) -> pa.Table:
        """After an iteration, return the selected rows with every raw column.

        Parquet columns keep their types. CSV columns become numbers or times where all can.
        """
        names = self.reader.column_names
        # One row is always read, to get the column types even if none is selected.
        is_read = is_selected if is_selected.any() else np.arange(len(is_selected)) == 0
        batches = self.iter_raw_rows(list(range(len(names))), is_read)
        table = pa.concat_tables(pa.table(columns, names) for _, columns in batches)
        for index, name in enumerate(names):
            if self.reader.column_types[index] == "text":  # `iter_raw_rows` may give it as binary
                table = table.set_column(index, name, table.column(index).cast(pa.string()))
            elif isinstance(self.reader, CsvReader):
                with suppress(pa.ArrowInvalid):
                    values = self._create_raw_converter()(table.column(index).combine_chunks())
                    table = table.set_column(index, name, pa.array(values, from_pandas=True))
        return table if is_selected.any() else table.slice(0, 0)

    def _iter_pickups(self) -> Iterator[pa.Array]:
        for [column] in self.reader.iter_batches([self._column_indices["pickup"]]):
            yield normalize_column(column)

    def __iter__(self) -> Iterator[TripBatch]:
        convert_codes = partial(_convert_codes, self.reader.decimal_comma)
        convert_amounts = partial(_convert_amounts, self.reader.decimal_comma)
        converters: dict[str, Callable[[pa.Array], Array]] = {
            "pickup": self._convert_times,
            "dropoff": self._convert_times,
            "distance": convert_amounts,
            "fare": convert_amounts,
            "licensee": _convert_licensees,
        }
        raw_converters = {name: self._create_raw_converter() for name in self._raw_indices}
        indices = list(dict.fromkeys([*self._column_indices.values(), *self._raw_indices.values()]))
        number_indices = {
            index for field, index in self._column_indices.items() if field not in TEXT_FIELDS
        }
        row_count, has_seconds, has_zero_durations = 0, False, False
        with translate_read_errors():
            for batch in self.reader.iter_batches(indices, number_indices):
                columns, fields = dict(zip(indices, batch, strict=True)), {}
                for field, index in self._column_indices.items():
                    name = self._service.columns.get(field, LICENSEE_COLUMN)
                    convert = converters.get(field, convert_codes)
                    fields[field] = self._convert_column(name, convert, columns[index], row_count)
                raw_columns = {
                    name: self._convert_column(
                        name, raw_converters[name], columns[index], row_count
                    )
                    for name, index in self._raw_indices.items()
                }
                trips = TripBatch(**fields, raw_columns=raw_columns)
                if not has_seconds:
                    has_seconds = any(map(_has_nonzero_seconds, (trips.pickup, trips.dropoff)))
                    has_zero_durations |= bool((trips.pickup == trips.dropoff).any())
                row_count += len(trips)
                yield trips
        if not has_seconds and has_zero_durations and row_count >= MIN_ROWS_FOR_SECONDS_CHECK:
            raise InvalidFileError(MISSING_SECONDS_MESSAGE.format(""))

    def _convert_times(self, column: pa.Array) -> Array:
        if column.null_count == len(column):
            return np.full(len(column), NULL_TIME)
        return _fill_nulls(self.timestamp_parser.parse(column).view(pa.int64()), NULL_TIME)

    def _convert_column(
        self, name: str, convert: Callable[[pa.Array], Array], column: pa.Array, first_row: int
    ) -> Array:
        """Return `convert(column)`, or raise an error that locates the first invalid value."""
        if convert == self._convert_times and pa.types.is_string(column.type):
            with suppress(pa.ArrowInvalid):  # normalizing takes longer than parsing valid times
                return convert(column)
        if convert is not _convert_licensees:  # which normalizes only the distinct values
            column = normalize_column(column)
        try:
            return convert(column)
        except pa.ArrowNotImplementedError, pa.ArrowTypeError:
            raise InvalidFileError(f"has {name} of unsupported type {column.type}") from None
        except pa.ArrowInvalid:
            index = timestamps.find_first_invalid(convert, column)
            value, location = (
                str(column[index])[:40],
                self.reader.format_location(first_row + index),
            )
            if convert == self._convert_times and timestamps.lacks_seconds(value):
                example = f" ({value!r} {location})"
                raise InvalidFileError(MISSING_SECONDS_MESSAGE.format(example)) from None
            raise InvalidFileError(
                f"has an invalid {name} {value!r} {location}. Correct it, or use the original file"
            ) from None


def _get_time_kind(data_type: pa.DataType) -> str:
    if pa.types.is_timestamp(data_type):
        return "aware" if data_type.tz else "naive"
    return str(data_type)


def _convert_amounts(decimal_comma: bool, column: pa.Array) -> Array:
    return _fill_nulls(cast_to_float(decimal_comma, column), np.nan)


def _convert_codes(decimal_comma: bool, column: pa.Array) -> Array:
    if not pa.types.is_signed_integer(column.type):
        floats = cast_to_float(decimal_comma, column)
        column = pc.if_else(pc.is_nan(floats), None, floats).cast(pa.int64())
    return _fill_nulls(column, 0)


def _convert_licensees(column: pa.Array) -> Array:
    """Convert "HV0003" to 3, and any value of another form to 0."""
    encoded = column.dictionary_encode(null_encoding="encode")
    values = normalize_column(encoded.dictionary).to_pylist()
    matches = (re.fullmatch("HV([0-9]{4})", str(value).upper()) for value in values)
    numbers = pa.array([int(match[1]) if match else 0 for match in matches], pa.int32())
    return _fill_nulls(numbers.take(encoded.indices), 0)


def _fill_nulls(column: pa.Array, fill_value: float) -> Array:
    values: Array = (column.fill_null(fill_value) if column.null_count else column).to_numpy()
    return values


def _has_nonzero_seconds(microseconds: Array) -> bool:
    return bool(((microseconds % MICROSECONDS_PER_MINUTE != 0) & (microseconds != NULL_TIME)).any())
