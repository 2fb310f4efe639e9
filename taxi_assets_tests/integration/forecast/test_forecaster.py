import json
import sys

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from taxi_assets import Dataset, Forecaster, TaxiError
from taxi_assets_tests.support import roots, synthetic

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

ZONE, PICKUP = "pickup_location_id", "tpep_pickup_datetime"


def assert_complete(forecast, hour_count=24):
    assert len(forecast) == hour_count * synthetic.ZONE_COUNT
    assert forecast["lower"].between(0, forecast["forecast"]).all()
    assert forecast["upper"].between(forecast["forecast"], 1000).all()


def test_predict_returns_each_hour_and_zone_after_stored_counts(data, forecaster):
    forecast = forecaster.predict(data)
    expected = pd.DataFrame(
        [
            (pd.Timestamp("2024-04-01"), pd.Timestamp(2024, 4, 1, hour), hour + 1, zone)
            for hour in range(24)
            for zone in range(1, 13)
        ],
        columns=["origin", "pickup_hour", "lead_hours", ZONE],
    )
    assert list(forecast) == [*expected, "forecast", "lower", "upper"]
    assert_frame_equal(forecast[list(expected)], expected, check_dtype=False)
    assert_complete(forecast)


def test_predict_many_concatenates_predictions(data, forecaster):
    origins = ["2024-03-20", "2024-02-03 07:00"]
    expected = pd.concat([forecaster.predict(data, each) for each in origins], ignore_index=True)
    assert_frame_equal(forecaster.predict_many(data, origins), expected)


def test_predict_converts_aware_origin(data, forecaster):
    forecast = forecaster.predict(data, pd.Timestamp("2024-02-03 12:00", tz="UTC"))
    assert_frame_equal(forecast, forecaster.predict(data, "2024-02-03 07:00"))


def test_forecast_ignores_every_count_from_origin_on(data, root, source):
    origin = pd.Timestamp("2024-01-20 13:00")
    trips = synthetic.generate_trips("2024-01")
    hours = pd.date_range(origin, "2024-01-31 23:00", freq="h")
    extra = pd.merge(pd.Series(hours, name=PICKUP), pd.Series(range(1, 13), name="z"), how="cross")
    extra = (
        trips.to_pandas()
        .sample(len(extra) * 3, replace=True, random_state=0)
        .assign(**{PICKUP: np.tile(extra[PICKUP], 3), "PULocationID": np.tile(extra["z"], 3)})
    )
    extra["tpep_dropoff_datetime"] = extra[PICKUP] + pd.to_timedelta(range(1, len(extra) + 1), "s")
    extra[["trip_distance", "fare_amount"]] = 1.0
    extra = pa.Table.from_pandas(extra, trips.schema, preserve_index=False)
    synthetic.write_month(source, "2024-01", pa.concat_tables([trips, extra]))
    roots.run_backfill(root, "2024-01")
    changed = Dataset(root)
    is_different = changed.counts() != data.counts("2024-01")
    assert is_different[origin:].all(axis=None)

    actual, expected = (
        Forecaster(168).fit(each, end=origin).predict(each, origin) for each in (changed, data)
    )
    assert_frame_equal(actual, expected, check_exact=True)
    assert_complete(actual, 168)


def test_predict_ignores_recent_counts_from_origin_on(data, forecaster):
    recent = data.counts("2024-02")
    recent["2024-02-10":] += 1000
    forecast = forecaster.predict(data, "2024-02-10", recent)
    assert_frame_equal(forecast, forecaster.predict(data, "2024-02-10"), check_exact=True)


def test_recent_counts_give_forecast_of_later_build(data, forecaster, january_root):
    recent = data.counts("2024-02")[:"2024-02-09 16:00"]
    forecast = forecaster.predict(Dataset(january_root), recent_counts=recent)
    assert_frame_equal(forecast, forecaster.predict(data, "2024-02-09 17:00"), check_exact=True)


def test_forecast_is_independent_of_table_settings(data, forecaster, root):
    settings = {"label": "next_hour_pickup_count", "horizon_hours": 48, "features": "extended"}
    roots.run_backfill(roots.write_settings(root, **settings), "2024-01")
    forecast = Forecaster().fit(Dataset(root)).predict(Dataset(root))
    assert_frame_equal(forecast, forecaster.predict(data, "2024-02-01"), check_exact=True)


@pytest.mark.parametrize("origin", ["2024-03-10", "2024-03-10 02:00", "2024-03-10 03:00"])
def test_forecast_is_complete_around_clock_change(data, forecaster, origin):
    assert_complete(forecaster.predict(data, origin))


