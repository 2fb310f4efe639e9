import base64
import io
import logging
from itertools import pairwise

import dagster as dg
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image

from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.defs import build_definitions
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.deployment import Deployment, get_step_error

STAGES = ["raw_trips", "clean_trips", "hourly_grid", "features", "splits"]
MATERIALIZED, FAILED = "MATERIALIZED", "FAILED"


def list_materializations(result):
    return [event.materialization for event in result.get_asset_materialization_events()]


def get_metadata(result):
    return {
        event.asset_key.path[0]: {key: entry.value for key, entry in event.metadata.items()}
        for event in list_materializations(result)
    }


def list_rows(table):
    return [tuple(record.data.values()) for record in table.records]


def corrupt_file(source, month):
    (source / f"yellow_tripdata_{month}.parquet").write_bytes(b"not Parquet")


def test_graph_is_chain_of_five_monthly_assets(root):
    specs = {spec.key.path[0]: spec for spec in build_definitions(root).resolve_all_asset_specs()}
    parents = {name: [dep.asset_key.path[0] for dep in spec.deps] for name, spec in specs.items()}
    assert parents == {"raw_trips": []} | {after: [before] for before, after in pairwise(STAGES)}
    assert specs["splits"].partitions_def.get_first_partition_key() == "2011-01"
    assert all(s.code_version and "every_month_sound" in s.description for s in specs.values())


@pytest.mark.parametrize("label", ["pickup_count", "next_hour_pickup_count"])
def test_materialization_describes_written_files(deployment, root, label):
    roots.run_backfill(roots.write_settings(root, label=label), "2024-02")
    metadata, names = get_metadata(deployment.run("2024-03")), {}
    for stage in STAGES:
        directory = root / stage / "2024-03"
        files = [*directory.rglob("*.parquet")] or [directory.with_suffix(".parquet")]
        names[stage] = [name.lower() for name in pq.read_schema(files[0]).names]
        assert metadata[stage]["rows"] == sum(pq.read_metadata(file).num_rows for file in files)
        size = sum(file.stat().st_size for file in files) / 1e6
        assert metadata[stage]["size in MB"] == pytest.approx(size, abs=0.001)
        columns = metadata[stage]["dagster/column_schema"].columns
        assert [column.name for column in columns] == names[stage]
        assert all(column.description for column in columns)
        assert metadata[stage]["preview"].records
        assert metadata[stage]["source file"] == "yellow_tripdata_2024-03.parquet"
    for before, after in pairwise(STAGES):
        lineage = metadata[after]["dagster/column_lineage"].deps_by_column
        assert sorted(lineage) == sorted(names[after])
        for deps in lineage.values():
            assert {dep.asset_key for dep in deps} == {dg.AssetKey(before)}
            assert {dep.column_name for dep in deps} <= {*names[before]}
    assert metadata["splits"]["months read"] == "2024-02 to 2024-03"


def test_metadata_agrees_with_tables(deployment, root, source):
    trips = synthetic.generate_trips("2024-03")
    is_kept = pc.not_equal(pc.day(trips["tpep_pickup_datetime"]), 5)
    synthetic.write_month(source, "2024-03", trips.filter(is_kept))
    metadata = get_metadata(deployment.run("2024-03"))
    raw, clean, grid = (pd.read_parquet(root / stage / "2024-03.parquet") for stage in STAGES[:3])

    *reasons, total = list_rows(metadata["clean_trips"]["drop reasons"])
    assert total[:2] == ("total", len(raw) - len(clean))
    assert sum(count for _, count, _ in reasons) == total[1]
    assert all(description for _, _, description in reasons)

    zone, count = next(clean.pickup_location_id.value_counts().items())
    busiest = list_rows(metadata["hourly_grid"]["busiest zones"])[0]
    assert busiest[:2] == (f"Synthetic zone {zone} ({zone})", count)
    lookup = pd.read_csv(source / "taxi_zone_lookup.csv", index_col="LocationID")
    boroughs = grid.groupby(grid.pickup_location_id.map(lookup.Borough)).pickup_count.sum()
    rows = list_rows(metadata["hourly_grid"]["pickups by borough"])
    assert {name: count for name, count, _ in rows} == boroughs.to_dict()

    missing = grid[grid.hour_status == "missing"].pickup_hour.drop_duplicates()
    assert len(missing) >= 24
    assert list_rows(metadata["hourly_grid"]["unobserved periods"]) == [
        (str(missing.min())[:16], str(missing.max())[:16], len(missing), "missing"),
        ("2024-03-10 02:00", "2024-03-10 02:00", 1, "skipped"),
    ]

    val = pd.read_parquet(root / "splits/2024-03/val")
    error = (val.lag_24h - val.pickup_count).abs().mean()
    assert metadata["splits"]["val MAE: lag_24h"] == pytest.approx(error, abs=1e-4)
    for chart in (metadata["hourly_grid"]["picture of the month"], metadata["splits"]["timeline"]):
        assert len(chart) < 8_000
        Image.open(io.BytesIO(base64.b64decode(chart.split(",")[-1].rstrip(")")))).verify()


