import json
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from taxi_assets import Dataset, TaxiError, backtest
from taxi_assets.cli import main
from taxi_assets_tests.integration.model.helpers import ZONE, read_split
from taxi_assets_tests.support import roots

MONTHS = ["2024-01", "2024-02", "2024-03"]
BASELINES = ["lag_1h", "lag_24h", "lag_168h", "week_mean"]


class MeanEstimator:
    """Predicts the training mean, and passes each fit's row count to `on_fit`.

    `backtest` deep-copies its estimators. A function is not copied, so its closure is shared.
    """

    def __init__(self, on_fit=lambda row_count: None):
        self.on_fit = on_fit

    def fit(self, x, y):
        assert not hasattr(self, "mean")
        self.mean = y.mean()
        self.on_fit(len(x))

    def predict(self, x):
        return np.full((len(x), 1), self.mean)


def run_backtest_command(*arguments):
    """Run the command in process, with stdout and stderr captured separately."""
    return CliRunner().invoke(main, ["backtest", *map(str, arguments)], catch_exceptions=False)


def test_backtest_metrics_match_definitions_per_fold_and_overall(shared_root):
    metrics = backtest(shared_root, MeanEstimator()).set_index(["month", "model"])
    folds = {
        month: read_split(shared_root, "val", month).assign(
            MeanEstimator=read_split(shared_root, "train", month)["pickup_count"].mean()
        )
        for month in MONTHS
    }
    folds["overall"] = pd.concat(folds.values())
    assert list(metrics.index) == [
        (month, name) for month in folds for name in [*BASELINES, "MeanEstimator"]
    ]
    for (month, name), actual in metrics.iterrows():
        rows = folds[month]
        absolute_errors = (rows[name] - rows["pickup_count"]).abs()
        assert actual.to_dict() == pytest.approx(
            {
                "split": "val",
                "mae": absolute_errors.mean(),
                "rmse": np.sqrt((absolute_errors**2).mean()),
                "wape": absolute_errors.sum() / rows["pickup_count"].sum(),
                "ratio_to_lag_168h": absolute_errors.sum()
                / abs(rows["lag_168h"] - rows["pickup_count"]).sum(),
                "rows": len(rows),
            }
        )


def test_backtest_fits_on_val_only_when_scoring_test(shared_root):
    row_counts = []
    estimator = MeanEstimator(on_fit=lambda row_count: row_counts.append(row_count))
    backtest(Dataset(shared_root), estimator, folds=["2024-01"])
    metrics = backtest(shared_root, {"mean": estimator}, test=True, folds=["2024-01"])
    assert row_counts == [12 * 24 * 12, 17 * 24 * 12]
    assert set(metrics["split"]) == {"test"}
    assert set(metrics["rows"]) == {7 * 24 * 12}


def test_backtest_baselines_respect_label_hour_and_horizon(root_and_settings):
    root, settings = root_and_settings
    horizon, label = settings.get("horizon_hours", 1), settings.get("label", "pickup_count")
    metrics = backtest(root, folds=["2024-02"], by="hour").query("month == 'overall'")
    expected_models = {1: BASELINES, 24: BASELINES[1:], 168: ["lag_168h"]}[horizon]
    assert list(metrics["model"].unique()) == expected_models

    if horizon < 168:
        grid = pd.read_parquet(root / "hourly_grid/2024-02.parquet")
        counts = grid.pivot(index="pickup_hour", columns=ZONE, values="pickup_count")
        hours = read_split(root, "val", "2024-02")["pickup_hour"].unique()
        hours += timedelta(hours=int(label != "pickup_count"))
        absolute_errors = counts.diff(24).loc[hours].abs().mean(axis=1)
        actual = metrics[metrics["model"] == "lag_24h"].set_index("hour_of_day")["mae"]
        assert actual.to_dict() == pytest.approx(
            absolute_errors.groupby(hours.hour).mean().to_dict()
        )


