"""Expand hourly pickup counts into synthetic trip files, from which a root has the same counts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def write_trips_from_counts(counts_directory: Path, source: Path, month: str) -> None:
    """Write one yellow trip for each of `rides` in yellow_counts_MONTH.parquet.

    Only a trip's hour and zone are real. The counts have the columns `pickup_hour`,
    `pickup_location_id` and `rides`.
    """
    counts = pd.read_parquet(counts_directory / f"yellow_counts_{month}.parquet")
    rides = counts["rides"].to_numpy()
    # Distinct times keep the trips of one hour and zone from being dropped as duplicates.
    offsets = np.arange(rides.sum()) - np.repeat(rides.cumsum() - rides, rides)
    pickups = np.repeat(counts["pickup_hour"].to_numpy("datetime64[us]"), rides)
    pickups += offsets * np.timedelta64(1_000_001, "us")
    ones = np.ones(len(pickups), np.int32)
    trips = {
        "VendorID": ones,
        "tpep_pickup_datetime": pickups,
        "tpep_dropoff_datetime": pickups + np.timedelta64(10, "m"),
        "PULocationID": np.repeat(counts["pickup_location_id"].to_numpy(), rides),
        "trip_distance": ones * 2.0,
        "fare_amount": ones * 10.0,
        "payment_type": ones,
    }
    source.mkdir(parents=True, exist_ok=True)
    path = source / f"yellow_tripdata_{month}.parquet"
    pq.write_table(pa.table(trips), path, use_dictionary=False)
