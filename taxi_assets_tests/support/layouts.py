"""Helpers that write trips in other layouts and read them back."""

import zipfile

import numpy as np
import pandas as pd

from taxi_assets.core.services import SERVICES
from taxi_assets.readers.trips import TripFile

PICKUP, DROPOFF = TIME_COLUMNS = ["tpep_pickup_datetime", "tpep_dropoff_datetime"]


def transform_times(trips, transform):
    """Return `trips` with `transform` applied to both time columns."""
    return trips.assign(**{name: transform(trips[name]) for name in TIME_COLUMNS})


def read_trips(path, month="2024-01", service="yellow"):
    """Read `path` into a DataFrame with the source column names, and `attrs["note"]` set."""
    trip_file = TripFile(path, SERVICES[service], month)
    batches = list(trip_file)
    actual = pd.DataFrame(
        {
            name: np.concatenate([getattr(batch, field) for batch in batches])
            for field, name in SERVICES[service].columns.items()
        }
    )
    for name in actual.columns[:2]:
        actual[name] = actual[name].to_numpy().view("datetime64[us]")
    assert trip_file.reader.row_count == len(actual)
    actual.attrs["note"] = trip_file.timestamp_parser.note
    return actual


def assert_reads_as(path, trips, month="2024-01"):
    """Assert that reading `path` gives `trips`, and return the timestamp parser's note."""
    actual = read_trips(path, month)
    expected = trips[actual.columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-6)
    return actual.attrs["note"]


def write_archive(path, members, compression=zipfile.ZIP_STORED):
    """Write a ZIP archive of `members`, which maps names to bytes, and return `path`."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path
