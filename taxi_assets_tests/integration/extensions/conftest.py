import textwrap

import numpy as np
import pandas as pd
import pytest

from taxi_assets_tests.support import roots

PLUGIN_HEADER = "import numpy as np\nfrom taxi_assets import cleaning_rule, feature\n"


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """A function that writes a module to the working directory, which is outside every root."""
    directory = tmp_path / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)

    def write(code, name="my_features"):
        path = directory / f"{name}.py"
        path.write_text(PLUGIN_HEADER + textwrap.dedent(code))
        return path

    return write


@pytest.fixture
def weather():
    """Synthetic hourly weather in UTC, from before 2024-01 until after 2024-03."""
    times = pd.date_range("2023-12-20", "2024-04-02", freq="h", tz="UTC")
    return pd.DataFrame({"time": times, "rain": np.arange(len(times)) / 4})


@pytest.fixture
def declare_weather(tmp_path):
    """A function that declares `tmp_path / "weather.parquet"` as a covariate of a root."""

    def declare(root, **settings):
        path = str(tmp_path / "weather.parquet")
        entry = {"name": "weather", "path": path, "time_column": "time", "columns": ["rain"]}
        return roots.write_settings(root, covariates=[entry | settings])

    return declare
