import subprocess
import sys

import pandas as pd
import pytest

from taxi_assets import Dataset, TaxiError
from taxi_assets.model.feast_export import DATA_PATH, export_repository, validate_export
from taxi_assets.model.snapshot import Snapshot
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots

READY = dict.fromkeys(["2024-01", "2024-02", "2024-03"], "ready")


def get_stored_path(root):
    return Root(root).covariates["weather"].stored.path


@pytest.fixture
def weather_path(weather, tmp_path):
    weather.to_parquet(tmp_path / "weather.parquet")
    return tmp_path / "weather.parquet"


@pytest.fixture
def weather_root(built_root, weather_path, declare_weather):
    rebuilt = roots.run_backfill(declare_weather(built_root))
    assert rebuilt == {month: ["features", "splits"] for month in READY}
    return built_root


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_appended_rows_rebuild_nothing_and_are_stored(weather_root, weather, weather_path):
    previous = weather_path.read_bytes()
    appended = weather.assign(time=weather["time"] + pd.Timedelta(days=200))
    pd.concat([weather, appended]).assign(unread=1).to_parquet(weather_path)
    assert roots.get_states(weather_root) == READY
    assert roots.run_backfill(weather_root) == {}
    assert get_stored_path(weather_root) == "covariates/weather.parquet"
    assert (weather_root / "covariates/weather.parquet").read_bytes() == weather_path.read_bytes()
    assert previous in read_files(weather_root / "archive").values()


def test_changed_row_makes_only_its_readers_stale(weather_root, weather, weather_path, tmp_path):
    export_repository(Snapshot(str(weather_root)), tmp_path / "repository")
    before = read_files(weather_root)
    # The last hour of February is read by the first label hour of March.
    weather.loc[weather["time"] == "2024-03-01 04:00Z", "rain"] = -1
    weather.to_parquet(weather_path)
    assert roots.get_states(weather_root) == READY | {"2024-03": "stale"}
    with pytest.raises(TaxiError, match="2024-03 is stale"):
        Dataset(weather_root).xy("train")
    with pytest.raises(TaxiError, match="has changed since it was exported"):
        validate_export(tmp_path / "repository" / DATA_PATH)
    assert read_files(weather_root) == before

    assert roots.run_backfill(weather_root) == {"2024-03": ["features", "splits"]}
    assert pd.read_parquet(weather_root / "features/2024-03.parquet")["weather_rain"][0] == -1


def test_stored_copy_stands_in_for_unavailable_source(weather_root, weather_path):
    weather_path.unlink()
    assert roots.get_states(weather_root) == READY
    assert "stored copy is used" in " ".join(roots.get_statuses(weather_root)["2024-03"].warnings)
    roots.run_backfill(roots.write_settings(weather_root, horizon_hours=2))
    with pytest.warns(UserWarning, match="The covariate weather .* is unavailable"):
        assert Dataset(weather_root).serving_rows()["weather_rain"].notna().all()


def test_damaged_stored_copy_is_restored_from_source(weather_root, weather_path):
    (weather_root / "covariates/weather.parquet").write_bytes(b"damaged")
    assert Dataset(weather_root).serving_rows()["weather_rain"].notna().all()
    assert roots.run_backfill(weather_root) == {}
    stored_path = get_stored_path(weather_root)
    assert (weather_root / stored_path).read_bytes() == weather_path.read_bytes()


def test_invalid_replacement_fails_build_and_keeps_tables(weather_root, weather, weather_path):
    before = read_files(weather_root)
    pd.concat([weather, weather[:1]]).to_parquet(weather_path)
    with pytest.raises(TaxiError, match=r"The covariate weather .* has the duplicate key time"):
        roots.run_backfill(weather_root, "2024-04")
    assert roots.get_states(weather_root) == READY
    assert "duplicate key" in " ".join(roots.get_statuses(weather_root)["2024-03"].warnings)
    assert read_files(weather_root) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"columns": ["snow"]}, "lacks the column snow"), ({"path": "typo.csv"}, "does not exist")],
)
def test_unusable_covariate_gives_one_error(root, weather_path, declare_weather, settings, message):
    declare_weather(root, **settings)
    output = roots.run_cli("backfill", "2024-01", "2024-02", "--root", root, code=1).stdout
    assert " ".join(output.split()).count(message) == 1
    assert roots.get_table_digests(root) == {}


@pytest.mark.parametrize("is_source", [True, False])
def test_users_file_in_covariates_directory_is_kept(
    root, weather, weather_path, declare_weather, is_source
):
    own_file = root / "covariates/weather.parquet"
    own_file.parent.mkdir()
    source_path = own_file if is_source else weather_path
    declare_weather(root, path=str(source_path))
    for version in (1, 2):
        weather.assign(rain=-version).to_parquet(own_file)
        weather.assign(rain=version).to_parquet(source_path)
        expected = own_file.read_bytes()
        roots.run_backfill(root, "2024-01")
        assert own_file.read_bytes() == expected
        stored_path = root / get_stored_path(root)
        assert stored_path != own_file
        assert stored_path.read_bytes() == source_path.read_bytes()


def test_uncovered_hours_are_null_and_empty_split_names_table(weather_root, weather, weather_path):
    weather[weather["time"] <= "2024-03-15 03:00Z"].to_parquet(weather_path)  # 23:00 in New York
    roots.run_backfill(weather_root)
    features = pd.read_parquet(weather_root / "features/2024-03.parquet")
    assert features["weather_rain"].isna().sum() == (16 * 24 - 1) * 12
    expected = "weather has no value for 383 hours (the first is 2024-03-16 01:00) in 2024-03"
    assert expected in " ".join(roots.get_statuses(weather_root)["2024-03"].warnings)
    with pytest.raises(TaxiError, match=r"val of 2024-03 is empty.* covariate weather"):
        Dataset(weather_root).xy("val")
    with pytest.warns(UserWarning) as caught:
        Dataset(weather_root).xy("train")
    assert expected in " ".join(str(warning.message) for warning in caught)


def test_serving_warns_when_covariate_lags_behind(weather_root, weather, weather_path):
    weather[weather["time"] <= "2024-04-01 02:00Z"].to_parquet(weather_path)
    with pytest.warns(UserWarning, match="weather ends before the row that 2024-04-01 00:00"):
        Dataset(weather_root).serving_rows()


def test_http_covariate_is_fetched_by_builds_only(built_root, weather, declare_weather, httpserver):
    declare_weather(built_root, path=httpserver.url_for("/weather.csv") + "?token=secret")
    for rain in (1, 22):
        httpserver.clear()
        content = weather.assign(rain=rain).to_csv(index=False)
        httpserver.expect_request("/weather.csv").respond_with_data(content)
        assert len(roots.run_backfill(built_root)) == 3
        assert set(Dataset(built_root).xy("test")[0]["weather_rain"]) == {rain}

    httpserver.clear()
    httpserver.expect_request("/weather.csv").respond_with_data(status=404)
    assert roots.get_states(built_root) == READY
    assert httpserver.log == []
    assert roots.run_backfill(built_root) == {}
    warnings = " ".join(roots.get_statuses(built_root)["2024-03"].warnings)
    assert "stored copy is used" in warnings
    assert "secret" not in warnings


def test_status_with_unchanged_covariate_imports_no_table_library(weather_root):
    command = [sys.executable, "-X", "importtime", "-m", "taxi_assets", "status", "--root"]
    result = subprocess.run([*command, weather_root], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"numpy", "pyarrow", "pandas", "requests", "dagster"} == {"numpy"}
