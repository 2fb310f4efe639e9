from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from taxi_assets import Dataset, Forecaster, TaxiError, backtest
from taxi_assets_tests.integration.model.helpers import ZONE
from taxi_assets_tests.integration.model.test_backtest import MeanEstimator

pytest.importorskip("lightgbm", reason="needs the lightgbm extra")


def test_backtest_forecaster_metrics_match_definitions(get_root):
    # The val split of this root is empty, and its label is offset. Neither affects a Forecaster.
    root = get_root("2024-01", horizon_hours=121, label="next_hour_pickup_count")
    data, forecaster = Dataset(root), Forecaster(36, level=90)
    with pytest.warns(UserWarning, match="val has 0% of its rows"):
        metrics, predictions = backtest(data, forecaster, return_predictions=True)
    with pytest.raises(TaxiError, match="not fitted"):
        forecaster.predict(data)

    forecaster.fit(data, end="2024-01-20")
    rows = pd.concat(forecaster.predict(data, f"2024-01-{day}") for day in range(20, 25))
    grid = pd.read_parquet(root / "hourly_grid")[["pickup_hour", ZONE, "pickup_count"]]
    last_week = grid.assign(pickup_hour=grid["pickup_hour"] + timedelta(days=7))
    rows = rows[rows["pickup_hour"] < "2024-01-25"].merge(grid)
    rows = rows.merge(last_week.rename(columns={"pickup_count": "last_week"}))
    volumes = grid[grid["pickup_hour"] < "2024-01-20"].groupby(ZONE)["pickup_count"].mean()
    volume_labels = pd.cut(volumes, [0.5, 5, 20], right=False, labels=["0.5 to 5", "5 to 20"])
    assert volume_labels.notna().all()
    assert volume_labels.nunique() == 2

    actual = rows["pickup_count"]
    losses = [
        np.where(actual >= rows[name], q * (actual - rows[name]), (1 - q) * (rows[name] - actual))
        for name, q in [("lower", 0.05), ("forecast", 0.5), ("upper", 0.95)]
    ]
    terms = {
        "mae": (rows["forecast"] - actual).abs(),
        "pinball_loss": np.mean(losses, axis=0),
        "coverage": (rows["lower"] <= actual) & (actual <= rows["upper"]),
        "bias": rows["forecast"] - actual,
        "last_week": (rows["last_week"] - actual).abs(),
    }
    keys = [rows["lead_hours"], rows[ZONE].map(volume_labels.astype(str))]
    expected = pd.DataFrame(terms).groupby(keys).mean()
    overall = metrics.query("month == 'overall'").set_index(["model", "lead_hours", "zone_volume"])
    scored, baseline = overall.loc["Forecaster"], overall.loc["lag_168h"]
    assert list(scored.index) == list(expected.index)
    columns = ["mae", "pinball_loss", "coverage", "bias"]
    np.testing.assert_allclose(scored[columns], expected[columns], atol=1e-5)
    np.testing.assert_allclose(baseline["mae"], expected["last_week"])
    assert baseline[["pinball_loss", "coverage"]].isna().all(axis=None)
    shared_columns = ["origin", "pickup_hour", "lead_hours", ZONE, "forecast", "lower", "upper"]
    pd.testing.assert_frame_equal(
        predictions.query("model == 'Forecaster'")[shared_columns].reset_index(drop=True),
        rows[shared_columns],
        check_dtype=False,
    )


def test_backtest_short_horizon_scores_every_hour_of_test(shared_root):
    metrics = backtest(shared_root, Forecaster(12), test=True, by=[], folds=["2024-01"])
    assert list(metrics["model"]) == ["lag_168h", "Forecaster"] * 2
    assert set(metrics["rows"]) == {7 * 24 * 12}


def test_backtest_skips_fold_with_too_few_counts_for_forecaster(get_root):
    root = get_root("2024-02", val_days=15, test_days=12)
    with pytest.raises(TaxiError, match="48 observed hours precede val of 2024-02"):
        backtest(root, Forecaster())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": {"a": Forecaster(24), "b": Forecaster(48)}}, "equal horizon_hours"),
        ({"estimator": {"a": Forecaster(), "b": MeanEstimator()}}, "different rows"),
        ({"estimator": {"lag_168h": Forecaster()}}, "name of a baseline"),
        ({"estimator": Forecaster(), "feature_sets": {"a": [ZONE]}}, "Remove feature_sets"),
        ({"estimator": MeanEstimator(), "by": "lead"}, "requires a Forecaster"),
    ],
)
def test_backtest_rejects_invalid_forecaster_arguments(shared_root, options, message):
    with pytest.raises(TaxiError, match=message):
        backtest(shared_root, **options)
