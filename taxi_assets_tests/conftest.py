import os
import shutil
from pathlib import Path

import pytest

from taxi_assets import notifications
from taxi_assets.store import declarations
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.webhook import Webhook

for name in ("DAGSTER_HOME", "TAXI_ASSETS_ROOT", "TAXI_ASSETS_ALERT_WEBHOOK", "TAXI_ASSETS_UI_URL"):
    os.environ.pop(name, None)
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
# xdist uses every core, and LightGBM's spinning threads then slow it many times over.
os.environ["OMP_WAIT_POLICY"] = "passive"
# Builds sync every file, which costs nothing in memory. A container's /dev/shm is too small.
if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 4e9:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TAXI_ASSETS_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = (
            "failed",
            f"Skipped while TAXI_ASSETS_TEST_NO_SKIPS is set: {report.longrepr}",
        )
    return report


@pytest.fixture(scope="session")
def real_data():
    if not (directory := os.environ.get("TAXI_ASSETS_TEST_DATA")):
        pytest.skip("needs real TLC files: set TAXI_ASSETS_TEST_DATA (see docs/development.md)")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def _synthetic_source(tmp_path_factory):
    return synthetic.write_source(tmp_path_factory.mktemp("synthetic"), synthetic.MONTHS)


@pytest.fixture
def source(_synthetic_source, tmp_path):
    """A writable directory of synthetic yellow trip files: 2024-01 to 2024-04, 12 zones."""
    return Path(shutil.copytree(_synthetic_source, tmp_path / "source"))


@pytest.fixture
def root(source, tmp_path):
    """An empty root whose source is `source`."""
    return roots.write_settings(tmp_path / "root", source=source)


@pytest.fixture(scope="session")
def _built_root_template(_synthetic_source, tmp_path_factory):
    root = roots.write_settings(tmp_path_factory.mktemp("built"), source=_synthetic_source)
    roots.run_backfill(root, "2024-01", "2024-03")
    return root


@pytest.fixture
def built_root(_built_root_template, source, tmp_path):
    """A writable root over `source` with 2024-01 to 2024-03 ready, and no Dagster run history."""
    root = roots.copy_root(_built_root_template, tmp_path / "built_root", source=source)
    # The copied source files have new ctimes. This records them, and rebuilds no stage.
    assert not any(roots.run_backfill(root, "2024-01", "2024-03").values())
    return root


@pytest.fixture(scope="session")
def expected_digests(_synthetic_source, tmp_path_factory):
    """The table digests of an uninterrupted, in-order build of all four synthetic months."""
    root = roots.write_settings(tmp_path_factory.mktemp("expected"), source=_synthetic_source)
    roots.run_backfill(root, synthetic.MONTHS[0], synthetic.MONTHS[-1])
    return roots.get_table_digests(root)


@pytest.fixture
def edit_code(monkeypatch):
    """A function that sets an attribute of a module, as if the process had started with it."""

    def set_attribute(module, name, value):
        monkeypatch.setattr(module, name, value)
        monkeypatch.setattr(declarations, "code_digests", {})

    return set_attribute


@pytest.fixture
def webhook(monkeypatch):
    """A loopback webhook server that receives the alerts."""
    with Webhook() as server:
        monkeypatch.setenv(notifications.WEBHOOK_VARIABLE, server.url)
        yield server


@pytest.fixture(scope="session")
def green_root(real_data, tmp_path_factory):
    """A read-only root of real green trips, 2024-01 to 2025-03."""
    root = tmp_path_factory.mktemp("green")
    roots.write_settings(root, service="green", source=real_data / "green")
    roots.run_backfill(root, "2024-01", "2025-03")
    return root