@pytest.mark.parametrize(
    ("last_hour", "message"),
    [("2024-04-03", "No count is known in the 24 hours"), ("2024-08-01", "not calibrated")],
)
@pytest.mark.filterwarnings("ignore:No count is known")
def test_forecast_is_complete_after_outage(data, forecaster, last_hour, message):
    recent = pd.DataFrame(np.nan, pd.date_range("2024-04", last_hour, freq="h"), data.zones.index)
    with pytest.warns(UserWarning, match=message):
        forecast = forecaster.predict(data, recent_counts=recent)
    assert_complete(forecast)
    assert forecast["forecast"].sum() == pytest.approx(24 * 60, rel=0.4)  # 60 trips per hour


def test_predict_warns_about_gap_before_recent_counts(data, forecaster, january_root):
    recent = data.counts("2024-02")["2024-02-03":"2024-02-09"]
    with pytest.warns(UserWarning, match="lacks 48 hours of history from 2024-02-01 00:00"):
        assert_complete(forecaster.predict(Dataset(january_root), recent_counts=recent))


def test_predict_warns_about_origin_inside_fit(data, forecaster):
    with pytest.warns(UserWarning, match="precedes the end of the fit, 2024-02-01 00:00"):
        forecaster.predict(data, "2024-01-31")


def test_fit_accepts_ten_days_and_one_hour_horizon(data):
    assert_complete(Forecaster(1).fit(data, end="2024-01-11").predict(data, "2024-01-11"), 1)


def test_higher_level_widens_intervals(data, forecaster):
    narrow, wide = (
        forecaster.predict(data),
        Forecaster(level=95).fit(data, "2024-02-01").predict(data),
    )
    assert wide["forecast"].equals(narrow["forecast"])
    assert (wide["lower"] <= narrow["lower"]).all()
    assert (wide["upper"] > narrow["upper"])[narrow["upper"] > 0].all()


@pytest.fixture
def events(root, source, tmp_path):
    """Synthetic events at random hours, which triple the demand. `root` declares them."""
    hours = pd.date_range("2024-01", "2024-02-02", freq="h")
    is_event = np.random.default_rng(0).random(len(hours)) < 0.3
    events = pd.DataFrame({"time": hours, "active": is_event * 1.0})
    events.to_parquet(tmp_path / "events.parquet")
    trips = synthetic.generate_trips("2024-01", 180)
    in_event = pd.Series(trips[PICKUP].to_numpy()).dt.floor("h").isin(hours[is_event]).to_numpy()
    synthetic.write_month(
        source, "2024-01", trips.filter(in_event | (np.arange(len(trips)) % 3 == 0))
    )
    declare_events(root, "known_future")
    roots.run_backfill(root, "2024-01")
    return events


def declare_events(root, kind):
    path = str(root.parent / "events.parquet")
    entry = {"name": "events", "path": path, "time_column": "time", "columns": ["active"]}
    roots.write_settings(root, covariates=[entry | {"kind": kind}])


def test_forecast_follows_known_future_covariate(root, events):
    data = Dataset(root)
    forecaster = Forecaster().fit(data, end="2024-01-29")
    totals = forecaster.predict(data, "2024-01-30").groupby("pickup_hour")["forecast"].sum()
    actual = data.counts().sum(axis=1)[totals.index]
    is_event = events.set_index("time")["active"][totals.index] == 1
    for hours in (is_event, ~is_event):
        assert totals[hours].sum() == pytest.approx(actual[hours].sum(), rel=0.25)

    events[events["time"] < "2024-01-31"].to_parquet(root.parent / "events.parquet")
    with pytest.warns(UserWarning, match="have nulls .*: events_active"):
        assert_complete(forecaster.predict(data))
    declare_events(root, "past")
    with pytest.raises(TaxiError, match="the covariate events is missing, or its kind"):
        forecaster.predict(data)


def test_forecast_ignores_past_covariate_from_origin_on(root, events):
    declare_events(root, "past")
    data, origin = Dataset(root), "2024-01-20"
    expected = Forecaster().fit(data, end=origin).predict(data, origin)
    events.loc[events["time"] >= origin, "active"] = 1 - events["active"]
    events.to_parquet(root.parent / "events.parquet")
    actual = Forecaster().fit(data, end=origin).predict(data, origin)
    assert_frame_equal(actual, expected, check_exact=True)


