import runpy
from pathlib import Path

import dagster as dg
import pandas as pd
import pyarrow.parquet as pq
import pytest

from taxi_assets import Dataset
from taxi_assets.core.columns import STAGES
from taxi_assets.defs import build_definitions, get_automation_condition, get_partitions_definition
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.deployment import Deployment, get_step_error

EXAMPLE_PATH = Path(__file__).parents[3] / "examples/embedding/definitions.py"


@pytest.fixture
def loaded():
    """The inputs that the downstream asset received."""
    return []


@pytest.fixture
def create_project(shared_instance, loaded):
    def create(root, stage="hourly_grid", is_partitioned=True, **options):
        @dg.asset(
            partitions_def=get_partitions_definition(root) if is_partitioned else None,
            ins={"table": dg.AssetIn(["yellow", stage])},
            **options,
        )
        def downstream(table) -> None:
            loaded.append(table)

        everything = dg.define_asset_job("everything")
        definitions = dg.Definitions.merge(
            build_definitions(root, key_prefix="yellow"),
            dg.Definitions(assets=[downstream], jobs=[everything]),
        )
        return Deployment(definitions, shared_instance)

    return create


def test_two_prefixes_merge_with_users_features_asset_and_executor(root, tmp_path):
    @dg.asset
    def features() -> None: ...

    green = roots.write_settings(tmp_path / "green", service="green")
    definitions = dg.Definitions.merge(
        build_definitions(root, key_prefix="yellow"),
        build_definitions(green, key_prefix=["nyc", "green"]),
        dg.Definitions(assets=[features], executor=dg.multiprocess_executor),
    )
    dg.Definitions.validate_loadable(definitions)
    assert {spec.key.to_user_string() for spec in definitions.resolve_all_asset_specs()} == {
        "features",
        *(f"{prefix}/{stage}" for prefix in ("yellow", "nyc/green") for stage in STAGES),
    }
    items = (*definitions.jobs, *definitions.schedules, *definitions.sensors)
    names = [*(item.name for item in items), *definitions.resources]
    assert all(name.startswith(("yellow_", "nyc_green_")) for name in names)
    assert definitions.resolve_job_def("yellow_build_month").executor_def.name == "in_process"
    assert definitions.resolve_implicit_global_asset_job_def().executor_def.name == "multiprocess"


def test_downstream_asset_executes_in_same_range_run(create_project, root, loaded):
    project = create_project(root, backfill_policy=dg.BackfillPolicy.multi_run(12))
    assert project.run("2024-01", "2024-02", job="everything").success
    pd.testing.assert_frame_equal(loaded[0], pd.read_parquet(root / "hourly_grid"))


def test_downstream_asset_does_not_execute_for_unpublished_month(create_project, root, loaded):
    assert create_project(root).run("2024-05", job="everything").success
    assert loaded == []


@pytest.mark.parametrize("stage", STAGES[:4])
def test_table_loads_as_dataframe(create_project, built_root, loaded, stage):
    create_project(built_root, stage).run("2024-02", assets=["downstream"], job="everything")
    expected = pd.read_parquet(built_root / stage / "2024-02.parquet")
    pd.testing.assert_frame_equal(loaded[0], expected)


def test_raw_csv_loads_with_its_own_dialect(create_project, root, source, loaded):
    trips = pd.read_parquet(file := source / "yellow_tripdata_2024-02.parquet")
    file.with_suffix(".csv").write_text("Exported trips\n" + trips.to_csv(sep=";", index=False))
    file.unlink()
    roots.run_backfill(root, "2024-02")
    create_project(root, "raw_trips").run("2024-02", assets=["downstream"], job="everything")
    pd.testing.assert_frame_equal(loaded[0], trips, check_dtype=False)


