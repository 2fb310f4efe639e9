from pathlib import Path

import pytest
import yaml

from taxi_assets.defs.graph import build_standalone_definitions
from taxi_assets.defs.instance import home
from taxi_assets.store.root import Root


def read_config(directory):
    return yaml.safe_load((directory / "dagster.yaml").read_text())


def test_moved_root_keeps_history_and_edits(root):
    with (home.configure_dagster_home(Root(root)) / "dagster.yaml").open("a") as file:
        file.write("run_retries: {enabled: true}\n")
    moved = root.rename(root.with_name("moved"))
    config = read_config(home.configure_dagster_home(Root(moved)))
    assert config["event_log_storage"]["config"]["base_dir"] == f"{moved}/.dagster/history"
    assert config["run_retries"] == {"enabled": True}
    assert config["telemetry"] == {"enabled": False}


def test_users_configuration_is_not_modified(root, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    (tmp_path / "dagster.yaml").write_text("# mine\n")
    assert home.configure_dagster_home(Root(root)) == tmp_path
    assert (tmp_path / "dagster.yaml").read_text() == "# mine\n"


def test_checkout_configuration_includes_template():
    checkout, template = (
        read_config(Path(__file__).parents[3]),
        read_config(home.CONFIG_TEMPLATE.parent),
    )
    assert {key: checkout.get(key) for key in template} == template


def test_run_lock_is_reentrant_and_leaves_no_file(tmp_path):
    with home.hold_run_lock(tmp_path, "run"):
        with home.hold_run_lock(tmp_path, "run"):
            pass
        assert home.list_run_locks(tmp_path) == {"run": True}
    assert list((tmp_path / "running").iterdir()) == []


@pytest.mark.parametrize(
    ("config", "expected"), [("", 12), ("run_launcher: {class: Celery}", None)]
)
def test_backfill_has_run_for_each_month_only_on_workers(root, monkeypatch, config, expected):
    (root / "dagster.yaml").write_text(config)
    monkeypatch.setenv("DAGSTER_HOME", str(root))
    monkeypatch.setenv("TAXI_ASSETS_ROOT", str(root))
    policy = build_standalone_definitions().assets[0].backfill_policy
    assert (policy and policy.max_partitions_per_run) == expected
