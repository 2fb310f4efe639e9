"""Time backfills on workers, using deploy/stack.py.

Requires the `cluster` extra.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import dagster as dg
from input_files import write_yellow_source
from measure import print_table
from s3_traffic import SOURCE, create_stack

from taxi_assets.core import months
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState

sys.path.append(str(Path(__file__).parents[1]))
from deploy.backfill import launch_backfill

YEAR = months.list_range("2024-01", "2024-12")
ROW_COUNT = 3_500_000


def time_backfill_on_workers(source: Path, worker_count: int) -> list[str]:
    with create_stack([source], worker_count) as (stack, _):
        stack.start_postgres()
        stack.start_redis()
        stack.start_dagster(["--source", SOURCE])
        for name in stack.workers:
            stack.start_worker(name)
        launch_backfill(os.environ["TAXI_ASSETS_UI_URL"], YEAR)
        with dg.DagsterInstance.get() as instance:
            while not _is_idle(instance, stack.root):
                time.sleep(3)
            records = instance.get_run_records(ascending=True)
            steps = [
                instance.get_run_step_stats(record.dagster_run.run_id)[0] for record in records[:12]
            ]
    start = min(record.create_timestamp.timestamp() for record in records)
    return [
        str(worker_count),
        f"{max(record.end_time for record in records[:12]) - start:.0f}",
        f"{max(record.end_time for record in records) - start:.0f}",
        str(len(records) - 12),
        f"{median(step.end_time - step.start_time for step in steps):.1f}",
    ]


def _is_idle(instance: dg.DagsterInstance, root: str) -> bool:
    runs = instance.get_runs()
    if any(run.is_failure for run in runs):
        sys.exit("A run failed.")
    if len(runs) < len(YEAR) or not all(run.is_success for run in runs):
        return False
    build_state = BuildState(Root(root))
    return not any(map(build_state.get_first_problem, YEAR))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="directory that caches the generated inputs")
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = parser.parse_args().work or Path(temporary_directory)
        source = write_yellow_source(work_directory / f"yellow-{ROW_COUNT}", YEAR, ROW_COUNT)
        print_table(
            "Twelve yellow months; seconds since the first run was queued",
            ["workers", "first 12 runs", "all months ready", "extra runs", "median step"],
            [time_backfill_on_workers(source, worker_count) for worker_count in (1, 2)],
        )


if __name__ == "__main__":
    main()
