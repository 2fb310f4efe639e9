"""Streaming reader for CSV trip files. It never skips a non-blank row."""

import io
import statistics
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from isal import igzip

from taxi_assets.core.months import Array
from taxi_assets.core.services import SERVICES
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers import limits
from taxi_assets.readers.dialect import Dialect, detect_dialect, split_fields
from taxi_assets.readers.parts import Part, iter_parts, match_columns, name_part_in_errors
from taxi_assets.readers.prefetch import prefetch
from taxi_assets.readers.values import NULL_STRINGS, count_decimals

SAMPLE_BYTES = 1 << 16
BLOCK_CHARACTERS = 1 << 22
THREAD_CHUNK_BYTES = 1 << 19  # of a block, for each of Arrow's parsing tasks
NEWLINE = ord("\n")
KNOWN_COLUMNS = [
    name
    for service in SERVICES.values()
    for field in service.columns
    for name in service.list_accepted_names(field)
]


class _Layout(NamedTuple):
    """The format of one part."""

    dialect: Dialect
    column_names: list[str]
    field_count: int  # some old files have more trailing delimiters in each row than in the header
    decimal_comma_votes: int  # the sample's numbers with a decimal comma, less those with a point


class _Block(NamedTuple):
    """Whole, newline-terminated lines of one part."""

    part_name: str
    content: bytes  # UTF-8
    first_line: int
    line_count: int


