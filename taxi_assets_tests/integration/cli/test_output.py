import os
import pty
import subprocess
from contextlib import suppress

import pyarrow as pa

from taxi_assets_tests.support import roots, synthetic


def test_status_lists_problems_in_order_with_their_commands(root, source):
    (source / "yellow_tripdata_2024-04.parquet").write_bytes(b"not Parquet")
    roots.run_backfill(root, "2024-01")
    roots.try_backfill(root, "2024-04")
    lines = roots.run_cli("status", "--root", root).stdout.splitlines()[3:]
    assert lines[0].split()[:3] == [
        "2024-01",
        "ready",
        f"{len(synthetic.generate_trips('2024-01')):,}",
    ]
    assert lines[1:3] == [
        "2024-02 to 2024-03  absent",
        f"  fix: taxi-assets backfill 2024-02 2024-03 --root {root}",
    ]
    assert lines[3].split() == ["2024-04", "failed", *"-----"]
    assert lines[4].startswith("  cause: yellow_tripdata_2024-04.parquet")
    assert lines[5:] == [
        f"  fix: taxi-assets backfill 2024-04 --root {root}",
        f"  or, to discard it: taxi-assets remove 2024-04 --root {root}",
    ]


def test_log_has_plain_lines_with_escaped_file_text(root, source):
    trips = synthetic.generate_trips("2024-02")
    trips = trips.append_column("[red]a\x1b[2j\nb", pa.repeat(1, len(trips)))
    synthetic.write_month(source, "2024-02", trips)
    log = roots.run_cli("backfill", "2024-01", "2024-02", "--root", root).stdout
    assert r"the column [red]a\x1b[2j\nb was added" in log
    assert len(log.splitlines()) == 4
    assert "\x1b" not in log


def test_terminal_shows_progress_bar_and_verbose_adds_logs(root):
    controller, terminal = pty.openpty()
    command = [*roots.CLI_COMMAND, "backfill", "2024-01", "2024-02", "--root", root, "--verbose"]
    output = b""
    with subprocess.Popen(
        command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(terminal)
        with suppress(OSError):  # EIO means that the program has exited
            while chunk := os.read(controller, 65_536):
                output += chunk
    os.close(controller)
    assert b"1 of 2" in output
    assert b"2024-02  built" in output
    assert b"RUN_SUCCESS" in output
    assert b"2024-01: staged features" in output
