"""Each kind of added column equals a SQL statement of it, in the tables and in every reader."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from taxi_assets import Dataset, TaxiError
from taxi_assets.model.feast_export import DATA_PATH, export_repository
from taxi_assets.model.snapshot import Snapshot
from taxi_assets_tests.support import reference, roots, synthetic

ZONE = "pickup_location_id"
PLUGIN = '''
    @feature(lags=range(24, 27))
    def max_3h(history):
        """Maximum of three counts."""
        return np.maximum.reduce([history.get_lag(hours) for hours in (24, 25, 26)])

    @feature(lags=[24])
    def city_total(history):
        return history.get_lag(24).sum(axis=1)

    @feature()
    def zone_hour(history):
        return history.zone_ids * 100 + history.hours[:, None].astype(int) % 24
'''
EXPECTED_COLUMNS = """
    SET TimeZone = 'America/New_York';
    WITH rows AS (
        SELECT hour, zone, observed_count AS n,
               (hour - INTERVAL ({horizon} - 1) HOUR)::TIMESTAMPTZ - INTERVAL 3 HOUR AS cutoff
        FROM grid
    ), ordered AS (
        SELECT * REPLACE (
            -- DuckDB reads the repeated hour as its second occurrence, and a forecast is made once.
            if(hour - INTERVAL ({horizon} - 1) HOUR = {repeated}, cutoff - INTERVAL 1 HOUR, cutoff)
            AS cutoff
        ), if(hour = {repeated}, hour::TIMESTAMPTZ - INTERVAL 1 HOUR, hour::TIMESTAMPTZ) AS instant
        FROM rows
    )
    SELECT r.hour - INTERVAL {offset} HOUR AS pickup_hour,
           max(n) OVER (PARTITION BY r.zone ORDER BY r.hour RANGE BETWEEN
               INTERVAL (800 + {offset}) HOUR PRECEDING AND INTERVAL (800 + {offset}) HOUR PRECEDING
           ) AS lag_800h,
           if(count(n) OVER six = 6, avg(n) OVER six, NULL) AS rolling_mean_6h,
           if(count(n) OVER six = 6, min(n) OVER six, NULL) AS rolling_min_6h,
           if(count(n) OVER six = 6, max(n) OVER six, NULL) AS rolling_max_6h,
           if(count(n) OVER six = 6, stddev_samp(n) OVER six, NULL) AS rolling_std_6h,
           w.temperature_2m AS weather_temperature_2m,
           if(instant - e.start <= INTERVAL 2 HOUR, e.seats, NULL) AS events_seats,
           a.area AS zones_area,
           if(count(n) OVER three = 3, max(n) OVER three, NULL) AS max_3h,
           sum(n) OVER (ORDER BY r.hour RANGE BETWEEN
               INTERVAL 24 HOUR PRECEDING AND INTERVAL 24 HOUR PRECEDING) AS city_total,
           r.zone * 100 + hour(r.hour) AS zone_hour
    FROM ordered r
    ASOF LEFT JOIN '{weather}' w ON w.time_utc <= cutoff
    ASOF LEFT JOIN '{events}' e ON e.zone = r.zone AND e.start <= instant
    LEFT JOIN '{areas}' a ON a.zone = r.zone
    WINDOW six AS (PARTITION BY r.zone ORDER BY r.hour RANGE BETWEEN
               INTERVAL ({horizon} + 5) HOUR PRECEDING AND INTERVAL {horizon} HOUR PRECEDING),
           three AS (PARTITION BY r.zone ORDER BY r.hour RANGE BETWEEN
               INTERVAL 26 HOUR PRECEDING AND INTERVAL 24 HOUR PRECEDING)
    ORDER BY r.hour, r.zone
