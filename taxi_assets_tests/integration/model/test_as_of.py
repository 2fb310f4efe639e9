from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from taxi_assets import Dataset, TaxiError
from taxi_assets_tests.integration.model.helpers import EVENT_TIME, ZONE
from taxi_assets_tests.support import roots

LAG_COLUMNS = ["lag_1h", "lag_2h", "lag_24h", "lag_168h", "week_mean"]


def query_as_of(root, times, zones=3):
    return Dataset(root).as_of(pd.DataFrame({EVENT_TIME: times, ZONE: zones}))


def read_count(root, hour, zone=3):
    grid = pd.read_parquet(root / "hourly_grid").set_index(["pickup_hour", ZONE])
    return grid.loc[(pd.Timestamp(hour), zone), "pickup_count"]


def test_as_of_matches_merge_asof_on_stored_features(root_and_settings):
    root, settings = root_and_settings
    label, rng = settings.get("label", "pickup_count"), np.random.default_rng(5)
    features = pd.read_parquet(root / "features").drop(columns=label)
    features[EVENT_TIME] = features.pop("pickup_hour") + timedelta(
        hours=int(label != "pickup_count")
    )
    requests = features[[EVENT_TIME, ZONE]].sample(20_000, replace=True, random_state=5)
    requests[EVENT_TIME] += rng.integers(0, 3_600_000_000, len(requests)).astype("timedelta64[us]")
    requests["request_index"] = range(len(requests))

    expected = pd.merge_asof(requests.sort_values(EVENT_TIME), features, on=EVENT_TIME, by=ZONE)
    expected = expected.sort_values("request_index").set_index(requests.index)
    expected = expected.astype(dict.fromkeys(expected.columns[3:], "float32"))
    pd.testing.assert_frame_equal(Dataset(root).as_of(requests), expected, check_exact=True)


def test_as_of_exposes_count_when_its_hour_ends(shared_root):
    times = ["13:59:59.999999999", "14:00:00.0", "14:37:00.0", "14:59:59.999999999", "15:00:00.0"]
    actual = query_as_of(shared_root, pd.to_datetime([f"2024-02-06 {time}" for time in times]))
    expected = [read_count(shared_root, f"2024-02-06 {hour}:00") for hour in (12, 13, 13, 13, 14)]
    assert len(set(expected)) > 1
    assert list(actual["lag_1h"]) == expected
    assert list(actual["hour_of_day"]) == [13, 14, 14, 14, 15]


def test_as_of_with_next_hour_label_returns_last_complete_count(get_root):
    root = get_root("2024-01", label="next_hour_pickup_count")
    actual = query_as_of(root, pd.date_range("2024-01-20 00:37", periods=24, freq="h"))
    hours = pd.date_range("2024-01-19 23:00", periods=24, freq="h")
    assert list(actual["pickup_count"]) == [read_count(root, hour) for hour in hours]
    assert "next_hour_pickup_count" not in actual


def test_as_of_lag_is_null_after_skipped_hour(shared_root):
    actual = query_as_of(
        shared_root, pd.to_datetime(["2024-03-10 06:59:59Z", "2024-03-10 07:00:00Z"])
    )
    assert list(actual["hour_of_day"]) == [1, 3]
    np.testing.assert_array_equal(
        actual["lag_1h"], [read_count(shared_root, "2024-03-10 00:00"), np.nan]
    )
    assert actual["lag_2h"][1] == read_count(shared_root, "2024-03-10 01:00")


def test_as_of_never_exposes_repeated_hour_count(get_root):
    root = get_root("2024-11")
    actual = query_as_of(root, pd.date_range("2024-11-03 05:30Z", periods=3, freq="h"))
    midnight_count = read_count(root, "2024-11-03 00:00")
    assert list(actual["hour_of_day"]) == [1, 1, 2]
    np.testing.assert_array_equal(actual["lag_1h"], [midnight_count, midnight_count, np.nan])


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2024-02-06 14:37"]).as_unit("s"),
        pd.to_datetime(["2024-02-07 04:37"]).tz_localize("Asia/Tokyo"),
        pd.Series(pd.to_datetime(["2024-02-06 14:37"])).astype("timestamp[us][pyarrow]"),
        pd.Series(pd.to_datetime(["2024-02-06 19:37Z"])).astype("timestamp[us, tz=UTC][pyarrow]"),
        ["2024-02-06T19:37:00Z", "2024-02-06 14:37", "2024-02-07 01:07+05:30", " 2024-02-06T14"],
        [datetime(2024, 2, 6, 19, 37, tzinfo=UTC), datetime(2024, 2, 6, 14, 37)],
        pd.Categorical(["2024-02-06 14:37"]),
        ["2024-02-06 14:37-5:00", "2024-02-06 14:37"],
    ],
)
def test_as_of_accepts_timestamp_representations(shared_root, times):
    actual = query_as_of(shared_root, times)
    assert set(actual["hour_of_day"]) == {14}
    assert set(actual["lag_1h"]) == {read_count(shared_root, "2024-02-06 13:00")}
    pd.testing.assert_series_equal(actual[EVENT_TIME], pd.Series(times, name=EVENT_TIME))


