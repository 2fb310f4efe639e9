"""Four synthetic months on two Celery workers that share no directory."""

import time
from contextlib import suppress

import dagster as dg
import psutil
import pytest
from dagster_graphql import DagsterGraphQLClient

from deploy.backfill import launch_backfill
from taxi_assets.defs.instance import home
from taxi_assets.defs.instance.runs import PARTITION_TAG
from taxi_assets.defs.jobs import BUILD_JOB
from taxi_assets_tests.e2e.cluster.conftest import run_deploy_script
from taxi_assets_tests.support import roots, servers
from taxi_assets_tests.support.synthetic import MONTHS
from taxi_assets_tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("cluster")  # the tests share one stack

STORE_OUTAGE_SECONDS = 5  # longer than it takes to dequeue and start a run
# Overrides max_runtime_seconds of deploy/dagster.yaml. A healthy run can wait 20 s for another.
RUN_TIMEOUT_SECONDS = 40


def submit_runs(cluster, months):
    """Submit one run for each of `months`, in that order."""
    client = DagsterGraphQLClient("127.0.0.1", cluster.stack.ports["ui"])
    for month in months:
        config, tags = {"ops": {"month": {"config": {"force": False}}}}, {PARTITION_TAG: month}
        client.submit_job_execution(
            BUILD_JOB, home.CODE_LOCATION, "__repository__", config, tags=tags
        )


def suspend_during_build(cluster, worker):
    """Suspend the processes of `worker` during a build, and return the ID of that run."""
    lock_directory = cluster.stack.directory / worker / home.RUN_LOCK_DIRECTORY

    def try_suspend():
        if not any(lock_directory.glob("*")):
            return None
        processes = cluster.stack.list_processes(worker)
        for process in processes:
            process.suspend()
        if lock_file := next(lock_directory.glob("*"), None):
            return lock_file.stem
        for process in processes:
            process.resume()
        return None

    return wait_until(try_suspend, f"{worker} to start a build", poll_interval=0.02)


def test_backfill_on_two_workers_matches_local_build(cluster, expected_digests):
    result = run_deploy_script(
        "backfill.py", MONTHS[0], MONTHS[-1], env=cluster.stack.prepare_environment("client")
    )
    assert result.returncode == 0, result.stderr
    cluster.wait_until_idle()

    assert servers.get_table_digests(cluster.root) == expected_digests
    runs = cluster.list_runs()
    assert [run.is_success for run in runs] == [True] * len(MONTHS)
    for worker in cluster.stack.workers:
        log = cluster.stack.get_log_path(worker).read_text()
        assert any(run.tags["dagster-celery/task_id"] in log for run in runs)


def test_sensor_repairs_months_built_in_reverse_with_one_run_each(cluster, expected_digests):
    submit_runs(cluster, reversed(MONTHS))
    cluster.wait_until_idle()

    assert servers.get_table_digests(cluster.root) == expected_digests
    # February may run concurrently with January, and then waits for it.
    assert cluster.list_repaired_months() in (MONTHS[1:], MONTHS[2:])
    assert len(cluster.list_runs()) == len(MONTHS) + len(cluster.list_repaired_months())


def test_backfill_survives_store_outage(cluster, expected_digests):
    submit_runs(cluster, MONTHS)
    wait_until(cluster.get_built_months, "the first month", poll_interval=0.1)
    cluster.stack.stop("store", grace_seconds=0)
    try:
        time.sleep(STORE_OUTAGE_SECONDS)
        assert len(cluster.get_built_months()) < len(MONTHS)
        assert "cannot be reached" in roots.run_cli("status", "--root", cluster.root, code=1).stdout
    finally:
        cluster.stack.start_store()
    cluster.wait_until_idle()

    assert servers.get_table_digests(cluster.root) == expected_digests


def test_backfill_retries_runs_of_killed_process_and_lost_worker(cluster, expected_digests):
    stack, (first_worker, second_worker) = cluster.stack, cluster.stack.workers
    launch_backfill(cluster.ui_url, MONTHS, {"dagster/max_runtime": str(RUN_TIMEOUT_SECONDS)})
    lost_run_id = suspend_during_build(cluster, first_worker)
    stack.stop(first_worker, grace_seconds=0)
    killed_run_id = suspend_during_build(cluster, second_worker)
    celery, *children = stack.list_processes(second_worker)
    for child in children:
        child.kill()
    celery.resume()
    cluster.wait_until_idle()

    assert servers.get_table_digests(cluster.root) == expected_digests
    runs = cluster.list_runs()
    assert {run.run_id for run in runs if run.is_failure} == {lost_run_id, killed_run_id}
    assert {run.parent_run_id for run in runs if run.is_success} == {
        lost_run_id,
        killed_run_id,
        None,
    }


def test_cli_records_runs_in_configured_dagster_home(cluster):
    roots.run_cli("backfill", "2024-01", "--force", env=cluster.stack.prepare_environment("client"))

    [run] = cluster.list_runs()
    assert (run.tags[PARTITION_TAG], run.is_success) == ("2024-01", True)


def test_remove_clears_partition_in_postgres(cluster):
    env, key = cluster.stack.prepare_environment("client"), dg.AssetKey("splits")
    roots.run_cli("backfill", "2024-01", "2024-02", env=env)
    assert {"2024-01", "2024-02"} <= cluster.instance.get_materialized_partitions(key)
    roots.run_cli("remove", "2024-02", "--yes", env=env)

    assert cluster.instance.get_materialized_partitions(key) == {"2024-01"}


def test_password_is_absent_from_logs_runs_and_objects(cluster):
    roots.run_cli("backfill", "2024-01", env=cluster.stack.prepare_environment("client"))

    assert cluster.list_runs()
    cluster.assert_password_not_leaked()


def test_all_sockets_are_on_loopback(cluster):
    sockets = []
    for name in cluster.stack.list_running_services():
        for process in cluster.stack.list_processes(name):
            with suppress(psutil.NoSuchProcess):  # Postgres forks a process for each connection
                sockets += process.net_connections()
    assert {socket.laddr.port for socket in sockets} >= set(cluster.stack.ports.values())
    hosts = {
        address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address
    }
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1"}


def test_second_start_is_rejected_and_stop_leaves_no_process(cluster):
    stack = cluster.stack
    processes = [
        process for name in stack.list_running_services() for process in stack.list_processes(name)
    ]
    result = run_deploy_script(
        "stack.py", "start", "--directory", stack.directory, "--source", servers.create_prefix()
    )
    assert (result.returncode, "Stop it first" in result.stderr) == (1, True)

    assert run_deploy_script("stack.py", "stop", "--directory", stack.directory).returncode == 0
    assert processes
    assert [p for p in processes if p.is_running() and p.status() != "zombie"] == []
    assert stack.list_busy_ports() == []
