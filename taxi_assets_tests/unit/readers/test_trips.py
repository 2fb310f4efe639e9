import random
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from taxi_assets.core.services import SERVICES
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers import limits
from taxi_assets.readers.trips import TripFile
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.layouts import (
    DROPOFF,
    PICKUP,
    assert_reads_as,
    read_trips,
    transform_times,
)

FILE_NAME = "yellow_tripdata_2024-01.parquet"
CODE_TYPES = [pa.int16(), pa.uint16(), pa.int64(), pa.uint64(), pa.float32(), pa.large_string()]
AMOUNT_TYPES = [pa.float32(), pa.float64(), pa.decimal128(9, 2), pa.string()]


@pytest.fixture
def path(tmp_path):
    return tmp_path / FILE_NAME


def to_parquet_bytes(trips):
    return trips.to_parquet(compression="gzip")


def corrupt_first_page(trips):
    """Return a Parquet file with a valid footer, whose first 3,000 data bytes are zeroed."""
    return b"PAR1" + bytes(3_000) + to_parquet_bytes(trips)[3_004:]


def randomize_schema(trips, seed):
    rng, columns = random.Random(seed), {"extra": pa.nulls(len(trips))}
    time_type = rng.choice([*(pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")), pa.string()])
    for name in rng.sample(list(trips), len(trips.columns)):
        types = {"M": [time_type], "i": CODE_TYPES, "f": AMOUNT_TYPES}[trips[name].dtype.kind]
        column = pa.array(trips[name]).cast(rng.choice(types))
        variant = rng.choice([str.lower, str.upper, " {} ".format])(name)
        columns[variant] = column.dictionary_encode() if rng.random() < 0.2 else column
    return pa.table(columns)


@pytest.mark.parametrize("seed", range(25))
def test_column_order_case_and_types_do_not_affect_trips(path, trips, seed):
    pq.write_table(randomize_schema(trips, seed), path, row_group_size=1_000)
    assert_reads_as(path, trips)


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_warehouse_column_names_give_equal_trips(path, trips, suffix):
    names = {
        PICKUP: "pickup_datetime",
        DROPOFF: "DROPOFF_DATETIME",
        "PULocationID": "pickup_location_id",
        "VendorID": "vendor_id",
    }
    renamed, path = trips.rename(columns=names), path.with_suffix(suffix)
    (renamed.to_csv if suffix == ".csv" else renamed.to_parquet)(path)
    assert_reads_as(path, trips)
    assert SERVICES["yellow"].find_column_names(list(renamed))["zone"] == "pickup_location_id"


def test_tlc_column_name_takes_precedence_over_warehouse_name(path, trips):
    trips.assign(pickup_location_id=1).iloc[:, ::-1].to_parquet(path)
    assert_reads_as(path, trips)


def test_opening_parquet_file_decodes_no_rows(path, trips):
    path.write_bytes(corrupt_first_page(trips))
    trip_file = TripFile(path, SERVICES["yellow"], "2024-01")
    assert trip_file.reader.row_count == len(trips)
    with pytest.raises(InvalidFileError, match="is truncated or corrupt"):
        list(trip_file)


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (PICKUP, "outside_month"),
        ("PULocationID", "unknown_zone"),
        (DROPOFF, "bad_duration"),
        ("trip_distance", "negative_distance"),
        ("fare_amount", None),
        ("payment_type", None),
        ("VendorID", None),
    ],
)
def test_all_null_column_fails_only_its_own_rule(root, source, trips, column, reason):
    trips.assign(**{column: None}).to_parquet(source / FILE_NAME)
    assert pq.read_schema(source / FILE_NAME).field(column).type == pa.null()
    [result] = roots.try_backfill(root, "2024-01")
    assert reason in result.failure if reason else not result.failure


def test_all_layouts_build_equal_tables(root, source, tmp_path):
    trips = synthetic.generate_trips("2024-01").to_pandas()
    roots.run_backfill(root, "2024-01")
    layouts = {
        ".parquet": transform_times(trips, lambda times: times.dt.tz_localize("UTC")).to_parquet,
        ".csv": lambda path: trips.to_csv(
            path, sep=";", decimal=",", encoding="utf-8-sig", date_format="%m/%d/%Y %I:%M:%S %p"
        ),
        ".csv.gz": trips.to_csv,
    }
    for suffix, write in layouts.items():
        directory = synthetic.write_source(tmp_path / f"source{suffix}", [])
        write(directory / f"yellow_tripdata_2024-01{suffix}")
        other_root = roots.write_settings(tmp_path / f"root{suffix}", source=directory)
        roots.run_backfill(other_root, "2024-01")
        for table in ("clean_trips", "hourly_grid"):
            expected = pd.read_parquet(root / table / "2024-01.parquet")
            actual = pd.read_parquet(other_root / table / "2024-01.parquet")
            pd.testing.assert_frame_equal(actual, expected)
    assert "zone was ignored" in roots.get_statuses(tmp_path / "root.parquet")["2024-01"].notes[0]


INVALID_FILES = {
    "is empty": lambda trips: b"",
    "is not a Parquet file": lambda trips: trips.to_csv().encode(),
    "is truncated": lambda trips: to_parquet_bytes(trips)[:20_000],
    "is truncated or corrupt": corrupt_first_page,
    "has no rows": lambda trips: to_parquet_bytes(trips[:0]),
    "lacks the column PULocationID": lambda trips: to_parquet_bytes(
        trips.drop(columns="PULocationID")
    ),
    "has more than one column named PULocationID": lambda trips: to_parquet_bytes(
        trips.assign(pulocationid=1)
    ),
    "is not trip data": lambda trips: to_parquet_bytes(pd.DataFrame({"rain": [1.5]})),
    "contains green trips, but this root is for yellow": lambda trips: to_parquet_bytes(
        trips.rename(columns=lambda name: name.replace("tpep", "lpep"))
    ),
    "has PULocationID of unsupported type list": lambda trips: to_parquet_bytes(
        trips.assign(PULocationID=[["4"]] * len(trips))
    ),
    "has an invalid payment_type 'CSH' in row 1": lambda trips: to_parquet_bytes(
        trips.assign(payment_type="CSH")
    ),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_file_is_reported_and_publishes_nothing(root, source, trips, cause):
    (source / FILE_NAME).write_bytes(INVALID_FILES[cause](trips))
    [result] = roots.try_backfill(root, "2024-01")
    assert result.failure.startswith(f"{FILE_NAME} {cause}")
    assert roots.get_table_digests(root) == {}


def test_backfill_reports_each_invalid_file_once_and_continues(root, source, trips):
    (source / FILE_NAME).write_text("<html>Slow down</html>")
    trips.drop(columns="fare_amount").to_parquet(source / "yellow_tripdata_2024-02.parquet")
    output = roots.run_cli("backfill", "2024-01", "2024-03", "--root", root, code=1).stdout
    assert (
        output.count("is not a Parquet file") == output.count("lacks the column fare_amount") == 1
    )
    assert list(roots.get_states(root).values()) == ["failed", "failed", "ready"]


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_random_corruption_raises_only_invalid_file_error(tmp_path, trips, suffix):
    path, rng, rejected_count = tmp_path / f"trips{suffix}", random.Random(0), 0
    content = to_parquet_bytes(trips[:50]) if suffix == ".parquet" else trips[:20].to_csv().encode()
    for _ in range(150):
        offset = rng.randrange(len(content))
        path.write_bytes(content[:offset] + rng.randbytes(3) + content[offset + 3 :])
        try:
            read_trips(path)
        except InvalidFileError:
            rejected_count += 1
    assert rejected_count > 30


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize(
    ("limit", "unit"), [("MAX_ROWS", "rows"), ("MAX_UNCOMPRESSED_BYTES", "uncompressed")]
)
def test_file_over_limit_is_rejected_on_open(path, trips, monkeypatch, suffix, limit, unit):
    path = path.with_suffix(suffix)
    (trips.to_csv if suffix == ".csv" else trips.to_parquet)(path)
    monkeypatch.setattr(limits, limit, 1_000)
    with pytest.raises(InvalidFileError, match=f"is too large: .*{unit}.*, and the limit is 1,000"):
        TripFile(path, SERVICES["yellow"], "2024-01")


@pytest.mark.parametrize(
    ("sample", "service", "cause"),
    [
        ("fhv_2020-04", "fhvhv", "contains fhv trips"),
        ("fhvhv_2020-04", "yellow", "contains fhvhv trips"),
        ("yellow_2020-04", "green", "contains yellow trips"),
        ("yellow_2009-01", "yellow", "coordinates instead of zone IDs"),
        ("yellow_2010-01", "yellow", "coordinates instead of zone IDs"),
    ],
)
def test_real_unsupported_layouts_are_rejected(real_data, sample, service, cause):
    with pytest.raises(InvalidFileError, match=cause):
        read_trips(real_data / "samples" / f"{sample}_sample.csv", sample[-7:], service)


def test_real_fhvhv_sample_builds_with_old_lookup(real_data, tmp_path):
    sample = real_data / "samples" / "fhvhv_2020-04_sample.csv"
    shutil.copy(sample, tmp_path / "fhvhv_tripdata_2020-04.csv")
    zones = sample.with_name("taxi_zone_lookup_old.csv")
    root = roots.write_settings(tmp_path / "root", service="fhvhv", source=tmp_path, zones=zones)
    roots.run_backfill(root, "2020-04")
    expected = pd.read_csv(sample).query(
        "PULocationID < 264 and dropoff_datetime > pickup_datetime and trip_miles >= 0"
    )
    clean = pd.read_parquet(root / "clean_trips" / "2020-04.parquet")
    assert clean["pickup_location_id"].tolist() == expected["PULocationID"].tolist()
    assert clean["trip_distance"].tolist() == pytest.approx(expected["trip_miles"].tolist())


def test_real_clean_trips_are_smaller_than_raw_files(green_root):
    raw_paths = sorted((green_root / "raw_trips").iterdir())
    assert len(raw_paths) == 15
    for raw_path in raw_paths:
        assert (green_root / "clean_trips" / raw_path.name).stat().st_size < raw_path.stat().st_size
