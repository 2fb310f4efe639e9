"""Constants and build functions that the pipeline tests share."""

import shutil

from taxi_assets.core.columns import STAGES
from taxi_assets.pipeline.builder import PartitionBuilder
from taxi_assets.pipeline.planner import PartitionPlan
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots, synthetic

ALL_STAGES = list(STAGES)
READY_STATES = dict.fromkeys(synthetic.MONTHS[:3], "ready")


def build_partition(root, month, stages=STAGES, force=False):
    """Build one month as a run from the UI does, without rebuilding what becomes stale."""
    return PartitionBuilder(Root(root)).build(PartitionPlan(month, tuple(stages), force))


def compute_fresh_digests(root, output_directory, months):
    """Return the digests of an in-order build from the settings and raw files of `root`."""
    source = synthetic.write_source(output_directory / "source", [])
    for month in months:
        shutil.copy(
            root / f"raw_trips/{month}.parquet", source / f"yellow_tripdata_{month}.parquet"
        )
    shutil.copy(root / "settings.toml", output_directory)
    roots.write_settings(output_directory, source=source)
    for month in months:
        roots.run_backfill(output_directory, month)
    return roots.get_table_digests(output_directory)
