"""The forecast inputs declared as `Feature`s, so that the leakage check applies to them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from taxi_assets.core.columns import COUNT
from taxi_assets.core.features.base import Feature, History
from taxi_assets.core.features.covariates import Covariate, CovariateTable
from taxi_assets.core.features.feature_set import FeatureSet
from taxi_assets.core.forecast.calendar import to_epoch_hour
from taxi_assets.core.forecast.inputs import INPUTS, gather_covariate
from taxi_assets.core.forecast.rows import HISTORY_HOURS, CountHistory, Rows
from taxi_assets.core.months import Array


def create_forecast_feature_set(
    lead: int, zone_ids: Array, covariates: Mapping[str, CovariateTable]
) -> FeatureSet:
    """Return the columns of `compute_inputs` at one `lead`, which is the set's horizon."""
    lags = range(lead, HISTORY_HOURS + 1)

    def create_rows(history: History) -> Any:  # Rows; `compute_cached` is typed for arrays
        counts = history.extend_back(HISTORY_HOURS - lead).get_lag(lead)
        count_history = CountHistory(counts, to_epoch_hour(history.hours[0]) - HISTORY_HOURS)
        hours = history.hours.astype(np.int64)[:, None]
        return Rows(count_history, hours, np.full_like(hours, lead), np.arange(len(zone_ids)))

    def get_rows(history: History) -> Rows:
        return cast(Rows, history.compute_cached(create_rows))

    def compute_input(name: str, history: History) -> Array:
        values = INPUTS[name](get_rows(history))
        return np.broadcast_to(values, (len(history.hours), len(zone_ids))).astype(np.float32)

    def compute_covariate(covariate: Covariate, name: str, history: History) -> Array:
        def read(hours: Array) -> dict[str, Array]:
            return replace(history, hours=hours).get_covariate(covariate.name, 1)

        return gather_covariate(get_rows(history), covariate, read)[name]

    description = f"A forecast input at a lead of {lead} h."
    features = [
        Feature(name, "float32", description, partial(compute_input, name), lags) for name in INPUTS
    ]
    for key, table in covariates.items():
        for name in table.columns:
            compute = partial(compute_covariate, table.covariate, name)
            features.append(Feature(name, "float32", description, compute, lags, covariate=key))
    return FeatureSet(COUNT, 0, lead, tuple(features), zone_ids, covariates)
