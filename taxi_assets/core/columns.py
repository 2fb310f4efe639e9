"""The stage names, and the columns of the tables that have a fixed schema."""

from dataclasses import dataclass

RAW, CLEAN, GRID, FEATURES, SPLITS = STAGES = (
    "raw_trips",
    "clean_trips",
    "hourly_grid",
    "features",
    "splits",
)


@dataclass(frozen=True)
class Column:
    """The declaration of a table column."""

    name: str
    type: str  # an Arrow type alias
    description: str


PICKUP_TIME = Column("pickup_datetime", "timestamp[us]", "Pickup time, in New York time.")
DROPOFF_TIME = Column("dropoff_datetime", "timestamp[us]", "Dropoff time, as the vendor sent it.")
ZONE = Column("pickup_location_id", "int32", "Taxi zone ID of the pickup.")
DISTANCE = Column("trip_distance", "float64", "Trip distance in miles.")
PICKUP_HOUR = Column("pickup_hour", "timestamp[us]", "Start of the hour, in New York time.")
COUNT = Column("pickup_count", "int32", "Pickups in this zone and hour; null if unknown.")
HOUR_STATUS = Column("hour_status", "string", "One of observed, skipped, repeated or missing.")

CLEAN_COLUMNS = (PICKUP_TIME, DROPOFF_TIME, ZONE, DISTANCE)
GRID_COLUMNS = (PICKUP_HOUR, ZONE, COUNT, HOUR_STATUS)
