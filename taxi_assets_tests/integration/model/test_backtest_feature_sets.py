import numpy as np
import pandas as pd
import pytest

from taxi_assets import TaxiError, backtest
from taxi_assets.model.evaluation.bootstrap import compute_interval
from taxi_assets_tests.integration.model.helpers import ZONE, read_split

FEATURE_SETS = {"two_hours": ["lag_2h"], "mean": ["lag_24h", "week_mean"]}
BOUNDS = ["mae_difference_lower", "mae_difference_upper"]


class ColumnMeanEstimator:
    """Predicts the mean of its input columns, times `factor`."""

    def __init__(self, factor=1):
        self.factor = factor

    def fit(self, x, y):
        self.columns = list(x)

    def predict(self, x):
        assert list(x) == self.columns
        return x.mean(axis=1) * self.factor


def test_backtest_feature_sets_match_definitions(shared_root):
    metrics, predictions = backtest(
        shared_root, ColumnMeanEstimator(), feature_sets=FEATURE_SETS, return_predictions=True
    )
    months = ["2024-01", "2024-02", "2024-03"]
    rows = pd.concat(
        [read_split(shared_root, "val", month).assign(month=month) for month in months]
    )
    overall, errors = metrics.query("month == 'overall'").set_index("model"), {}
    for name, columns in FEATURE_SETS.items():
        forecast = rows[columns].mean(axis=1)
        errors[name] = (forecast - rows["pickup_count"]).abs()
        expected = rows[["month", "pickup_hour", ZONE]].assign(
            split="val", model=name, actual=rows["pickup_count"], forecast=forecast
        )
        pd.testing.assert_frame_equal(
            predictions[predictions["model"] == name].reset_index(drop=True),
            expected.reset_index(drop=True),
            check_like=True,
            check_dtype=False,
        )
        assert overall.loc[name, "mae"] == pytest.approx(errors[name].mean())

    differences = errors["mean"] - errors["two_hours"]
    days = differences.groupby(rows["pickup_hour"].dt.date.to_numpy())
    assert overall["compared_to"].dropna().to_dict() == {"mean": "two_hours"}
    assert overall.loc["mean", "mae_difference"] == pytest.approx(differences.mean())
    # The days have equal row counts, so the interval is close to Student's: t(14, 0.975) = 2.145.
    lower, upper = overall.loc["mean", BOUNDS]
    assert (upper - lower) / 2 == pytest.approx(2.145 * days.mean().sem(), rel=0.2)
    assert lower < differences.mean() < upper < 0


def test_backtest_compares_feature_sets_within_each_estimator_and_group(shared_root):
    estimators = {"same": ColumnMeanEstimator(), "zero": ColumnMeanEstimator(0)}
    options = {"feature_sets": FEATURE_SETS, "by": "volume", "folds": ["2024-02"]}
    metrics = backtest(shared_root, estimators, **options)
    pd.testing.assert_frame_equal(metrics, backtest(shared_root, estimators, **options))
    compared = metrics.dropna(subset="compared_to").set_index("model")
    assert compared["compared_to"].to_dict() == {
        "same/mean": "same/two_hours",
        "zero/mean": "zero/two_hours",
    }
    assert (compared.loc["zero/mean", ["mae_difference", *BOUNDS]] == 0).all(axis=None)
    assert (compared.loc["same/mean", "mae_difference"] < 0).all()


def test_backtest_feature_sets_default_to_lightgbm(shared_root, monkeypatch):
    pytest.importorskip("lightgbm", reason="needs the lightgbm extra")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    feature_sets = {"zone": [ZONE], "hour": [ZONE, "hour_of_day"]}
    metrics = backtest(shared_root, feature_sets=feature_sets, folds=["2024-01"])
    assert metrics["mae_difference_upper"].max() < 0  # the synthetic trips have a daily cycle


@pytest.mark.parametrize(
    ("feature_sets", "message"),
    [
        ({}, "dict from names to lists"),
        (["lag_1h"], "dict from names to lists"),
        ({"a": "lag_1h"}, "a must be a list of columns"),
        ({"a": []}, "a must be a list of columns"),
        ({"a": ["lag_1h", "pickup_count"]}, "a lists pickup_count, which"),
        ({"lag_1h": ["lag_1h"]}, "name of a baseline"),
    ],
)
def test_backtest_rejects_invalid_feature_sets(shared_root, feature_sets, message):
    with pytest.raises(TaxiError, match=message):
        backtest(shared_root, ColumnMeanEstimator(), feature_sets=feature_sets)


@pytest.mark.parametrize(("day_count", "max_coverage"), [(5, 0.995), (30, 0.98)])
def test_interval_covers_true_difference_at_nominal_rate(day_count, max_coverage):
    random, covered = np.random.default_rng(1), []
    for _ in range(400):
        row_counts = random.integers(200, 300, day_count)
        lower, upper = compute_interval(random.normal(0.3, 1, day_count) * row_counts, row_counts)
        covered.append(lower <= 0.3 <= upper)
    assert 0.92 <= np.mean(covered) <= max_coverage  # the interval is conservative on few days


def test_interval_is_null_with_three_days():
    assert np.isnan(compute_interval(np.array([1.0, 2, 4]), np.ones(3))).all()
