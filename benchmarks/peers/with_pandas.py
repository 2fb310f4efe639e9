"""Idiomatic pandas: read the file, filter it, group, reindex, shift by zone, and write."""

import numpy as np
import pandas as pd
from common import LAGS, WEEK_LAGS, ZONE_COUNT, main

KEYS = ["pickup_hour", "pickup_location_id"]


def load_raw_trips(month):
    return pd.read_parquet(month.copy_raw())


def build_clean_trips(month, raw):
    pickup, dropoff = raw["tpep_pickup_datetime"], raw["tpep_dropoff_datetime"]
    repeated = month.dst_hours[1]
    spans_dst_change = (
        (dropoff < pickup) & (dropoff >= repeated) & (pickup < repeated + pd.Timedelta("1h"))
    )
    kept = raw[
        (pickup >= month.start)
        & (pickup < month.end)
        & raw["PULocationID"].between(1, ZONE_COUNT)
        & ((dropoff > pickup) | raw["VendorID"].isin([6, 7]) & dropoff.notna() | spans_dst_change)
        & (raw["trip_distance"] >= 0)
        & ~((raw["fare_amount"] < 0) & (raw["payment_type"].fillna(0) != 0))
    ]
    names = {
        "tpep_pickup_datetime": "pickup_datetime",
        "tpep_dropoff_datetime": "dropoff_datetime",
        "PULocationID": "pickup_location_id",
        "trip_distance": "trip_distance",
    }
    clean = kept[list(names)].rename(columns=names)
    clean.to_parquet(month.get_table_path("clean_trips"), index=False)
    return clean


def build_hourly_grid(month, clean):
    skipped, repeated = month.dst_hours
    hours = pd.date_range(month.start, month.end, freq="h", inclusive="left")
    cells = pd.MultiIndex.from_product([hours, range(1, ZONE_COUNT + 1)], names=KEYS)
    counts = clean.assign(pickup_hour=clean["pickup_datetime"].dt.floor("h")).groupby(KEYS).size()
    grid = counts.reindex(cells, fill_value=0).rename("pickup_count").reset_index()
    hour = grid["pickup_hour"]
    grid["pickup_count"] = grid["pickup_count"].where(hour != skipped)
    grid["hour_status"] = np.select(
        [hour == skipped, hour == repeated], ["skipped", "repeated"], "observed"
    )
    grid.to_parquet(month.get_table_path("hourly_grid"), index=False)
    return grid


def build_features(month, grid):
    if previous := month.find_previous_grid():
        grid = pd.concat([pd.read_parquet(previous), grid], ignore_index=True)
    table = grid[KEYS].assign(
        pickup_count=grid["pickup_count"].where(grid["hour_status"] == "observed")
    )
    counts_by_zone = table.groupby("pickup_location_id")["pickup_count"]
    for hours in LAGS:
        table[f"lag_{hours}h"] = counts_by_zone.shift(hours)
    table["week_mean"] = sum(counts_by_zone.shift(hours) for hours in WEEK_LAGS) / 7
    table = table[table["pickup_hour"] >= month.start]
    time = table["pickup_hour"].dt
    year = time.day_of_year / (365 + time.is_leap_year)
    table = table.assign(
        hour_of_day=time.hour,
        day_of_week=time.day_of_week,
        is_weekend=time.day_of_week >= 5,
        month=time.month,
        hour_sin=np.sin(2 * np.pi * time.hour / 24),
        hour_cos=np.cos(2 * np.pi * time.hour / 24),
        day_of_week_sin=np.sin(2 * np.pi * time.day_of_week / 7),
        day_of_week_cos=np.cos(2 * np.pi * time.day_of_week / 7),
        position_within_year=year,
        year_circle_x=(np.sin(2 * np.pi * year) + 1) / 2,
        year_circle_y=(np.cos(2 * np.pi * year) + 1) / 2,
    )
    table.to_parquet(month.get_table_path("features"), index=False)
    return table


def build_splits(month, table):
    usable, frames = table.dropna(), {}
    for name, (start, stop) in month.splits.items():
        frames[name] = usable[usable["pickup_hour"].between(start, stop, inclusive="left")]
        frames[name].to_parquet(month.get_split_path(name), index=False)
    month.link_history()
    return frames


def build_month(month):
    build_splits(
        month,
        build_features(
            month, build_hourly_grid(month, build_clean_trips(month, load_raw_trips(month)))
        ),
    )


if __name__ == "__main__":
    main(build_month)
