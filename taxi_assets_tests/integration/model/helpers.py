"""Column names and readers that are shared by the model tests and independent of the package."""

import pandas as pd

ZONE, EVENT_TIME = "pickup_location_id", "event_timestamp"


def read_split(root, split, month="2024-03"):
    """Read a split's directory with pandas alone."""
    return pd.read_parquet(root / "splits" / month / split)
