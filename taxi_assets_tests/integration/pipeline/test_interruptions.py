"""After an interruption or the loss of manifests, taxi-assets still recognizes its own files."""

import os
import shutil
from itertools import count
from pathlib import Path
from unittest import mock

import pytest

from taxi_assets.pipeline.publish import remove_partition
from taxi_assets.store.root import Root
from taxi_assets_tests.integration.pipeline.helpers import build_partition
from taxi_assets_tests.support import roots, synthetic

FORMAT_1_ROOT = Path(__file__).parents[2] / "stored/format-1"
MONTH = "2024-03"


class SimulatedKill(BaseException):
    """Bypasses the pipeline's error handlers, as SIGKILL does."""


def generate_killed_roots(template, operation):
    """Yield a copy of `template` for each rename or deletion that `operation` can be killed at."""
    for kill_index in count():
        root = roots.copy_root(template, template.with_name(f"killed_{kill_index}"))
        if not run_until_killed(operation, root, kill_index):
            assert kill_index >= 4, "The patched functions no longer intercept the writes."
            return
        yield root


def run_until_killed(operation, root, kill_index):
    """Return whether `operation(root)` was killed before its change number `kill_index`."""
    change_indices = count()

    def intercept(function):
        def call_or_kill(*paths, **options):
            target = Path(paths[-1])
            is_published = target.is_relative_to(root) and f"{root}/." not in str(target)
            if is_published and next(change_indices) >= kill_index:
                raise SimulatedKill
            return function(*paths, **options)

        return call_or_kill

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", intercept(os.replace))
        patch.setattr(os, "unlink", intercept(os.unlink))
        try:
            operation(root)
        except SimulatedKill:
            return True
    return False


def list_month_files(root):
    paths = (str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())
    return [path for path in paths if MONTH in path and not path.startswith((".", "source"))]


@pytest.fixture(params=["current", "format_1"])
def ready_root(request, tmp_path):
    """A root with 2024-02 and 2024-03 ready, and an empty source."""
    root = tmp_path / "ready_root"
    if request.param == "format_1":
        shutil.copytree(FORMAT_1_ROOT, root)
    else:
        roots.write_settings(root, source=request.getfixturevalue("source"))
        roots.run_backfill(root, "2024-02", MONTH)
    (root / "source").mkdir()
    return roots.write_settings(root, source="source")


def test_first_build_killed_at_any_write_is_completed_by_backfill(root):
    expected_root = roots.copy_root(root, root.with_name("expected"))
    roots.run_backfill(expected_root, MONTH)
    for killed_root in generate_killed_roots(root, lambda copy: roots.run_backfill(copy, MONTH)):
        assert roots.get_states(killed_root).get(MONTH) != "ready"
        roots.run_backfill(killed_root, MONTH)
        assert roots.get_table_digests(killed_root) == roots.get_table_digests(expected_root)


@pytest.mark.parametrize("stored_stages", [[], ["raw_trips", "clean_trips", "hourly_grid"]])
def test_manifest_write_applied_after_commit_is_repaired(root, expected_digests, stored_stages):
    """An object store can apply a request after the client has timed out and retried it."""
    roots.run_backfill(root, "2024-01")
    if stored_stages:
        build_partition(root, "2024-02", stored_stages)
    with mock.patch.object(Root, "write", autospec=True, side_effect=Root.write) as write:
        roots.run_backfill(root, "2024-02")
    delayed_write, _commit = write.call_args_list
    roots.run_backfill(root, MONTH, "2024-04")
    Root.write(*delayed_write.args)
    assert roots.get_states(root)["2024-02"] == "incomplete"

    roots.run_backfill(root)
    assert roots.get_table_digests(root) == expected_digests
    assert roots.get_states(root) == dict.fromkeys(synthetic.MONTHS, "ready")


def test_killed_remove_is_not_undone_by_repair(ready_root):
    assert run_until_killed(lambda path: remove_partition(Root(path), MONTH), ready_root, 2)
    assert MONTH not in roots.run_backfill(ready_root)


def test_first_build_killed_at_any_write_can_be_removed(root):
    for killed_root in generate_killed_roots(root, lambda copy: roots.run_backfill(copy, MONTH)):
        assert remove_partition(Root(killed_root), MONTH) == []
        assert list_month_files(killed_root) == []


def test_rebuild_killed_at_any_write_is_completed_by_backfill(ready_root):
    trips = synthetic.generate_trips(MONTH, 50)
    trips = trips.filter(trips["PULocationID"].to_numpy() <= len(Root(ready_root).zones))
    synthetic.write_month(ready_root / "source", MONTH, trips)
    expected_root = roots.copy_root(ready_root, ready_root.with_name("expected"))
    roots.run_backfill(expected_root, MONTH)
    for root in generate_killed_roots(ready_root, lambda copy: roots.run_backfill(copy, MONTH)):
        roots.run_backfill(root, MONTH)
        assert roots.get_table_digests(root) == roots.get_table_digests(expected_root)
        assert set(roots.get_states(root).values()) == {"ready"}


@pytest.mark.parametrize("has_manifest", [True, False])
def test_remove_killed_at_any_write_is_completed_by_next_remove(ready_root, has_manifest):
    if not has_manifest:
        (ready_root / f"records/{MONTH}.json").unlink()
    for root in generate_killed_roots(ready_root, lambda copy: remove_partition(Root(copy), MONTH)):
        assert remove_partition(Root(root), MONTH) == []
        assert list_month_files(root) == []
        assert roots.get_states(root) == {"2024-02": "ready"}


def test_killed_remove_of_partial_month_without_manifest_is_completed(root):
    build_partition(root, MONTH, ["raw_trips", "clean_trips", "hourly_grid"])
    (root / f"records/{MONTH}.json").unlink()
    for kill_index in range(3):
        copy = roots.copy_root(root, root.with_name(f"killed_{kill_index}"))
        assert run_until_killed(lambda path: remove_partition(Root(path), MONTH), copy, kill_index)
        assert remove_partition(Root(copy), MONTH) == []
        assert list_month_files(copy) == []


@pytest.mark.parametrize(
    "damage_manifest",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:99]),
        lambda path: path.write_bytes(b"\xff\x00" * 50),
    ],
    ids=["deleted", "empty", "truncated", "overwritten"],
)
def test_root_with_lost_manifests_can_be_rebuilt_or_removed(ready_root, damage_manifest):
    expected_paths = set(roots.get_table_digests(ready_root))
    for path in list((ready_root / "records").iterdir()):
        damage_manifest(path)
    copy = roots.copy_root(ready_root, ready_root.with_name("copy"))

    roots.run_cli("backfill", "2024-02", MONTH, "--root", ready_root)
    assert roots.get_states(ready_root) == {"2024-02": "ready", MONTH: "ready"}
    assert set(roots.get_table_digests(ready_root)) == expected_paths

    roots.run_cli("remove", "2024-02", MONTH, "--yes", "--root", copy)
    assert (roots.get_table_digests(copy), roots.get_states(copy)) == ({}, {})
