"""The interfaces between `backtest` and the models that it scores."""

from collections.abc import Iterator
from typing import Any, Protocol

import pandas as pd

from taxi_assets.model.fold import Fold


class Estimator(Protocol):
    """A regressor with scikit-learn's `fit` and `predict` methods."""

    def fit(self, x: pd.DataFrame, y: pd.Series[Any], /) -> object: ...

    def predict(self, x: pd.DataFrame, /) -> Any: ...


class Predictor[Data](Protocol):
    """Produces the predictions of one kind of model on a fold."""

    def get_skip_reason(self, fold: Fold) -> str | None: ...

    def read_fold(self, fold: Fold) -> Data:
        """Read the fold. This is retried after a concurrent build, so it must not fit a model."""

    def predict_fold(self, data: Data) -> Iterator[pd.DataFrame]:
        """Yield one frame per model, with the columns that `metrics.sum_errors` reads."""
