"""Count the S3 requests and bytes of adding a month, on the SeaweedFS of deploy/stack.py."""

import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import requests
import s3fs
from input_files import write_yellow_source
from measure import CLI_COMMAND, PEERS_DIRECTORY, measure_command, print_table

from taxi_assets.core import months

sys.path.append(str(Path(__file__).parents[1]))
from deploy.stack import BUCKET, HOST, Stack

DECADE = months.list_range("2013-12", "2023-11")
MONTH_NUMBERS = (12, 120)
SOURCE = f"s3://{BUCKET}/source"


@contextmanager
def create_stack(
    sources: list[Path], worker_count: int = 1
) -> Iterator[tuple[Stack, s3fs.S3FileSystem]]:
    """Yield a stack with only its store running, after uploading the files in `sources`."""
    with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ):
        Path(directory).chmod(0o755)  # Postgres may run as another user
        stack = Stack(Path(directory), worker_count=worker_count)
        client = stack.prepare_environment("client")
        os.environ.clear()
        os.environ.update(client)
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            stack.start_store()
            store = s3fs.S3FileSystem(use_listings_cache=False)
            for file in (file for source in sources for file in source.iterdir()):
                store.put_file(str(file), f"{SOURCE}/{file.name}")
            yield stack, store
        finally:
            stack.stop(grace_seconds=0)


def read_store_metrics(stack: Stack) -> Counter:
    """Return SeaweedFS's request and byte counters. It counts HEAD requests as GET."""
    metrics_text = requests.get(
        f"http://{HOST}:{stack.ports['metricsPort']}/metrics", timeout=60
    ).text
    totals = Counter()
    for kind, value in re.findall(
        r'^SeaweedFS_s3_request_total\{.*type="(\w+)"\} (.+)', metrics_text, re.M
    ):
        totals[kind] += float(value)
        totals["requests"] += float(value)
    for direction, value in re.findall(
        r"^SeaweedFS_s3_bucket_traffic_(\w+)_bytes\S+ (.+)", metrics_text, re.M
    ):
        totals[direction] += float(value)
    return totals


def measure_s3_traffic(work_directory: Path, row_count: int, fold_files: str) -> None:
    """Grids and features have a row for every zone and hour, however small `row_count` is."""
    source = write_yellow_source(work_directory / f"decade-{row_count}", DECADE, row_count)
    with create_stack([source]) as (stack, store):
        del os.environ["DAGSTER_HOME"]  # no Postgres, and no sensor to add its own requests
        store.pipe(f"{stack.root}/settings.toml", f'fold_files = "{fold_files}"\n'.encode())

        def measure_traffic(title: str, *arguments: str) -> list[str]:
            previous_size, previous_metrics = store.du(BUCKET), read_store_metrics(stack)
            seconds = measure_command(*CLI_COMMAND, *arguments, "--root", stack.root).seconds
            traffic = read_store_metrics(stack) - previous_metrics
            sizes = (traffic["sent"], traffic["received"], store.du(BUCKET) - previous_size)
            counts = (f"{traffic[kind]:.0f}" for kind in ("requests", "COPY"))
            return [title, f"{seconds:.1f}", *counts, *(f"{size / 1e6:,.1f}" for size in sizes)]

        rows, script = [], PEERS_DIRECTORY / "with_taxi_assets.py"
        for number in MONTH_NUMBERS:
            measure_command(sys.executable, script, SOURCE, stack.root, *DECADE[: number - 1])
            title = f"`backfill` of month {number}"
            rows.append(measure_traffic(title, "backfill", DECADE[number - 1]))
        rows.append(measure_traffic(f"`status` on {MONTH_NUMBERS[-1]} months", "status"))
    print_table(
        f'Root and source on S3; {row_count:,} trips a month; fold_files = "{fold_files}"',
        ["command", "seconds", "requests", "copies", "MB read", "MB written", "MB stored"],
        rows,
    )
