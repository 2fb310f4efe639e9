"""Predicts the hours of a split from rolling origins, with a `Forecaster` fitted before it."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import NamedTuple

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.core.columns import GRID, PICKUP_HOUR, ZONE
from taxi_assets.core.forecast.calendar import DAY, WEEK
from taxi_assets.core.forecast.sampling import MIN_LABEL_HOURS
from taxi_assets.core.months import HOUR, Array
from taxi_assets.core.splits import HourRange, get_split_ranges
from taxi_assets.core.zones import Zones
from taxi_assets.errors import TaxiError
from taxi_assets.model.dataset import Dataset
from taxi_assets.model.evaluation.groups import compute_group_keys
from taxi_assets.model.evaluation.metrics import REFERENCE_BASELINE
from taxi_assets.model.fold import Fold
from taxi_assets.model.forecaster import Forecaster


class SplitCounts(NamedTuple):
    """The hours of the scored split, and the counts of its month and the previous one."""

    hour_range: HourRange
    counts_by_month: dict[str, Array]
    zones: Zones


class ForecasterPredictor:
    """Fits each forecaster on the hours before `split`, and forecasts from each day of `split`.

    With a horizon under 24 hours there is an origin every `horizon_hours`, so that every hour of
    the day is scored.
    """

    def __init__(self, data: Dataset, forecasters: Mapping[str, Forecaster], split: str) -> None:
        horizons = sorted({forecaster.horizon_hours for forecaster in forecasters.values()})
        if len(horizons) > 1:
            raise TaxiError(
                f"The forecasters must have equal horizon_hours to be scored on the same rows, got "
                f"{horizons}. Call backtest once for each horizon."
            )
        self.data, self.forecasters, self.split = data, forecasters, split
        self.origin_interval = min(horizons[0], DAY) * HOUR

    def get_skip_reason(self, fold: Fold) -> str | None:
        """Return why `fold` cannot be scored, or None if it can."""
        snapshot, start = fold.snapshot, self._get_range(fold).start
        hour_count = 0
        for month in (month for month in snapshot.list_built_months(GRID) if month <= fold.month):
            unobserved = snapshot.require_table(GRID, month).statistics.unobserved_hours
            hour_count += (np.delete(months.list_hours(month), list(unobserved)) < start).sum()
        if hour_count >= WEEK + MIN_LABEL_HOURS:
            return None
        return (
            f"{hour_count} observed hours precede {self.split} of {fold.month}, and a Forecaster "
            f"requires {WEEK + MIN_LABEL_HOURS}. Build earlier months."
        )

    def read_fold(self, fold: Fold) -> SplitCounts:
        """Read the counts to score one fold."""
        counts = fold.snapshot.read_counts([months.add_months(fold.month, -1), fold.month])
        return SplitCounts(self._get_range(fold), counts, fold.snapshot.zones)

    def predict_fold(self, data: SplitCounts) -> Iterator[pd.DataFrame]:
        """Yield the baseline's predictions, then each forecaster's, of the same rows."""
        start, stop = data.hour_range
        origins = list(np.arange(start, stop, self.origin_interval))
        for index, (name, forecaster) in enumerate(self.forecasters.items()):
            forecasts = copy(forecaster).fit(self.data, start).predict_many(self.data, origins)
            rows = _join_counts(forecasts, data)
            if index == 0:
                yield rows.assign(
                    model=REFERENCE_BASELINE,
                    forecast=rows["reference"],
                    **dict.fromkeys(["lower", "upper", "level"], np.nan),
                )
            yield rows.assign(model=name, level=forecaster.level)

    def _get_range(self, fold: Fold) -> HourRange:
        """Return the split's hours without the gap of the root's horizon, which does not apply."""
        settings, month = fold.snapshot.root.settings, fold.month
        return get_split_ranges(month, month, settings.val_days, settings.test_days, 1)[self.split]


def _join_counts(forecasts: pd.DataFrame, data: SplitCounts) -> pd.DataFrame:
    """Add the actual count, the baseline and the group keys. Drop rows that cannot be scored."""
    (start, stop), counts_by_month, zones = data
    # A lead that passes the end of val would be scored on test.
    forecasts = forecasts[forecasts[PICKUP_HOUR.name] < stop].reset_index(drop=True)
    hours = forecasts[PICKUP_HOUR.name].to_numpy().astype("datetime64[h]")
    zone_ids = forecasts[ZONE.name].to_numpy()
    count_hours = np.concatenate([months.list_hours(month) for month in counts_by_month])
    counts = np.concatenate(list(counts_by_month.values()), dtype=np.float64)
    hour_indices, zone_indices = np.searchsorted(count_hours, hours), zones.get_indices(zone_ids)
    keys = compute_group_keys(hours, zone_ids, zones, counts_by_month, start)
    rows = forecasts.join(keys.drop(columns=ZONE.name)).assign(
        day=hours.astype("datetime64[D]"),
        actual=counts[hour_indices, zone_indices],
        reference=np.where(hour_indices < WEEK, np.nan, counts[hour_indices - WEEK, zone_indices]),
    )
    return rows.dropna(subset=["actual", "reference"]).astype({"actual": np.int32})
