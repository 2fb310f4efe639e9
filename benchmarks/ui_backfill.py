"""Time a backfill launched through the UI's GraphQL API, until its last run ends."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from measure import CLI_COMMAND, PEERS_DIRECTORY, create_dagster_home, print_table
from ui_server import start_server, wait_until

from taxi_assets.core.columns import STAGES

LAUNCH_MUTATION = """mutation ($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) { ... on LaunchBackfillSuccess { backfillId } }
}"""
BACKFILLS_QUERY = """{
  partitionBackfillsOrError { ... on PartitionBackfills { results { status } } }
}"""


def compare_ui_backfills(
    work_directory: Path, source: Path, months: list[str], include_pandas: bool
) -> None:
    root = work_directory / "ui"
    shutil.rmtree(root, ignore_errors=True)
    own_seconds = _time_backfill(
        [*CLI_COMMAND, "ui", "--root", root, "--source", source, "--port"], {}, months
    )
    shutil.rmtree(root)
    command = [*CLI_COMMAND, "backfill", months[0], months[-1], "--root", root, "--source", source]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    rows = [["taxi-assets backfill", time.perf_counter() - start], ["taxi-assets UI", own_seconds]]
    shutil.rmtree(root)
    if include_pandas:
        rows.append(["pandas as Dagster assets, UI", _time_pandas_backfill(root, source, months)])
    print_table(
        f"A backfill of {len(months)} months; for a UI, from the first run's start to the last end",
        ["program", "seconds"],
        [[name, f"{seconds:.1f}"] for name, seconds in rows],
    )


def _time_pandas_backfill(root: Path, source: Path, months: list[str]) -> float:
    # Dagster's default of ten concurrent runs would need 20 GB. One run per core saturates the CPU.
    concurrency_config = f"concurrency: {{runs: {{max_concurrent_runs: {os.cpu_count()}}}}}"
    env = create_dagster_home(root / "home", concurrency_config) | {
        "PEER_SOURCE": str(source),
        "PEER_ROOT": str(root),
    }
    options = ["-f", PEERS_DIRECTORY / "with_dagster.py", "-d", PEERS_DIRECTORY, "-p"]
    peer_seconds = _time_backfill([sys.executable, "-m", "dagster", "dev", *options], env, months)
    shutil.rmtree(root)
    return peer_seconds


def _time_backfill(command: list, env: dict[str, str], months: list[str]) -> float:
    """Start the server `command` with a port appended, and return the backfill's seconds."""

    def get_duration():
        runs = client.list_runs()
        [backfill] = client.post_query(BACKFILLS_QUERY)["results"]
        is_complete = backfill["status"].startswith("COMPLETED")
        return is_complete and max(r["endTime"] for r in runs) - min(r["startTime"] for r in runs)

    with start_server(command, env) as client:
        params = {"partitionNames": months, "assetSelection": [{"path": [s]} for s in STAGES]}
        client.post_query(LAUNCH_MUTATION, params=params)
        return wait_until(get_duration)
