"""The `Feature` type, and the `History` of counts that a feature reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from taxi_assets.core.columns import Column
from taxi_assets.core.features.covariates import CovariateTable
from taxi_assets.core.months import HOUR, Array


@dataclass(frozen=True)
class History:
    """A view of the counts for consecutive label hours, limited to a feature's declared lags."""

    hours: Array  # the label hour of each row
    lags: Sequence[int]
    _counts: Array  # hours by zones; NaN where unknown
    _start_index: int  # the index of hours[0] in `_counts`
    _cache: dict[object, Array] = field(default_factory=dict)
    zone_ids: Array = field(default_factory=lambda: np.empty(0, np.int32))  # of each column
    _covariates: Mapping[str, CovariateTable] = field(default_factory=dict)

    def get_lag(self, hours: int) -> Array:
        """Return the counts `hours` wall-clock hours before each label hour.

        Args:
            hours: The lag, which must be in `lags`.

        Returns:
            A matrix of label hours by zones, with NaN where the count is unknown.

        Raises:
            ValueError: The feature did not declare the lag.
        """
        if hours not in self.lags:
            raise ValueError(f"Lag {hours} is not declared: the feature's lags are {self.lags}.")
        return self._counts[self._start_index - hours :][: len(self.hours)]

    def get_covariate(self, name: str, horizon: int) -> dict[str, Array]:
        """Return the values of the covariate `name` that are available at `horizon`."""
        return self._covariates[name].get_values(self.hours, self.zone_ids, horizon)

    def extend_back(self, hours: int) -> History:
        """Return a view whose label hours start `hours` hours earlier."""
        extended = np.arange(self.hours[0] - hours * HOUR, self.hours[-1] + HOUR)
        return replace(self, hours=extended, _start_index=self._start_index - hours, _cache={})

    def compute_cached(self, compute: Callable[[History], Array]) -> Array:
        """Return `compute(self)`, cached across the features of one `FeatureSet.compute` call."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]


@dataclass(frozen=True)
class Feature(Column):
    """A model input. `compute` returns label hours by zones, or one value per label hour."""

    compute: Callable[[History], Array]
    lags: Sequence[int] = range(0)  # the hours before the label hour that it may read, ascending
    requires_full_year: bool = False  # misleads a model trained on less than a year
    covariate: str = ""  # the name of the covariate that `compute` reads, if any
    is_plugin: bool = False

    @property
    def is_calendar(self) -> bool:
        """Whether it is a built-in function of the hour alone."""
        return not (self.lags or self.covariate or self.is_plugin)
