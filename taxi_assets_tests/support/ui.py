"""A real Dagster UI with its daemon, and a browser that can reach no other host."""

import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import requests
from playwright.sync_api import sync_playwright

from taxi_assets_tests.support.waiting import wait_until

TIMEOUT_SECONDS = 240
REPOSITORY = {"repositoryLocationName": "taxi_assets", "repositoryName": "__repository__"}
FINISHED_STATUSES = {"SUCCESS", "FAILURE", "CANCELED"}


class Server:
    """The process of `command`, which takes a port as its last argument."""

    def __init__(self, command, log_path, env=None, cwd=None):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.url, self.log_path = f"http://127.0.0.1:{port}", log_path
        self._command = [*map(str, command), str(port)]
        self._options = {"env": os.environ | (env or {}), "cwd": cwd, "start_new_session": True}

    def start(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=subprocess.STDOUT, **self._options
            )
        wait_until(self._list_assets, "the UI to start")

    def _list_assets(self):
        assert self.process.poll() is None, self.log_path.read_text()
        with suppress(requests.ConnectionError):
            return self.query("{ assetNodes { id } }")

    def stop(self, signal_number):
        """Signal the process group, and return the exit code."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)
        return self.process.wait(TIMEOUT_SECONDS)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def query(self, document, **variables):
        body = {"query": document, "variables": variables}
        response = requests.post(f"{self.url}/graphql", json=body, timeout=TIMEOUT_SECONDS).json()
        assert "errors" not in response, response
        [value] = response["data"].values()
        return value

    def list_runs(self):
        """Return the runs, newest first."""
        document = "{ runsOrError { ... on Runs { results { id status tags { key value } } } } }"
        return [
            run | {"tags": {tag["key"]: tag["value"] for tag in run["tags"]}}
            for run in self.query(document)["results"]
        ]

    def is_idle(self):
        return all(run["status"] in FINISHED_STATUSES for run in self.list_runs())

    def launch_run(self, month):
        """Launch the build job as its Materialize button does, and return the run's ID."""
        document = """mutation ($params: ExecutionParams!) {
            launchRun(executionParams: $params) { ... on LaunchRunSuccess { run { id } } } }"""
        params = {
            "selector": REPOSITORY | {"jobName": "build_month"},
            "executionMetadata": {"tags": [{"key": "dagster/partition", "value": month}]},
        }
        return self.query(document, params=params)["run"]["id"]

    def get_run_status(self, run_id):
        return next(run["status"] for run in self.list_runs() if run["id"] == run_id)

    def wait_for_run(self, run_id):
        """Return the run's final status."""
        wait_until(lambda: self.get_run_status(run_id) in FINISHED_STATUSES, f"run {run_id}")
        return self.get_run_status(run_id)

    def get_partition_counts(self):
        """Return the distinct pairs of materialized and failed counts, over all assets."""
        nodes = self.query("{ assetNodes { partitionStats { numMaterialized numFailed } } }")
        return {tuple(node["partitionStats"].values()) for node in nodes}

    def list_check_executions(self, asset, name):
        """Return the check's executions, newest first."""
        document = """query ($asset: String!, $name: String!) {
            assetCheckExecutions(assetKey: {path: [$asset]}, checkName: $name, limit: 100) {
                runId status evaluation { partition description } } }"""
        return self.query(document, asset=asset, name=name)


@contextmanager
def browse(url, **options):
    """Yield a page, and the list of its blocked requests to other hosts."""
    blocked_urls = []

    def block_request(route):
        blocked_urls.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        options = {"viewport": {"width": 1400, "height": 900}} | options
        context = browser.new_context(base_url=url, **options)
        # A predicate would hold every request until this thread next calls Playwright.
        context.route(re.compile(f"^(?!{re.escape(url)}/)"), block_request)
        context.set_default_timeout(60_000)
        yield context.new_page(), blocked_urls
        browser.close()
