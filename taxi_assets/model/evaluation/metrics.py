"""Error metrics. They are computed from daily sums which, unlike means, pool across folds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from taxi_assets.model.evaluation.bootstrap import compute_interval

OVERALL_MONTH, REFERENCE_BASELINE = "overall", "lag_168h"
DIFFERENCE_COLUMNS = ["mae_difference", "mae_difference_lower", "mae_difference_upper"]


def sum_errors(predictions: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    """Return the error sums of one model's predictions, by group and day.

    Args:
        predictions: Rows with `month`, `model`, `day`, `actual`, `forecast`, `reference` (the
            forecast of `REFERENCE_BASELINE`), and for intervals `lower`, `upper` and `level`.
        group_columns: Further columns of `predictions` to group by.
    """
    actual = predictions["actual"].astype(np.float64)
    error = predictions["forecast"] - actual
    terms = {"rows": 1, "actual": actual, "absolute": error.abs(), "squared": error**2}
    terms["reference"] = (predictions["reference"] - actual).abs()
    if "level" in predictions:  # a baseline has none, so its interval metrics are null
        lower, upper, level = (predictions[name] for name in ("lower", "upper", "level"))
        tail = (1 - level / 100) / 2
        quantile_errors: list[tuple[Any, Any]] = [
            (tail, lower - actual),
            (0.5, error),
            (1 - tail, upper - actual),
        ]
        terms["pinball"] = sum(np.maximum(-q * e, (1 - q) * e) for q, e in quantile_errors) / 3
        terms["covered"] = actual.between(lower, upper).astype(np.float64).where(level.notna())
        terms["signed"] = error
    keys = [predictions[name] for name in ("month", "model", *group_columns, "day")]
    return pd.DataFrame(terms).groupby(keys, observed=True).sum(min_count=1).reset_index()


def compute_metrics(
    error_sums: pd.DataFrame, group_columns: list[str], comparisons: Mapping[str, str]
) -> pd.DataFrame:
    """Convert error sums to metrics, for each fold and for all folds pooled.

    Args:
        error_sums: The concatenated results of `sum_errors`.
        group_columns: The columns by which they were grouped.
        comparisons: Maps each model to the model that it is compared with, if any.
    """
    keys = ["month", "model", *group_columns]
    daily_sums = pd.concat([error_sums, error_sums.assign(month=OVERALL_MONTH)], ignore_index=True)
    sums = daily_sums.drop(columns="day").groupby(keys, sort=False, observed=True).sum(min_count=1)
    metrics = {
        "mae": sums["absolute"] / sums["rows"],
        "rmse": (sums["squared"] / sums["rows"]) ** 0.5,
        "wape": sums["absolute"] / sums["actual"].replace(0, np.nan),
        f"ratio_to_{REFERENCE_BASELINE}": sums["absolute"] / sums["reference"].replace(0, np.nan),
        "rows": sums["rows"],
    }
    if "pinball" in sums:
        metrics["pinball_loss"] = sums["pinball"] / sums["rows"]
        metrics["coverage"] = sums["covered"] / sums["rows"]
        metrics["bias"] = sums["signed"] / sums["rows"]
    result = pd.DataFrame(metrics).reset_index()
    if comparisons:
        differences = _compute_differences(daily_sums, keys, comparisons)
        return result.merge(differences, how="left", on=keys)
    return result


def _compute_differences(
    daily_sums: pd.DataFrame, keys: list[str], comparisons: Mapping[str, str]
) -> pd.DataFrame:
    """Return the difference in MAE of each comparison, with its confidence interval."""
    pairs = daily_sums.assign(compared_to=daily_sums["model"].map(comparisons)).merge(
        daily_sums.rename(columns={"model": "compared_to"}),
        on=[*(key for key in keys if key != "model"), "day", "compared_to"],
        suffixes=("", "_other"),
    )
    records, index_columns = [], [*keys, "compared_to"]
    for key, days in pairs.groupby(index_columns, observed=True):
        differences = (days["absolute"] - days["absolute_other"]).to_numpy()
        row_counts = days["rows"].to_numpy()
        interval = compute_interval(differences, row_counts)
        records.append((*key, differences.sum() / row_counts.sum(), *interval))
    frame = pd.DataFrame(records, columns=[*index_columns, *DIFFERENCE_COLUMNS])
    return frame.astype(daily_sums.dtypes[keys].to_dict())
