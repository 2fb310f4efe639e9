"""`taxi-assets ui`, with its daemon and a browser. The tests share one server."""

import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import dagster as dg
import psutil
import pyarrow as pa
import pytest
import requests
from playwright.sync_api import expect

from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.ui import REPOSITORY, Server, browse
from taxi_assets_tests.support.waiting import wait_until
from taxi_assets_tests.support.webhook import SECRET, Webhook

pytestmark = [
    pytest.mark.skipif(
        not (os.environ.get("TAXI_ASSETS_TEST_UI") and shutil.which("chromium")),
        reason="starts the Dagster UI: set TAXI_ASSETS_TEST_UI=1, with chromium on PATH",
    ),
    pytest.mark.xdist_group("ui"),
]
expect.set_options(timeout=60_000)

QUARTER = ["2024-01", "2024-02", "2024-03"]
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def _shared_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ui")
    source = synthetic.write_source(directory / "source", [])
    root = roots.write_settings(directory / "root with spaces", source=source)
    command = [*roots.CLI_COMMAND, "ui", "--root", root, "--port"]
    with (
        Webhook() as webhook,
        Server(command, directory / "log", {"TAXI_ASSETS_ALERT_WEBHOOK": webhook.url}) as server,
    ):
        server.root, server.source, server.webhook = root, source, webhook
        yield server


@pytest.fixture
def server(_shared_server):
    """The idle server, on an empty root whose source has three months."""
    server = _shared_server
    wait_until(server.is_idle, "earlier runs")
    (server.root / "settings.toml").unlink()
    roots.write_settings(server.root, source=server.source)
    if roots.get_states(server.root):
        roots.run_cli("remove", "2024-01", "2024-12", "--yes", "--root", server.root)
    shutil.rmtree(server.root / ".watch", ignore_errors=True)
    shutil.rmtree(server.source)
    synthetic.write_source(server.source, QUARTER)
    yield server
    assert SECRET not in server.log_path.read_text()
    assert "DEBUG" not in server.log_path.read_text()


@pytest.fixture
def page(server):
    with browse(server.url) as (page, blocked_urls):
        yield page
    assert blocked_urls == []


@pytest.fixture(scope="module")
def quarter_digests(_built_root_template):
    return roots.get_table_digests(_built_root_template)


def wait_until_ready(server, months):
    expected = dict.fromkeys(months, "ready")
    wait_until(lambda: roots.get_states(server.root) == expected and server.is_idle(), str(months))


def open_launch_dialog(page):
    """Click Materialize all, and wait until the dialog has its config schema and partitions."""
    page.goto("/asset-groups")
    with page.expect_response(re.compile("LaunchpadRootQuery")):
        page.get_by_role("button", name="Materialize all").click()
    expect(page.get_by_role("dialog").get_by_text("2011-01", exact=True)).to_be_visible()


def click_and_wait_for_run(server, button):
    """Return the run that clicking `button` launches, once it has finished."""
    run_count = len(server.list_runs())
    button.click()
    wait_until(lambda: len(server.list_runs()) > run_count, "the launch", timeout_seconds=90)
    wait_until(server.is_idle, "the run")
    return server.list_runs()[0]


def test_backfill_builds_months_in_one_run_with_their_own_checks(server, page, quarter_digests):
    open_launch_dialog(page)
    textbox = page.get_by_role("dialog").get_by_role("textbox").first
    textbox.fill("[2024-01...2024-03]")
    textbox.press("Enter")
    run = click_and_wait_for_run(server, page.get_by_role("button", name="Launch backfill"))

    assert run["status"] == "SUCCESS"
    assert roots.get_table_digests(server.root) == quarter_digests
    for check in CHECKS.values():
        executions = server.list_check_executions(check.stage, check.name)
        results = [(e["evaluation"]["partition"], e["status"], e["runId"]) for e in executions]
        assert sorted(results) == [(month, "SUCCEEDED", run["id"]) for month in QUARTER]
    nodes = server.query('{ assetNodes { staleStatusByPartition(partitions: ["2024-02"]) } }')
    assert [node["staleStatusByPartition"] for node in nodes] == [["FRESH"]] * 5
    page.goto("/assets/features?view=checks&checkDetail=no_leakage")
    expect(page.get_by_text("Passed", exact=True).first).to_be_visible()
    page.goto(f"/runs/{run['id']}?logs=2024-03")  # the page renders only visible lines
    expect(page.get_by_text("2024-03 splits: built in")).to_be_visible()

    document = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"
    wait_until(lambda: server.query(document)["results"] != [{"status": "REQUESTED"}], "its end")
    assert server.query(document)["results"] == [{"status": "COMPLETED_SUCCESS"}]


