import dagster as dg

from taxi_assets.defs import build_definitions
from taxi_assets_tests.support import roots

REPAIR, WATCH, ALERT = "heal_stale_months", "watch_root", "alert_failed_runs"


def run_repairs(deployment):
    return deployment.run_requests(deployment.evaluate_sensor(REPAIR))


def list_health_results(deployment):
    """Evaluate the sensor, and return all of the check's results, newest first."""
    deployment.evaluate_sensor(WATCH)
    return [e.evaluation for e in deployment.list_check_executions("splits", "every_month_sound")]


def run_with_alert_sensor(deployment, *months, **options):
    cursor = deployment.evaluate_sensor(ALERT).cursor
    result = deployment.run(*months, **options)
    deployment.evaluate_sensor(ALERT, cursor)
    return result


def test_all_sensors_run_by_default(root):
    statuses = {sensor.name: sensor.default_status for sensor in build_definitions(root).sensors}
    names = (REPAIR, WATCH, ALERT, "watch_source")
    assert statuses == dict.fromkeys(names, dg.DefaultSensorStatus.RUNNING)


def test_month_built_before_its_predecessor_is_repaired_from_features_on(
    deployment, root, expected_digests
):
    deployment.run("2024-02")
    deployment.run("2024-01")
    tick = deployment.evaluate_sensor(REPAIR)
    assert [key.path for key in tick.run_requests[0].asset_selection] == [["features"], ["splits"]]
    assert deployment.run_requests(tick) == ["2024-02"]
    assert roots.get_table_digests(root).items() <= expected_digests.items()
    assert run_repairs(deployment) == []


def test_repair_waits_for_other_runs(deployment, root):
    roots.run_backfill(root, "2024-01")
    roots.write_settings(root, val_days=3)
    deployment.create_started_run("2024-02")
    assert deployment.evaluate_sensor(REPAIR).skip_message.startswith("Waiting")


def test_unrepairable_month_is_attempted_three_times(deployment, root, source):
    roots.run_backfill(root, "2024-01")
    (source / "yellow_tripdata_2024-01.parquet").unlink()
    for stage in ("raw_trips", "clean_trips"):
        (root / stage / "2024-01.parquet").unlink()
    assert [len(run_repairs(deployment)) for _ in range(4)] == [1, 1, 1, 0]


def test_repeated_damage_is_repaired_each_time(deployment, root):
    roots.run_backfill(root, "2024-01")
    for _ in range(4):
        (root / "splits/2024-01/val/2024-01.parquet").unlink()
        assert run_repairs(deployment) == ["2024-01"]


def test_health_is_recorded_only_when_it_changes(deployment, root):
    roots.run_backfill(root, "2024-01")
    assert [len(list_health_results(deployment)) for _ in range(2)] == [1, 1]
    roots.run_backfill(root, "2024-03")
    list_health_results(deployment)
    latest, first = list_health_results(deployment)
    assert (first.passed, latest.passed) == (True, False)
    assert latest.metadata["problems"].records[0].data["months"] == "2024-02"


def test_invalid_settings_fail_health_check_and_alert_once(deployment, root, webhook):
    roots.write_settings(root, val_dayz=3)
    list_health_results(deployment)
    [result] = list_health_results(deployment)
    assert not result.passed
    assert "val_dayz" in result.description
    assert "val_dayz" in deployment.evaluate_sensor(REPAIR).skip_message
    [alert] = webhook.texts
    assert "val_dayz" in alert


def test_each_failed_month_alerts_once_until_it_succeeds(deployment, root, source, webhook):
    files = [source / f"yellow_tripdata_{month}.parquet" for month in ("2024-01", "2024-02")]
    valid_content = files[0].read_bytes()
    for file in files:
        file.write_bytes(b"not Parquet")
    run_id = run_with_alert_sensor(deployment, "2024-01", "2024-02").run_id
    run_with_alert_sensor(deployment, "2024-01")
    assert webhook.texts == [
        f"taxi-assets, yellow {month}: {status.cause}\nhttp://127.0.0.1:3000/runs/{run_id}"
        for month, status in roots.get_statuses(root).items()
    ]
    for content in (valid_content, b"not Parquet"):
        files[0].write_bytes(content)
        run_with_alert_sensor(deployment, "2024-01")
    assert len(webhook.texts) == 3


def test_refused_alert_is_sent_on_later_tick(deployment, source, webhook):
    (source / "yellow_tripdata_2024-01.parquet").write_bytes(b"not Parquet")
    webhook.status = 503
    run_with_alert_sensor(deployment, "2024-01")
    webhook.status = 200
    for _ in range(2):
        deployment.evaluate_sensor(WATCH)
    assert len(webhook.texts) == 1


def test_other_projects_failure_sends_no_alert(deployment, webhook):
    @dg.asset
    def features() -> None:
        raise dg.Failure("another project's failure")

    cursor = deployment.evaluate_sensor(ALERT).cursor
    dg.materialize([features], instance=deployment.instance, raise_on_error=False)
    assert deployment.evaluate_sensor(ALERT, cursor).dagster_run_reactions
    assert webhook.texts == []


def test_source_sensor_reports_stopped_schedule(deployment):
    assert deployment.evaluate_sensor("watch_source").skip_message == "The schedule is off."