@pytest.mark.parametrize(("month", "fold"), [("2024-02", "2024-02"), (None, "2024-03")])
def test_splits_load_as_dict_of_three(create_project, built_root, loaded, month, fold):
    project = create_project(built_root, "splits", is_partitioned=bool(month))
    project.run(month, assets=["downstream"], job="everything")
    assert list(loaded[0]) == ["train", "val", "test"]
    for name, frame in loaded[0].items():
        pd.testing.assert_frame_equal(frame, pd.read_parquet(built_root / "splits" / fold / name))


def test_unpartitioned_asset_loads_every_month(create_project, built_root, loaded):
    create_project(built_root, is_partitioned=False).run(assets=["downstream"], job="everything")
    pd.testing.assert_frame_equal(loaded[0], pd.read_parquet(built_root / "hourly_grid"))


def test_stale_table_is_not_loaded(create_project, built_root, loaded):
    project = create_project(roots.write_settings(built_root, horizon_hours=2), "features")
    error = get_step_error(project.run("2024-02", assets=["downstream"], job="everything"))
    assert ("2024-02 is stale" in error.cause.message, loaded) == (True, [])


def test_dataset_resource_reads_root(built_root):
    @dg.asset
    def month_list(yellow_taxi_dataset: dg.ResourceParam[Dataset]) -> list:
        return yellow_taxi_dataset.months

    resources = build_definitions(built_root, "yellow").resources
    result = dg.materialize_to_memory([month_list], resources=resources)
    assert result.output_for_node("month_list") == ["2024-01", "2024-02", "2024-03"]


def test_automation_condition_requests_each_newly_built_month(create_project, root):
    project = create_project(root, automation_condition=get_automation_condition())

    def evaluate(previous=None):
        cursor = previous and previous.cursor
        return dg.evaluate_automation_conditions(
            project.definitions, project.instance, cursor=cursor
        )

    first = evaluate()
    project.run("2024-03", "2024-05", job="yellow_build_month")
    second = evaluate(first)
    assert second.get_requested_partitions(dg.AssetKey("downstream")) == {"2024-03", "2024-04"}
    project.evaluate_sensor("yellow_watch_root")
    assert first.total_requested == evaluate(second).total_requested == 0


def test_component_loads_from_defs_yaml(root, tmp_path, monkeypatch):
    directory = tmp_path / "component_project/defs/taxi"
    directory.mkdir(parents=True)
    for package in (directory.parent, directory.parent.parent):
        (package / "__init__.py").touch()
    (directory / "defs.yaml").write_text(
        "type: taxi_assets.defs.TaxiAssetsComponent\nattributes: {root: root, key_prefix: nyc}\n"
    )
    (tmp_path / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n'
        '[tool.dg.project]\nroot_module = "component_project"'
    )
    monkeypatch.syspath_prepend(tmp_path)
    definitions = dg.load_from_defs_folder(path_within_project=tmp_path)
    assert {spec.key.path[0] for spec in definitions.resolve_all_asset_specs()} == {"nyc"}
    assert definitions.resources["nyc_taxi_dataset"].root == str(root)


def test_example_computes_downstream_assets_from_two_services(
    built_root, source, tmp_path, shared_instance, monkeypatch
):
    trips = synthetic.generate_trips("2024-02", 70)
    names = [name.replace("tpep", "lpep") for name in trips.column_names]
    pq.write_table(trips.rename_columns(names), source / "green_tripdata_2024-02.parquet")
    green = roots.write_settings(tmp_path / "data/green", service="green", source=source)
    yellow = built_root.rename(tmp_path / "data/yellow")
    monkeypatch.chdir(tmp_path)
    project = Deployment(runpy.run_path(str(EXAMPLE_PATH))["defs"], shared_instance)
    dg.Definitions.validate_loadable(project.definitions)

    assert project.run("2024-02", job="green_build_month").success
    result = project.run("2024-02", assets=["green_share", "features"], job="__ASSET_JOB")
    yellow_count, green_count = (
        pq.read_metadata(root / "clean_trips/2024-02.parquet").num_rows for root in (yellow, green)
    )
    assert result.output_for_node("green_share") == green_count / (yellow_count + green_count)
    assert "lag_24h" in result.output_for_node("features")
