import gzip
import random
import zipfile

import pandas as pd
import pytest

from taxi_assets.errors import InvalidFileError
from taxi_assets.readers import limits
from taxi_assets_tests.support.layouts import (
    assert_reads_as,
    read_trips,
    transform_times,
    write_archive,
)

HIDDEN_MEMBERS = {"__MACOSX/._a.csv": b"\0\5", "d/.DS_Store": b"\0", "_SUCCESS": b"{}", "d/": b""}


def to_csv_bytes(trips, **options):
    return trips.to_csv(index=False, **options).encode()


def to_parquet_bytes(trips):
    return trips.to_parquet(index=False)


def test_csv_members_are_read_in_name_order(tmp_path, trips):
    members = {
        "d/part-3.csv": to_csv_bytes(trips[2_000:].iloc[:, ::-1], sep=";"),
        "d/part-0.csv": b"",
        "d/part-1.csv.gz": gzip.compress(to_csv_bytes(trips[:2_000])),
        "d/part-2.csv": to_csv_bytes(trips[:0]),
        "d/part-4.csv.gz": gzip.compress(b""),
    }
    path = write_archive(tmp_path / "a.csv.zip", members | HIDDEN_MEMBERS, zipfile.ZIP_DEFLATED)
    assert_reads_as(path, trips)


def test_parquet_parts_may_differ_in_width_case_and_order(tmp_path, trips):
    trips.loc[3_000, "PULocationID"] = 70_000
    members = {
        "part-0": to_parquet_bytes(pd.DataFrame()),
        "part-1": to_parquet_bytes(trips[:2_000].astype({"PULocationID": "int16"})),
        "part-2": b"",
        "part-3": to_parquet_bytes(
            trips[2_000:].astype({"payment_type": float}).rename(columns=str.upper).iloc[:, ::-1]
        ),
    }
    assert_reads_as(write_archive(tmp_path / "a.parquet.zip", members | HIDDEN_MEMBERS), trips)


@pytest.mark.parametrize(
    ("suffix", "create_part", "cause"),
    [
        ("csv", lambda trips: b"Read me", "part 'b' that has no header line"),
        ("csv", lambda trips: to_csv_bytes(trips.assign(tip=1)), r"'b' that differs .*\(tip\)"),
        ("csv", lambda trips: to_csv_bytes(trips)[:-40], "'b' that is truncated .* on line 10,"),
        ("csv", lambda trips: to_csv_bytes(trips.assign(VendorID="x")), "on line 2 of 'b'"),
        ("parquet", lambda trips: to_parquet_bytes(trips)[:-9], "part 'b' that is truncated"),
        ("parquet", lambda trips: to_parquet_bytes(trips.assign(tip=1)), "'b' that differs"),
        (
            "parquet",
            lambda trips: to_parquet_bytes(
                transform_times(trips, lambda times: times.dt.tz_localize("UTC"))
            ),
            "'b' that has tpep_pickup_datetime of type .*UTC.* earlier parts have",
        ),
    ],
)
def test_invalid_part_is_rejected_by_name(tmp_path, trips, suffix, create_part, cause):
    first = (to_csv_bytes if suffix == "csv" else to_parquet_bytes)(trips)
    members = {"a": first, "b": create_part(trips[:9])}
    with pytest.raises(InvalidFileError, match=cause):
        read_trips(write_archive(tmp_path / f"a.{suffix}.zip", members))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_archive_without_data_is_rejected(tmp_path, suffix):
    with pytest.raises(InvalidFileError, match="has no rows"):
        read_trips(write_archive(tmp_path / f"a.{suffix}.zip", HIDDEN_MEMBERS | {"a": b""}))


def test_compressed_parquet_member_is_rejected(tmp_path, trips):
    members = {"a": to_parquet_bytes(trips)}
    with pytest.raises(InvalidFileError, match=r"is compressed\. Extract"):
        read_trips(write_archive(tmp_path / "a.parquet.zip", members, zipfile.ZIP_DEFLATED))


def test_size_limit_applies_to_sum_of_members(tmp_path, trips, monkeypatch):
    content = to_csv_bytes(trips)
    monkeypatch.setattr(limits, "MAX_UNCOMPRESSED_BYTES", len(content) * 2)
    members = dict.fromkeys("abc", gzip.compress(content))
    with pytest.raises(InvalidFileError, match=r"too large: .* uncompressed bytes"):
        read_trips(write_archive(tmp_path / "a.csv.zip", members))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_corrupt_archive_raises_only_invalid_file_error(tmp_path, trips, suffix):
    member = (to_csv_bytes if suffix == "csv" else to_parquet_bytes)(trips[:5])
    compression = zipfile.ZIP_DEFLATED if suffix == "csv" else zipfile.ZIP_STORED
    path = write_archive(tmp_path / f"a.{suffix}.zip", {"a": member, "b": member}, compression)
    content, rng, rejected_count = path.read_bytes(), random.Random(0), 0
    for offset in range(len(content) - 300, len(content)):
        path.write_bytes(content[:offset] + rng.randbytes(1) + content[offset + 1 :])
        try:
            read_trips(path)
        except InvalidFileError:
            rejected_count += 1
    assert rejected_count > 30
