import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from taxi_assets.core.services import SERVICES
from taxi_assets.readers import csv as csv_reader
from taxi_assets.readers import duplicates, parquet
from taxi_assets.readers.trips import TripFile
from taxi_assets_tests.support.layouts import write_archive


def find_duplicate_rows(path, after_scan=lambda: None):
    trip_file = TripFile(path, SERVICES["yellow"], "2024-01")
    finder = duplicates.DuplicateFinder(trip_file, path.parent)
    for batch in trip_file:
        finder.add_batch(batch)
    after_scan()
    is_duplicate = finder.find_duplicates()
    return [] if is_duplicate is None else np.flatnonzero(is_duplicate).tolist()


def write_trips(trips, path):
    def serialize(rows):
        if ".csv" in path.suffixes:
            return rows.to_csv(index=False).encode()
        return rows.to_parquet(index=False, row_group_size=700)

    if path.suffix == ".zip":
        return write_archive(path, {"a": serialize(trips[:999]), "b": serialize(trips[999:])})
    path.write_bytes(serialize(trips))
    return path


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".parquet.zip", ".csv.zip"])
@pytest.mark.parametrize("row_count", [60, 5_000])
def test_duplicates_match_pandas(tmp_path, trips, monkeypatch, suffix, row_count):
    monkeypatch.setattr(duplicates, "SORT_ROWS", 2_000)
    monkeypatch.setattr(duplicates, "BUCKET_ROWS", 1_000)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 300)
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 30_000)
    rng = np.random.default_rng(row_count)
    trips.loc[::7, "trip_distance"] = np.nan
    trips = pd.concat([trips, trips.sample(row_count, replace=True, random_state=0)])
    trips = trips.sample(frac=1, random_state=0).assign(
        total_amount=rng.choice([1.5, np.nan], len(trips)),
        flag=rng.choice(["N", None], len(trips)),
    )
    expected = np.flatnonzero(trips.duplicated()).tolist()
    assert 0 < len(expected) < row_count
    assert find_duplicate_rows(write_trips(trips, tmp_path / f"a{suffix}")) == expected


def test_equal_hashes_do_not_make_duplicates(tmp_path, trips, monkeypatch):
    monkeypatch.setattr(duplicates, "HASH_MULTIPLIER", np.uint64(0))
    path = write_trips(pd.concat([trips, trips[5:6]]), tmp_path / "a.parquet")
    assert find_duplicate_rows(path) == [len(trips)]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([float("nan"), None, float("nan"), None]),
        pa.array([2**60, 2**60 + 1] * 2),
        pa.array(["a", None] * 2).dictionary_encode(),
        pa.array(["a", ""] * 2, pa.string_view()),
        pa.array(["a", "a "] * 2, pa.large_string()),
        pa.array([b"\xff", b"\xfe"] * 2),
        pa.array([True, None] * 2),
        pa.array([1, 2] * 2, pa.decimal128(9, 2)),
        pa.array([[1], [1, None]] * 2),
        pa.array([{"a": 1}, {"a": 2}] * 2),
        pa.array([bytes(16), bytes(15) + b"1"] * 2, pa.uuid()),
    ],
    ids=lambda values: str(values.type),
)
def test_unread_column_of_any_type_distinguishes_rows(tmp_path, trips, values):
    table = pa.Table.from_pandas(trips).take([9] * 4).append_column("other", values)
    pq.write_table(table.append_column("empty", pa.nulls(4)), tmp_path / "a.parquet")
    assert find_duplicate_rows(tmp_path / "a.parquet") == [2, 3]


def test_file_without_equal_hashes_is_not_read_again(tmp_path, trips):
    path = write_trips(trips, tmp_path / "a.parquet")
    assert find_duplicate_rows(path, after_scan=path.unlink) == []


def test_other_row_groups_are_not_read_again(tmp_path, trips):
    path = write_trips(pd.concat([trips, trips[-1:]]), tmp_path / "a.parquet")

    def corrupt_first_row_group():
        path.write_bytes(b"PAR1" + bytes(3_000) + path.read_bytes()[3_004:])

    assert find_duplicate_rows(path, corrupt_first_row_group) == [len(trips)]


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_saved_dataframe_index_does_not_hide_duplicates(tmp_path, trips, suffix):
    doubled = pd.concat([trips, trips[:3]], ignore_index=True)
    write = doubled.to_csv if suffix == ".csv" else doubled.to_parquet
    write(path := tmp_path / f"trips{suffix}", index=True)
    assert find_duplicate_rows(path) == list(range(len(trips), len(doubled)))
