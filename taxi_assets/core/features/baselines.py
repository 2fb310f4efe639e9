"""The baseline forecasts that a model is compared with."""

import numpy as np

from taxi_assets.core.features.feature_set import CountsLoader, FeatureSet, create_baseline_set
from taxi_assets.core.months import HOUR, Array
from taxi_assets.core.zones import Zones


def predict_baselines(
    feature_set: FeatureSet,
    pickup_hours: Array,
    zone_ids: Array,
    zones: Zones,
    load_counts: CountsLoader,
) -> dict[str, Array]:
    """Return each baseline's forecast for rows sorted by hour, with NaN where it is unknown."""
    label_hours = pickup_hours.astype("datetime64[h]") + feature_set.label_offset * HOUR
    hours = np.arange(label_hours[0], label_hours[-1] + HOUR)
    baselines = create_baseline_set(feature_set.horizon)
    cell_indices = (label_hours - hours[0]).astype(int) * len(zones) + zones.get_indices(zone_ids)
    forecasts = baselines.compute(hours, baselines.gather_counts(hours, len(zones), load_counts))
    return {name: matrix.take(cell_indices) for name, matrix in forecasts.items()}