"""
MONTHS = ["2024-01", "2024-02", "2024-03", "2024-10", "2024-11"]


@pytest.fixture
def files(real_data, tmp_path):
    """Real weather, and a synthetic schedule of events and table of zone areas."""
    rng = np.random.default_rng(0)
    hours = pd.date_range("2024-01-01", "2024-12-31", freq="h", tz="UTC")
    events = pd.MultiIndex.from_product([hours, [2, 5]], names=["start", "zone"]).to_frame(False)
    events["seats"] = rng.integers(1000, size=len(events))
    events.sample(frac=0.3, random_state=0).to_parquet(tmp_path / "events.parquet", index=False)
    (tmp_path / "areas.csv").write_text("zone,area\n3,1.5\n1,0.25\n99,7\n")
    return {
        "weather": str(real_data / "weather_central_park.parquet"),
        "events": str(tmp_path / "events.parquet"),
        "areas": str(tmp_path / "areas.csv"),
    }


@pytest.fixture(params=[(1, "pickup_count"), (24, "next_hour_pickup_count")])
def extended_root(request, root, files, write_plugin):
    write_plugin(PLUGIN)
    weather = {"time_column": "time_utc", "columns": ["temperature_2m"], "delay_hours": 2}
    events = {"time_column": "start", "zone_column": "zone", "columns": ["seats"]}
    areas = {"zone_column": "zone", "columns": ["area"]}
    return roots.write_settings(
        root,
        horizon_hours=request.param[0],
        label=request.param[1],
        lags=[800, 168],
        rolling_windows=[{"hours": 6, "aggregate": a} for a in ("mean", "min", "max", "std")],
        plugins=["my_features"],
        keep_null_inputs=True,
        covariates=[
            {"name": "weather", "path": files["weather"], **weather},
            {"name": "events", "path": files["events"], "kind": "known_future", **events}
            | {"max_age_hours": 2},
            {"name": "zones", "path": files["areas"], "kind": "static", **areas},
        ],
    )


def test_added_columns_match_sql_across_month_ends_and_clock_changes(extended_root, source, files):
    for month in MONTHS[3:]:
        synthetic.write_month(source, month)
    roots.run_backfill(extended_root, "2024-10", "2024-11")
    roots.run_backfill(extended_root, "2024-03")
    roots.run_backfill(extended_root, "2024-01", "2024-02")  # lag_800h of March reads January

    is_next_hour = Dataset(extended_root).label != "pickup_count"
    raw_files = [source / f"yellow_tripdata_{month}.parquet" for month in MONTHS]
    query = EXPECTED_COLUMNS.format(
        horizon=24 if is_next_hour else 1,
        offset=int(is_next_hour),
        repeated=reference.REPEATED_HOUR,
        **files,
    )
    expected = reference.compute_grid(raw_files, "tpep", synthetic.ZONE_COUNT).sql(query).df()
    actual = duckdb.sql(f"FROM '{extended_root}/features/*.parquet' ORDER BY 1, 2").df()
    assert list(actual.columns[-11:]) == list(expected.columns[1:])
    assert (expected.nunique() > 1).all()
    reference.assert_frames_equal(actual[expected.columns], expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_serving_as_of_and_export_equal_rows_stored_later(extended_root, tmp_path):
    roots.run_backfill(extended_root, "2024-01", "2024-02")
    data = Dataset(extended_root)
    served = data.serving_rows()
    label_hour = served["pickup_hour"][0] + pd.Timedelta(hours=int(data.label != "pickup_count"))
    requests = pd.DataFrame({"event_timestamp": label_hour, ZONE: range(1, 13)})
    joined = data.as_of(requests)
    export_repository(Snapshot(str(extended_root)), tmp_path / "repository")
    exported = pd.read_parquet(tmp_path / "repository" / DATA_PATH).set_index("event_timestamp")

    roots.run_backfill(extended_root, "2024-03")
    stored = pd.read_parquet(extended_root / "features").set_index("pickup_hour")
    expected = stored.loc[served["pickup_hour"][0]].iloc[:, 2:].astype("float32")
    assert expected["lag_800h"].notna().all()
    for actual in (served, joined, exported.loc[label_hour.tz_localize("America/New_York")]):
        np.testing.assert_array_equal(actual[expected.columns], expected)
    x, _ = data.xy("val")
    assert list(x.columns[-11:]) == list(expected.columns[-11:]) == data.feature_names[-11:]
    roots.run_cli("check", "2024-03", "--root", extended_root)


def test_keep_null_inputs_keeps_each_row_with_a_label(built_root):
    roots.write_settings(built_root, keep_null_inputs=True)
    assert set(roots.get_states(built_root).values()) == {"stale"}
    roots.run_backfill(built_root)
    x, y = Dataset(built_root).xy("train", "val", "test")
    assert len(y) == ((31 + 29 + 31) * 24 - 1) * 12  # the clocks skip one hour
    assert x["lag_168h"].isna().sum() == (168 + 1) * 12
    roots.run_cli("check", "--root", built_root)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lags": [3], "horizon_hours": 6}, "lag_3h reads .* horizon_hours = 6"),
        ({"lags": [0]}, "lags must be"),
        ({"rolling_windows": [{"hours": 6, "aggregate": "sum"}]}, "'sum'"),
        ({"rolling_windows": [{"hours": 6}] * 2}, "rolling_mean_6h is already in use"),
        ({"plugins": ["../evil"]}, "plugins must be"),
        ({"plugins": ["pip.__main__"]}, "plugins must be"),
        ({"covariates": [{"name": "a", "path": "a", "columns": ["x"]}]}, "requires time_column"),
        ({"covariates": [{"name": "a", "path": "a", "column": ["x"]}]}, "unknown field `column`"),
    ],
)
def test_invalid_extension_setting_is_named(root, settings, message):
    with pytest.raises(TaxiError, match=message):
        Dataset(roots.write_settings(root, **settings))
