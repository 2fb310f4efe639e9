import shutil
from contextlib import closing

import dagster as dg
import pytest
from pytest_httpserver import HTTPServer

from taxi_assets.defs import build_definitions, schedules
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.tlc_server import Fault, TlcServer


def list_requested_months(deployment):
    return [request.partition_key for request in deployment.evaluate_schedule().run_requests]


def run_tick(deployment):
    return deployment.run_requests(deployment.evaluate_schedule())


def get_tick_error(deployment):
    with pytest.raises(dg.DagsterError) as raised:
        deployment.evaluate_schedule()
    return str(raised.value)


def corrupt_file(source, month, content=b"not Parquet"):
    (source / f"yellow_tripdata_{month}.parquet").write_bytes(content)


def test_schedule_is_daily_and_stopped_by_default(root):
    schedule = build_definitions(root).resolve_schedule_def("new_months")
    assert schedule.cron_schedule.split()[2:] == ["*", "*", "*"]
    assert schedule.default_status == dg.DefaultScheduleStatus.STOPPED


def test_empty_root_gets_latest_month_and_then_skips_with_reason(deployment, source):
    assert run_tick(deployment) == ["2024-04"]
    tick = deployment.evaluate_schedule()
    assert tick.run_requests == []
    assert tick.skip_message == f"Nothing new: {source} has no usable yellow month after 2024-04."


def test_months_after_newest_built_are_queued_oldest_first(deployment, root, source):
    roots.run_backfill(root, "2024-02")
    synthetic.write_month(source, "2024-11")
    requests = deployment.evaluate_schedule().run_requests
    assert [request.partition_key for request in requests] == ["2024-03", "2024-04", "2024-11"]
    first, second, third = (int(request.tags["dagster/priority"]) for request in requests)
    assert first > second > third


def test_skipped_month_is_retried_but_removed_and_unreached_months_are_not(
    deployment, root, source
):
    roots.run_backfill(root, "2024-02")
    (source / "yellow_tripdata_2024-03.parquet").unlink()
    assert run_tick(deployment) == ["2024-04"]
    assert list_requested_months(deployment) == []
    synthetic.write_month(source, "2024-03")
    assert run_tick(deployment) == ["2024-03"]
    roots.run_cli("remove", "2024-03", "2024-04", "--yes", "--root", root)
    assert list_requested_months(deployment) == []


def test_month_that_failed_without_file_is_retried_once_published(deployment, root, source):
    (source / "yellow_tripdata_2024-03.parquet").unlink()
    roots.try_backfill(root, "2024-03", "2024-04")
    skip_message = deployment.evaluate_schedule().skip_message
    assert "Not ready until the source changes: 2024-03." in skip_message
    synthetic.write_month(source, "2024-03")
    assert list_requested_months(deployment) == ["2024-03"]


def test_incomplete_month_is_retried(deployment, root):
    deployment.run("2024-04", assets=["raw_trips"])
    assert roots.get_states(root) == {"2024-04": "incomplete"}
    assert run_tick(deployment) == ["2024-04"]
    assert roots.get_states(root) == {"2024-04": "ready"}


def test_invalid_file_is_retried_only_after_it_changes(deployment, root, source):
    roots.run_backfill(root, "2024-02")
    corrupt_file(source, "2024-03")
    assert run_tick(deployment) == ["2024-03", "2024-04"]
    assert roots.get_states(root) == {"2024-02": "ready", "2024-03": "failed", "2024-04": "ready"}
    assert list_requested_months(deployment) == []
    corrupt_file(source, "2024-03", b"still not Parquet")
    assert list_requested_months(deployment) == ["2024-03"]


def test_replaced_file_is_detected_in_last_three_months(deployment, root, source):
    roots.run_backfill(root, "2024-01", "2024-04")
    row_count = roots.get_statuses(root)["2024-02"].raw_rows
    for month in ("2024-01", "2024-02"):
        synthetic.write_month(source, month, synthetic.generate_trips(month, 70))
    assert run_tick(deployment) == ["2024-02"]
    assert roots.get_statuses(root)["2024-02"].raw_rows > row_count


def test_invalid_replacement_is_tried_once_and_month_stays_ready(deployment, root, source):
    roots.run_backfill(root, "2024-04")
    corrupt_file(source, "2024-04")
    assert run_tick(deployment) == ["2024-04"]
    assert list_requested_months(deployment) == []
    assert roots.get_states(root) == {"2024-04": "ready"}


def test_deleted_raw_file_requests_no_run(deployment, root):
    roots.run_backfill(root, "2024-04")
    (root / "raw_trips/2024-04.parquet").unlink()
    assert list_requested_months(deployment) == []


def test_running_months_are_not_requested(deployment, root):
    roots.run_backfill(root, "2024-01")
    deployment.create_started_run("2024-02", "2024-03")
    assert list_requested_months(deployment) == ["2024-04"]
    deployment.create_started_run("2024-04")
    assert deployment.evaluate_schedule().skip_message == "Already running: 2024-02 to 2024-04."


def test_month_of_killed_run_is_requested_again(deployment, root):
    run_id = deployment.create_started_run("2024-04").run_id
    (root / ".dagster/running").mkdir(exist_ok=True)
    (root / ".dagster/running" / run_id).touch()
    assert list_requested_months(deployment) == ["2024-04"]
    assert deployment.instance.get_run_by_id(run_id).is_failure


def test_missing_source_fails_each_tick_and_alerts_once(deployment, source, webhook):
    shutil.rmtree(source)
    cause = f"Directory {source} does not exist. Check the path, or mount it."
    assert [get_tick_error(deployment), get_tick_error(deployment)] == [cause, cause]
    assert webhook.texts == [f"taxi-assets, yellow update: {cause}"]


def test_refused_alert_does_not_hide_tick_error(deployment, source, webhook):
    shutil.rmtree(source)
    webhook.status = 500
    message = get_tick_error(deployment)
    assert "does not exist" in message
    assert "No alert was sent" in message


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(Fault(429, {"Retry-After": "300"}), "HTTP 429"), (Fault(stall=True), "timed out")],
)
def test_tick_gives_up_on_slow_source_with_cause(
    deployment, root, source, monkeypatch, fault, cause
):
    monkeypatch.setattr(schedules, "TIMEOUT_SECONDS", 1)
    roots.run_backfill(root, "2024-03")
    with (
        HTTPServer("127.0.0.1", threaded=True) as httpserver,
        closing(TlcServer(httpserver, source)) as server,
    ):
        server.inject_faults("HEAD", "taxi_zone_lookup.csv", fault)
        roots.write_settings(root, source=server.url)
        assert cause in get_tick_error(deployment)
