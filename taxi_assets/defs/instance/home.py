"""Where Dagster keeps its configuration and run history. Nothing here imports Dagster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from taxi_assets.storage.locks import hold_file_lock, is_lock_abandoned
from taxi_assets.store.root import Root

CODE_LOCATION = "taxi_assets"  # the code location's name in workspace.yaml
DEFAULT_LAUNCHER = "DefaultRunLauncher"
CONFIG_TEMPLATE = Path(__file__).parents[1] / "dagster.yaml"
WORKSPACE_FILE = CONFIG_TEMPLATE.with_name("workspace.yaml")
RUN_LOCK_DIRECTORY = "running"

_held_markers: set[Path] = set()


def get_default_home(root: Root) -> Path:
    return root.storage.local_directory / ".dagster"


def get_dagster_home(root: Root) -> Path:
    configured = os.environ.get("DAGSTER_HOME")
    return Path(configured).expanduser().resolve() if configured else get_default_home(root)


def has_custom_run_launcher() -> bool:
    """Return whether the instance in DAGSTER_HOME sends its runs to workers, as Celery does."""
    import yaml

    file = Path(os.environ.get("DAGSTER_HOME", "")).expanduser() / "dagster.yaml"
    config = (yaml.safe_load(file.read_text()) if file.exists() else None) or {}
    return bool(config.get("run_launcher", {}).get("class", DEFAULT_LAUNCHER) != DEFAULT_LAUNCHER)


def configure_dagster_home(root: Root) -> Path:
    """Write `dagster.yaml` if there is none. Update its history path if the root has moved."""
    import yaml

    home = get_dagster_home(root)
    file = home / "dagster.yaml"
    with hold_file_lock(home / "dagster.yaml.lock"):
        if not file.exists() and (home / "history").exists() and "DAGSTER_HOME" in os.environ:
            return home  # the user's history, kept under Dagster's defaults
        config: dict[str, Any] = yaml.safe_load(
            (file if file.exists() else CONFIG_TEMPLATE).read_text()
        )
        event_log = (config or {}).get("event_log_storage", {})
        if event_log.get("module", "").startswith("taxi_assets.") and event_log["config"] != (
            expected := {"base_dir": str(home / "history")}
        ):
            event_log["config"] = expected
            file.with_suffix(".new").write_text(yaml.safe_dump(config, sort_keys=False))
            file.with_suffix(".new").replace(file)
    return home


@contextmanager
def hold_run_lock(home: Path, run_id: str) -> Iterator[None]:
    """Mark a run as alive, with a marker file and a lock. A killed process leaves the marker.

    They are separate files because Windows cannot delete a file that is locked.
    """
    marker = home / RUN_LOCK_DIRECTORY / run_id
    if marker in _held_markers:  # a command's step, inside the lock of its run
        yield
        return
    try:
        with hold_file_lock(marker.with_suffix(".lock")):
            _held_markers.add(marker)
            try:
                marker.touch()
                yield
            finally:
                marker.unlink(missing_ok=True)
    finally:
        _held_markers.discard(marker)
        delete_run_lock(home, run_id)


def list_run_locks(home: Path) -> dict[str, bool]:
    """Return whether the lock is held, for each run that has a marker."""
    markers = [path for path in (home / RUN_LOCK_DIRECTORY).glob("*") if not path.suffix]
    is_held = {marker: not is_lock_abandoned(marker.with_suffix(".lock")) for marker in markers}
    # A marker that has disappeared meanwhile belongs to a run that ended normally.
    return {marker.name: is_held[marker] for marker in markers if marker.exists()}


def delete_run_lock(home: Path, run_id: str) -> None:
    for name in (f"{run_id}.lock", run_id):
        with suppress(OSError):  # on Windows, another process may be probing the lock
            (home / RUN_LOCK_DIRECTORY / name).unlink()
