import subprocess
import sys
import time
from pathlib import Path

import dagster as dg
import pytest

from taxi_assets.defs.instance.runs import PARTITION_TAG
from taxi_assets.defs.sensors import REPAIR_STATE_TAG
from taxi_assets.storage import open_storage
from taxi_assets.store.layout import SETTINGS_PATH, get_manifest_path
from taxi_assets_tests.support import roots, servers
from taxi_assets_tests.support.synthetic import MONTHS
from taxi_assets_tests.support.waiting import wait_until

DEPLOY_DIRECTORY = Path(__file__).parents[3] / "deploy"
MISSED_RETRY_SECONDS = 15


def run_deploy_script(name, *arguments, env=None):
    command = [sys.executable, DEPLOY_DIRECTORY / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=400)


class Cluster:
    """A stack, and the runs that were created on it since the last `reset`."""

    def __init__(self, stack, source):
        self.stack, self.root, self._source = stack, stack.root, source
        self.ui_url = stack.get_shared_variables()["TAXI_ASSETS_UI_URL"]
        self._previous_run_ids = set()
        self._start_stack()
        dagster_home = stack.prepare_environment("client")["DAGSTER_HOME"]
        self.instance = dg.DagsterInstance.from_config(dagster_home)

    def reset(self):
        """Restart the services that an earlier test stopped, and delete every partition."""
        if not self.stack.list_running_services():
            self._start_stack()
        for worker in self.stack.workers:
            if not self.stack.list_processes(worker):
                self.stack.start_worker(worker)
        # Manifests go first, newest to oldest, so the sensor never finds a stale partition.
        storage = open_storage(self.root)
        for month in reversed(MONTHS):
            storage.delete([get_manifest_path(month)])
        wait_until(lambda: not self._has_active_tick(), "sensor ticks to end", poll_interval=0.1)
        storage.delete(sorted(servers.read_objects(self.root).keys() - {SETTINGS_PATH}))
        self._previous_run_ids = {run.run_id for run in self.instance.get_runs()}

    def list_runs(self):
        runs = self.instance.get_runs(ascending=True)
        return [run for run in runs if run.run_id not in self._previous_run_ids]

    def list_repaired_months(self):
        """Return the month of each run that the sensor requested."""
        return [run.tags[PARTITION_TAG] for run in self.list_runs() if REPAIR_STATE_TAG in run.tags]

    def get_built_months(self):
        return {run.tags[PARTITION_TAG] for run in self.list_runs() if run.is_success}

    def wait_until_idle(self):
        """Wait until all runs have finished, failed runs were retried and all months are ready."""

        def is_idle():
            runs = self.list_runs()
            failed_runs = [run for run in runs if run.is_failure]
            for run in failed_runs:
                assert run.tags.get("dagster/will_retry") != "false", self._list_failures(run)
                self._report_missed_retry(run)
            return (
                all(run.is_finished for run in runs)
                and {run.run_id for run in failed_runs} <= {run.parent_run_id for run in runs}
                and self.get_built_months() == set(MONTHS)
                and roots.get_states(self.root) == dict.fromkeys(MONTHS, "ready")
            )

        try:
            wait_until(is_idle, "every month to be ready")
        except AssertionError:
            self._print_diagnostics()
            raise

    def assert_password_not_leaked(self):
        contents = [path.read_bytes() for path in self.stack.directory.glob("*.log")]
        assert contents
        if self.stack.list_running_services():
            for run in self.list_runs():
                contents.append(repr((run, self.instance.all_logs(run.run_id))).encode())
            contents += servers.read_objects(self.root).values()
        assert not any(self.stack.secret.encode() in content for content in contents)

    def _start_stack(self):
        options = ["--directory", self.stack.directory, "--port", self.stack.ports["ui"]]
        result = run_deploy_script("stack.py", "start", *options, "--source", self._source)
        assert result.returncode == 0, result.stderr

    def _has_active_tick(self):
        return any(
            tick.status.value == "STARTED"
            for state in self.instance.all_instigator_state()
            for tick in self.instance.get_ticks(
                state.instigator_origin_id, state.selector_id, limit=1
            )
        )

    def _report_missed_retry(self, run):
        """Report a failure again if Dagster's retry daemon has missed it.

        The daemon skips a run for good if it reads the failure event before the status is updated.
        """
        end_time = self.instance.get_run_record_by_id(run.run_id).end_time
        is_overdue = end_time and time.time() - end_time > MISSED_RETRY_SECONDS
        if is_overdue and "dagster/auto_retry_run_id" not in run.tags:
            self.instance.report_run_failed(run, "Reported again, because it was not retried.")

    def _print_diagnostics(self):
        for run in self.list_runs():
            print(run.run_id, run.status, run.tags)
            for entry in self.instance.all_logs(run.run_id)[-4:]:
                print("   ", entry.timestamp, entry.message)
        for status in roots.get_statuses(self.root).values():
            print(status.month, status.state, status.cause)
        for name in ("dagster", "store", *self.stack.workers):
            print(name, self.stack.get_log_path(name).read_text()[-1500:])

    def _list_failures(self, run):
        events = [entry.dagster_event for entry in self.instance.all_logs(run.run_id)]
        return [event.event_specific_data for event in events if event and event.is_failure]


@pytest.fixture(scope="module")
def _shared_cluster(_synthetic_source):
    servers.require_programs(
        ["postgres", "redis-server", "weed"], ["dagster_celery", "dagster_postgres"]
    )
    with servers.create_stack() as stack, pytest.MonkeyPatch.context() as monkeypatch:
        # This daemon launches the retries. Its default interval is 5 s.
        monkeypatch.setenv("DAGSTER_EVENT_LOG_CONSUMER_DAEMON_INTERVAL_SECONDS", "1")
        stack.start_store()
        source = servers.upload_directory(_synthetic_source, servers.create_prefix())
        stack.stop(grace_seconds=0)
        cluster = Cluster(stack, source)
        with cluster.instance:
            yield cluster


@pytest.fixture
def cluster(_shared_cluster):
    """Two workers and an empty root. The root and the source are on S3."""
    _shared_cluster.reset()
    yield _shared_cluster
    _shared_cluster.assert_password_not_leaked()