@pytest.mark.parametrize("dtype", ["uint8", "Int64", "float32", "str", "category", object])
def test_as_of_accepts_zone_id_dtypes(shared_root, dtype):
    actual = query_as_of(shared_root, "2024-02-06 14:37", pd.Series([12, 3]).astype(dtype))
    assert list(actual["lag_1h"]) == [
        read_count(shared_root, "2024-02-06 13:00", zone) for zone in (12, 3)
    ]


def test_as_of_unknown_zone_has_null_lags(shared_root):
    actual = query_as_of(
        shared_root, "2024-02-06 14:37", [0, -1, 13, 264, 3.5, None, 2**32 + 3, np.inf]
    )
    assert actual[LAG_COLUMNS].isna().all(axis=None)
    assert set(actual["day_of_week"]) == {1}


def test_as_of_unbuilt_month_has_null_lags(get_root):
    times = ["1969-12-31 23:30", "2023-12-31 23:59", "2024-02-01 01:00", "2024-04-02", "2200-05-01"]
    actual = query_as_of(get_root("2024-01", "2024-03"), times)
    assert actual[LAG_COLUMNS].isna().all(axis=None)
    assert list(actual["month"]) == [12, 12, 2, 4, 5]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_as_of_matches_serving_rows_until_horizon_ends(root_and_settings):
    root, settings = root_and_settings
    first_hour = pd.Timestamp("2024-12-01")
    last_hour = first_hour + timedelta(hours=settings.get("horizon_hours", 1) - 1)
    for hour in (first_hour, last_hour):
        expected = Dataset(root).serving_rows(hour=hour).iloc[:, 2:]
        assert expected["lag_168h"].notna().all()
        pd.testing.assert_frame_equal(query_as_of(root, hour, range(1, 13)).iloc[:, 2:], expected)
    assert query_as_of(root, [last_hour + timedelta(hours=1)])["lag_168h"].isna().all()


@pytest.mark.parametrize("times", [[None], [None, "2024-02-06"], pd.to_datetime([None, "2024-02"])])
def test_as_of_null_timestamp_has_null_inputs(shared_root, times):
    null_fractions = (
        query_as_of(shared_root, times).drop(columns=[EVENT_TIME, ZONE]).isna().mean(axis=1)
    )
    assert list(null_fractions) == [1, 0][: len(times)]


def test_as_of_preserves_duplicates_index_and_columns(shared_root):
    times = ["2024-03-01 09:10", "2024-01-20 09:10", "2024-03-01 09:10"]
    requests = pd.DataFrame(
        {"note": list("abc"), ZONE: 3, EVENT_TIME: times}, index=["x", "x", "a"]
    )
    original = requests.copy()
    actual = Dataset(shared_root).as_of(requests)
    pd.testing.assert_frame_equal(actual.iloc[:, :3], original)
    pd.testing.assert_frame_equal(requests, original)
    assert list(actual["month"]) == [3, 1, 3]


@pytest.mark.parametrize("dtype", [object, float])
def test_as_of_empty_requests_preserve_schema(shared_root, dtype):
    actual = Dataset(shared_root).as_of(pd.DataFrame(columns=[EVENT_TIME, ZONE], dtype=dtype))
    assert actual.empty
    pd.testing.assert_series_equal(
        actual.dtypes[2:], query_as_of(shared_root, ["2024-02-06"]).dtypes[2:]
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({ZONE: [3]}, "name: event_timestamp"),
        ({ZONE: [3], EVENT_TIME: ["2024-02-06"], "month": ["Feb"]}, "as_of adds: month"),
        ({ZONE: ["Midtown"], EVENT_TIME: ["2024-02-06"]}, "zone IDs, got 'Midtown'"),
        ({ZONE: [3], EVENT_TIME: ["02/06/2024"]}, "got '02/06/2024'"),
        ({ZONE: [3], EVENT_TIME: ["2024-02-30"]}, "got '2024-02-30'"),
        ({ZONE: [3], EVENT_TIME: [1707248220]}, "got '1707248220'"),
        ({ZONE: [3], EVENT_TIME: [2024]}, "got '2024'"),
    ],
)
def test_as_of_rejects_invalid_requests(shared_root, columns, message):
    with pytest.raises(TaxiError, match=message):
        Dataset(shared_root).as_of(pd.DataFrame(columns))


def test_as_of_rejects_missing_grid_file(writable_root):
    (writable_root / "hourly_grid/2024-01.parquet").unlink()
    with pytest.raises(TaxiError, match="backfill 2024-01"):
        query_as_of(writable_root, ["2024-02-02"])
    roots.run_backfill(writable_root, "2024-01")
    assert query_as_of(writable_root, ["2024-02-02"])["lag_168h"][0] == read_count(
        writable_root, "2024-01-26"
    )
