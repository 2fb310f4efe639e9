"""The LightGBM models of a `Forecaster`, fitted on and applied to count matrices.

One booster serves all leads, and predicts `(count + 1) / (baseline + 1)`. A second one predicts the
size of the first one's error, which scales the intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from taxi_assets.core.features.covariates import CovariateTable
from taxi_assets.core.forecast import intervals
from taxi_assets.core.forecast.calendar import DAY, WEEK
from taxi_assets.core.forecast.inputs import compute_inputs
from taxi_assets.core.forecast.rows import CountHistory, Rows, compute_fallback_baselines
from taxi_assets.core.forecast.sampling import sample_rows, select_holdout
from taxi_assets.core.months import Array
from taxi_assets.model.lightgbm import import_lightgbm

if TYPE_CHECKING:
    from lightgbm import Booster

MAX_CALIBRATION_ROWS = 100_000
PARAMETERS = {
    "objective": "huber",  # with a small alpha it approximates L1, and fits faster
    "alpha": 0.07,
    "learning_rate": 0.2,
    "num_leaves": 63,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "force_col_wise": True,
    "deterministic": True,
    "seed": 0,
    "verbose": -1,
}
SPREAD_PARAMETERS = PARAMETERS | {"objective": "gamma", "num_leaves": 8, "learning_rate": 0.1}


@dataclass(frozen=True)
class Boosters:
    """The fitted parameters of a forecaster."""

    median: Booster
    spread: Booster  # predicts the absolute error over `get_noise_scale`
    residual_quantiles: intervals.QuantileTable
    fallback_baselines: list[list[float]]  # hours of day by zones; used if the baseline is NaN

    def predict(self, rows: Rows, inputs: Array) -> intervals.Forecast:
        """Forecast `rows`, which are leads by zones, from their `compute_inputs` matrix."""
        baseline = rows.get_baseline()
        ratio = _predict(self.median, inputs).reshape(baseline.shape)
        median = np.maximum(ratio * (baseline + 1) - 1, 0)
        fallback = np.array(self.fallback_baselines)[rows.hours % DAY, rows.zones]
        median = np.where(np.isnan(baseline), fallback, median)
        spread = _predict(self.spread, inputs).reshape(baseline.shape)
        return intervals.add_intervals(median, rows.leads, spread, self.residual_quantiles)


def fit_boosters(
    history: CountHistory,
    zone_ids: Array,
    covariates: Sequence[CovariateTable],
    horizon_hours: int,
    level: float,
) -> Boosters:
    """Fit on a sample of `history`, for leads up to `horizon_hours` and `level`% intervals."""
    rows = sample_rows(history, horizon_hours)
    inputs = compute_inputs(rows, zone_ids, covariates)
    labels = history.gather(history.counts, rows.hours, rows.zones)
    scale = rows.get_baseline() + 1
    targets = (labels + 1) / scale

    # Short histories overfit sooner, so the round counts grow with the weeks of labels.
    week_count = len(np.unique(rows.hours)) // WEEK
    round_count, spread_round_count = min(80 + 5 * week_count, 300), min(1 + week_count, 40)

    # Intervals need out-of-sample errors. A smaller model, fitted without the held-out hours,
    # provides them, so the final model can be fitted on every hour.
    is_held_out = select_holdout(rows.hours)
    train = np.flatnonzero(~is_held_out)
    train = train[:: -(-len(train) // MAX_CALIBRATION_ROWS)]
    booster = _train(PARAMETERS, inputs[train], targets[train], min(round_count, 180))
    held_out_inputs, held_out_leads = inputs[is_held_out], rows.leads[is_held_out]
    median = np.maximum(_predict(booster, held_out_inputs) * scale[is_held_out] - 1, 0)
    errors = (labels[is_held_out] - median) / intervals.get_noise_scale(median)
    spread = _train(SPREAD_PARAMETERS, held_out_inputs, abs(errors) + 0.01, spread_round_count)
    residuals = errors / _predict(spread, held_out_inputs)

    return Boosters(
        median=_train(PARAMETERS, inputs, targets, round_count),
        spread=spread,
        residual_quantiles=intervals.compute_quantiles(residuals, held_out_leads, median, level),
        fallback_baselines=compute_fallback_baselines(history),
    )


def _train(parameters: dict[str, object], x: Array, y: Array, round_count: int) -> Booster:
    lightgbm = import_lightgbm()
    booster: Booster = lightgbm.train(parameters, lightgbm.Dataset(x, y), round_count)
    return booster


def _predict(booster: Booster, inputs: Array) -> Array:
    return np.asarray(booster.predict(inputs))
