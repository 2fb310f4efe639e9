"""Synthetic yellow trips for the demo. All trips and zone names are generated."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from taxi_assets.core import months
from taxi_assets.core.features.calendar import get_day_of_week, get_hour_of_day, is_weekend
from taxi_assets.core.months import Array
from taxi_assets.errors import TaxiError
from taxi_assets.readers.parquet import SYNTHETIC_KEY
from taxi_assets.sources.lookup import LOOKUP_FILE_NAME
from taxi_assets.store.layout import SYNTHETIC_MARKER_PATH, SYNTHETIC_SOURCE
from taxi_assets.store.root import SYNTHETIC_MONTHS, Root
from taxi_assets.store.state import BuildState

ZONE_COUNT = 263
TRIPS_PER_HOUR = 500
SECOND = np.timedelta64(1, "s")
WEEKDAY_FACTORS = np.array([0.85, 0.97, 1.03, 1.1, 1.1, 1.1, 0.85])  # Monday to Sunday


def initialize_demo_root(root: Root) -> None:
    """Mark `root` as synthetic, and write any missing demo source files into it.

    Raises:
        TaxiError: If `root` already has settings or partitions for real trips.
    """
    if not root.is_synthetic:
        if root.settings_content or BuildState(root).months:
            raise TaxiError(
                f"{root.location} is a root for real trips, and real and synthetic months never "
                "share one. Run the demo with another --root."
            )
        root.write(SYNTHETIC_MARKER_PATH, b"All data in this root is synthetic.\n")
    existing_files = root.storage.list_files(SYNTHETIC_SOURCE)
    if (path := f"{SYNTHETIC_SOURCE}/{LOOKUP_FILE_NAME}") not in existing_files:
        root.write(path, generate_lookup().encode())
    with root.create_staging_directory() as staging:
        for month in SYNTHETIC_MONTHS:
            path = f"{SYNTHETIC_SOURCE}/yellow_tripdata_{month}.parquet"
            if path not in existing_files:
                _write_parquet(generate_trips(month), staging.path / month)
                root.storage.put(staging.path / month, path, "")


def generate_lookup() -> str:
    """Return a zone lookup as CSV text, including the two IDs for unknown zones."""
    zone_ids = range(1, ZONE_COUNT + 1)
    rows = [f"{zone},Synthetic borough {zone % 5 + 1},Synthetic zone {zone}" for zone in zone_ids]
    return "\n".join(["LocationID,Borough,Zone", *rows, "264,Unknown,N/A", "265,N/A,N/A", ""])


def generate_trips(month: str, trips_per_hour: float = TRIPS_PER_HOUR) -> pa.Table:
    """Return about `trips_per_hour` trips per hour of `month`, seeded by the month."""
    rng = np.random.default_rng(months.to_ordinal(month))
    hours = months.list_hours(month)
    daily_noise = np.repeat(rng.normal(1, 0.05, len(hours) // 24), 24)[:, None]
    counts = rng.poisson(trips_per_hour * daily_noise * _compute_demand(hours))
    if (skipped_hour := months.get_clock_changes(month).get("skipped")) is not None:
        counts[skipped_hour] = 0
    cell_index = np.repeat(np.arange(counts.size), counts.ravel())
    hour_index, zone_index = np.divmod(cell_index, ZONE_COUNT)

    row_count = len(hour_index)
    pickup = hours[hour_index].astype("M8[us]") + rng.integers(0, 3600, row_count) * SECOND
    seconds = 60 + rng.gamma(2, 400, row_count).astype(int)
    miles = np.round(seconds / 300 * rng.lognormal(0, 0.3, row_count), 2)
    fare = np.round(3 + 3.5 * miles, 2)
    zone = (zone_index + 1).astype(np.int32)

    def sample_rows(share: float) -> Array:
        return rng.choice(row_count, 1 + int(share * row_count))

    # Make some rows violate each cleaning rule.
    pickup[sample_rows(0.0001)] -= np.timedelta64(400, "D")
    zone[sample_rows(0.004)] = 264
    seconds[sample_rows(0.001)] = 0
    miles[sample_rows(0.0001)] *= -1
    fare[sample_rows(0.012)] *= -1
    return pa.table(
        {
            "VendorID": rng.choice([1, 2], row_count).astype(np.int32),
            "tpep_pickup_datetime": pickup,
            "tpep_dropoff_datetime": pickup + seconds * SECOND,
            "trip_distance": miles,
            "PULocationID": zone,
            "payment_type": rng.choice([1, 2], row_count, p=[0.8, 0.2]),
            "fare_amount": fare,
        }
    )


def _compute_demand(hours: Array) -> Array:
    """Return relative demand, hours by zones. Each row sums to about 1 on average."""
    rng = np.random.default_rng(0)  # a fixed seed gives each zone the same profile in every month
    zone_weight = rng.lognormal(0, 1.8, ZONE_COUNT) * (rng.random(ZONE_COUNT) > 0.05)
    night_share = rng.beta(1, 4, ZONE_COUNT)
    hour_of_day, weekend = get_hour_of_day(hours), is_weekend(hours)

    def compute_peak(center: float, width: float) -> Array:
        return np.asarray(np.exp(-((((hour_of_day - center + 12) % 24 - 12) / width) ** 2)))

    morning = np.where(weekend, 0, 0.9) * compute_peak(8.5, 1.8)
    day = 0.08 + morning + 1.3 * compute_peak(13.5, 4) + 1.5 * compute_peak(18.5, 3)
    night = 0.2 + compute_peak(20, 4) + np.where(weekend, 4, 0.8) * compute_peak(0.5, 2.5)
    profile = np.outer(day, 1 - night_share) + np.outer(night, night_share)
    weekday_factor = WEEKDAY_FACTORS[get_day_of_week(hours)][:, None]
    return np.asarray(weekday_factor * profile * zone_weight / zone_weight.sum())


def _write_parquet(table: pa.Table, path: Path) -> None:
    pq.write_table(table.replace_schema_metadata({SYNTHETIC_KEY: "true"}), path, compression="zstd")
