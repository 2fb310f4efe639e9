"""Helpers that build and inspect roots, through the pipeline or the CLI."""

import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import tomlkit
from click.testing import CliRunner

from taxi_assets.cli import main
from taxi_assets.core import months
from taxi_assets.core.columns import STAGES
from taxi_assets.pipeline.backfill import Backfill
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets.store.status import list_statuses

CLI_COMMAND = [sys.executable, "-m", "taxi_assets"]


def write_settings(root, **settings):
    """Create or update settings.toml in `root`, and return `root`."""
    file = root / "settings.toml"
    root.mkdir(parents=True, exist_ok=True)
    document = tomlkit.parse(file.read_text() if file.exists() else "")
    document.update({k: str(v) if isinstance(v, Path) else v for k, v in settings.items()})
    file.write_text(tomlkit.dumps(document))
    return root


def try_backfill(root, first=None, last=None, force=False):
    """Backfill without Dagster, and return the results. With no month, rebuild only stale ones."""
    requested_months = months.list_range(first, last or first) if first else []
    return list(Backfill(Root(root), requested_months, force).run())


def run_backfill(root, first=None, last=None, force=False):
    """Call `try_backfill`, assert that no build failed, and return the built stages by month."""
    results = try_backfill(root, first, last, force)
    assert [result.failure for result in results if result.failure] == []
    return {result.month: result.built_stages for result in results}


def get_statuses(root):
    return {row.month: row for row in list_statuses(BuildState(Root(root)))}


def get_states(root):
    return {month: row.state for month, row in get_statuses(root).items()}


def get_table_digests(root):
    """Return the SHA-1 of each table file, by relative path."""
    return {
        str(path.relative_to(root)): hashlib.sha1(path.read_bytes()).hexdigest()
        for directory in (*STAGES, "usable_rows")
        for path in sorted((root / directory).rglob("*"))
        if path.is_file()
    }


def copy_root(root, destination, **settings):
    """Copy `root` to `destination` with its mtimes, and update `settings` in the copy."""
    return write_settings(Path(shutil.copytree(root, destination)), **settings)


def run_cli(*arguments, code=0, env=None, cwd=None, input=None):
    """Run the CLI in this process, and assert that it exits with `code` (None accepts any).

    The result's `stdout` holds stdout and stderr. An unhandled exception propagates.
    """
    arguments = [str(argument) for argument in arguments]
    variables = {name: str(value) for name, value in (env or {}).items()}
    with chdir(cwd or Path.cwd()):
        result = CliRunner(env=variables, catch_exceptions=False).invoke(
            main, arguments, input=input, prog_name="taxi-assets"
        )
    return _assert_exit_code(
        subprocess.CompletedProcess(arguments, result.exit_code, result.output), code
    )


def run_cli_process(*arguments, code=0, env=None, **options):
    """Like `run_cli`, in a subprocess: for tests of signals, processes, imports or terminals."""
    result = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | (env or {}),
        timeout=300,
        **options,
    )
    return _assert_exit_code(result, code)


def _assert_exit_code(result, expected_code):
    assert "Traceback" not in result.stdout, result.stdout
    assert expected_code is None or result.returncode == expected_code, result.stdout
    return result
