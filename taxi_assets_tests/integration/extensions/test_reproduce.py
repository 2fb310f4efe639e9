"""A fold's version and manifest, the archive, and the reproduce and prune commands."""

import json
import shutil

import pandas as pd
import pytest

from taxi_assets import Dataset
from taxi_assets_tests.support import roots, synthetic

PLUGIN = '''
@feature(lags=range(1, 2))
def doubled(history):
    """Twice the last count."""
    return 2 * history.get_lag(1)
'''


def save_manifest(root, directory):
    (path := directory / "manifest.json").write_text(json.dumps(Dataset(root).get_manifest()))
    return path


def read_fold(root):
    return pd.concat([Dataset(root).split(name) for name in ("train", "val", "test")])


def reproduce(manifest, root, output_root, code=0):
    arguments = ["reproduce", manifest, "--root", root, "--output-root", output_root]
    return roots.run_cli(*arguments, code=code).stdout


def replace_january(root, source):
    synthetic.write_month(source, "2024-01", synthetic.generate_trips("2024-01", 65))
    roots.run_backfill(root, "2024-01")


def test_version_changes_exactly_when_the_rows_do(built_root, source):
    def get_version():
        version = Dataset(built_root).get_manifest()["version"]
        assert roots.get_statuses(built_root)["2024-03"].version == version
        return version

    original = get_version()
    trips = synthetic.generate_trips("2024-01")
    synthetic.write_month(source, "2024-01", trips.take(list(reversed(range(len(trips))))))
    assert "raw_trips" in roots.run_backfill(built_root, "2024-01")["2024-01"]
    roots.run_backfill(roots.write_settings(built_root, train_months=12, fold_files="referenced"))
    assert get_version() == original

    roots.run_backfill(roots.write_settings(built_root, val_days=4))
    with_shorter_val = get_version()
    replace_january(built_root, source)
    assert len({original, with_shorter_val, get_version()}) == 3


def test_fold_is_reproduced_after_every_input_is_replaced(
    built_root, source, tmp_path, weather, declare_weather, write_plugin
):
    write_plugin(PLUGIN)
    weather.to_parquet(tmp_path / "weather.parquet")
    roots.write_settings(built_root, plugins=["my_features"], lags=[3], train_months=2)
    roots.run_backfill(declare_weather(built_root))
    manifest, expected = save_manifest(built_root, tmp_path), read_fold(built_root)

    weather.assign(rain=1.0).to_parquet(tmp_path / "weather.parquet")
    with (source / "taxi_zone_lookup.csv").open("a") as file:
        file.write("13,Synthetic borough,Synthetic zone 13\n")
    replace_january(roots.write_settings(built_root, val_days=4), source)
    shutil.rmtree(source)
    assert (
        "Archive of replaced inputs: 3 files"
        in roots.run_cli("status", "--root", built_root).stdout
    )

    assert "Reproduced the fold of 2024-03" in reproduce(manifest, built_root, tmp_path / "new")
    pd.testing.assert_frame_equal(read_fold(tmp_path / "new"), expected)
    assert "is not empty" in reproduce(manifest, built_root, tmp_path / "new", code=1)

    write_plugin(PLUGIN.replace("2 *", "30 *"))
    output = reproduce(manifest, built_root, tmp_path / "edited", code=1)
    assert "Version mismatch" in output
    assert "The plugin my_features differs" in output


def test_mismatch_names_the_package_that_differs(built_root, tmp_path):
    manifest = Dataset(built_root).get_manifest() | {"version": "0", "package_version": "0.0.1"}
    (path := tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert "built by taxi-assets 0.0.1" in reproduce(path, built_root, tmp_path / "new", code=1)


@pytest.mark.parametrize("content", ["", "[]", '{"month": "2024-01"}'])
def test_invalid_manifest_is_named(built_root, tmp_path, content):
    (path := tmp_path / "other.json").write_text(content)
    assert "other.json is not a fold's manifest" in reproduce(path, built_root, tmp_path / "new", 1)


def test_manifest_holds_no_secret(built_root):
    roots.write_settings(built_root, source="https://user:secret@127.0.0.1/trips?token=secret")
    assert Dataset(built_root).get_manifest()["settings"]["source"] == "https://127.0.0.1/trips"


def test_prune_deletes_only_unkept_archived_inputs(built_root, source, tmp_path):
    manifest = save_manifest(built_root, tmp_path)
    replace_january(built_root, source)
    (own_file := built_root / "archive/notes.txt").write_text("mine")
    roots.run_cli("prune", "--root", built_root, input="n\n", code=1)
    assert (
        "nothing to prune"
        in roots.run_cli("prune", "--keep", manifest, "--root", built_root).stdout
    )
    assert "Deleted 1 file" in roots.run_cli("prune", "--yes", "--root", built_root).stdout
    assert own_file.read_text() == "mine"
    assert "yellow_tripdata_2024-01.parquet" in reproduce(manifest, built_root, tmp_path / "new", 1)
    assert set(roots.get_states(built_root).values()) == {"ready"}


def test_file_that_a_user_put_over_a_raw_file_is_archived(built_root):
    (built_root / "raw_trips/2024-02.parquet").write_text("mine")
    roots.run_backfill(built_root, "2024-02")
    assert [path.read_text() for path in (built_root / "archive/raw_trips").iterdir()] == ["mine"]


def test_remove_deletes_the_archived_files_of_its_month(built_root, source):
    replace_january(built_root, source)
    assert len(list((built_root / "archive/raw_trips").iterdir())) == 1
    roots.run_cli("remove", "2024-01", "--yes", "--root", built_root)
    assert not list((built_root / "archive").rglob("*.parquet"))


def test_referenced_fold_has_the_rows_of_a_complete_fold(built_root):
    expected = read_fold(built_root)
    roots.run_backfill(roots.write_settings(built_root, fold_files="referenced"))
    assert [path.name for path in (built_root / "splits/2024-03/train").iterdir()] == [
        "2024-03.parquet"
    ]
    pd.testing.assert_frame_equal(read_fold(built_root), expected)
    roots.run_cli("check", "--root", built_root)

    (built_root / "usable_rows/2024-01.parquet").unlink()
    assert roots.get_states(built_root)["2024-03"] == "incomplete"
    roots.run_backfill(built_root)
    pd.testing.assert_frame_equal(read_fold(built_root), expected)
