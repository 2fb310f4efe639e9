import csv
import gzip
import random

import pandas as pd
import pytest

from taxi_assets.errors import InvalidFileError
from taxi_assets.readers import csv as csv_reader
from taxi_assets.readers import limits
from taxi_assets_tests.support.layouts import assert_reads_as, read_trips


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 30_000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trips.csv"


@pytest.fixture
def lines(trips):
    return trips.to_csv(index=False).splitlines()


def write_lines(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index": True},
        {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"encoding": "utf-16", "sep": "\t"},
        {"encoding": "cp1252", "sep": ";", "decimal": ","},
        {"decimal": ","},
        {"lineterminator": "\r"},
        {"quoting": csv.QUOTE_ALL},
        {"sep": "|"},
        {"compression": "gzip"},
    ],
    ids=str,
)
def test_csv_dialects_give_equal_trips(path, trips, options):
    trips.assign(note="café, closed; à 5").to_csv(path, **{"index": False} | options)
    assert_reads_as(path, trips)


LAYOUT_EDITS = {
    "blank second line": lambda header, rows: [header, "", *rows],
    "padded names": lambda header, rows: [header.replace(",", " , "), *rows],
    "names as words": lambda header, rows: [header.replace("_", " ").title(), *rows],
    "spaces after commas": lambda header, rows: [
        line.replace(",", ", ") for line in (header, *rows)
    ],
    "trailing fields": lambda header, rows: [header, *(f"{row},," for row in rows)],
    "trailing separator": lambda header, rows: [f"{line}," for line in (header, *rows)],
    "title": lambda header, rows: ['"Trips, by PULocationID",,', "", header, *rows],
    "separator hint": lambda header, rows: ["sep=,", header, *rows],
}


@pytest.mark.parametrize("edit", LAYOUT_EDITS)
def test_legacy_and_edited_layouts_give_equal_trips(path, trips, lines, edit):
    assert_reads_as(write_lines(path, LAYOUT_EDITS[edit](lines[0], lines[1:])), trips)


def add_irregular_rows(lines, seed):
    """Return `lines` with a title, several kinds of blank row, and trailing delimiters."""
    rng, irregular = random.Random(seed), ["Yellow trips", lines[0]]
    for line in lines[1:]:
        if rng.random() < 0.05:
            irregular.append(rng.choice(["", "  ", ",,", ",,,,,,", ",,,,,,,,,", '"",""']))
        irregular.append(line + "," * rng.choice([0, 0, 0, 1, 2]))
    return irregular


@pytest.mark.parametrize("seed", range(3))
def test_blank_and_ragged_rows_neither_drop_nor_duplicate_trips(path, trips, lines, seed):
    path.write_text("\n".join(add_irregular_rows(lines, seed)))
    assert_reads_as(path, trips)


VALID_ROW = "1,2024-01-05 10:00:01,2024-01-05 10:09:02,1.5,4,1,9.5"
INVALID_ROWS = {
    "short": VALID_ROW[:30],
    "long": f"{VALID_ROW},7",
    "two rows on a line": VALID_ROW + VALID_ROW,
    "word for a zone": VALID_ROW.replace(",4,", ",four,"),
    "fraction for a zone": VALID_ROW.replace(",4,", ",4.5,"),
    "impossible date": VALID_ROW.replace("01-05 10:09", "02-30 10:09"),
    "bare date": VALID_ROW.replace(" 10:00:01", ""),
    "no seconds": VALID_ROW.replace("10:00:01", "10:00"),
    "zone on one time": VALID_ROW.replace("10:00:01", "10:00:01Z"),
    "unclosed quote": VALID_ROW.replace("9.5", '"9.5'),
    "decimal comma among points": VALID_ROW.replace("1.5", '"1,5"'),
    "NUL bytes": "\0" * 50,
}


@pytest.mark.parametrize("defect", INVALID_ROWS)
def test_invalid_row_is_reported_with_line_number(path, lines, defect):
    irregular = add_irregular_rows(lines, 0)
    for line in (3, random.Random(defect).randrange(4, len(irregular)), len(irregular)):
        with pytest.raises(InvalidFileError, match=rf"on line {line:,}\b"):
            read_trips(
                write_lines(
                    path, [*irregular[: line - 1], INVALID_ROWS[defect], *irregular[line - 1 :]]
                )
            )


def test_quoted_field_spanning_rows_is_rejected(path, lines):
    lines = [f"{lines[0]},flag", *(f"{line},N" for line in lines[1:])]
    lines[10], lines[20] = lines[10][:-1] + '"N', lines[20] + '"'
    with pytest.raises(InvalidFileError, match="quotation mark on line 11"):
        read_trips(write_lines(path, lines))


