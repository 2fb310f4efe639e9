import pytest
from threadpoolctl import threadpool_limits

from taxi_assets import Dataset, Forecaster
from taxi_assets.model.lightgbm import import_lightgbm
from taxi_assets_tests.support import roots


@pytest.fixture(scope="package", autouse=True)
def _limit_openmp_threads():
    """OpenMP threads busy-wait, which is very slow while other test workers use the cores."""
    import_lightgbm()
    with threadpool_limits(1, "openmp"):
        yield


@pytest.fixture(scope="package")
def data(_synthetic_source, tmp_path_factory):
    """A read-only synthetic root of 12 zones, 2024-01 to 2024-03."""
    root = roots.write_settings(tmp_path_factory.mktemp("forecast"), source=_synthetic_source)
    roots.run_backfill(root, "2024-01", "2024-03")
    return Dataset(root)


@pytest.fixture(scope="package")
def forecaster(data):
    """A day-ahead forecaster, fitted on January."""
    return Forecaster().fit(data, end="2024-02-01")


@pytest.fixture
def january_root(root):
    """A writable synthetic root with only 2024-01."""
    roots.run_backfill(root, "2024-01")
    return root
