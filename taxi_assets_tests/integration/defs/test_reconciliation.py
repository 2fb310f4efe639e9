import shutil

import dagster as dg

from taxi_assets.core.columns import STAGES
from taxi_assets.defs import build_definitions, get_partitions_definition
from taxi_assets_tests.support import roots
from taxi_assets_tests.support.deployment import Deployment


def get_health(deployment):
    return deployment.list_check_executions("splits", "every_month_sound")[0].evaluation


def count_materializations(deployment, stage):
    return len(deployment.instance.fetch_materializations(dg.AssetKey(stage), limit=99).records)


def test_remove_clears_built_and_failed_months_and_keeps_history_of_others(
    deployment, root, source
):
    (source / "yellow_tripdata_2024-04.parquet").write_bytes(b"not Parquet")
    run_id = deployment.run("2024-01", "2024-04").run_id
    assert len(deployment.get_common_statuses()) == 4
    roots.run_cli("remove", "2024-03", "2024-04", "--yes", "--root", root)

    kept = ["2024-01", "2024-02"]
    assert deployment.get_common_statuses() == dict.fromkeys(kept, "MATERIALIZED")
    statuses = deployment.get_check_statuses("raw_trips", "readable")
    assert statuses == dict.fromkeys(kept, "SUCCEEDED")
    key = dg.AssetKey("splits")
    latest = deployment.instance.get_latest_materialization_event(key)
    assert latest.dagster_event.partition == "2024-02"
    assert deployment.instance.fetch_materializations(key, limit=9).records[-1].run_id == run_id
    assert get_health(deployment).passed


def test_removing_last_month_leaves_no_latest_materialization(deployment, root):
    deployment.run("2024-01")
    roots.run_cli("remove", "2024-01", "--yes", "--root", root)
    assert deployment.get_common_statuses() == {}
    assert deployment.instance.get_latest_materialization_event(dg.AssetKey("splits")) is None


def test_sensor_restores_wiped_assets_once(deployment):
    deployment.run("2024-01", "2024-02")
    deployment.evaluate_sensor("watch_root")
    deployment.instance.wipe_assets([dg.AssetKey(stage) for stage in STAGES])
    assert deployment.get_common_statuses() == {}
    for _ in range(2):
        deployment.evaluate_sensor("watch_root")

    months = ["2024-01", "2024-02"]
    assert deployment.get_common_statuses() == dict.fromkeys(months, "MATERIALIZED")
    statuses = deployment.get_check_statuses("features", "no_leakage")
    assert statuses == dict.fromkeys(months, "SUCCEEDED")
    assert count_materializations(deployment, "splits") == 2
    [health] = deployment.list_check_executions("splits", "every_month_sound")
    assert health.evaluation.passed


def test_sensor_records_months_built_elsewhere(deployment, root):
    roots.run_backfill(root, "2024-01")
    deployment.evaluate_sensor("watch_root")
    assert deployment.get_common_statuses() == {"2024-01": "MATERIALIZED"}
    roots.run_backfill(roots.write_settings(root, val_days=3), "2024-01")
    deployment.evaluate_sensor("watch_root")
    assert [count_materializations(deployment, stage) for stage in STAGES] == [1, 1, 1, 1, 2]


def test_killed_run_leaves_no_failed_partition_or_check(deployment):
    deployment.run("2024-01")
    run = deployment.create_started_run("2024-01", "2024-02")
    deployment.evaluate_sensor("watch_root")
    assert set(deployment.get_common_statuses().values()) == {"IN_PROGRESS"}
    deployment.instance.report_run_failed(run)
    assert set(deployment.get_common_statuses().values()) == {"FAILED"}
    deployment.evaluate_sensor("watch_root")
    assert deployment.get_common_statuses() == {"2024-01": "MATERIALIZED"}
    assert deployment.get_check_statuses("features", "no_leakage") == {"2024-01": "SUCCEEDED"}


def test_other_projects_asset_with_same_key_is_untouched(root, shared_instance):
    @dg.asset(partitions_def=get_partitions_definition(root))
    def features(context: dg.AssetExecutionContext) -> None:
        if context.partition_key == "2020-02":
            raise dg.Failure("another project's failure")

    for month in ("2020-01", "2020-02"):
        dg.materialize(
            [features], instance=shared_instance, partition_key=month, raise_on_error=False
        )
    deployment = Deployment(build_definitions(root), shared_instance)
    deployment.run("2024-01")
    for directory in (*STAGES, "records"):
        shutil.rmtree(root / directory)
    deployment.evaluate_sensor("watch_root")
    statuses = deployment.get_partition_statuses("features")
    assert statuses == {"2020-01": "MATERIALIZED", "2020-02": "FAILED"}
