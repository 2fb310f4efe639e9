"""No command overwrites or deletes a file that taxi-assets did not write."""

import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
import requests

from taxi_assets.pipeline.publish import remove_partition
from taxi_assets.store.root import Root
from taxi_assets_tests.integration.pipeline.helpers import READY_STATES
from taxi_assets_tests.support import roots, synthetic

USER_CONTENT = b"zone,forecast\n1,2.5\n"
FEATURES_PATH = "features/2024-01.parquet"

# By case: the path of the user's file, and the path that a refused build must name.
USER_FILES = {
    "features": (FEATURES_PATH, FEATURES_PATH),
    "derived_with_pyarrow": (FEATURES_PATH, FEATURES_PATH),
    "derived_with_pandas": (FEATURES_PATH, FEATURES_PATH),
    "features_directory": (f"{FEATURES_PATH}/part-0.parquet", FEATURES_PATH),
    "raw_csv": ("raw_trips/2024-01.csv",) * 2,
    "raw_parquet": ("raw_trips/2024-01.parquet",) * 2,
    "zones": ("zones.json",) * 2,
    "manifest": ("records/2024-01.json",) * 2,
    "train": ("splits/2024-01/train/2023-12.parquet",) * 2,
    "holdout": ("splits/2024-01/holdout/x.csv", None),
    "holdout_month": ("splits/2024-01/holdout/2024-01.csv", None),
}


@pytest.fixture(autouse=True)
def _forbid_http(monkeypatch):
    """Without settings.toml the source is TLC's site, which no test may contact."""
    monkeypatch.setattr(requests.Session, "send", lambda *_, **__: pytest.fail("HTTP request"))


@pytest.fixture(scope="module")
def january_source(tmp_path_factory):
    """A read-only source with one month, so that `update` selects it."""
    return synthetic.write_source(tmp_path_factory.mktemp("january"), ["2024-01"])


@pytest.fixture(scope="module")
def user_contents(january_source, tmp_path_factory):
    """The content of the user's file for each case in USER_FILES."""
    root = roots.write_settings(tmp_path_factory.mktemp("derived"), source=january_source)
    roots.run_backfill(root, "2024-01")
    pq.write_table(pq.read_table(root / FEATURES_PATH).slice(0, 50), root / "pyarrow")
    pd.read_parquet(root / FEATURES_PATH).head(50).to_parquet(root / "pandas")
    pq.write_table(synthetic.generate_trips("2024-01", 40), root / "trips")
    return dict.fromkeys(USER_FILES, USER_CONTENT) | {
        "derived_with_pyarrow": (root / "pyarrow").read_bytes(),
        "derived_with_pandas": (root / "pandas").read_bytes(),
        "raw_parquet": (root / "trips").read_bytes(),
        "zones": b'{"zones": [1, 2]}',
        "manifest": b'{"notes": "January"}',
    }