def test_backtest_groups_metrics_by_zone(shared_root):
    metrics = backtest(shared_root, by="zone").query("month == '2024-02' and model == 'lag_1h'")
    rows = read_split(shared_root, "val", "2024-02")
    absolute_errors = (rows["lag_1h"] - rows["pickup_count"]).abs().groupby(rows[ZONE]).mean()
    assert metrics.set_index(ZONE)["mae"].to_dict() == pytest.approx(absolute_errors.to_dict())


def test_backtest_excludes_rows_with_null_baseline_for_all_models(get_root):
    root = get_root("2024-02 2024-03", label="next_hour_pickup_count", val_days=15)
    metrics = backtest(root, MeanEstimator(), folds=["2024-03"])
    # On each of the seven days after the skipped hour, the week_mean baseline is null for the
    # label hour 02:00. Those rows are in val because their week_mean input refers to 01:00.
    assert set(metrics["rows"]) == {len(read_split(root, "val", "2024-03")) - 7 * 12}
    assert metrics["mae"].notna().all()


def test_backtest_skips_fold_with_empty_train(get_root):
    root = get_root("2024-02 2024-03", val_days=15, test_days=12)
    with pytest.warns(UserWarning, match="Skipping a fold: train of 2024-02 is empty"):
        assert set(backtest(root, MeanEstimator())["month"]) == {"2024-03", "overall"}
    with pytest.raises(TaxiError, match="no fold to score"):
        backtest(root, MeanEstimator(), folds=["2024-02"])


def test_backtest_rejects_stale_fold_before_fitting(writable_root):
    (writable_root / "records/2024-02.json").unlink()
    row_counts = []
    with pytest.raises(TaxiError, match="2024-03 is stale"):
        backtest(
            writable_root, MeanEstimator(on_fit=lambda row_count: row_counts.append(row_count))
        )
    assert row_counts == []


class PartlyNullEstimator(MeanEstimator):
    def predict(self, x):
        return np.where(x["hour_of_day"] < 6, 0, np.nan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": PartlyNullEstimator()}, "one finite number for each row"),
        ({"estimator": MeanEstimator}, "instance with fit and predict"),
        ({"estimator": {"lag_1h": MeanEstimator()}}, "name of a baseline"),
        ({"by": "borough"}, '"zone" or "hour"'),
    ],
)
def test_backtest_rejects_invalid_arguments(shared_root, options, message):
    with pytest.raises(TaxiError, match=message):
        backtest(shared_root, **options)


def test_backtest_command_json_shows_lightgbm_beats_baselines(shared_root, monkeypatch):
    pytest.importorskip("lightgbm", reason="needs the lightgbm extra")
    # LightGBM takes its thread count from joblib. Its threads busy-wait when cores are contended.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    rows = json.loads(run_backtest_command("2024-02", "--json", "--root", shared_root).stdout)
    mae = {row["model"]: row["mae"] for row in rows if row["month"] == "2024-02"}
    assert {row["split"] for row in rows} == {"val"}
    assert mae["lightgbm"] < min(mae[name] for name in ("lag_1h", "lag_24h", "lag_168h"))


def test_backtest_command_without_lightgbm_prints_install_hint(shared_root, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    result = run_backtest_command("--test", "--by", "hour", "--root", shared_root)
    assert result.exit_code == 0
    assert ".[lightgbm]" in result.stderr
    assert result.stdout.count("overall  test") == 24 * len(BASELINES)


def test_backtest_command_writes_warnings_to_stderr(get_root):
    result = run_backtest_command("--plain", "--json", "--root", get_root("2024-01", "2024-03"))
    assert result.stderr.startswith("warning: In the fold of 2024-03, train lacks 2024-02.")
    assert len(json.loads(result.stdout)) == 3 * len(BASELINES)


def test_backtest_command_rejects_empty_root(tmp_path):
    result = roots.run_cli("backtest", "--plain", "--root", tmp_path, code=1)
    assert "has no splits yet" in result.stdout
