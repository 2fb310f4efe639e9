"""Streaming reader for Parquet trip files, and for ZIP archives of Parquet parts."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from taxi_assets.core.months import Array
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers import limits
from taxi_assets.readers.dialect import HTML_DESCRIPTION
from taxi_assets.readers.parts import Part, iter_parts, match_columns, name_part_in_errors

BATCH_ROWS = 1 << 18
SYNTHETIC_KEY = b"taxi_assets.synthetic"


class _Footer(NamedTuple):
    schema: pa.Schema
    row_count: int
    uncompressed_size: int
    is_synthetic: bool


class ParquetReader:
    """Reads selected columns of all parts as one table. The constructor reads only the metadata."""

    decimal_comma = False
    is_columnar = True

    def __init__(self, path: Path) -> None:
        self._path = path
        footers: dict[str, _Footer] = {}
        for part in iter_parts(path):
            if part.size or not part.name:
                with name_part_in_errors(part.name):
                    footers[part.name] = _read_footer(part)
        footers = {name: footer for name, footer in footers.items() if footer.row_count}
        if not footers:
            raise InvalidFileError("has no rows")
        self.row_count = sum(footer.row_count for footer in footers.values())
        limits.enforce_limit(self.row_count, limits.MAX_ROWS, "rows")
        uncompressed_size = sum(footer.uncompressed_size for footer in footers.values())
        limits.enforce_limit(uncompressed_size, limits.MAX_UNCOMPRESSED_BYTES, "uncompressed bytes")
        self.is_synthetic = any(footer.is_synthetic for footer in footers.values())

        schema = next(iter(footers.values())).schema
        self.column_names: list[str] = schema.names
        self._arrow_types = schema.types
        self._names_by_part: dict[str, list[str]] = {}  # in the order of `column_names`
        for name, footer in footers.items():
            with name_part_in_errors(name):
                indices = match_columns(footer.schema.names, self.column_names)
                fields = [footer.schema.field(index) for index in indices]
                self._arrow_types = list(map(_promote_type, self._arrow_types, fields, strict=True))
            self._names_by_part[name] = [field.name for field in fields]
        self.column_types = list(map(_get_type_family, self._arrow_types))

    def read_sample(self, indices: list[int]) -> list[pa.Array]:
        """Return the first batch of the columns at `indices`, or empty arrays for timestamps."""
        data_types = [self._arrow_types[index] for index in indices]
        if all(map(pa.types.is_timestamp, data_types)):
            return [pa.nulls(0, data_type) for data_type in data_types]
        for columns in self.iter_batches(indices):
            return columns
        raise InvalidFileError("has no rows")

    def iter_batches(
        self, indices: list[int], number_indices: Collection[int] = ()
    ) -> Iterator[list[pa.Array]]:
        """Yield the columns at `indices` in batches. `number_indices` matters only in CSV."""
        for file, names in self._iter_files():
            yield from self._decode(file, names, indices, None)

    def iter_selected_rows(
        self, indices: list[int], is_selected: Array
    ) -> Iterator[tuple[Array, list[pa.Array]]]:
        """Yield the indices of the selected rows, and their columns at `indices`, in batches.

        A row group is decoded only up to its last selected row.
        """
        group_stop = 0
        for file, names in self._iter_files():
            for group in range(file.num_row_groups):
                start = group_stop
                group_stop += file.metadata.row_group(group).num_rows
                batches = self._decode(file, names, indices, [group])
                while is_selected[start:group_stop].any():
                    columns = next(batches)
                    rows = np.flatnonzero(is_selected[start : start + len(columns[0])])
                    yield start + rows, [_take_rows(column, rows) for column in columns]
                    start += len(columns[0])

    def format_location(self, row: int) -> str:
        """Return the location of the row with the 0-based index `row`, for error messages."""
        return f"in row {row + 1:,}"

    def _iter_files(self) -> Iterator[tuple[pq.ParquetFile, list[str]]]:
        for part in iter_parts(self._path):
            if names := self._names_by_part.get(part.name):
                yield _open_part(part), names

    def _decode(
        self, file: pq.ParquetFile, names: list[str], indices: list[int], groups: list[int] | None
    ) -> Iterator[list[pa.Array]]:
        selected_names = [names[index] for index in indices]
        use_threads = groups is not None  # a scan of the whole file shares the cores with cleaning
        for batch in file.iter_batches(BATCH_ROWS, groups, selected_names, use_threads):
            yield [batch.column(names[index]).cast(self._arrow_types[index]) for index in indices]


def _open_part(part: Part) -> pq.ParquetFile:
    # A small buffer streams pages, even if the file is a single row group.
    return pq.ParquetFile(
        part.stream,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",
    )


def _read_footer(part: Part) -> _Footer:
    if part.is_compressed:
        raise InvalidFileError("is compressed. Extract the archive, and use the extracted files")
    if not (leading_bytes := part.stream.read(4)):
        raise InvalidFileError("is empty")
    if leading_bytes != b"PAR1":
        is_html = leading_bytes.lstrip().startswith(b"<")
        content = HTML_DESCRIPTION if is_html else "data in another format"
        raise InvalidFileError(
            f"is not a Parquet file: it contains {content}. Replace it with the original file"
        )
    part.stream.seek(part.size - 4)
    if part.stream.read(4) != b"PAR1":
        raise InvalidFileError(
            f"is truncated: its {part.size:,} bytes end without a footer. "
            "Replace it with a complete copy"
        )
    file = _open_part(part)
    metadata, schema = file.metadata, file.schema_arrow
    # Spark's INT96 timestamps are UTC instants, although the schema has no time zone.
    int96_names = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    for index, field in enumerate(schema):
        if schema.get_field_index(field.name) != index:
            raise InvalidFileError(f"has more than one column named {field.name}")
        if field.name in int96_names:
            schema = schema.set(index, field.with_type(pa.timestamp("us", "UTC")))
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    return _Footer(
        schema,
        metadata.num_rows,
        sum(row_group.total_byte_size for row_group in row_groups),
        SYNTHETIC_KEY in (metadata.metadata or {}),
    )


def _promote_type(data_type: pa.DataType, field: pa.Field) -> pa.DataType:
    """Return the type that holds the values of `data_type` and those of a later part's `field`."""
    if data_type == field.type:
        return data_type
    schemas = [pa.schema([field]), pa.schema([field.with_type(data_type)])]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowTypeError, pa.ArrowInvalid:
        raise InvalidFileError(
            f"has {field.name} of type {field.type}, while earlier parts have {data_type}. "
            "Export the month again"
        ) from None


def _take_rows(column: pa.Array, rows: Array) -> pa.Array:
    """Return the `rows` of `column`, in a type that Arrow can compare across batches."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if re.fullmatch("large_(string|binary)|(string|binary)_view", str(column.type)):
        column = column.cast(pa.binary())  # Arrow groups large types slowly, and cannot take views
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_nested(column.type):
        return pa.array(map(repr, column.take(rows).to_pylist()), pa.string())
    return column if len(rows) == len(column) else column.take(rows)


def _get_type_family(data_type: pa.DataType) -> str:
    """Return the type's name without its width or unit, or "" for the null type."""
    if pa.types.is_dictionary(data_type):
        return _get_type_family(data_type.value_type)
    for family, is_member in (
        ("", pa.types.is_null),
        ("integer", pa.types.is_integer),
        ("float", pa.types.is_floating),
        ("time", pa.types.is_timestamp),
    ):
        if is_member(data_type):
            return family
    return "text" if "string" in str(data_type) else str(data_type)