def test_range_run_records_each_month_once_with_its_own_checks(deployment, root):
    result = deployment.run("2024-01", "2024-03")
    months, events = synthetic.MONTHS[:3], list_materializations(result)
    assert result.success
    assert [(e.partition, e.asset_key.path[0]) for e in events] == [
        (month, stage) for month in months for stage in STAGES
    ]
    assert len({event.tags["dagster/data_version"] for event in events}) == len(events)
    assert all(event.metadata["build seconds"].value >= 0 for event in events)
    assert [line.split(":")[0] for line in deployment.list_log_lines(result, logging.INFO)] == [
        f"{month} {stage}" for month in months for stage in STAGES
    ]
    for check in CHECKS.values():
        statuses = deployment.get_check_statuses(check.stage, check.name)
        assert statuses == dict.fromkeys(months, "SUCCEEDED")


def test_data_version_changes_only_with_files(deployment, root):
    def get_versions():
        events = list_materializations(deployment.run("2024-01"))
        return [event.tags["dagster/data_version"] for event in events]

    before = get_versions()
    roots.write_settings(root, val_days=3)
    assert [a == b for a, b in zip(before, get_versions(), strict=True)] == [True] * 4 + [False]


def test_range_run_continues_past_failed_month_and_skips_unpublished(deployment, root, source):
    corrupt_file(source, "2024-03")
    result = deployment.run("2024-02", "2024-06")
    error = get_step_error(result)
    assert error.message.startswith("2024-03 raw_trips: yellow_tripdata_2024-03.parquet")
    assert (error.stack, error.cause) == ([], None)
    assert roots.get_states(root) == {"2024-02": "ready", "2024-03": "failed", "2024-04": "ready"}
    assert deployment.get_common_statuses() == {
        "2024-02": MATERIALIZED,
        "2024-03": FAILED,
        "2024-04": MATERIALIZED,
    }
    passed = dict.fromkeys(["2024-02", "2024-04"], "SUCCEEDED")
    assert deployment.get_check_statuses("raw_trips", "readable") == passed | {"2024-03": FAILED}
    assert deployment.get_check_statuses("features", "no_leakage") == passed
    # A partition's page shows the failure of the last run that planned it.
    get_plan = deployment.instance.get_latest_planned_materialization_info
    assert get_plan(dg.AssetKey("splits"), "2024-02") is None
    assert get_plan(dg.AssetKey("splits"), "2024-03").run_id == result.run_id


def test_unpublished_month_is_skipped_without_trace(deployment, root, source):
    result = deployment.run("2025-06")
    assert result.success
    assert deployment.list_log_lines(result, logging.WARNING) == [
        f"Skipped 2025-06: not in the source. {source} has 2024-01 to 2024-04."
    ]
    assert (roots.get_states(root), deployment.get_common_statuses()) == ({}, {})
    assert deployment.list_check_executions("raw_trips", "readable") == []


