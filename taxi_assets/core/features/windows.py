"""Rolling window features, which aggregate a zone's latest known counts."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from taxi_assets.core.features.base import Feature, History
from taxi_assets.core.features.covariates import MAX_LAG_HOURS
from taxi_assets.core.months import Array


class RollingWindow(Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of the `rolling_windows` setting."""

    hours: Annotated[int, Meta(ge=2, le=MAX_LAG_HOURS)]
    aggregate: Literal["mean", "min", "max", "std"] = "mean"


def create_rolling_feature(window: RollingWindow, horizon: int) -> Feature:
    """Return the aggregate of the label hours [t - horizon - hours + 1, t - horizon].

    It is null if any count in the window is unknown.
    """
    noun, compute = _AGGREGATES[window.aggregate]
    return Feature(
        f"rolling_{window.aggregate}_{window.hours}h",
        "float32",
        f"{noun} of the zone's counts {horizon} to {horizon + window.hours - 1} h before the "
        "label hour; null if any is unknown.",
        compute,
        range(horizon, horizon + window.hours),
    )


def _iter_counts(history: History) -> Iterator[Array]:
    """Yield each lag as float64, in which sums of counts and of their squares are exact."""
    return (history.get_lag(hours).astype(np.float64) for hours in history.lags)


def _compute_mean(history: History) -> Array:
    return reduce(np.add, _iter_counts(history)) / len(history.lags)


def _compute_std(history: History) -> Array:
    size, total = len(history.lags), reduce(np.add, _iter_counts(history))
    squares = reduce(np.add, map(np.square, _iter_counts(history)))
    deviation: Array = np.sqrt((size * squares - total**2) / (size * (size - 1)))
    return deviation


_AGGREGATES: dict[str, tuple[str, Callable[[History], Array]]] = {
    "mean": ("Mean", _compute_mean),
    "min": ("Minimum", lambda history: reduce(np.minimum, _iter_counts(history))),
    "max": ("Maximum", lambda history: reduce(np.maximum, _iter_counts(history))),
    "std": ("Sample standard deviation", _compute_std),
}
