"""Rolling-origin evaluation of models against the baselines."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import pandas as pd

from taxi_assets.core.columns import PICKUP_HOUR, ZONE
from taxi_assets.core.features.feature_set import create_baseline_set
from taxi_assets.core.splits import TEST, VAL
from taxi_assets.errors import TaxiError
from taxi_assets.model.dataset import Dataset
from taxi_assets.model.evaluation.default_model import lightgbm_model
from taxi_assets.model.evaluation.estimators import (
    EstimatorPredictor,
    create_candidates,
    parse_feature_sets,
)
from taxi_assets.model.evaluation.folds import select_folds
from taxi_assets.model.evaluation.forecasters import ForecasterPredictor
from taxi_assets.model.evaluation.groups import LEAD, parse_groups
from taxi_assets.model.evaluation.metrics import compute_metrics, sum_errors
from taxi_assets.model.evaluation.protocol import Estimator, Predictor
from taxi_assets.model.fold import Fold
from taxi_assets.model.forecaster import Forecaster
from taxi_assets.model.snapshot import Snapshot, read_snapshot
from taxi_assets.model.warnings import collect_warnings
from taxi_assets.store.root import Root

__all__ = ["backtest", "lightgbm_model"]

type Group = Literal["zone", "hour", "volume", "lead"]

NO_SCORED_ROWS = "has no row with both a label and every baseline forecast"
PREDICTION_COLUMNS = [
    *("month", "split", "model", "origin", PICKUP_HOUR.name, LEAD, ZONE.name),
    *("actual", "forecast", "lower", "upper"),
]


def backtest(
    data: Dataset | str | os.PathLike[str] | None = None,
    estimator: Estimator | Forecaster | Mapping[str, Estimator | Forecaster] | None = None,
    *,
    test: bool = False,
    by: Group | Sequence[Group] | None = None,
    folds: Sequence[str] | None = None,
    feature_sets: Mapping[str, Sequence[str]] | None = None,
    return_predictions: bool = False,
    progress: Callable[[int, int], None] = lambda completed, total: None,
) -> Any:
    """Score the baselines and any estimators on each fold.

    All models are scored on the same rows: those for which every baseline has a forecast. A fold
    in which a required split is empty is skipped with a warning.

    Args:
        data: A `Dataset` or the location of a root. The default is that of `Dataset`.
        estimator: An unfitted estimator or `Forecaster`, or a mapping from names to models of one
            of these kinds. Each fold fits its own copy. By default only the baselines are scored.
            A `Forecaster` forecasts from each midnight of the scored split.
        test: If true, fit on train and val and score on test. Otherwise fit on train and score
            on val.
        by: Group the metrics by zone, by the label's hour of day, by the zone's volume, by a
            `Forecaster`'s lead, or by a list of these. The default for a `Forecaster` is lead and
            volume; `[]` pools all rows.
        folds: The months to score, as `YYYY-MM`. Defaults to all.
        feature_sets: Lists of input columns by name. Each estimator, by default
            `lightgbm_model()`, is fitted on each list and compared with its fit on the first.
        return_predictions: If true, also return every scored prediction.
        progress: A callback that receives the numbers of completed and total folds.

    Returns:
        The metrics, or with `return_predictions` a tuple of the metrics and the predictions.

        The metrics have one row per fold, model and group, followed by rows with `month` set to
        "overall" that pool all folds. The columns are `month`, `split`, `model`, the group columns,
        `mae`, `rmse`, `wape`, `ratio_to_lag_168h` and `rows`. Two or more feature sets add
        `compared_to`, `mae_difference`, and the bounds of its 95% confidence interval,
        `mae_difference_lower` and `mae_difference_upper`. A `Forecaster` adds `pinball_loss`,
        `coverage` and `bias`.

    Raises:
        TaxiError: If an argument is invalid, a fold is missing, stale or corrupt, every fold is
            skipped, or an estimator does not predict one finite number per row.
    """
    data = data if isinstance(data, Dataset) else Dataset(data)
    split, models = TEST if test else VAL, _validate_models(estimator)
    has_forecaster = any(isinstance(model, Forecaster) for model in models.values())
    group_columns = parse_groups(by, has_leads=has_forecaster)
    predictor: Predictor[Any]
    comparisons: dict[str, str] = {}
    if has_forecaster:
        predictor = _create_forecaster_predictor(data, models, feature_sets, split)
    else:
        predictor, comparisons = _create_estimator_predictor(data, models, feature_sets, split)

    error_sums, predictions = [], []
    with collect_warnings() as messages:
        for month, rows in _predict_folds(data.location, predictor, folds, progress):
            if rows.empty:
                messages.append(f"Skipping a fold: {split} of {month} {NO_SCORED_ROWS}.")
                continue
            rows = rows.assign(month=month, split=split)
            error_sums.append(sum_errors(rows, group_columns))
            if return_predictions:
                predictions.append(rows.filter(PREDICTION_COLUMNS))
    if not error_sums:
        raise TaxiError(f"There is no fold to score. Each fold's {split} {NO_SCORED_ROWS}.")
    metrics = compute_metrics(pd.concat(error_sums), group_columns, comparisons)
    metrics.insert(1, "split", split)
    return (metrics, pd.concat(predictions, ignore_index=True)) if return_predictions else metrics


def _predict_folds(
    location: str,
    predictor: Predictor[Any],
    requested_months: Sequence[str] | None,
    progress: Callable[[int, int], None],
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the month and the predictions of each fold and model.

    The folds share a snapshot, since reading every manifest for each fold would be quadratic.
    """

    def read_fold(snapshot: Snapshot, month: str) -> tuple[Snapshot, object]:
        return snapshot, predictor.read_fold(Fold(snapshot, month))

    snapshot, fold_months = read_snapshot(
        location, lambda s: (s, select_folds(s, requested_months, predictor.get_skip_reason))
    )
    for index, month in enumerate(fold_months):
        progress(index, len(fold_months))
        snapshot, fold_data = read_snapshot(location, partial(read_fold, month=month), snapshot)
        yield from ((month, rows) for rows in predictor.predict_fold(fold_data))
        del fold_data  # frees the training rows before the next fold is read
    progress(len(fold_months), len(fold_months))


