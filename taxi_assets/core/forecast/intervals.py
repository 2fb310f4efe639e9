"""Prediction intervals from the quantiles of scaled out-of-sample errors."""

from typing import NamedTuple

import numpy as np

from taxi_assets.core.months import Array

type QuantileTable = list[list[list[float]]]  # lead bins by volume bins by (lower, upper)

MIN_BIN_ROWS = 200
LEAD_BIN_EDGES = (3, 7, 25, 73)
VOLUME_BIN_EDGES = (0.5, 2, 5, 15, 50, 150)


class Forecast(NamedTuple):
    """Matrices of leads by zones, with `0 <= lower <= median <= upper`."""

    median: Array
    lower: Array
    upper: Array


def get_noise_scale(median: Array) -> Array:
    """Return the standard deviation of Poisson noise combined with a 10% error in `median`."""
    noise_scale: Array = np.sqrt(median + 1 + (0.1 * median) ** 2)
    return noise_scale


def find_bins(leads: Array, median: Array) -> tuple[Array, Array]:
    """Return the lead bin and the volume bin of each forecast."""
    return np.digitize(leads, LEAD_BIN_EDGES), np.digitize(median, VOLUME_BIN_EDGES)


def compute_quantiles(residuals: Array, leads: Array, median: Array, level: float) -> QuantileTable:
    """Return each bin's residual quantiles. A small bin pools leads, then adjacent volumes."""
    lead_bins, volume_bins = find_bins(leads, median)
    tail = (1 - level / 100) / 2
    table = np.empty((len(LEAD_BIN_EDGES) + 1, len(VOLUME_BIN_EDGES) + 1, 2))
    for lead_bin, volume_bin in np.ndindex(table.shape[:2]):
        distance = abs(volume_bins - volume_bin)
        selected = (distance == 0) & (lead_bins == lead_bin)
        for max_distance in range(table.shape[1]):
            if selected.sum() < MIN_BIN_ROWS:
                selected = distance <= max_distance
        table[lead_bin, volume_bin] = np.quantile(residuals[selected], [tail, 1 - tail])
    quantiles: QuantileTable = table.tolist()
    return quantiles


def add_intervals(median: Array, leads: Array, spread: Array, table: QuantileTable) -> Forecast:
    """Return `median` with its bounds. Counts are integers, so a value below 0.5 becomes 0.

    `spread` is the predicted absolute error, in units of `get_noise_scale`.
    """
    quantiles = np.array(table)[find_bins(leads, median)]
    lower, upper = median + np.moveaxis(quantiles, -1, 0) * spread * get_noise_scale(median)
    bounds = median, np.minimum(lower, median), np.maximum(upper, median)
    return Forecast(*(np.where(x < 0.5, 0, x).astype(np.float32) for x in bounds))
