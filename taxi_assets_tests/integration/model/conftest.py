from functools import cache

import pytest

from taxi_assets_tests.support import roots, synthetic

SETTINGS_VARIANTS = {
    "default": {},
    "next_hour": {"label": "next_hour_pickup_count"},
    "extended_24h": {"horizon_hours": 24, "features": "extended"},
    "next_hour_extended_168h": {
        "label": "next_hour_pickup_count",
        "horizon_hours": 168,
        "val_days": 9,
        "features": "extended",
    },
}


@pytest.fixture(scope="session")
def year_source(tmp_path_factory):
    """A source directory of synthetic trips in 12 zones, 2024-01 to 2025-01."""
    months = [f"2024-{month:02}" for month in range(1, 13)] + ["2025-01"]
    return synthetic.write_source(tmp_path_factory.mktemp("year"), months)


@pytest.fixture(scope="session")
def get_root(year_source, tmp_path_factory):
    """A function from month ranges ("FIRST [LAST]") and settings to a built root.

    Roots are cached and shared between tests. Call `roots.copy_root` before modifying one.
    """

    @cache
    def build_root(*month_ranges, **settings):
        root = roots.write_settings(tmp_path_factory.mktemp("root"), source=year_source, **settings)
        for month_range in month_ranges:
            roots.run_backfill(root, *month_range.split())
        return root

    return build_root


@pytest.fixture(scope="session")
def shared_root(get_root):
    """A read-only root with the default settings, 2024-01 to 2024-03."""
    return get_root("2024-01 2024-03")


@pytest.fixture
def writable_root(shared_root, tmp_path):
    """A private copy of `shared_root`."""
    return roots.copy_root(shared_root, tmp_path / "writable")


@pytest.fixture(params=SETTINGS_VARIANTS)
def root_and_settings(request, get_root):
    """A read-only root with a gap and both clock changes, for each variant of the settings."""
    settings = SETTINGS_VARIANTS[request.param]
    return get_root("2024-01 2024-03", "2024-10 2024-11", **settings), settings