def test_saved_forecaster_keeps_forecast_and_fold_version(data, forecaster, tmp_path):
    forecaster.save(path := tmp_path / "models" / "forecaster.json")
    loaded = Forecaster.load(path)
    assert_frame_equal(loaded.predict(data), forecaster.predict(data), check_exact=True)
    assert loaded.version == data.get_manifest("2024-01")["version"]
    assert (loaded.end, loaded.horizon_hours, loaded.level) == (pd.Timestamp("2024-02"), 24, 80)
    assert lightgbm.Booster(model_str=json.loads(path.read_text())["median_booster"]).num_trees()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[:5000], "is not a saved Forecaster"),
        (lambda content: b"\x80\x04\x95", "is not a saved Forecaster"),
        (lambda content: content.replace(b"num_leaves=", b"num_leaves=9", 1), "is corrupt"),
        (lambda content: content.replace(b'"format":1', b'"format":2'), "has format 2"),
    ],
)
def test_load_rejects_invalid_file(forecaster, tmp_path, corrupt, message):
    forecaster.save(path := tmp_path / "forecaster.json")
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(TaxiError, match=f"forecaster.json {message}"):
        Forecaster.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, data: Forecaster(0), "horizon_hours must be an integer from 1 to 168, got 0"),
        (lambda f, data: Forecaster(169), "horizon_hours"),
        (lambda f, data: Forecaster(1.5), "horizon_hours"),
        (lambda f, data: Forecaster(level=0.8), "such as 80, got 0.8"),
        (lambda f, data: Forecaster(level=100), "level"),
        (lambda f, data: Forecaster(level="80"), "level"),
        (lambda f, data: Forecaster().predict(data), "not fitted"),
        (lambda f, data: Forecaster().fit(data.location), "must be a Dataset, got str"),
        (lambda f, data: Forecaster().fit(data, "2024-01-08"), "at least 9 days"),
        (lambda f, data: Forecaster().fit(data, "2023-06-01"), "root starts at 2024-01-01"),
        (lambda f, data: Forecaster.load(f"{data.location}/absent"), "absent cannot be read"),
        (lambda f, data: f.save(data.location), "Cannot write"),
        (lambda f, data: f.predict(data, "2024-04-01 01:00"), "at most 2024-04-01 00:00"),
        (lambda f, data: f.predict(data, "2024-01-01"), "must be after 2024-01-01 00:00"),
        (lambda f, data: f.predict(data, "2024-03-01 14:37"), "start of an hour"),
        (lambda f, data: f.predict(data, pd.NaT), "start of an hour"),
        (lambda f, data: f.predict(data, "03/01/2024"), "ISO 8601"),
        (lambda f, data: f.predict_many(data, []), "origins is empty"),
        (lambda f, data: f.predict_many(data, "2024-03-01"), "must be a list"),
        (lambda f, data: f.plot(data, f.predict_many(data, ["2024-03-01"] * 2)), "one origin"),
    ],
)
def test_invalid_argument_raises_error(data, forecaster, call, message):
    with pytest.raises(TaxiError, match=message):
        call(forecaster, data)


def test_predict_rejects_other_zones_of_equal_count(forecaster, root, source):
    lookup = (source / "taxi_zone_lookup.csv").read_text().replace("\n12,", "\n13,")
    (zones := source / "zones.csv").write_text(lookup)
    roots.run_backfill(roots.write_settings(root, zones=zones), "2024-01")
    with pytest.raises(TaxiError, match="zone 12 is in only one"):
        forecaster.predict(Dataset(root))


def test_fit_names_missing_extra(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(TaxiError, match=r'pip install "\.\[lightgbm\]"'):
        Forecaster().fit(data)


def test_fit_names_missing_openmp_runtime(data, monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("import ctypes\nctypes.CDLL('libomp-absent.so')\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm")
    with pytest.raises(TaxiError, match=r"libomp-absent.*brew install libomp"):
        Forecaster().fit(data)


def test_plot_draws_counts_and_forecast_of_busiest_zones(data, forecaster):
    forecast = forecaster.predict(data, "2024-02-10")
    panels = forecaster.plot(data, forecast).axes
    zone_id = forecast.groupby(ZONE)["forecast"].sum().idxmax()
    rows, (counts, medians, _) = forecast[forecast[ZONE] == zone_id], panels[0].lines
    assert (len(panels), panels[0].get_title("left")) == (
        4,
        f"Synthetic zone {zone_id} ({zone_id})",
    )
    assert list(counts.get_ydata()) == list(data.counts()["2024-02-07":"2024-02-10"][zone_id])
    assert list(medians.get_ydata()) == list(rows["forecast"])
    band = panels[0].collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*rows["lower"], *rows["upper"]}
