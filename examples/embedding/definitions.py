"""A Dagster project with yellow and green taxi assets, and assets of its own downstream.

Its roots are data/yellow and data/green in the working directory. Run it with
`dagster dev -f examples/embedding/definitions.py`.
"""

import dagster as dg
import pandas as pd

from taxi_assets import Dataset
from taxi_assets.defs import build_definitions, get_automation_condition, get_partitions_definition

YELLOW_ROOT, GREEN_ROOT = "data/yellow", "data/green"


@dg.asset(
    partitions_def=get_partitions_definition(GREEN_ROOT),  # green starts later than yellow
    ins={
        "yellow": dg.AssetIn(["yellow", "hourly_grid"]),
        "green": dg.AssetIn(["green", "hourly_grid"]),
    },
    automation_condition=get_automation_condition(),
)
def green_share(yellow: pd.DataFrame, green: pd.DataFrame) -> float:
    """The green taxis' share of the month's pickups."""
    yellow_count, green_count = (int(grid["pickup_count"].sum()) for grid in (yellow, green))
    return green_count / (yellow_count + green_count)


@dg.asset(deps=[["yellow", "splits"]])
def features(yellow_taxi_dataset: dg.ResourceParam[Dataset]) -> list[str]:
    """The model inputs of the latest yellow fold. The prefixes keep this asset's name free."""
    return yellow_taxi_dataset.feature_names


follow_taxi_months = dg.AutomationConditionSensorDefinition(
    "follow_taxi_months", target=[green_share], default_status=dg.DefaultSensorStatus.RUNNING
)

defs = dg.Definitions.merge(
    build_definitions(YELLOW_ROOT, key_prefix="yellow"),
    build_definitions(GREEN_ROOT, key_prefix="green"),
    dg.Definitions(
        assets=[green_share, features],
        sensors=[follow_taxi_months],
        executor=dg.multiprocess_executor,
    ),
)