def test_truncated_file_shows_its_cause_alerts_and_disappears_after_remove(server, page):
    file = synthetic.write_month(server.source, "2024-04")
    file.write_bytes(file.read_bytes()[:50_000])
    run_id = server.launch_run("2024-04")
    assert server.wait_for_run(run_id) == "FAILURE"
    cause = roots.get_statuses(server.root)["2024-04"].cause
    assert file.name in cause
    page.goto("/assets/raw_trips?view=checks&checkDetail=readable")
    expect(page.get_by_text(cause)).to_be_visible()
    assert server.list_check_executions("features", "no_leakage") == []
    assert server.get_partition_counts() == {(0, 1)}

    # A later success turns the monthly badges green, but not the check that `ui` links to.
    roots.run_cli("backfill", "2024-03", "--root", server.root)
    page.goto(re.search(r"all months: (\S+)", server.log_path.read_text())[1])
    expect(page.get_by_text("2024-04 is failed")).to_be_visible()
    [alert] = wait_until(lambda: [t for t in server.webhook.texts if run_id in t], "the alert")
    assert alert == f"taxi-assets, yellow 2024-04: {cause}\n{server.url}/runs/{run_id}"

    roots.run_cli("remove", "2024-04", "--yes", "--root", server.root)
    assert server.get_partition_counts() == {(1, 0)}


def test_latest_month_is_skipped_with_available_months(server, page):
    open_launch_dialog(page)
    page.get_by_role("dialog").get_by_role("button", name="Latest").click()
    run = click_and_wait_for_run(server, page.get_by_role("button", name="Launch 1 run"))
    page.goto(f"/runs/{run['id']}?logs=2024-03")  # the page renders only visible lines
    expect(page.get_by_text("has 2024-01 to 2024-03.")).to_be_visible()
    assert (run["status"], server.get_partition_counts()) == ("SUCCESS", {(0, 0)})
    assert roots.get_states(server.root) == {}


def test_sensors_repair_stale_months_and_restore_wiped_assets(server, quarter_digests):
    roots.run_backfill(server.root, "2024-02", "2024-03")
    server.query("""mutation { wipeAssets(assetPartitionRanges: [{assetKey: {path: ["raw_trips"]}}])
        { __typename } }""")
    assert server.wait_for_run(server.launch_run("2024-01")) == "SUCCESS"
    wait_until_ready(server, QUARTER)
    assert server.list_runs()[0]["tags"]["dagster/sensor_name"] == "heal_stale_months"
    assert roots.get_table_digests(server.root) == quarter_digests
    wait_until(lambda: server.get_partition_counts() == {(3, 0)}, "the reconciliation")


def test_command_run_is_listed_shows_text_literally_and_can_be_re_executed(server, page):
    name = "![x](http://a.invalid/x.png) <b>y</b> *z* www.a.invalid :smile: a@b.invalid `q` $w$"
    trips = synthetic.generate_trips("2024-02")
    trips = trips.append_column(name, pa.repeat(1, len(trips)))
    synthetic.write_month(server.source, "2024-02", trips)
    roots.run_cli("backfill", "2024-01", "2024-02", "--root", server.root)
    run_id = server.list_runs()[0]["id"]

    page.goto("/locations/taxi_assets/jobs/build_month/runs")
    expect(page.get_by_text(run_id[:8])).to_be_visible()

    page.goto("/assets/hourly_grid?view=partitions&partition=2024-02")
    page.get_by_text("[Show Markdown]").click()
    expect(page.get_by_alt_text("Pickups in 2024-02")).to_have_js_property("naturalWidth", 560)

    page.goto("/assets/raw_trips?view=checks&checkDetail=columns_steady")
    warning = page.locator("p", has_text=re.compile("column .* was added"))
    expect(warning).to_contain_text(name)
    expect(warning.locator("a, img, b, em")).to_have_count(0)

    page.goto(f"/runs/{run_id}")
    run = click_and_wait_for_run(server, page.get_by_role("button", name="Re-execute").first)
    assert (run["status"], run["tags"]["dagster/parent_run_id"]) == ("SUCCESS", run_id)


