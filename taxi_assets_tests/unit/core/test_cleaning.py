"""Boundary cases of each cleaning rule, on a synthetic trip read from a Parquet file."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from taxi_assets.core.cleaning import TripCleaner
from taxi_assets.core.services import SERVICES
from taxi_assets.core.zones import DEFAULT_ZONES, Zones
from taxi_assets.readers.trips import TripFile

VALID_TRIP = {
    "pickup": "11-05 10:00:07",
    "dropoff": "11-05 10:20:07",
    "zone": 7,
    "distance": 1.5,
    "vendor": 2,
    "fare": 9.0,
    "payment": 1,
}


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({}, None),
        ({"pickup": "11-01 00:00:00"}, None),
        ({"pickup": "11-30 23:59:59", "dropoff": "12-01 00:10:00"}, None),
        ({"pickup": "10-31 23:59:59"}, "outside_month"),
        ({"pickup": "12-01 00:00:00", "dropoff": "12-01 00:10:00"}, "outside_month"),
        ({"pickup": None, "vendor": 7}, "outside_month"),
        ({"zone": 1}, None),
        ({"zone": 263}, None),
        *(({"zone": zone}, "unknown_zone") for zone in (264, 265, 0, -1, 10**12, None)),
        ({"dropoff": "11-05 10:00:07"}, "bad_duration"),
        ({"dropoff": "11-05 09:00:00", "vendor": None}, "bad_duration"),
        ({"dropoff": "11-05 10:00:07", "vendor": 7}, None),
        ({"dropoff": "11-05 09:00:00", "vendor": 6}, None),
        ({"dropoff": None, "vendor": 6}, "bad_duration"),
        ({"pickup": "11-03 01:58:21", "dropoff": "11-03 01:09:31"}, None),
        ({"pickup": "11-03 01:58:21", "dropoff": "11-03 01:58:21"}, "bad_duration"),
        ({"pickup": "11-03 02:00:00", "dropoff": "11-03 01:09:31"}, "bad_duration"),
        ({"pickup": "11-03 01:58:21", "dropoff": "11-03 00:59:59"}, "bad_duration"),
        ({"pickup": "11-10 01:58:21", "dropoff": "11-10 01:09:31"}, "bad_duration"),
        ({"distance": 0.0}, None),
        *(({"distance": miles}, "negative_distance") for miles in (-0.01, None, float("nan"))),
        ({"fare": -9.0}, "reversal"),
        ({"fare": -9.0, "payment": 0}, None),
        ({"fare": -9.0, "payment": None}, None),
        ({"fare": None}, None),
        ({"fare": 0.0}, None),
        ({"zone": 264, "distance": -1.0, "fare": -9.0}, "unknown_zone"),
    ],
)
def test_cleaner_drops_trip_for_first_violated_rule(tmp_path, overrides, reason):
    rows = [VALID_TRIP, VALID_TRIP | overrides]
    columns = {
        name: [row[field] for row in rows] for field, name in SERVICES["yellow"].columns.items()
    }
    for name in ("tpep_pickup_datetime", "tpep_dropoff_datetime"):
        columns[name] = [time and datetime.fromisoformat(f"2024-{time}") for time in columns[name]]
    pq.write_table(pa.table(columns), tmp_path / "trips.parquet")

    cleaner = TripCleaner("2024-11", Zones(DEFAULT_ZONES))
    [trips] = TripFile(tmp_path / "trips.parquet", SERVICES["yellow"], "2024-11")
    assert len(cleaner.clean_batch(trips)) == (1 if reason else 2)
    assert {name: count for name, count in cleaner.drop_counts.items() if count} == (
        {reason: 1} if reason else {}
    )