def test_backfill_cancels_queued_runs_whose_months_are_all_unpublished(deployment):
    runs = [
        deployment.create_queued_run(first, last, backfill_id)
        for first, last, backfill_id in [
            ("2023-01", "2023-06", "this"),
            ("2023-07", "2024-01", "this"),
            ("2022-01", "2022-02", "other"),
        ]
    ]
    deployment.run("2020-01", tags={"dagster/backfill": "this"})
    statuses = [deployment.instance.get_run_by_id(run.run_id).status.value for run in runs]
    assert statuses == ["CANCELED", "QUEUED", "QUEUED"]
    assert "2023-01" not in deployment.get_check_statuses("raw_trips", "readable")


def test_unreachable_source_fails_month_instead_of_skipping_it(deployment, root, source):
    source.rename(source.with_name("unmounted"))
    assert "does not exist" in get_step_error(deployment.run("2024-01")).message
    assert deployment.get_partition_statuses("raw_trips") == {"2024-01": FAILED}


def test_partial_run_names_every_missing_stage_and_records_no_failure(deployment, root):
    assert get_step_error(deployment.run("2024-01", assets=["features"])).message == (
        "2024-01 features: Its inputs are absent or stale: raw_trips, clean_trips, hourly_grid. "
        f"Materialize them too, or run `taxi-assets backfill 2024-01 --root {root}`."
    )
    assert (roots.get_states(root), deployment.get_common_statuses()) == ({}, {})


def test_rejected_replacement_fails_run_and_keeps_partitions_green(deployment, source):
    deployment.run("2024-01")
    corrupt_file(source, "2024-01")
    assert not deployment.run("2024-01").success
    assert deployment.get_common_statuses() == {"2024-01": MATERIALIZED}
    for check in CHECKS.values():
        assert deployment.get_check_statuses(check.stage, check.name) == {"2024-01": "SUCCEEDED"}


def test_discontinuity_materializes_trips_and_fails_features(deployment, source):
    trips = synthetic.generate_trips("2024-02")
    synthetic.write_month(source, "2024-02", trips.take(list(range(0, len(trips), 4))))
    assert get_step_error(deployment.run("2024-01", "2024-02")).message.startswith(
        "2024-02 features: "
    )
    statuses = [deployment.get_partition_statuses(stage)["2024-02"] for stage in STAGES]
    assert statuses == [MATERIALIZED] * 3 + [FAILED] * 2
    assert deployment.get_check_statuses("features", "history_continuous")["2024-02"] == FAILED
    assert "2024-02" not in deployment.get_check_statuses("features", "no_leakage")


def test_rebuild_from_stored_file_logs_warning(deployment, root, source):
    roots.run_backfill(root, "2024-01")
    (source / "yellow_tripdata_2024-01.parquet").unlink()
    result = deployment.run("2024-01")
    [warning] = deployment.list_log_lines(result, logging.WARNING)
    assert result.success
    assert warning.startswith("2024-01: rebuilt from the stored file.")


def test_launch_without_month_fails_with_message_only(deployment):
    error = get_step_error(deployment.run())
    assert (error.message.startswith("No month is selected."), error.stack) == (True, [])


def test_check_run_without_month_records_result_for_each_month(deployment, root, source):
    corrupt_file(source, "2024-03")
    deployment.run("2024-01", "2024-03")
    (root / "splits/2024-01/val/2024-01.parquet").write_bytes(b"damaged")
    result = deployment.run(job="check_month")
    assert get_step_error(result).message.startswith("2024-01 splits: ")
    assert deployment.get_check_statuses("splits", "splits_ordered") == {
        "2024-01": FAILED,
        "2024-02": "SUCCEEDED",
    }
    executions = deployment.list_check_executions("features", "no_leakage")
    assert sorted(e.partition for e in executions if e.run_id == result.run_id) == [
        "2024-01",
        "2024-02",
    ]


def test_invalid_settings_load_with_same_partitions_and_fail_runs(deployment, root, source):
    roots.try_backfill(roots.write_settings(root, service="green"), "2024-01")
    (root / "settings.toml").write_text("not = = TOML")
    reloaded = Deployment(build_definitions(root), deployment.instance)
    spec, *_ = reloaded.definitions.resolve_all_asset_specs()
    assert spec.partitions_def.get_first_partition_key() == "2014-01"
    assert "settings.toml" in get_step_error(reloaded.run("2024-01")).message
    assert "settings.toml" in reloaded.evaluate_sensor("watch_root").skip_message
