import builtins

import numpy as np
import pandas as pd
import pytest

from taxi_assets import Dataset, backtest, lightgbm_model
from taxi_assets.model.evaluation.default_model import SampledEstimator, sample_rows
from taxi_assets_tests.integration.model.helpers import read_split
from taxi_assets_tests.integration.model.test_backtest import MeanEstimator, run_backtest_command


@pytest.mark.parametrize("column", ["week_mean", "lag_168h"])
def test_sample_rows_is_proportional_to_square_root_of_volume(column):
    # The weights are 1 and 3, and a null gets their mean.
    x = pd.DataFrame({column: np.tile([0.98, 8.98, np.nan], 200_000), "hour_of_day": 7})
    rows = sample_rows(x)
    assert np.bincount(rows % 3) == pytest.approx([25_000, 75_000, 50_000], rel=0.02)
    np.testing.assert_array_equal(rows, sample_rows(x))
    np.testing.assert_array_equal(sample_rows(x[:150_000]), np.arange(150_000))


def test_backtest_limits_months_only_for_sampled_estimator(shared_root, monkeypatch):
    monkeypatch.setattr("taxi_assets.model.evaluation.estimators.MAX_TRAINING_MONTHS", 2)
    row_counts, train = [], read_split(shared_root, "train")
    estimator = MeanEstimator(on_fit=lambda row_count: row_counts.append(row_count))
    backtest(shared_root, SampledEstimator(estimator), folds=["2024-03"])
    backtest(shared_root, estimator, folds=["2024-03"])
    assert row_counts == [(train["pickup_hour"] >= "2024-02").sum(), len(train)]


def test_backtest_reports_progress_of_each_fold(shared_root):
    calls = []
    backtest(Dataset(shared_root), progress=lambda *counts: calls.append(counts))
    assert calls == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_backtest_command_without_libomp_scores_baselines(shared_root, monkeypatch):
    import_module = builtins.__import__

    def import_without_libomp(name, *arguments, **options):
        if name == "lightgbm":
            raise OSError("Library not loaded: libomp.dylib")
        return import_module(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", import_without_libomp)
    with pytest.raises(ImportError, match="brew install libomp"):
        lightgbm_model()
    result = run_backtest_command("2024-01", "--root", shared_root)
    assert result.exit_code == 0
    assert "brew install libomp" in result.stderr
    assert "lag_168h" in result.stdout
    assert "lightgbm" not in result.stdout
