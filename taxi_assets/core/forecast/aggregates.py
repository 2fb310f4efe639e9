"""Elementwise aggregates of arrays that skip NaN, and do not warn when every term is NaN."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from taxi_assets.core.months import Array


def compute_mean(terms: Iterable[Array]) -> Array:
    """Return the elementwise mean of the non-NaN terms, or NaN if there is none."""
    total: Any = np.float32(0)
    count: Any = np.float32(0)
    for term in terms:
        is_known = ~np.isnan(term)
        total, count = total + np.where(is_known, term, 0), count + is_known
    mean: Array = total / np.where(count > 0, count, np.nan)
    return mean


def compute_median(terms: Sequence[Array]) -> Array:
    """Return the elementwise median of the non-NaN terms, or NaN if there is none."""
    ordered = np.sort(np.stack(terms, axis=-1))
    count = np.count_nonzero(~np.isnan(ordered), axis=-1, keepdims=True)
    middle = np.concatenate([(count - 1) // 2, count // 2], axis=-1)
    median: Array = np.take_along_axis(ordered, middle, axis=-1).mean(axis=-1)
    return median
