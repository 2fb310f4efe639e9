from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from taxi_assets import Dataset, TaxiError
from taxi_assets_tests.integration.model.helpers import ZONE
from taxi_assets_tests.support import roots


def assert_matches_stored_features(serving_rows, root, settings, label_hour):
    label = settings.get("label", "pickup_count")
    hour = pd.Timestamp(label_hour) - timedelta(hours=int(label != "pickup_count"))
    stored = pd.read_parquet(root / "features", filters=[("pickup_hour", "==", hour)])
    stored = stored.drop(columns=label).reset_index(drop=True)
    assert len(stored) == 12
    pd.testing.assert_frame_equal(
        serving_rows, stored.astype(serving_rows.dtypes), check_exact=True
    )


def count_clean_trips(root):
    """Count trips by local hour and zone. Both occurrences of the repeated hour are summed."""
    trips = pd.read_parquet(root / "clean_trips", columns=["pickup_datetime", ZONE])
    hours = trips["pickup_datetime"].dt.floor("h")
    return trips.groupby([hours, ZONE]).size().unstack(fill_value=0)


def test_serving_rows_match_later_build(root_and_settings, get_root):
    complete_root, settings = root_and_settings
    data = Dataset(get_root("2024-01 2024-02", **settings))
    horizon = settings.get("horizon_hours", 1)
    max_hour = pd.Timestamp("2024-02-29 23:00") + timedelta(hours=horizon)
    assert_matches_stored_features(data.serving_rows(), complete_root, settings, max_hour)
    assert_matches_stored_features(
        data.serving_rows(hour="2024-03-01 05:20Z"), complete_root, settings, "2024-03-01"
    )
    with pytest.raises(TaxiError, match=f"hour must be at most {max_hour:%F %R}"):
        data.serving_rows(hour=max_hour + timedelta(hours=1))


@pytest.mark.filterwarnings("ignore:.*inputs are null")
def test_serving_rows_from_recent_counts_match_build_across_clock_changes(
    root_and_settings, get_root
):
    complete_root, settings = root_and_settings
    data = Dataset(get_root("2024-01 2024-02", "2024-10", **settings))
    counts = count_clean_trips(complete_root)
    march_hours = ["2024-03-01 00:00", "2024-03-10 02:00", "2024-03-11 01:00", "2024-03-19 17:00"]
    november_hours = ["2024-11-03 01:00", "2024-11-10 00:00", "2024-11-20 08:00"]
    for last_hour in march_hours + november_hours:
        recent_counts = counts.reindex(
            pd.date_range(last_hour[:7], last_hour, freq="h"), fill_value=0
        )
        label_hour = pd.Timestamp(last_hour) + timedelta(hours=settings.get("horizon_hours", 1))
        actual = data.serving_rows(recent_counts)
        assert_matches_stored_features(actual, complete_root, settings, label_hour)


def test_serving_rows_have_xy_dtypes(shared_root):
    data = Dataset(shared_root)
    serving_rows = data.serving_rows()[data.feature_names]
    pd.testing.assert_series_equal(serving_rows.dtypes, data.xy("val")[0].dtypes)


@pytest.fixture
def recent_counts():
    """Six hours of counts. Each is 100 times its hour of day, plus its zone."""
    hours = pd.date_range("2024-04-01", periods=6, freq="h")
    return pd.DataFrame(np.add.outer(100 * hours.hour, range(1, 13)), hours, range(1, 13))


@pytest.mark.filterwarnings("ignore:recent_counts is on another scale")
def test_serving_rows_ignore_order_time_zone_and_unknown_zones(shared_root, recent_counts):
    data, original = Dataset(shared_root), recent_counts.copy()
    expected = data.serving_rows(recent_counts)
    assert list(expected["lag_1h"]) == list(range(501, 513))
    pd.testing.assert_frame_equal(recent_counts, original)
    recent_counts[264] = 9
    equivalent = recent_counts.iloc[::-1, ::-1].rename(columns=str).astype("Int64")
    equivalent = equivalent.tz_localize("America/New_York").tz_convert("UTC")
    pd.testing.assert_frame_equal(data.serving_rows(equivalent), expected)