def test_row_with_null_values_is_kept(path, lines):
    actual = read_trips(write_lines(path, [*lines[:3], "2,,,,,,", "NA,NULL,\\N,NaN,#N/A,,null"]))
    assert actual.iloc[:, 0].isna().tolist() == [False, False, True, True]
    assert actual["trip_distance"].isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("delimiter", "distances"),
    [
        (",", ["2.5", "1,234", "1,234.5", "1.234"]),
        ("\t", ["2.5", "1,234", "1,234.5", "1.234"]),
        (";", ["2,5", "1.234", "1.234,5", "1,234"]),
    ],
)
def test_decimal_separator_disambiguates_thousands(path, trips, delimiter, distances):
    subset = trips[:4].assign(trip_distance=distances, fare_amount=distances[0])
    subset.to_csv(path, sep=delimiter, index=False)
    assert read_trips(path)["trip_distance"].tolist() == [2.5, 1234, 1234.5, 1.234]


def test_undecodable_byte_in_unused_column_is_ignored(path, trips):
    content = trips.assign(flag="N").to_csv(index=False).encode()
    path.write_bytes(content[:-2] + b"\xe9\n")
    assert_reads_as(path, trips)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda text: b"", "is empty"),
        (lambda text: text.splitlines()[0], "has no rows"),
        (lambda text: b"<html><body>Not found</body></html>", "contains an HTML page"),
        (lambda text: text.partition(b"\n")[2], "has no header line"),
        (lambda text: b"PK\x03\x04" + text, "not a text file"),
        (lambda text: random.Random(0).randbytes(5_000), "not a text file|no header line"),
        (lambda text: gzip.compress(text)[:-2_000], "truncated or corrupt"),
        (lambda text: gzip.compress(text)[:-8] + bytes(8), "truncated or corrupt"),
        (lambda text: gzip.compress(text)[:10] + b"\xff" * 99, "truncated or corrupt"),
        (lambda text: text + b"x" * 200_000, "too large: 100,001 or more characters in a line"),
        (lambda text: b"x," * 300 + text, "too large: 307 columns"),
    ],
)
def test_invalid_csv_is_rejected_with_cause(path, trips, corrupt, cause):
    path.write_bytes(corrupt(trips.to_csv(index=False).encode()))
    with pytest.raises(InvalidFileError, match=cause):
        read_trips(path)


def test_gzip_bomb_is_rejected_early(path, lines, monkeypatch):
    monkeypatch.setattr(limits, "UNCOMPRESSED_ALLOWANCE_BYTES", 0)
    path.write_bytes(gzip.compress(f"{lines[0]}\n".encode() + f"{VALID_ROW}\n".encode() * 200_000))
    with pytest.raises(InvalidFileError, match=r"too large: \d,\d{3},\d{3} or more uncompressed"):
        read_trips(path)


@pytest.mark.parametrize("line", ["", " \xa0", "\t" * 12, ",,", ",,,,,,"], ids=repr)
def test_gzip_of_blank_lines_is_rejected_at_blank_line_limit(path, lines, line, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BLANK_LINES", 20_000)
    path.write_bytes(gzip.compress(("\n".join(lines[:3]) + f"\n{line}" * 1_000_000).encode()))
    with pytest.raises(InvalidFileError, match=r"too large: [23]\d,\d{3} or more blank lines"):
        read_trips(path)


def test_real_csv_month_matches_pandas(real_data):
    path = real_data / "samples" / "green_tripdata_2020-04.csv"
    actual = read_trips(path, "2020-04", "green")
    expected = pd.read_csv(path, parse_dates=[1, 2], low_memory=False).fillna(
        {"VendorID": 0, "payment_type": 0}
    )
    assert len(actual) == 35_612
    pd.testing.assert_frame_equal(actual, expected[actual.columns], check_dtype=False)


@pytest.mark.parametrize(
    "value", ["", "NA", " 2 ", '"2"', "2.0", "+2", "2e0", "2.5", "0x2", "1,000"]
)
@pytest.mark.parametrize("column", ["PULocationID", "trip_distance", "tpep_dropoff_datetime"])
def test_regular_blocks_read_as_irregular_ones(path, trips, monkeypatch, column, value):
    def read_or_get_error():
        try:
            return read_trips(path).to_csv()
        except InvalidFileError as error:
            return str(error)

    trips = trips[:600].astype(str)
    trips.loc[trips.index[400], column] = value
    trips.to_csv(path, index=False)
    actual = read_or_get_error()
    monkeypatch.setattr(csv_reader.CsvReader, "_read_regular_block", lambda *_: None)
    assert actual == read_or_get_error()
