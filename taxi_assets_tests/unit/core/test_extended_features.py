"""The extended features, compared with an independent pandas implementation."""

import numpy as np
import pandas as pd
import pytest

from taxi_assets.core import months
from taxi_assets.core.features.feature_set import create_feature_set


def compute_nanmean(frames):
    return pd.concat(frames).groupby(level=0).mean()


def compute_reference(counts, horizon):
    weekend = pd.Series(counts.index.day_of_week >= 5, counts.index)
    weekday_mean = compute_nanmean([counts.shift(168 * weeks) for weeks in (1, 2, 3, 4)])
    day_type_mean = compute_nanmean(
        [
            counts.shift(24 * days).where(weekend.shift(24 * days) == weekend, axis=0)
            for days in range(1, 29)
            if 24 * days >= horizon
        ]
    )
    seasonal = (weekday_mean + day_type_mean) / 2

    def compute_weighted_sum(values):
        valid = values.where(counts.notna() & seasonal.notna(), 0)
        return sum(0.5**step * valid.shift(horizon + step, fill_value=0) for step in range(6)) + 10

    level = (compute_weighted_sum(counts) / compute_weighted_sum(seasonal)).where(seasonal.notna())
    return {
        "same_weekday_mean": weekday_mean,
        "same_day_type_mean": day_type_mean,
        "recent_level": level,
        "expected_count": seasonal * level,
    }


@pytest.mark.parametrize("label", ["pickup_count", "next_hour_pickup_count"])
@pytest.mark.parametrize("horizon", [1, 2, 24, 25, 167, 168])
@pytest.mark.parametrize("first_month", ["2024-01", "2024-03"], ids=["with history", "first month"])
def test_seasonal_features_match_pandas_reference(label, horizon, first_month):
    rng, index = np.random.default_rng(horizon), pd.date_range("2024-01", "2024-04", freq="h")[:-1]
    counts = pd.DataFrame(rng.poisson([0.1, 8, 400], (len(index), 3)), index, dtype=float)
    counts[(rng.random(len(counts)) < 0.05) | (index < first_month)] = np.nan
    counts.loc["2024-03-12":"2024-03-14"] = np.nan

    features, hours = create_feature_set(label, horizon, "extended"), months.list_hours("2024-03")
    history = features.gather_counts(hours, 3, lambda month: counts.loc[month].to_numpy())
    actual = features.compute(hours, history)
    for name, expected in compute_reference(counts, horizon).items():
        assert expected.loc["2024-03"].notna().mean(axis=None) > 0.7
        np.testing.assert_allclose(actual[name], expected.loc["2024-03"], rtol=1e-5, err_msg=name)


def test_seasonal_features_after_last_hour_doubles():
    features = create_feature_set(features="extended")
    counts = np.full((features.max_lag + 1, 1), 32, np.float32)
    counts[-2] = 64
    actual = features.compute(months.list_hours("2024-03")[:1], counts)
    assert actual["same_weekday_mean"] == actual["same_day_type_mean"] == 32
    assert actual["recent_level"].item() == pytest.approx((95 + 10) / (63 + 10))
    assert actual["expected_count"].item() == pytest.approx(32 * 105 / 73)


def compute_calendar(hours, label="pickup_count"):
    features = create_feature_set(label, 1, "extended")
    actual = features.compute(hours, np.zeros((features.max_lag + len(hours), 1), np.float32))
    return pd.DataFrame({name: values[:, 0] for name, values in actual.items()}, hours)


def test_is_holiday_marks_federal_holidays_and_observed_dates():
    year = compute_calendar(
        np.arange(months.get_start_hour("2021-01"), months.get_start_hour("2022-01"))
    )
    holidays = year.index[year["is_holiday"]].strftime("%m-%d").value_counts()
    assert set(holidays) == {24}
    assert sorted(holidays.index) == [
        *("01-01", "01-18", "02-15", "05-31", "06-18", "06-19", "07-04", "07-05", "09-06"),
        *("10-11", "11-11", "11-25", "12-24", "12-25", "12-31"),
    ]


@pytest.mark.parametrize(
    ("label", "label_offset"), [("pickup_count", 0), ("next_hour_pickup_count", 1)]
)
def test_day_of_month_encoding_has_period_of_one_month(label, label_offset):
    actual = compute_calendar(
        np.arange(months.get_start_hour("2024-01"), months.get_start_hour("2024-04")), label
    )
    pickup_hour = actual.index - pd.Timedelta(hours=label_offset)
    angle = 2 * np.pi * pickup_hour.day / pickup_hour.days_in_month
    np.testing.assert_allclose(actual["day_of_month_sin"], np.sin(angle), atol=1e-9)
    np.testing.assert_allclose(actual["day_of_month_cos"], np.cos(angle), atol=1e-9)
