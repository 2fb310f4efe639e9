"""Start a Dagster UI, and launch runs through its GraphQL API."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import requests

TIMEOUT_SECONDS = 2_000
REPOSITORY = {"repositoryLocationName": "taxi_assets", "repositoryName": "__repository__"}
RUNS_QUERY = "{ runsOrError { ... on Runs { results { status startTime endTime } } } }"
LAUNCH_MUTATION = """mutation ($params: ExecutionParams!) {
  launchRun(executionParams: $params) { ... on LaunchRunSuccess { run { id } } }
}"""
TICK_MUTATION = """mutation ($selector: ScheduleSelector!, $time: Float) {
  scheduleDryRun(selectorData: $selector, timestamp: $time) { ... on DryRunInstigationTick {
    evaluationResult { runRequests { runConfigYaml tags { key value } } }
  } }
}"""


class Client:
    def __init__(self, port: int) -> None:
        self._url = f"http://127.0.0.1:{port}/graphql"

    def post_query(self, query: str, **variables):
        body = {"query": query, "variables": variables}
        [value] = requests.post(self._url, json=body, timeout=60).json()["data"].values()
        return value

    def list_runs(self) -> list[dict]:
        """Return the runs, and exit if one has failed."""
        runs = self.post_query(RUNS_QUERY)["results"]
        if any(run["status"] == "FAILURE" for run in runs):
            sys.exit("A run failed.")
        return runs

    def run_job(self, name: str, tags: dict[str, str], config: str = "{}") -> None:
        """Launch a run, and wait until it has ended."""
        params = {
            "selector": REPOSITORY | {"jobName": name},
            "executionMetadata": {"tags": [{"key": k, "value": v} for k, v in tags.items()]},
            "runConfigData": config,
        }
        assert self.post_query(LAUNCH_MUTATION, params=params)["run"]
        wait_until(lambda: all(run["status"] == "SUCCESS" for run in self.list_runs()), 0.25)

    def run_schedule(self) -> None:
        """Evaluate a tick of the schedule, and execute the one run that it requests."""
        selector = REPOSITORY | {"scheduleName": "new_months"}
        tick = self.post_query(TICK_MUTATION, selector=selector, time=time.time())
        [request] = tick["evaluationResult"]["runRequests"]
        tags = {tag["key"]: tag["value"] for tag in request["tags"]}
        self.run_job("build_month", tags, request["runConfigYaml"])


def wait_until(condition, poll_interval: float = 2):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(requests.ConnectionError):
            if result := condition():
                return result
        time.sleep(poll_interval)
    sys.exit(f"Timed out after {TIMEOUT_SECONDS:,} s waiting for the UI.")


@contextmanager
def start_server(command: list, env: dict[str, str]) -> Iterator[Client]:
    """Run `command` with a port appended, and yield a client once it serves the assets."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(
        [*command, str(port)], env=os.environ | env, start_new_session=True, **output_options
    )
    try:
        client = Client(port)
        wait_until(lambda: client.post_query("{ assetNodes { id } }"))
        time.sleep(5)  # for the first iteration of each daemon
        yield client
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
