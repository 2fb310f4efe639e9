import pandas as pd

from taxi_assets_tests.integration.defs.test_assets import get_metadata, list_rows
from taxi_assets_tests.support import roots

PLUGIN = '''
from taxi_assets import cleaning_rule, feature

@feature(lags=[1])
def doubled(history):
    """Twice the [last](count)."""
    return history.get_lag(1) * 2

@cleaning_rule(columns=["trip_distance"])
def long_trip(trips):
    """The trip is over 10 miles."""
    return trips["trip_distance"] > 10
'''


def test_run_builds_and_describes_added_columns(deployment, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_features.py").write_text(PLUGIN)
    (root / "zones.csv").write_text("id,area\n3,1.5\n")
    covariate = {"name": "zone", "path": "zones.csv", "kind": "static", "zone_column": "id"}
    roots.write_settings(
        root,
        plugins=["my_features"],
        covariates=[covariate | {"columns": ["area"]}],
        keep_null_inputs=True,
    )
    metadata = get_metadata(deployment.run("2024-01"))

    columns = metadata["features"]["dagster/column_schema"].columns
    assert [c.name for c in columns] == list(pd.read_parquet(root / "features"))
    assert columns[-1].description == r"Twice the \[last\](count)."
    lineage = metadata["features"]["dagster/column_lineage"].deps_by_column
    assert {dep.column_name for dep in lineage["doubled"]} == {"pickup_count", "hour_status"}
    assert "pickup_location_id" in {dep.column_name for dep in lineage["zone_area"]}
    reason, _, description = list_rows(metadata["clean_trips"]["drop reasons"])[-2]
    assert (reason, description) == ("long_trip", "This is false: The trip is over 10 miles.")
