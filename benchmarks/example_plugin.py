"""The plugin that operations.py builds with: one feature and one cleaning rule."""

import numpy as np

from taxi_assets import cleaning_rule, feature


@feature(lags=range(1, 4))
def max_3h(history):
    """Maximum of the zone's last three counts."""
    return np.maximum.reduce([history.get_lag(hours) for hours in (1, 2, 3)])


@cleaning_rule(columns=["tolls_amount"])
def has_toll(trips):
    """The trip paid a toll."""
    return trips["tolls_amount"] > 0
