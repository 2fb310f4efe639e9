import pytest

from taxi_assets_tests.support import synthetic


@pytest.fixture(scope="session")
def _january_trips():
    return synthetic.generate_trips("2024-01", 5).to_pandas()


@pytest.fixture
def trips(_january_trips):
    """A few thousand synthetic yellow trips of January 2024, as a DataFrame."""
    return _january_trips.copy()
