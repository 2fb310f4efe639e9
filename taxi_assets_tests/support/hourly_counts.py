"""Real and synthetic hourly counts for the detection tests."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.sources import synthetic

MARGIN_HOURS = 14
ZONE_COUNT = 263


@dataclass(frozen=True)
class MonthCounts:
    with_margins: np.ndarray
    totals: np.ndarray  # NaN at the skipped hour
    vendors: dict
    boroughs: dict


def count_trips(month, pickups, zones, boroughs, vendors=None, weights=None):
    hour_count = 24 * pd.Period(month).days_in_month
    hours = ((pickups - pd.Timestamp(month)) // pd.Timedelta(hours=1)).to_numpy()
    weights = np.ones(len(hours)) if weights is None else weights.to_numpy(float)
    zones = zones.to_numpy(int)
    edges = np.arange(-MARGIN_HOURS, hour_count + MARGIN_HOURS + 1) - 0.5
    kept = (hours >= 0) & (hours < hour_count) & (zones <= ZONE_COUNT)
    by_zone = np.zeros((hour_count, ZONE_COUNT))
    np.add.at(by_zone, (hours[kept], zones[kept] - 1), weights[kept])
    totals = by_zone.sum(axis=1)
    if (skipped := months.get_clock_changes(month).get("skipped")) is not None:
        totals[skipped] = np.nan
    by_vendor = {
        f"vendor {vendor}": np.bincount(hours[kept & (vendors == vendor)], minlength=hour_count)
        for vendor in (() if vendors is None else vendors.unique())
    }
    by_borough = {name: by_zone[:, boroughs == name].sum(axis=1) for name in set(boroughs)}
    with_margins = np.histogram(hours, edges, weights=weights)[0]
    return MonthCounts(with_margins, totals, by_vendor, by_borough)


@cache
def generate_month(month="2024-02", trips_per_hour=500):
    trips = synthetic.generate_trips(month, trips_per_hour).to_pandas()
    boroughs = np.array([f"borough {zone % 5 + 1}" for zone in range(1, ZONE_COUNT + 1)])
    pickups = trips.tpep_pickup_datetime
    return count_trips(month, pickups, trips.PULocationID, boroughs, trips.VendorID)


@cache
def load_months(data_directory, name):
    """Return the months in `green`, `yellow_counts` or `manhattan_counts`."""
    lookup = pd.read_csv(data_directory / "green/taxi_zone_lookup.csv", keep_default_na=False)
    boroughs = lookup.Borough.to_numpy(str)[:ZONE_COUNT]
    counts = {}
    for path in sorted((data_directory / name).glob("*.parquet")):
        month = path.stem[-7:]
        if name == "green":
            columns = ["lpep_pickup_datetime", "PULocationID", "VendorID"]
            rows = pd.read_parquet(path, columns=columns)
            pickups, zones, vendors = (rows[column] for column in columns)
            counts[month] = count_trips(month, pickups, zones, boroughs, vendors)
        else:
            rows = pd.read_parquet(path)
            zones = rows.pickup_location_id
            counts[month] = count_trips(month, rows.pickup_hour, zones, boroughs, None, rows.rides)
    assert counts
    return counts


def thin_counts(counts, hours, stray_ratio, seed=0):
    """Return a copy of `counts` in which each trip in `hours` is kept with `stray_ratio`."""
    thinned = counts.astype(float)
    kept = np.random.default_rng(seed).binomial(
        np.nan_to_num(thinned[hours]).astype(int), stray_ratio
    )
    thinned[hours] = np.where(np.isnan(thinned[hours]), np.nan, kept)
    return thinned
