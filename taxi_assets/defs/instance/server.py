"""Runs Dagster's web server and daemon for one root."""

import os
import runpy
import signal
import sys
import warnings
from pathlib import Path

from taxi_assets.defs.instance import home, runs
from taxi_assets.defs.instance.runner import InProcessRunner
from taxi_assets.store.plugin_import import DIRECTORY_VARIABLE
from taxi_assets.store.root import ROOT_VARIABLE, Root


def serve_ui(root: Root, host: str, port: int, verbose: bool) -> None:
    """Run `dagster dev` in this process until it is interrupted."""
    runner = InProcessRunner(root)
    with runner.instance as instance:
        runs.fail_dead_runs(instance, runner.scope, grace_seconds=0)  # their daemon has exited
    dagster_home = home.get_dagster_home(root)
    os.environ[ROOT_VARIABLE] = root.location
    os.environ.update(DAGSTER_HOME=str(dagster_home), DAGSTER_DISABLE_TELEMETRY="1")
    os.environ.setdefault(DIRECTORY_VARIABLE, str(Path.cwd()))  # where the runs find plugins
    os.chdir(dagster_home)  # Dagster reads .env from the working directory
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` leaves it ignored
    # The replacement that this warning names, `dg dev`, is not installed.
    warnings.filterwarnings("ignore", message="Function `dev_command` is superseded")
    level = "debug" if verbose else "warning"
    sys.argv = ["dagster", "dev", "-w", str(home.WORKSPACE_FILE), "-h", host, "-p", str(port)]
    sys.argv += ["--log-level", level, "--code-server-log-level", level]
    runpy.run_module("dagster", run_name="__main__")