def test_serving_rows_accept_repeated_hour_in_utc(get_root):
    hours = pd.date_range("2024-11-01 04:00Z", "2024-11-03 07:00Z", freq="h")
    with pytest.warns(UserWarning, match="unknown: lag_2h\\."):
        rows = Dataset(get_root("2024-10")).serving_rows(pd.DataFrame(5, hours, range(1, 13)))
    assert set(rows["pickup_hour"]) == {pd.Timestamp("2024-11-03 03:00")}


@pytest.mark.filterwarnings("ignore:recent_counts is on another scale")
def test_serving_rows_warn_about_null_inputs(shared_root, recent_counts):
    recent_counts = recent_counts.drop(recent_counts.index[4]).astype("Int64")
    recent_counts.iloc[-1, 0] = None
    with pytest.warns(UserWarning, match=r"unknown: lag_1h, lag_2h\."):
        rows = Dataset(shared_root).serving_rows(recent_counts)
    assert rows["lag_2h"].isna().all()
    np.testing.assert_array_equal(rows["lag_1h"], [np.nan, *range(502, 513)])


def test_serving_rows_warn_about_gap_in_extended_means(get_root):
    data = Dataset(get_root("2024-03", features="extended"))
    week_counts = pd.DataFrame(5, pd.date_range("2024-04-03", periods=168, freq="h"), range(1, 13))
    with pytest.warns(UserWarning, match="omit 48 hours starting at 2024-04-01 00:00"):
        data.serving_rows(week_counts)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda frame: frame.drop(columns=7), r"got 0 for Synthetic zone 7 \(7\)"),
        (lambda frame: pd.concat([frame, frame[[2]]], axis=1), "got 2 for Synthetic zone 2"),
        (lambda frame: pd.concat([frame, frame[:1]]), "2024-04-01 00:00 more than once"),
        (lambda frame: frame.shift(30, freq="min"), "start of its hour"),
        (lambda frame: frame.set_axis([*frame.index[:-1], pd.NaT]), "start of its hour"),
        (lambda frame: frame.reset_index(drop=True), "must be a datetime"),
        (lambda frame: frame.reset_index(), "must contain zone IDs, got 'index'"),
        (lambda frame: frame - 2, "integers, got -1"),
        (lambda frame: frame / 2, "integers, got 0.5"),
        (lambda frame: frame * np.inf, "integers, got inf"),
        (lambda frame: frame.map(lambda _: "many"), "must be numeric"),
        (lambda frame: frame[:0], "one row per hour"),
        (lambda frame: frame.stack(), "must be a DataFrame"),
        (lambda frame: frame[:1].set_axis([pd.Timestamp.now("UTC").ceil("h")]), "has not ended"),
    ],
)
def test_serving_rows_reject_invalid_recent_counts(shared_root, recent_counts, corrupt, message):
    with pytest.raises(TaxiError, match=message):
        Dataset(shared_root).serving_rows(corrupt(recent_counts))


def test_serving_rows_reject_changed_zone_lookup(writable_root, tmp_path):
    roots.write_settings(writable_root, zones=tmp_path / "other.csv")
    with pytest.raises(TaxiError, match=r"stale.*backfill 2024-03"):
        Dataset(writable_root).serving_rows()


def test_serving_rows_null_recent_count_uses_stored_count_or_warns(get_root):
    data = Dataset(get_root("2024-02 2024-03", features="extended"))
    null_counts = data.counts().iloc[-700:] * np.nan
    pd.testing.assert_frame_equal(data.serving_rows(null_counts), data.serving_rows())

    april_counts = pd.DataFrame(
        5.0, pd.date_range("2024-04-01", periods=240, freq="h"), range(1, 13)
    )
    april_counts.iloc[:24] = np.nan
    with pytest.warns(UserWarning, match="omit 24 hours starting at 2024-04-01 00:00"):
        data.serving_rows(april_counts)


@pytest.mark.parametrize("shift_days", [0, 7, 140])
@pytest.mark.parametrize(("factor", "is_warned"), [(0.1, True), (1, False), (2, False), (5, True)])
def test_serving_rows_warns_about_counts_on_another_scale(
    shared_root, factor, is_warned, shift_days, recwarn
):
    data = Dataset(shared_root)
    recent = (data.counts("2024-03")[-200:] * factor).round().shift(shift_days, freq="D")
    data.serving_rows(recent)
    assert any("on another scale" in str(warning.message) for warning in recwarn) == is_warned