class CsvReader:
    """Reads selected columns of a CSV file, or of a ZIP archive of them. Each may be gzipped.

    Each line after a header is a row, is blank, or raises an error with its line number.
    """

    is_synthetic = is_columnar = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self._layouts: dict[str, _Layout] = {}  # by part name
        self._column_indices: dict[str, list[int]] = {}  # by part name
        self.column_names: list[str] = []
        for part in iter_parts(path):
            sample = _decompress(part).read(SAMPLE_BYTES)
            if part.name and len(sample) < SAMPLE_BYTES and not sample.strip():
                continue
            with name_part_in_errors(part.name):
                layout = _detect_layout(sample)
                self.column_names = self.column_names or layout.column_names
                indices = match_columns(layout.column_names, self.column_names)
            self._layouts[part.name], self._column_indices[part.name] = layout, indices
        if not self._layouts:
            raise InvalidFileError("has no rows")
        self.column_types = [""] * len(self.column_names)
        self.decimal_comma = sum(part.decimal_comma_votes for part in self._layouts.values()) > 0
        self.row_count = 0  # final after the last batch
        self._block_row_counts: list[int] = []
        self._part_name, self._line_numbers = "", np.empty(0, int)  # of the latest batch

    def read_sample(self, indices: list[int]) -> list[pa.Array]:
        """Return the first batch of the columns at `indices`."""
        for columns in self.iter_batches(indices):
            return columns
        raise InvalidFileError("has no rows")

    def iter_batches(
        self, indices: list[int], number_indices: Collection[int] = ()
    ) -> Iterator[list[pa.Array]]:
        """Yield the columns at `indices` in batches, and count the rows in `row_count`.

        Columns are text, but those at `number_indices` are floats in a batch of regular rows.
        """

        def read_block(block: _Block) -> tuple[_Block, list[pa.Array], Array]:
            regular = self._read_regular_block(block, indices, number_indices)
            return block, *(regular or self._read_block(block, indices))

        self.row_count, self._block_row_counts, blank_count = 0, [], 0
        for block, columns, numbers in prefetch(map(read_block, prefetch(self._iter_blocks()))):
            self._part_name, self._line_numbers = block.part_name, numbers
            self._block_row_counts.append(len(self._line_numbers))
            self.row_count += len(self._line_numbers)
            blank_count += block.line_count - len(self._line_numbers)
            limits.enforce_limit(self.row_count, limits.MAX_ROWS, "or more rows")
            blank_limit = limits.MAX_BLANK_LINES + self.row_count
            limits.enforce_limit(blank_count, blank_limit, "or more blank lines")
            if len(self._line_numbers):
                yield columns

    def iter_selected_rows(
        self, indices: list[int], is_selected: Array
    ) -> Iterator[tuple[Array, list[pa.Array]]]:
        """Yield the indices of the selected rows, and their columns at `indices`, in batches.

        `iter_batches` must have finished. Only the blocks that hold a selected row are parsed.
        """
        start = 0
        blocks = prefetch(self._iter_blocks())
        for block, row_count in zip(blocks, self._block_row_counts, strict=True):
            if len(rows := np.flatnonzero(is_selected[start : start + row_count])):
                columns, _ = self._read_block(block, indices)
                yield start + rows, [column.take(rows) for column in columns]
            start += row_count

    def format_location(self, row: int) -> str:
        """Return the location of a row in the latest batch, given its index in the file."""
        part = f" of {self._part_name!r}" if self._part_name else ""
        return f"on line {self._line_numbers[row - self.row_count]:,}{part}"

    def _iter_blocks(self) -> Iterator[_Block]:
        """Yield the text after each part's header."""
        ratio_limit = limits.MAX_COMPRESSION_RATIO * self._path.stat().st_size
        ratio_limit += limits.UNCOMPRESSED_ALLOWANCE_BYTES
        size_limit = min(limits.MAX_UNCOMPRESSED_BYTES, ratio_limit)
        uncompressed_size = 0
        for part in iter_parts(self._path):
            if layout := self._layouts.get(part.name):
                first_line = layout.dialect.header_line + 1
                for text in _iter_text(part, layout.dialect):
                    uncompressed_size += len(text)
                    limits.enforce_limit(
                        uncompressed_size, size_limit, "or more uncompressed bytes"
                    )
                    # So many lines are too short to be trips, and would take gigabytes to parse.
                    content = text.encode()
                    line_count = int(np.count_nonzero(np.frombuffer(content, np.uint8) == NEWLINE))
                    limits.enforce_limit(line_count, limits.MAX_BLANK_LINES, "or more blank lines")
                    yield _Block(part.name, content, first_line, line_count)
                    first_line += line_count

    def _read_regular_block(
        self, block: _Block, indices: list[int], number_indices: Collection[int]
    ) -> tuple[list[pa.Array], Array] | None:
        """Read only the columns at `indices`, on all cores, or return None for `_read_block`.

        In a regular block, each line is a non-blank row with every field and plain numbers.
        """
        if self.decimal_comma or not number_indices:
            return None
        layout, part_indices = self._layouts[block.part_name], self._column_indices[block.part_name]
        types = {
            str(part_indices[index]): pa.float64() if index in number_indices else pa.string()
            for index in indices
        }
        names = list(map(str, range(layout.field_count)))
        types |= dict.fromkeys(names[len(layout.column_names) :], pa.binary(0))  # must be empty
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block.content),
                pyarrow.csv.ReadOptions(block_size=THREAD_CHUNK_BYTES, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.dialect.delimiter, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    null_values=NULL_STRINGS,
                    strings_can_be_null=True,
                    include_columns=list(types),
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns[: len(indices)]]
        has_no_blank_row = any(c.type == pa.float64() and not c.null_count for c in columns)
        if len(table) != block.line_count or not has_no_blank_row:
            return None
        return columns, block.first_line + np.arange(block.line_count)

    def _read_block(self, block: _Block, indices: list[int]) -> tuple[list[pa.Array], Array]:
        """Return the columns at `indices` of the non-blank rows, and each row's line number."""
        layout = self._layouts[block.part_name]
        indices = [self._column_indices[block.part_name][index] for index in indices]
        with name_part_in_errors(block.part_name):
            table, line_numbers = _parse_block(block, layout)
            for extra_column in table.columns[len(layout.column_names) :]:
                if (non_blank := _is_non_blank(extra_column)).any():
                    raise InvalidFileError(
                        f"has more fields than its header on line {line_numbers[non_blank][0]:,}"
                    )
        # Drop only wholly blank rows. The cleaning rules account for partly blank ones.
        if not _is_non_blank(table.column(indices[0])).all():
            non_blank = np.any([_is_non_blank(column) for column in table.columns], axis=0)
            table, line_numbers = table.filter(non_blank), line_numbers[non_blank]
        return [table.column(index).combine_chunks() for index in indices], line_numbers