def write_file(path, content=USER_CONTENT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def list_table_paths(root):
    return set(roots.get_table_digests(root))


@pytest.mark.parametrize("has_settings", [True, False], ids=["settings", "no_settings"])
@pytest.mark.parametrize("case", USER_FILES)
def test_backfill_update_and_remove_keep_user_file(
    tmp_path, january_source, user_contents, case, has_settings
):
    path, conflict = USER_FILES[case]
    user_file = write_file(tmp_path / path, user_contents[case])
    user_paths = list_table_paths(tmp_path)
    if has_settings:
        roots.write_settings(tmp_path, source=january_source)

    def run_command(*arguments, code):
        if not has_settings:
            (tmp_path / "settings.toml").unlink(missing_ok=True)
        result = roots.run_cli(*arguments, "--root", tmp_path, code=code)
        assert user_file.read_bytes() == user_contents[case], arguments
        return result.stdout

    run_command("remove", "2024-01", "--yes", code=None)
    flags = [] if has_settings else ["--source", january_source]
    for arguments in (["backfill", "2024-01"], ["backfill", "2024-01", "--force"], ["update"]):
        output = run_command(*arguments, *flags, code=1 if conflict else 0)
        if conflict:
            assert conflict in output
            assert list_table_paths(tmp_path) == user_paths
        else:
            assert roots.get_states(tmp_path) == {"2024-01": "ready"}
    run_command("remove", "2024-01", "--yes", code=None if conflict else 0)
    assert list_table_paths(tmp_path) == user_paths


@pytest.mark.parametrize("has_settings", [True, False], ids=["settings", "no_settings"])
@pytest.mark.parametrize("case", USER_FILES)
def test_demo_keeps_user_file(tmp_path, user_contents, case, has_settings, monkeypatch):
    monkeypatch.setattr("taxi_assets.sources.synthetic.ZONE_COUNT", synthetic.ZONE_COUNT)
    path, conflict = USER_FILES[case]
    user_file = write_file(tmp_path / path, user_contents[case])
    user_paths = list_table_paths(tmp_path)
    if has_settings:
        roots.write_settings(tmp_path, val_days=3)
    is_refused = has_settings or conflict is not None
    output = roots.run_cli("demo", "--root", tmp_path, code=int(is_refused)).stdout
    assert user_file.read_bytes() == user_contents[case]
    if "is a root for real trips" in output:  # refused before any write
        assert list_table_paths(tmp_path) == user_paths
        assert not (tmp_path / "SYNTHETIC.txt").exists()
    elif conflict:
        assert conflict in output


@pytest.mark.parametrize(
    "path", [USER_FILES[case][0] for case in ("raw_csv", "train")], ids=["raw_csv", "train"]
)
def test_user_file_added_to_built_month_blocks_rebuild_and_survives_remove(built_root, path):
    user_file = write_file(built_root / path)
    output = roots.run_cli("backfill", "2024-01", "--force", "--root", built_root, code=1).stdout
    assert path in output
    output = roots.run_cli("remove", "2024-01", "2024-03", "--yes", "--root", built_root).stdout
    assert f"Kept {path}" in output
    assert (list_table_paths(built_root), user_file.read_bytes()) == ({path}, USER_CONTENT)


def test_backfill_succeeds_after_user_file_is_moved(root):
    user_file = write_file(root / FEATURES_PATH)
    [result] = roots.try_backfill(root, "2024-01")
    assert FEATURES_PATH in result.failure
    user_file.rename(root / "forecasts.parquet")
    roots.run_backfill(root, "2024-01")
    assert roots.get_states(root) == {"2024-01": "ready"}


@pytest.mark.parametrize("path", ["features", "splits/2024-01/train"])
def test_user_file_at_directory_path_is_named_and_kept(root, path):
    user_file = write_file(root / path)
    [result] = roots.try_backfill(root, "2024-01")
    assert path in result.failure
    assert ".staging" not in result.failure
    assert user_file.read_bytes() == USER_CONTENT


def test_refused_build_does_not_claim_path_of_user_directory(root):
    write_file(root / FEATURES_PATH / "part-0.parquet")
    roots.try_backfill(root, "2024-01")
    shutil.rmtree(root / FEATURES_PATH)
    user_file = write_file(root / FEATURES_PATH)
    roots.try_backfill(root, "2024-01")
    assert user_file.read_bytes() == USER_CONTENT


@pytest.mark.parametrize("manifest_content", [b"", b'{"service":"yel'])
def test_truncated_manifest_does_not_claim_user_raw_file(root, manifest_content):
    user_file = write_file(root / "raw_trips/2024-01.csv")
    write_file(root / "records/2024-01.json", manifest_content)
    [result] = roots.try_backfill(root, "2024-01")
    assert "raw_trips/2024-01.csv" in result.failure
    remove_partition(Root(root), "2024-01")
    assert user_file.read_bytes() == USER_CONTENT


@pytest.mark.parametrize("path", ["features/2023-05.png", "splits/2024-02/val/2024-02.parquet.bak"])
def test_user_file_with_another_suffix_changes_no_state(built_root, path):
    write_file(built_root / path)
    assert roots.get_states(built_root) == READY_STATES


def test_user_file_in_fold_is_reported_and_kept(built_root):
    user_file = write_file(built_root / "splits/2024-02/val/predictions.parquet")
    warning = roots.get_statuses(built_root)["2024-02"].warnings[0]
    assert "predictions.parquet was not written by taxi-assets" in warning
    roots.run_backfill(built_root, "2024-02", force=True)
    remove_partition(Root(built_root), "2024-02")
    assert user_file.read_bytes() == USER_CONTENT
    assert "2024-02" not in roots.get_states(built_root)
