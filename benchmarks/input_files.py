"""Synthetic trip files with the size, columns and layout of TLC's."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from isal import igzip

from taxi_assets.core import months
from taxi_assets.sources import synthetic

TLC_LAYOUT = {"compression": "zstd", "row_group_size": 1 << 20, "write_statistics": False}


def generate_trips(month: str, row_count: int) -> pa.Table:
    """Return about `row_count` trips, grouped by hour and unsorted within it, as in TLC's files."""
    sample_row_count = len(synthetic.generate_trips(month, 100))
    table = synthetic.generate_trips(month, 100 * row_count / sample_row_count)
    hour = table["tpep_pickup_datetime"].to_numpy().astype("datetime64[h]").astype(np.int64)
    return table.take(np.argsort(hour + np.random.default_rng(0).random(len(hour))))


def generate_yellow_trips(month: str, row_count: int) -> pa.Table:
    table = generate_trips(month, row_count)
    size, rng = len(table), np.random.default_rng(months.to_ordinal(month))
    fare, is_flex_fare = table["fare_amount"].to_numpy(), rng.random(size) < 0.05
    tip = np.round(fare * rng.choice([0, 0.15, 0.2, 0.25], size), 2)

    def draw_column(values, probabilities=None, mask=None):
        return pa.array(rng.choice(values, size, p=probabilities), mask=mask)

    unread_columns = {
        "passenger_count": draw_column([1, 2, 3], [0.8, 0.15, 0.05], is_flex_fare),
        "RatecodeID": draw_column([1, 2], [0.96, 0.04], is_flex_fare),
        "store_and_fwd_flag": pa.array(np.full(size, "N"), pa.large_string(), mask=is_flex_fare),
        "DOLocationID": draw_column(table["PULocationID"].to_numpy()),
        "extra": draw_column([0, 1.0, 2.5, 3.5]),
        "mta_tax": draw_column([0.5]),
        "tip_amount": pa.array(tip),
        "tolls_amount": draw_column([0, 6.94], [0.93, 0.07]),
        "improvement_surcharge": draw_column([1.0]),
        "total_amount": pa.array(np.round(fare + tip + 1.5, 2)),
        "congestion_surcharge": draw_column([2.5, 0], [0.9, 0.1], is_flex_fare),
        "Airport_fee": draw_column([0, 1.75], [0.92, 0.08], is_flex_fare),
    }
    return pa.table({name: table[name] for name in table.schema.names} | unread_columns)


def generate_fhvhv_trips(month: str, row_count: int) -> pa.Table:
    table = generate_trips(month, row_count)
    size, pickup, fare = len(table), table["tpep_pickup_datetime"], table["fare_amount"]

    def repeat_value(value):
        return pa.repeat(value, size)

    return pa.table(
        {
            "hvfhs_license_num": repeat_value("HV0003"),
            "dispatching_base_num": repeat_value("B00000"),
            "request_datetime": pickup,
            "on_scene_datetime": pickup,
            "pickup_datetime": pickup,
            "dropoff_datetime": table["tpep_dropoff_datetime"],
            "PULocationID": table["PULocationID"].cast(pa.int64()),
            "DOLocationID": np.random.default_rng(0).integers(1, 264, size),
            "trip_miles": table["trip_distance"],
            "base_passenger_fare": fare,
            "driver_pay": fare,
            **{name: repeat_value(0.0) for name in ("tolls", "bcf", "sales_tax", "tips")},
            **{name: repeat_value("N") for name in ("shared_request_flag", "wav_request_flag")},
        }
    )


def write_yellow_source(directory: Path, month_names: list[str], row_count: int) -> Path:
    for month in month_names:
        _write_if_missing(
            directory / f"yellow_tripdata_{month}.parquet",
            lambda path, month=month: pq.write_table(
                generate_yellow_trips(month, row_count), path, **TLC_LAYOUT
            ),
        )
    return directory


def write_csv_file(directory: Path, parquet_path: Path, suffix: str) -> Path:
    """Write the trips of `parquet_path` as TLC's CSV files have them: unquoted, in seconds."""
    csv_path = directory / parquet_path.with_suffix(suffix).name

    def write(path):
        table = pq.read_table(parquet_path)
        fields = (
            field.with_type(pa.timestamp("s")) if pa.types.is_timestamp(field.type) else field
            for field in table.schema
        )
        options = pyarrow.csv.WriteOptions(quoting_style="none")
        with igzip.open(path, "wb") if suffix == ".csv.gz" else path.open("wb") as file:
            pyarrow.csv.write_csv(table.cast(pa.schema(fields)), file, options)

    _write_if_missing(csv_path, write)
    return csv_path


def write_fhvhv_source(
    directory: Path, month: str, row_count: int, suffix: str, copy_count: int = 1
) -> Path:
    """Write `row_count` rows in total, in which every trip occurs `copy_count` times."""

    def write(path):
        table = generate_fhvhv_trips(month, row_count // copy_count)
        table = pa.concat_tables([table] * copy_count)
        if suffix == ".parquet":
            options = {"compression": "gzip", "compression_level": 1, "row_group_size": len(table)}
            pq.write_table(table, path, **options)
        else:
            with igzip.open(path, "wb") as file:
                pyarrow.csv.write_csv(table, file)

    _write_if_missing(directory / f"fhvhv_tripdata_{month}{suffix}", write)
    return directory


def _write_if_missing(path: Path, write) -> None:
    """Create `path` atomically with `write`, unless it exists."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path.with_name("partial.tmp"))
        path.with_name("partial.tmp").replace(path)
