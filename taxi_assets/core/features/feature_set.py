"""The label and inputs of the features table, and their computation."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from taxi_assets.core import months
from taxi_assets.core.columns import COUNT, PICKUP_HOUR, ZONE, Column
from taxi_assets.core.features import calendar, lags
from taxi_assets.core.features.base import Feature, History
from taxi_assets.core.features.covariates import Covariate, CovariateTable
from taxi_assets.core.features.windows import RollingWindow, create_rolling_feature
from taxi_assets.core.months import HOUR, Array
from taxi_assets.errors import TaxiError

type CountsLoader = Callable[[str], Array | None]  # a month's hours by zones, if available

NEXT_COUNT = Column("next_hour_pickup_count", "int32", "Pickups in this zone in the next hour.")
RESERVED_NAMES = {"event_timestamp"}  # the key of `as_of` requests and of the Feast export


@dataclass(frozen=True)
class FeatureSet:
    """A label and its inputs. `pickup_hour` is `label_offset` hours before the label hour."""

    label: Column
    label_offset: int
    horizon: int  # the smallest lag that an input may read
    inputs: tuple[Feature, ...]
    # Plugin and covariate features also read these. `Root.load_feature_set` provides them.
    zone_ids: Array = field(default_factory=lambda: np.empty(0, np.int32), compare=False)
    covariates: Mapping[str, CovariateTable] = field(default_factory=dict, compare=False)

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns of the features table, in order."""
        return (PICKUP_HOUR, ZONE, self.label, *self.inputs)

    @cached_property
    def max_lag(self) -> int:
        """The largest lag of any input, in hours before the label hour."""
        return max((feature.lags[-1] for feature in self.inputs if feature.lags), default=0)

    def select(self, is_selected: Callable[[Feature], object]) -> FeatureSet:
        """Return a feature set with only the inputs that satisfy `is_selected`."""
        return replace(self, inputs=tuple(filter(is_selected, self.inputs)))

    def list_required_months(self, hours: Array) -> list[str]:
        """Return the months whose counts are needed to compute the label hours `hours`."""
        first_month = months.get_month(hours[0] - self.max_lag * HOUR)
        return months.list_range(first_month, months.get_month(hours[-1]))

    def gather_counts(self, hours: Array, zone_count: int, load_counts: CountsLoader) -> Array:
        """Assemble the `counts` argument of `compute`, with NaN for unavailable months."""
        start = hours[0] - self.max_lag * HOUR
        counts = np.full((self.max_lag + len(hours), zone_count), np.nan, np.float32)
        for month in self.list_required_months(hours):
            if (matrix := load_counts(month)) is not None:
                offset = int((months.get_start_hour(month) - start) / HOUR)
                overlap = matrix[max(-offset, 0) : len(counts) - offset]
                counts[max(offset, 0) :][: len(overlap)] = overlap
        return counts

    def compute(self, hours: Array, counts: Array) -> dict[str, Array]:
        """Compute every input.

        Args:
            hours: Consecutive label hours.
            counts: A matrix of hours by zones that starts `max_lag` hours before `hours`.

        Returns:
            A matrix of label hours by zones for each input name, with NaN where unknown.
            An input that is equal in all zones has a single column.
        """
        cache: dict[object, Array] = {}
        matrices = {}
        for feature in self.inputs:
            history = History(
                hours, feature.lags, counts, self.max_lag, cache, self.zone_ids, self.covariates
            )
            matrices[feature.name] = feature.compute(history).reshape(len(hours), -1)
        return matrices

    def get_labels(self, counts: Array) -> Array:
        """Return the rows of `counts` at the label hours."""
        return counts[self.max_lag :]


def create_feature_set(
    label: str = COUNT.name, horizon: int = 1, features: str = "base"
) -> FeatureSet:
    """Return the feature set for the `label`, `horizon_hours` and `features` settings."""
    label_offset = 1 if label == NEXT_COUNT.name else 0
    shift = partial(calendar.shift_to_pickup_hour, label_offset=label_offset)
    inputs = [*map(shift, calendar.BASE_FEATURES), *lags.create_default_lags(horizon, label_offset)]
    inputs += lags.create_week_mean(horizon, label_offset)
    if features == "extended":
        inputs += map(shift, calendar.EXTENDED_FEATURES)
        inputs += lags.SeasonalFeatures(horizon).create_all()
    return FeatureSet(NEXT_COUNT if label_offset else COUNT, label_offset, horizon, tuple(inputs))


def extend_feature_set(
    base: FeatureSet,
    extra_lags: Iterable[int] = (),
    windows: Iterable[RollingWindow] = (),
    covariates: Iterable[Covariate] = (),
    plugin_features: Iterable[Feature] = (),
) -> FeatureSet:
    """Return `base` followed by a user's features. A lag that `base` already has is skipped.

    Raises:
        TaxiError: If a name is repeated, or a feature reads a lag that the horizon forbids.
    """
    names = {column.name.lower() for column in base.columns}  # SQL engines ignore case
    added = [lags.create_lag(hours, base.label_offset) for hours in sorted(set(extra_lags))]
    added = [feature for feature in added if feature.name not in names]
    added += [create_rolling_feature(window, base.horizon) for window in windows]
    for covariate in covariates:
        added += [_declare_covariate(covariate, name, base.horizon) for name in covariate.columns]
    added += plugin_features
    for feature in added:
        if feature.name.lower() in names | RESERVED_NAMES:
            raise TaxiError(
                f"The column name {feature.name} is already in use. Rename or remove the feature."
            )
        if feature.lags and feature.lags[0] < base.horizon:
            raise TaxiError(
                f"{feature.name} reads the count {feature.lags[0]} h before the label hour, which "
                f"is not yet known with horizon_hours = {base.horizon}. Use a larger lag, or a "
                "smaller horizon_hours."
            )
        names.add(feature.name.lower())
    return replace(base, inputs=(*base.inputs, *added))


def _declare_covariate(covariate: Covariate, column: str, horizon: int) -> Feature:
    table_name, name = covariate.name, covariate.get_feature_name(column)
    min_age = horizon + covariate.delay_hours
    row = {
        "past": f"the latest row at least {min_age} h before the label hour",
        "known_future": "the latest row at or before the label hour",
        "static": "the zone's row",
    }[covariate.kind]
    return Feature(
        name,
        "float32",
        f"{column} of the covariate {covariate.name}, from {row}.",
        lambda history: history.get_covariate(table_name, horizon)[name],
        covariate=covariate.name,
    )


def create_baseline_set(horizon: int) -> FeatureSet:
    """Return a feature set whose inputs are the baseline forecasts at `horizon`."""
    return FeatureSet(COUNT, 0, horizon, tuple(lags.create_baselines(horizon)))
