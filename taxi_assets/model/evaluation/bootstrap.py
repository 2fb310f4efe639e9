"""A confidence interval for the difference between two models' errors on the same rows."""

import numpy as np

from taxi_assets.core.months import Array

CONFIDENCE_LEVEL, RESAMPLE_COUNT, SEED = 0.95, 2000, 0
MIN_DAY_COUNT = 4  # with fewer, over 5% of the resamples repeat one day and have no variance


def compute_interval(differences: Array, row_counts: Array) -> tuple[float, float]:
    """Return a confidence interval for the mean difference per row.

    Errors are correlated across the zones and hours of a day, so whole days are resampled. This is
    the symmetric bootstrap-t interval: a percentile interval is too narrow on a fold's few days.

    Args:
        differences: For each day, the sum of one model's errors minus that of the other's.
        row_counts: The number of rows of each day.

    Returns:
        The lower and upper bounds, or NaN with fewer than `MIN_DAY_COUNT` days.
    """
    if (day_count := len(differences)) < MIN_DAY_COUNT:
        return np.nan, np.nan
    mean, standard_error = _estimate_mean(differences, row_counts)
    if not standard_error:
        return float(mean), float(mean)
    days = np.random.default_rng(SEED).integers(day_count, size=(RESAMPLE_COUNT, day_count))
    means, standard_errors = _estimate_mean(differences[days], row_counts[days])
    statistics = np.full(RESAMPLE_COUNT, np.inf)
    np.divide(abs(means - mean), standard_errors, out=statistics, where=standard_errors > 0)
    margin = standard_error * np.quantile(statistics, CONFIDENCE_LEVEL, method="higher")
    return float(mean - margin), float(mean + margin)


def _estimate_mean(sums: Array, row_counts: Array) -> tuple[Array, Array]:
    """Return the mean per row and its day-clustered standard error. Days are the last axis."""
    total_row_count = row_counts.sum(axis=-1)
    mean = sums.sum(axis=-1) / total_row_count
    residuals = sums - mean[..., None] * row_counts
    return mean, np.linalg.norm(residuals, axis=-1) / total_row_count
