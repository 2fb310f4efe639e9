"""Polars, tuned: one streaming scan of the needed columns feeds the clean trips and the counts."""

from datetime import timedelta
from math import tau

import polars as pl
from common import LAGS, WEEK_LAGS, ZONE_COUNT, main

WRITE_OPTIONS = {"compression": "lz4", "statistics": False}
HOUR, ZONE, COUNT = pl.col("pickup_hour"), pl.col("pickup_location_id"), pl.col("pickup_count")


def build_month(month):
    skipped, repeated = month.dst_hours
    pickup, dropoff = pl.col("tpep_pickup_datetime"), pl.col("tpep_dropoff_datetime")
    vendor = pl.col("VendorID")
    has_valid_duration = (dropoff > pickup) | (
        (vendor == 6) | (vendor == 7)
    ) & dropoff.is_not_null()
    if repeated > month.start:
        has_valid_duration |= (
            (dropoff < pickup) & (dropoff >= repeated) & (pickup < repeated + timedelta(hours=1))
        )
    clean = (
        pl.scan_parquet(month.copy_raw())
        .filter(
            pickup.is_between(month.start, month.end, closed="left"),
            pl.col("PULocationID").is_between(1, ZONE_COUNT),
            has_valid_duration,
            pl.col("trip_distance") >= 0,
            ((pl.col("fare_amount") >= 0) | (pl.col("payment_type") == 0)).fill_null(True),
        )
        .select(
            pickup_datetime=pickup,
            dropoff_datetime=dropoff,
            pickup_location_id="PULocationID",
            trip_distance="trip_distance",
        )
    )
    hours = pl.datetime_range(month.start, month.end, "1h", closed="left", eager=True)
    hour_number = (pl.col("pickup_datetime") - month.start).to_physical() // 3_600_000_000
    cell = hour_number.cast(pl.Int32) * ZONE_COUNT + ZONE - 1
    _, counts = pl.collect_all(
        [
            clean.sink_parquet(month.get_table_path("clean_trips"), lazy=True, **WRITE_OPTIONS),
            clean.group_by(cell.alias("cell")).len(),
        ],
        engine="streaming",
    )

    cells = pl.int_range(len(hours) * ZONE_COUNT, dtype=pl.Int32, eager=True)
    grid = pl.DataFrame(
        {
            "pickup_hour": hours.gather(cells // ZONE_COUNT),
            "pickup_location_id": cells % ZONE_COUNT + 1,
            "pickup_count": pl.zeros(len(cells), pl.Int32, eager=True).scatter(
                counts["cell"], counts["len"].cast(pl.Int32)
            ),
        }
    ).with_columns(
        pickup_count=pl.when(HOUR.ne(skipped)).then(COUNT),
        hour_status=pl.when(HOUR.eq(skipped))
        .then(pl.lit("skipped"))
        .when(HOUR.eq(repeated))
        .then(pl.lit("repeated"))
        .otherwise(pl.lit("observed"))
        .cast(pl.Enum(["observed", "skipped", "repeated"])),
    )
    grid.write_parquet(month.get_table_path("hourly_grid"), **WRITE_OPTIONS)

    history = grid.lazy()
    if previous := month.find_previous_grid():
        history = pl.concat([pl.scan_parquet(previous).tail(168 * ZONE_COUNT), history])
    day, year = HOUR.dt.weekday() - 1, HOUR.dt.ordinal_day() / (365 + HOUR.dt.is_leap_year())
    calendar = hours.to_frame("pickup_hour").select(
        hour_of_day=HOUR.dt.hour(),
        day_of_week=day,
        is_weekend=day >= 5,
        month=HOUR.dt.month(),
        hour_sin=(HOUR.dt.hour() * (tau / 24)).sin(),
        hour_cos=(HOUR.dt.hour() * (tau / 24)).cos(),
        day_of_week_sin=(day * (tau / 7)).sin(),
        day_of_week_cos=(day * (tau / 7)).cos(),
        position_within_year=year,
        year_circle_x=((year * tau).sin() + 1) / 2,
        year_circle_y=((year * tau).cos() + 1) / 2,
    )
    calendar = calendar.cast({pl.Float64: pl.Float32})[cells // ZONE_COUNT]
    # The grid is dense and sorted, so a lag is a shift of the whole column.
    week = pl.sum_horizontal((COUNT.shift(h * ZONE_COUNT) for h in WEEK_LAGS), ignore_nulls=False)
    features = (
        history.select(
            HOUR, ZONE, pickup_count=pl.when(pl.col("hour_status") == "observed").then(COUNT)
        )
        .with_columns(
            **{f"lag_{h}h": COUNT.shift(h * ZONE_COUNT) for h in LAGS},
            week_mean=(week / 7).cast(pl.Float32),
        )
        .tail(len(cells))
        .collect()
        .hstack(calendar)
        .lazy()
    )
    sinks = [features.sink_parquet(month.get_table_path("features"), lazy=True, **WRITE_OPTIONS)]
    for name, (start, stop) in month.splits.items():
        rows = features.filter(HOUR.is_between(start, stop, closed="left")).drop_nulls()
        sinks.append(rows.sink_parquet(month.get_split_path(name), lazy=True, **WRITE_OPTIONS))
    pl.collect_all(sinks)
    month.link_history()


if __name__ == "__main__":
    main(build_month)
