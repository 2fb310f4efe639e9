"""Recovery from SIGKILL, SIGINT, concurrent commands, a corrupt run history and a full disk."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from taxi_assets_tests.support import roots, synthetic

MONTH_RANGE = ("2024-01", "2024-04")

# Forks a backfill for each step that renames, links or deletes a file, and kills it there.
KILL_AT_EACH_STEP_SCRIPT = """
import itertools, os, shutil, signal, sys
import pandas, taxi_assets.pipeline.builder
from taxi_assets.pipeline.backfill import Backfill
from taxi_assets.store.root import Root

def kill_at(step):
    steps = itertools.count()
    def audit_hook(event, arguments):
        if event == "os.remove" and (".staging" in str(arguments[0]) or arguments[1] != -1):
            return  # cleanup of staging files
        if event in ("os.rename", "os.link", "os.remove") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(audit_hook)

for step in itertools.count():
    root = shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{step}")
    if not (child := os.fork()):
        kill_at(step)
        list(Backfill(Root(root), ["2024-01", "2024-02"]).run())
        os._exit(0)
    if os.waitpid(child, 0)[1] != signal.SIGKILL:
        break
"""


def start_backfill(root, *arguments):
    return subprocess.Popen(
        [*roots.CLI_COMMAND, "backfill", *MONTH_RANGE, "--root", root, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for_run_start(root, process):
    while not any((root / ".dagster/running").glob("*")):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


def get_run_statuses(root):
    with closing(sqlite3.connect(root / ".dagster/history/runs.db")) as connection:
        return {status for (status,) in connection.execute("SELECT status FROM runs")}


def list_temporary_files(root):
    return [*(root / ".staging").glob("*"), *(root / ".dagster/running").glob("*")]


def test_kill_at_each_publish_step_leaves_complete_files_and_accurate_status(
    root, source, tmp_path
):
    roots.run_backfill(root, "2024-01", "2024-02")
    old_digests = roots.get_table_digests(root)
    synthetic.write_month(source, "2024-01", synthetic.generate_trips("2024-01", 70))
    roots.write_settings(root, val_days=3)
    subprocess.run(
        [sys.executable, "-c", KILL_AT_EACH_STEP_SCRIPT, root, tmp_path / "killed"], check=True
    )
    roots.run_backfill(root, "2024-01", "2024-02")
    new_digests = roots.get_table_digests(root)

    killed_roots = list((tmp_path / "killed").iterdir())
    assert len(killed_roots) > len(new_digests) - 3
    for killed_root in killed_roots:
        digests = roots.get_table_digests(killed_root)
        assert digests.keys() == new_digests.keys()
        assert all(
            digest in (old_digests[path], new_digests[path]) for path, digest in digests.items()
        )
        assert digests == new_digests or set(roots.get_states(killed_root).values()) != {"ready"}
        roots.run_backfill(killed_root, "2024-01", "2024-02")
        assert (roots.get_table_digests(killed_root), list_temporary_files(killed_root)) == (
            new_digests,
            [],
        )


def test_backfill_recovers_after_kills_during_runs(root, expected_digests):
    rng = random.Random(0)
    for _ in range(3):
        with start_backfill(root, "--force") as process:
            process.stdout.readline()
            wait_for_run_start(root, process)
            time.sleep(rng.uniform(0.03, 0.1))
            process.kill()
        assert roots.get_table_digests(root).items() <= expected_digests.items()
    assert list_temporary_files(root)
    roots.run_cli("backfill", *MONTH_RANGE, "--root", root)
    assert (roots.get_table_digests(root), list_temporary_files(root)) == (expected_digests, [])
    assert get_run_statuses(root) <= {"SUCCESS", "FAILURE"}


@pytest.mark.parametrize("delay", [0, 0.04, 0.08])
def test_sigint_exits_130_and_leaves_no_run_in_progress(root, expected_digests, delay):
    with start_backfill(root) as process:
        wait_for_run_start(root, process)
        time.sleep(delay)
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    assert (process.returncode, "Traceback" in output) == (130, False), output
    assert "Stopped." in output
    assert get_run_statuses(root) <= {"SUCCESS", "FAILURE", "CANCELED"}
    roots.run_backfill(root, *MONTH_RANGE)
    assert (roots.get_table_digests(root), list_temporary_files(root)) == (expected_digests, [])


def test_concurrent_backfills_on_new_root_both_succeed(root, expected_digests):
    for process in [start_backfill(root), start_backfill(root, "--force")]:
        output, _ = process.communicate()
        assert process.returncode == 0, output
    assert (roots.get_table_digests(root), list_temporary_files(root)) == (expected_digests, [])
    assert set(roots.get_states(root).values()) == {"ready"}


def test_backfill_completes_partially_created_run_history(root):
    (root / ".dagster/history").mkdir(parents=True)
    (root / ".dagster/history/event_log.db").touch()
    roots.run_cli("backfill", "2024-01", "--root", root)
    assert get_run_statuses(root) == {"SUCCESS"}


def test_corrupt_run_history_reports_one_line_with_fix(root):
    (root / ".dagster/history").mkdir(parents=True)
    (root / ".dagster/history/runs.db").write_text("not a database " * 99)
    [line] = roots.run_cli("backfill", "2024-01", "--root", root, code=1).stdout.splitlines()
    assert "Deleting that directory loses no data" in line


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs permission to mount a small tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("free_bytes", [0, 600_000, 1_500_000, 2_500_000])
def test_full_disk_reports_error_and_keeps_published_months(
    small_disk, source, expected_digests, free_bytes
):
    root = roots.write_settings(small_disk / "root", source=source)
    roots.run_cli("backfill", "2024-01", "--root", root)
    published_digests = roots.get_table_digests(root)
    with (small_disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(small_disk).free - free_bytes)

    # A subprocess, so that its background threads and staging locks end with the command.
    result = roots.run_cli_process("backfill", *MONTH_RANGE, "--force", "--root", root, code=1)
    assert "disk is full" in result.stdout
    assert (
        published_digests.items()
        <= roots.get_table_digests(root).items()
        <= expected_digests.items()
    )
    assert roots.get_states(root)["2024-01"] == "ready"
    assert pq.read_table(root / "splits/2024-01/test").num_rows == 7 * 24 * synthetic.ZONE_COUNT

    (small_disk / "filler").unlink()
    roots.run_cli("backfill", *MONTH_RANGE, "--root", root)
    assert (roots.get_table_digests(root), list_temporary_files(root)) == (expected_digests, [])
    assert get_run_statuses(root) <= {"SUCCESS", "FAILURE"}
