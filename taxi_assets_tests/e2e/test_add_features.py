"""The code blocks of the how-to on adding features run as written, on real trips and weather."""

import shlex
import shutil

import duckdb
import pytest

from taxi_assets_tests.e2e.test_tutorial import list_code_blocks
from taxi_assets_tests.support import reference, roots

PAGE = "docs/how-to/add-features.md"
EXPECTED_COLUMNS = """
    SET TimeZone = 'America/New_York';
    SELECT hour AS pickup_hour, observed_count AS pickup_count,
           lag(observed_count, 3) OVER zone AS lag_3h,
           if(count(observed_count) OVER six = 6, avg(observed_count) OVER six, NULL)
               AS rolling_mean_6h,
           temperature_2m AS weather_temperature_2m, precipitation AS weather_precipitation,
           if(count(observed_count) OVER three = 3, max(observed_count) OVER three, NULL) AS max_3h
    FROM grid LEFT JOIN 'data/weather.parquet' ON time_utc + INTERVAL 1 HOUR = hour::TIMESTAMPTZ
    WINDOW zone AS (PARTITION BY zone ORDER BY hour),
           three AS (zone ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING),
           six AS (zone ROWS BETWEEN 6 PRECEDING AND 1 PRECEDING)
    ORDER BY hour, zone
"""


@pytest.mark.filterwarnings("ignore:kept_share warns")  # the other zones are dropped
def test_how_to_adds_columns_and_measures_weather(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # 100 zones instead of 263 keep the six fits fast, and have over half of the trips.
    lookup = "".join(f"{zone},Borough\n" for zone in range(1, 101))
    (tmp_path / "zones.csv").write_text(f"LocationID,Borough\n{lookup}")
    settings = {"service": "green", "source": real_data / "green", "zones": tmp_path / "zones.csv"}
    root = roots.write_settings(tmp_path / "data", **settings)
    shutil.copy(real_data / "weather_central_park.parquet", root / "weather.parquet")

    with (root / "settings.toml").open("a") as file:
        file.writelines(list_code_blocks(PAGE, "toml"))
    plugin, comparison = list_code_blocks(PAGE, "python")
    (tmp_path / "my_features.py").write_text(plugin)
    [command] = list_code_blocks(PAGE, "sh")
    roots.run_cli(*shlex.split(command)[1:])
    exec(comparison, namespace := {})

    # The reference has only the built-in rules, so the plugin's rule is applied to its input.
    files = [tmp_path / f"green_tripdata_2024-0{number}.parquet" for number in (1, 2, 3)]
    for file in files:
        trips = duckdb.read_parquet(str(real_data / "green" / file.name))
        trips.filter("passenger_count IS DISTINCT FROM 0").write_parquet(str(file))
    expected = reference.compute_grid(files, "lpep", 100).sql(EXPECTED_COLUMNS).df()
    actual = duckdb.sql("FROM 'data/features/*.parquet' ORDER BY 1, 2").df()
    reference.assert_frames_equal(actual[expected.columns], expected)

    errors = namespace["errors"].query("month == 'overall'").set_index("model")
    weather = errors.loc["with weather"]
    difference = weather["mae"] - errors.loc["without weather", "mae"]
    assert weather["mae_difference"] == pytest.approx(difference)
    assert weather["mae_difference_lower"] < difference < weather["mae_difference_upper"]
