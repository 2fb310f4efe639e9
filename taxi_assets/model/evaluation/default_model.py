"""The LightGBM model of the `backtest` command, whose cost per fold is bounded."""

from typing import Any

import numpy as np
import pandas as pd

from taxi_assets.core.months import Array
from taxi_assets.errors import TaxiError
from taxi_assets.model.evaluation.protocol import Estimator
from taxi_assets.model.lightgbm import import_lightgbm

MAX_TRAINING_MONTHS = 13  # the fold's own month and the year that time-of-year inputs require
MAX_TRAINING_ROWS, SEED = 150_000, 0
VOLUME_OFFSET = 0.02  # gives rows without recent pickups a positive probability


def lightgbm_model() -> Estimator:
    """Create the model that the `backtest` command scores, without its sampling of rows.

    Returns:
        An unfitted, deterministic `LGBMRegressor` with a Tweedie objective, which suits counts.

    Raises:
        ImportError: If the `lightgbm` extra is not installed, or its library cannot be loaded.
    """
    try:
        lightgbm = import_lightgbm()
    except TaxiError as error:
        raise ImportError(str(error)) from error
    model: Estimator = lightgbm.LGBMRegressor(
        objective="tweedie",
        tweedie_variance_power=1.2,
        n_estimators=200,
        learning_rate=0.05,
        num_leaves=63,
        random_state=0,
        deterministic=True,
        force_row_wise=True,
        verbose=-1,
    )
    return model


class SampledEstimator:
    """Fits `estimator` on a sample. `backtest` reads at most `MAX_TRAINING_MONTHS` for it."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def fit(self, x: pd.DataFrame, y: pd.Series[Any], /) -> None:
        rows = sample_rows(x)
        self.estimator.fit(x.iloc[rows], y.iloc[rows])

    def predict(self, x: pd.DataFrame, /) -> Any:
        return self.estimator.predict(x)


def sample_rows(x: pd.DataFrame, max_row_count: int = MAX_TRAINING_ROWS) -> Array:
    """Return the indices of a seeded sample whose expected size is at most `max_row_count`.

    A row's probability is proportional to the square root of its zone's recent mean count, since
    busy zones dominate the error. It depends on inputs alone, so the distribution of the label
    given the inputs is unchanged, and the fit needs no sample weights.
    """
    if len(x) <= max_row_count:
        return np.arange(len(x))
    volumes = x["week_mean"] if "week_mean" in x else x.filter(regex=r"^lag_\d+h$").mean(axis=1)
    weights = (volumes + VOLUME_OFFSET) ** 0.5
    weights = weights.fillna(weights.mean()).fillna(1)  # nulls come from keep_null_inputs
    probabilities = weights.to_numpy() * max_row_count / weights.sum()
    return np.flatnonzero(np.random.default_rng(SEED).random(len(x)) < probabilities)