def _decompress(part: Part) -> IO[bytes]:
    is_gzip = part.stream.read(2) == b"\x1f\x8b"  # a .gz name does not imply gzip content
    part.stream.seek(0)
    return cast(IO[bytes], igzip.open(part.stream)) if is_gzip else part.stream


def _detect_layout(sample: bytes) -> _Layout:
    # Drop a partial last character, two bytes at a time to keep UTF-16 aligned.
    while not sample[-1:].isascii():
        sample = sample[:-2]
    dialect = detect_dialect(sample, KNOWN_COLUMNS)
    column_names = list(dialect.names)
    while not column_names[-1]:
        column_names.pop()
    rows = [split_fields(line, dialect.delimiter) for line in dialect.body_lines]
    field_counts = [len(row) for row in rows if any(row)]
    field_count = max(statistics.mode(field_counts or [0]), len(column_names))
    limits.enforce_limit(field_count, limits.MAX_CSV_COLUMNS, "columns")
    votes = count_decimals(",", rows) - count_decimals(r"\.", rows)
    return _Layout(replace(dialect, body_lines=[]), column_names, field_count, votes)


def _iter_text(part: Part, dialect: Dialect) -> Iterator[str]:
    """Yield the text after the header in blocks of whole, newline-terminated lines."""
    # An undecodable byte is an error only in a required column, where conversion fails.
    with io.TextIOWrapper(_decompress(part), dialect.encoding, errors="replace") as stream:
        for _ in range(dialect.header_line):
            stream.readline(SAMPLE_BYTES)
        while text := stream.read(BLOCK_CHARACTERS):
            line_remainder = stream.readline(limits.MAX_LINE_CHARACTERS + 1)
            limits.enforce_limit(
                len(line_remainder), limits.MAX_LINE_CHARACTERS, "or more characters in a line"
            )
            text += line_remainder
            yield text if text.endswith("\n") else f"{text}\n"


def _parse_block(block: _Block, layout: _Layout) -> tuple[pa.Table, Array]:
    """Return the rows of `block`, some of which may be blank, and the line number of each."""
    ragged_rows: dict[int, str] = {}

    def collect_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_rows[row.number - 1] = row.text
        return "skip"

    content, column_names = block.content, list(map(str, range(layout.field_count)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        # Arrow reports row numbers only when single-threaded.
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(content) + 1, column_names=column_names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.dialect.delimiter,
            ignore_empty_lines=False,
            invalid_row_handler=collect_ragged_row,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(column_names, pa.string()), check_utf8=False
        ),
    )
    line_numbers = block.first_line + np.arange(block.line_count)
    if len(table) + len(ragged_rows) != block.line_count:  # a quoted field spans lines
        lines = content.split(b"\n")
        unbalanced = (index for index, text in enumerate(lines) if text.count(b'"') % 2)
        raise InvalidFileError(
            f"has an unbalanced quotation mark on line {line_numbers[next(unbalanced, 0)]:,}"
        )
    if not ragged_rows:
        return table, line_numbers
    line_numbers = np.delete(line_numbers, list(ragged_rows))
    rows = {
        block.first_line + index: _normalize_row(text, block.first_line + index, layout)
        for index, text in ragged_rows.items()
        if text.replace(layout.dialect.delimiter, "").strip()
    }
    if rows:
        normalized = pa.table(list(zip(*rows.values(), strict=True)), column_names)
        line_numbers = np.append(line_numbers, list(rows))
        table = pa.concat_tables([table, normalized]).take(line_numbers.argsort())
    return table, np.sort(line_numbers)


def _normalize_row(text: str, line: int, layout: _Layout) -> list[str]:
    """Pad or trim a row that is blank or has empty trailing fields, and reject any other."""
    fields = split_fields(text, layout.dialect.delimiter)
    expected = len(layout.column_names)
    if any(fields[expected:]) or (any(fields) and len(fields) < expected):
        raise InvalidFileError(
            f"is truncated or corrupt: expected {expected} fields on line {line:,}, "
            f"got {len(fields)}"
        )
    return (fields + [""] * layout.field_count)[: layout.field_count]


def _is_non_blank(column: pa.ChunkedArray) -> Array:
    non_blank: Array = pc.binary_length(pc.ascii_trim_whitespace(column)).to_numpy() > 0
    return non_blank
