"""The groups into which `by` divides the scored rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.core.columns import ZONE
from taxi_assets.core.features.calendar import get_hour_of_day
from taxi_assets.core.months import Array
from taxi_assets.core.zones import Zones
from taxi_assets.errors import TaxiError

HOUR_OF_DAY, LEAD, VOLUME = "hour_of_day", "lead_hours", "zone_volume"
# The result column for each value of `by`.
GROUP_COLUMNS = {"zone": ZONE.name, "hour": HOUR_OF_DAY, "volume": VOLUME, "lead": LEAD}

VOLUME_WINDOW_HOURS = 4 * 168
VOLUME_BOUNDS = (0.5, 5, 20, 100)  # mean pickups per hour
VOLUME_LABELS = ["under 0.5", "0.5 to 5", "5 to 20", "20 to 100", "100 or more", "unknown"]


def parse_groups(by: str | Sequence[str] | None, has_leads: bool) -> list[str]:
    """Return the result columns for `by`. With `has_leads`, the default is lead and volume."""
    if by is None:
        return [LEAD, VOLUME] if has_leads else []
    names = list(by) if isinstance(by, list | tuple) else [str(by)]
    if not all(isinstance(name, str) and name in GROUP_COLUMNS for name in names):
        raise TaxiError(
            f'by must be "zone" or "hour", "volume", "lead" or a list of them, got {by!r}.'
        )
    if "lead" in names and not has_leads:
        raise TaxiError('by="lead" requires a Forecaster: an estimator predicts a single lead.')
    return list(dict.fromkeys(GROUP_COLUMNS[name] for name in names))


def compute_group_keys(
    label_hours: Array,
    zone_ids: Array,
    zones: Zones,
    counts_by_month: Mapping[str, Array],
    split_start: np.datetime64,
) -> pd.DataFrame:
    """Return each row's zone, hour of day and zone volume.

    Volume is measured before `split_start`: grouping by the scored labels would distort the bias
    and the coverage of each group.
    """
    hours = np.concatenate([months.list_hours(month) for month in counts_by_month])
    is_in_window = (hours < split_start) & (
        hours >= split_start - VOLUME_WINDOW_HOURS * months.HOUR
    )
    counts = np.concatenate(list(counts_by_month.values()))[is_in_window]
    volumes = pd.DataFrame(counts).mean().to_numpy()
    codes = np.where(np.isnan(volumes), len(VOLUME_LABELS) - 1, np.digitize(volumes, VOLUME_BOUNDS))
    row_volumes = pd.Categorical.from_codes(
        codes[zones.get_indices(zone_ids)], pd.Index(VOLUME_LABELS), ordered=True
    )
    return pd.DataFrame(
        {ZONE.name: zone_ids, HOUR_OF_DAY: get_hour_of_day(label_hours), VOLUME: row_volumes}
    )
