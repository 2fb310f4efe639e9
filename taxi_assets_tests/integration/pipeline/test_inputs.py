"""The zone lookup, the manifests and the package's own code, as inputs of a build."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import taxi_assets
from taxi_assets.errors import TaxiError
from taxi_assets_tests.support import roots, synthetic

READY = dict.fromkeys(synthetic.MONTHS[:3], "ready")


def test_corrected_lookup_rebuilds_every_month(built_root, source):
    with (source / "taxi_zone_lookup.csv").open("a") as file:
        file.write("13,Synthetic borough,Synthetic zone 13\n")
    assert list(roots.run_backfill(built_root, "2024-03")) == list(READY)
    grid = pd.read_parquet(built_root / "hourly_grid/2024-01.parquet")
    assert sorted(grid["pickup_location_id"].unique()) == list(range(1, 14))


def test_lookup_without_active_zones_is_refused_and_changes_nothing(built_root, source):
    lookup = source / "taxi_zone_lookup.csv"
    lookup.write_text("\n".join(lookup.read_text().splitlines()[:11]))
    with pytest.raises(TaxiError, match=r"taxi_zone_lookup.csv lacks zone IDs .*: 11, 12\."):
        roots.run_backfill(built_root, "2024-04")
    assert roots.get_states(built_root) == READY
    roots.run_backfill(roots.write_settings(built_root, zones=lookup), "2024-04")


def test_root_keeps_its_zones_when_the_source_loses_its_lookup(built_root, source):
    (source / "taxi_zone_lookup.csv").unlink()
    assert list(roots.run_backfill(built_root, "2024-04")) == ["2024-04"]


@pytest.mark.parametrize(
    "damage",
    [
        *(
            lambda tables, stage=stage: tables[stage].update(files={})
            for stage in ("raw_trips", "hourly_grid", "features", "splits")
        ),
        *(
            lambda tables, stage=stage: tables[stage].update(facts={"rows": 1})
            for stage in ("hourly_grid", "features", "splits")
        ),
        lambda tables: tables["clean_trips"].update(facts={"rows": 0}),
        lambda tables: tables["clean_trips"].update(files=tables["hourly_grid"]["files"]),
        lambda tables: tables.pop("raw_trips"),
        lambda tables: tables.update(unknown=tables["hourly_grid"]),
    ],
)
def test_manifest_with_valid_json_and_invalid_content_is_damaged(built_root, damage):
    original, path = roots.get_table_digests(built_root), built_root / "records/2024-02.json"
    manifest = json.loads(path.read_text())
    damage(manifest["tables"])
    path.write_text(json.dumps(manifest, indent=1))
    assert roots.get_states(built_root)["2024-02"] == "incomplete"
    roots.run_backfill(built_root, "2024-02")
    assert (roots.get_states(built_root), roots.get_table_digests(built_root)) == (READY, original)


@pytest.mark.parametrize(
    ("module", "old", "new", "stale_stage"),
    [
        ("features/lags.py", "total / len(lags)", "total", "features"),
        ("cleaning.py", "trips.distance >= 0", "trips.distance > 0", "clean_trips"),
        ("features/lags.py", "total", "running_sum", None),
        ("cleaning.py", "trips.distance >= 0", "trips.distance >= 0  # a comment", None),
    ],
)
def test_edited_logic_makes_months_stale(built_root, tmp_path, module, old, new, stale_stage):
    package = shutil.copytree(Path(taxi_assets.__file__).parent, tmp_path / "code/taxi_assets")
    text = (file := package / "core" / module).read_text()
    assert old in text
    file.write_text(text.replace(old, new))
    output = roots.run_cli_process(
        "status",
        "--json",
        "--root",
        built_root,
        env={"PYTHONPATH": os.fspath(package.parent)},
        cwd=package.parent,
    ).stdout
    cause = stale_stage and f"the code of {stale_stage} has changed."
    assert [status["cause"] for status in json.loads(output)] == [cause] * 3