def _validate_models(estimator: object) -> Mapping[str, Any]:
    """Return the models by name. A single model is named after its class."""
    if estimator is None:
        return {}
    models = estimator if isinstance(estimator, Mapping) else {type(estimator).__name__: estimator}
    for model in models.values():
        if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
            raise TaxiError(f"estimator must be an instance with fit and predict, got {model!r}.")
    return models


def _create_estimator_predictor(
    data: Dataset, estimators: Mapping[str, Estimator], feature_sets: object, split: str
) -> tuple[EstimatorPredictor, dict[str, str]]:
    """Return the predictor, and for each compared model the name of the model to compare with."""
    columns_by_set = {}
    if feature_sets is not None:
        inputs = Root(data.location).feature_set.inputs
        columns_by_set = parse_feature_sets(feature_sets, [ZONE.name, *(f.name for f in inputs)])
        estimators = estimators or {"lightgbm": lightgbm_model()}
    candidates, comparisons = create_candidates(estimators, columns_by_set)
    _reject_baseline_names(candidates)
    return EstimatorPredictor(candidates, split), comparisons


def _create_forecaster_predictor(
    data: Dataset, models: Mapping[str, Any], feature_sets: object, split: str
) -> ForecasterPredictor:
    if feature_sets is not None:
        raise TaxiError("A Forecaster computes its own inputs. Remove feature_sets.")
    if not all(isinstance(model, Forecaster) for model in models.values()):
        raise TaxiError(
            "A Forecaster and an estimator predict different rows. Call backtest once for each."
        )
    _reject_baseline_names(models)
    return ForecasterPredictor(data, models, split)


def _reject_baseline_names(names: Iterable[str]) -> None:
    for baseline in create_baseline_set(1).inputs:
        if baseline.name in names:
            raise TaxiError(
                f"{baseline.name} is the name of a baseline. Rename the estimator or feature set."
            )
