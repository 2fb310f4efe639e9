from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from taxi_assets.defs import build_definitions, get_partitions_definition
from taxi_assets.defs.instance import runs
from taxi_assets.defs.scope import Scope
from taxi_assets_tests.support import roots
from taxi_assets_tests.support.deployment import Deployment
from taxi_assets_tests.support.waiting import wait_until


@pytest.fixture
def other_job(root):
    """Another project's job, with the same job, op and asset names and the same partitions."""
    spec = dg.AssetSpec("features", partitions_def=get_partitions_definition(root))

    @dg.multi_asset(specs=[spec])
    def month() -> None: ...

    definitions = dg.Definitions(assets=[month], jobs=[dg.define_asset_job("build_month")])
    return definitions.resolve_job_def("build_month")


def test_run_reads_trips_and_then_waits_for_previous_month(deployment, root, expected_digests):
    january_run = deployment.create_started_run("2023-12", "2024-01")

    def finish_january():
        wait_until(
            lambda: any(root.glob(".staging/*/hourly_grid*")), "February's grid", poll_interval=0.01
        )
        roots.run_backfill(root, "2024-01")
        deployment.instance.report_run_canceled(january_run)

    with ThreadPoolExecutor() as executor:
        future = executor.submit(finish_january)
        assert deployment.run("2024-02").success
        future.result()
    assert roots.get_states(root) == {"2024-01": "ready", "2024-02": "ready"}
    assert roots.get_table_digests(root).items() <= expected_digests.items()


def test_wait_for_previous_month_times_out(deployment, monkeypatch):
    deployment.create_started_run("2024-01")
    monkeypatch.setattr(runs, "PREVIOUS_MONTH_TIMEOUT_SECONDS", 0.1)
    assert deployment.run("2024-02").success


def test_finished_runs_and_other_projects_runs_hold_no_month(root, shared_instance, other_job):
    deployment = Deployment(build_definitions(root), shared_instance)
    other_root = Deployment(build_definitions(root.with_name("other")), shared_instance)
    shared_instance.report_run_canceled(deployment.create_started_run("2024-01"))
    deployment.create_started_run("2024-02", job=other_job)
    other_root.create_started_run("2024-03")
    deployment.create_started_run("2024-05", "2024-06")
    assert runs.list_unfinished_months(shared_instance, Scope.load(root)) == {"2024-05", "2024-06"}


def test_only_own_inactive_run_is_failed(deployment, root, other_job):
    @dg.asset
    def users_asset() -> None: ...

    extra = dg.Definitions(assets=[users_asset], jobs=[dg.define_asset_job("mixed")])
    mixed_job = dg.Definitions.merge(deployment.definitions, extra).resolve_job_def("mixed")
    instance, scope = deployment.instance, Scope.load(root)
    own_run, *other_runs = (
        deployment.create_started_run("2024-01", job=job)
        for job in ("build_month", other_job, mixed_job)
    )
    assert runs.fail_dead_runs(instance, scope) == []
    assert runs.fail_dead_runs(instance, scope, grace_seconds=0) == [own_run.run_id]
    assert instance.get_run_by_id(own_run.run_id).is_failure
    assert not any(instance.get_run_by_id(run.run_id).is_finished for run in other_runs)
