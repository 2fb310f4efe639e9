import runpy
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from taxi_assets import Dataset, Forecaster
from taxi_assets_tests.support import synthetic
from taxi_assets_tests.support.deployment import Deployment

EXAMPLE_PATH = Path(__file__).parents[3] / "examples/forecasting/definitions.py"
ASSETS = ["forecast_model", "forecasts"]


@pytest.fixture
def project(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TAXI_ASSETS_ROOT", str(root))
    definitions = runpy.run_path(str(EXAMPLE_PATH))["defs"]
    (home := tmp_path / "home").mkdir()
    with dg.DagsterInstance.local_temp(str(home)) as instance:
        yield Deployment(definitions, instance)


def test_example_forecasts_val_of_each_new_month(project, root):
    def evaluate_conditions(cursor=None):
        return dg.evaluate_automation_conditions(
            project.definitions, project.instance, cursor=cursor
        )

    idle = evaluate_conditions()
    assert project.run("2024-01").success
    requests = evaluate_conditions(idle.cursor)
    assert idle.total_requested == 0
    assert [requests.get_requested_partitions(dg.AssetKey(a)) for a in ASSETS] == [{"2024-01"}] * 2
    assert project.run("2024-01", assets=ASSETS, job="__ASSET_JOB").success

    data, forecaster = Dataset(root), Forecaster.load("data/forecasting/2024-01/model.json")
    assert forecaster.end == pd.Timestamp("2024-01-20")
    assert forecaster.version == data.get_manifest()["version"]
    rows, val = pd.read_parquet("data/forecasting/2024-01/forecasts.parquet"), data.split("val")
    assert list(rows["origin"]) == list(val["pickup_hour"].dt.floor("D"))
    assert list(rows["actual"]) == list(val["pickup_count"])
    assert list(rows["last_week"]) == list(val["lag_168h"])
    event = project.instance.get_latest_materialization_event(dg.AssetKey("forecasts"))
    metadata = event.asset_materialization.metadata
    assert metadata["mae"].value == pytest.approx(
        abs(rows["forecast"] - val["pickup_count"]).mean()
    )
    assert "base64,iVBORw0KGgo" in metadata["chart"].value  # the PNG signature
    assert project.get_check_statuses("forecasts", "beats_last_week") == {"2024-01": "SUCCEEDED"}


def test_example_check_warns_when_last_week_is_more_accurate(project, source):
    # From the 20th on, these synthetic trips repeat those of one week earlier exactly.
    trips = synthetic.generate_trips("2024-01").to_pandas()
    times = ["tpep_pickup_datetime", "tpep_dropoff_datetime"]
    trips = trips[trips[times[0]].between("2024-01-01", "2024-01-20", inclusive="left")]
    last_week = trips[trips[times[0]] >= "2024-01-13"]
    repeats = [
        last_week.assign(**{name: last_week[name] + np.timedelta64(days, "D") for name in times})
        for days in (7, 14)
    ]
    trips = pd.concat([trips, *repeats], ignore_index=True)
    synthetic.write_month(source, "2024-01", pa.table(trips[trips[times[0]] < "2024-02-01"]))
    assert project.run("2024-01").success

    result = project.run("2024-01", assets=ASSETS, job="__ASSET_JOB")
    [check] = result.get_asset_check_evaluations()
    assert (result.success, check.passed, check.severity.value) == (True, False, "WARN")
    assert check.metadata["last_week_mae"].value == 0
