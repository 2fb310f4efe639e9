"""The table of stages, which building and verification share."""

from collections.abc import Callable
from typing import NamedTuple

from taxi_assets.core.columns import CLEAN, FEATURES, GRID, RAW, SPLITS
from taxi_assets.pipeline.stages import features, grid, splits, trips
from taxi_assets.pipeline.stages.context import StageContext, StagedTable


class Stage(NamedTuple):
    """Both functions produce the data that the stage's checks receive."""

    build: Callable[[StageContext], StagedTable]  # writes the table to the staging directory
    load: Callable[[StageContext], object]  # reads the stored table
    required_stages: tuple[str, ...] = ()  # of the same month, which must be current


STAGE_TABLE = {
    RAW: Stage(trips.build_raw_trips, trips.load_raw_trips),
    CLEAN: Stage(trips.build_clean_trips, trips.load_clean_trips),
    GRID: Stage(grid.build_grid, grid.load_grid, (CLEAN,)),
    FEATURES: Stage(features.build_features, features.load_features, (GRID,)),
    SPLITS: Stage(splits.build_splits, splits.load_splits, (GRID, FEATURES)),
}