def test_execute_all_records_result_for_each_month(server, page):
    roots.run_cli("backfill", "2024-01", "2024-02", "--root", server.root)
    page.goto("/assets/hourly_grid?view=checks&checkDetail=grid_complete")
    run = click_and_wait_for_run(server, page.get_by_role("button", name="Execute all"))
    executions = server.list_check_executions("hourly_grid", "grid_complete")
    results = [e for e in executions if e["runId"] == run["id"]]
    assert run["status"] == "SUCCESS"
    assert [(e["evaluation"]["partition"], e["status"]) for e in results] == [
        ("2024-02", "SUCCEEDED"),
        ("2024-01", "SUCCEEDED"),
    ]


def test_reload_with_invalid_settings_keeps_location_and_reports_error(server, page):
    document = """mutation { reloadRepositoryLocation(repositoryLocationName: "taxi_assets")
        { ... on WorkspaceLocationEntry { locationOrLoadError { __typename } } } }"""
    roots.write_settings(server.root, val_dayz=3)
    assert server.query(document) == {"locationOrLoadError": {"__typename": "RepositoryLocation"}}
    page.goto("/assets/splits?view=checks&checkDetail=every_month_sound")
    expect(page.get_by_text("Unknown setting 'val_dayz'").first).to_be_visible()


def test_restart_after_sigkill_fails_dead_run_and_resumes_queue(server):
    with Root(server.root).storage.lock("2024-01"):  # blocks the first run in its step
        killed_id, queued_id = server.launch_run("2024-01"), server.launch_run("2024-02")
        wait_until((server.root / ".dagster/running" / killed_id).exists, "the step to start")
        server.stop(signal.SIGKILL)
    server.start()
    assert server.get_run_status(killed_id) == "FAILURE"
    assert server.wait_for_run(queued_id) == "SUCCESS"

    document = """mutation ($id: String!) { launchRunReexecution(
        reexecutionParams: {parentRunId: $id, strategy: ALL_STEPS}) { __typename } }"""
    server.query(document, id=killed_id)
    wait_until_ready(server, ["2024-01", "2024-02"])


def test_sigint_stops_all_processes_and_schedule_catches_up_after_restart(server):
    roots.run_backfill(server.root, "2024-01", "2024-03")
    synthetic.write_month(server.source, "2024-04")
    document = """mutation ($selector: ScheduleSelector!) {
        startSchedule(scheduleSelector: $selector)
        { ... on ScheduleStateResult { scheduleState { id status } } } }"""
    selector = REPOSITORY | {"scheduleName": "new_months"}
    schedule = server.query(document, selector=selector)["scheduleState"]
    assert schedule["status"] == "RUNNING"

    log_offset = len(server.log_path.read_text())
    children = psutil.Process(server.process.pid).children(recursive=True)
    assert server.stop(signal.SIGINT) == 0
    wait_until(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children),
        "the UI's processes to exit",
    )
    assert "Traceback" not in server.log_path.read_text()[log_offset:]

    # The schedule ticks at 06:00. Moving its start to yesterday makes that tick due.
    with dg.DagsterInstance.from_config(str(server.root / ".dagster")) as instance:
        [state] = [s for s in instance.all_instigator_state() if s.instigator_name == "new_months"]
        times = {"start_timestamp": time.time() - 26 * 3_600, "last_iteration_timestamp": None}
        instance.update_instigator_state(state.with_data(state.instigator_data._replace(**times)))
    server.start()
    wait_until_ready(server, [*QUARTER, "2024-04"])
    assert server.list_runs()[0]["tags"]["dagster/schedule_name"] == "new_months"
    document = "mutation ($id: String!) { stopRunningSchedule(id: $id) { __typename } }"
    server.query(document, id=schedule["id"])


def test_dagster_dev_in_checkout_shares_root_and_history_with_commands(source, tmp_path):
    for name in ("dagster.yaml", "workspace.yaml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    roots.run_cli("backfill", "2024-01", "--source", source, cwd=tmp_path)
    command = [sys.executable, "-m", "dagster", "dev", "-p"]
    with Server(command, tmp_path / "log", {"DAGSTER_DISABLE_TELEMETRY": ""}, tmp_path) as server:
        assert [run["tags"]["dagster/partition"] for run in server.list_runs()] == ["2024-01"]
        assert server.wait_for_run(server.launch_run("2024-02")) == "SUCCESS"
        html = requests.get(server.url, timeout=60).text
        assert re.search(r'"telemetryEnabled":\s*"?false', html)
    assert roots.get_states(tmp_path / "data") == {"2024-01": "ready", "2024-02": "ready"}
