"""Measure the wall time and peak memory of a command, and print result tables."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

PEERS_DIRECTORY = Path(__file__).with_name("peers")
CLI_COMMAND = [str(Path(sys.executable).with_name("taxi-assets"))]

# A child's ru_maxrss includes its parent's memory at the fork, so a small launcher spawns it.
_LAUNCHER_SCRIPT = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_bytes)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Measurement(NamedTuple):
    seconds: float  # of the whole process
    cpu_seconds: float  # user and system
    peak_bytes: float  # of its largest process
    lines: list[str]  # of its stdout


def measure_command(*command, env=None) -> Measurement:
    """Run `command` and return its measurement. Exit if it fails."""
    result = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *map(str, command)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stdout[-2000:]}{result.stderr[-4000:]}")
    *lines, last_line = result.stdout.splitlines()
    return Measurement(*map(float, last_line.split()), lines)


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def create_dagster_home(directory: Path, extra_config: str = "") -> dict[str, str]:
    """Create a DAGSTER_HOME with default settings and no telemetry, and return its variable."""
    directory.mkdir(parents=True)
    (directory / "dagster.yaml").write_text(f"telemetry: {{enabled: false}}\n{extra_config}")
    return {"DAGSTER_HOME": str(directory)}
