"""Predicts the rows of a split with the baselines, and with estimators fitted on the fold."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.core.columns import PICKUP_HOUR, ZONE
from taxi_assets.core.features.baselines import predict_baselines
from taxi_assets.core.months import HOUR, Array
from taxi_assets.core.splits import SPLIT_NAMES
from taxi_assets.errors import TaxiError
from taxi_assets.model.evaluation.default_model import MAX_TRAINING_MONTHS, SampledEstimator
from taxi_assets.model.evaluation.groups import compute_group_keys
from taxi_assets.model.evaluation.metrics import REFERENCE_BASELINE
from taxi_assets.model.evaluation.protocol import Estimator
from taxi_assets.model.fold import Fold


class Candidate(NamedTuple):
    """An estimator and its input columns, which default to the fold's `feature_names`."""

    estimator: Estimator
    columns: list[str] | None = None


class FoldData(NamedTuple):
    """The rows of the scored split, and the training data if there is a model to fit."""

    rows: pd.DataFrame
    x: pd.DataFrame
    baselines: dict[str, Array]
    training_xy: tuple[pd.DataFrame, pd.Series[Any]] | None


def parse_feature_sets(feature_sets: object, input_names: list[str]) -> dict[str, list[str]]:
    """Return the columns of each feature set. Each must be one of `input_names`."""
    if not isinstance(feature_sets, Mapping) or not feature_sets:
        raise TaxiError(
            f"feature_sets must be a dict from names to lists of columns, got {feature_sets!r}."
        )
    parsed = {}
    for name, columns in feature_sets.items():
        is_list = isinstance(columns, Iterable) and not isinstance(columns, str)
        if not is_list or not (names := list(columns)):
            raise TaxiError(f"Feature set {name} must be a list of columns, got {columns!r}.")
        if unknown := [str(column) for column in names if column not in input_names]:
            raise TaxiError(
                f"Feature set {name} lists {', '.join(unknown)}, which the root's inputs do not "
                f"include. Choose from {', '.join(input_names)}."
            )
        parsed[str(name)] = list(dict.fromkeys(names))
    return parsed


def create_candidates(
    estimators: Mapping[str, Estimator], feature_sets: Mapping[str, list[str]]
) -> tuple[dict[str, Candidate], dict[str, str]]:
    """Pair each estimator with each feature set.

    Returns:
        The candidates by name, and a mapping from each name to the name of the same estimator on
        the first feature set.
    """
    if not feature_sets:
        return {name: Candidate(estimator) for name, estimator in estimators.items()}, {}
    candidates: dict[str, Candidate] = {}
    comparisons: dict[str, str] = {}
    for estimator_name, estimator in estimators.items():
        prefix = f"{estimator_name}/" if len(estimators) > 1 else ""
        first, *others = (prefix + name for name in feature_sets)
        candidates |= {prefix + n: Candidate(estimator, c) for n, c in feature_sets.items()}
        comparisons |= dict.fromkeys(others, first)
    return candidates, comparisons


class EstimatorPredictor:
    """Fits each candidate on the splits before `split`, and predicts the rows of `split`."""

    def __init__(self, candidates: Mapping[str, Candidate], split: str) -> None:
        self.candidates, self.split = candidates, split
        self.fit_splits: Sequence[str] = SPLIT_NAMES[
            : SPLIT_NAMES.index(split) if candidates else 0
        ]

    def get_skip_reason(self, fold: Fold) -> str | None:
        """Return why `fold` cannot be scored, or None if it can."""
        empty_splits = filter(fold.is_empty, [*self.fit_splits, self.split])
        return next(map(fold.format_empty_error, empty_splits), None)

    def read_fold(self, fold: Fold) -> FoldData:
        """Read the data to score one fold, and compute its baseline forecasts."""
        snapshot, candidates = fold.snapshot, self.candidates.values()
        feature_set, zones = snapshot.root.feature_set, snapshot.zones
        names = [name for _, columns in candidates for name in columns or fold.feature_names]
        names = list(dict.fromkeys(names))
        x, y = fold.read_xy([self.split], names)
        keys = fold.read_table([self.split], [PICKUP_HOUR.name, ZONE.name])
        hours, zone_ids = (column.to_numpy() for column in keys.columns)
        label_hours = hours.astype("datetime64[h]") + feature_set.label_offset * HOUR
        counts = snapshot.read_counts([months.add_months(fold.month, -1), fold.month])
        baselines = predict_baselines(feature_set, hours, zone_ids, zones, counts.get)
        split_start = fold.get_range(self.split).start
        rows = compute_group_keys(label_hours, zone_ids, zones, counts, split_start).assign(
            pickup_hour=hours,
            day=label_hours.astype("datetime64[D]"),
            actual=y,
            reference=baselines[REFERENCE_BASELINE],
        )
        if not candidates:
            return FoldData(rows, x, baselines, None)
        is_sampled = all(isinstance(estimator, SampledEstimator) for estimator, _ in candidates)
        max_months = MAX_TRAINING_MONTHS if is_sampled else None
        training_xy = fold.read_xy(self.fit_splits, names, max_train_months=max_months)
        return FoldData(rows, x, baselines, training_xy)

    def predict_fold(self, data: FoldData) -> Iterator[pd.DataFrame]:
        """Yield each model's predictions of the same rows: those where no baseline is null."""
        is_scored = ~np.isnan(np.stack([*data.baselines.values()])).any(axis=0)
        forecasts = {name: _fit_and_predict(name, c, data) for name, c in self.candidates.items()}
        for name, forecast in (data.baselines | forecasts).items():
            yield data.rows.assign(model=name, forecast=forecast.astype(np.float64))[is_scored]


def _fit_and_predict(name: str, candidate: Candidate, data: FoldData) -> Array:
    """Fit a copy of the estimator, so that no state leaks between folds, and predict."""
    assert data.training_xy
    model, (x, y) = deepcopy(candidate.estimator), data.training_xy

    def select_columns(frame: pd.DataFrame) -> pd.DataFrame:
        return frame[candidate.columns] if candidate.columns else frame.copy(deep=False)

    model.fit(select_columns(x), y.copy(deep=False))
    forecast = np.asarray(model.predict(select_columns(data.x)), np.float64).ravel()
    if len(forecast) != len(data.x) or not np.isfinite(forecast).all():
        raise TaxiError(f"Estimator {name} must predict one finite number for each row.")
    return forecast
