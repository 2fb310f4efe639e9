"""The selection of training rows, and of the rows held out to calibrate intervals."""

import numpy as np

from taxi_assets.core.forecast.calendar import DAY, WEEK
from taxi_assets.core.forecast.rows import CountHistory, Rows
from taxi_assets.core.months import Array
from taxi_assets.errors import TaxiError

MAX_TRAINING_ROWS = 300_000
MIN_LABEL_HOURS = 2 * DAY


def sample_rows(history: CountHistory, horizon_hours: int) -> Rows:
    """Sample cells systematically, favoring high baselines, and give each a random lead.

    The sampling rate replaces loss weights: an error in the ratio costs more in a busy cell.
    """
    hours, zones = history.first_hour + np.arange(len(history.counts)), history.columns[:-1]
    baselines = history.get_baseline(hours[:, None], zones)
    is_usable = ~np.isnan(baselines + history.counts[:, :-1])
    if (hour_count := is_usable.any(axis=1).sum()) < MIN_LABEL_HOURS:
        raise TaxiError(
            f"A forecaster requires at least 9 days of counts: {MIN_LABEL_HOURS} observed hours "
            f"after a week of history, got {hour_count}. Build more months, or fit to a later hour."
        )
    cumulative = np.cumsum(np.where(is_usable, (baselines + 0.02) ** 0.7, 0), dtype=np.float64)
    row_count = min(MAX_TRAINING_ROWS, 2 * int(is_usable.sum()))
    generator = np.random.default_rng(0)
    positions = (np.arange(row_count) + generator.random(row_count)) / row_count * cumulative[-1]
    hour_index, zone_index = np.divmod(np.searchsorted(cumulative, positions), len(zones))
    # Half of the rows have a lead within one day, where the inputs change fastest with the lead.
    max_leads = generator.choice([min(DAY, horizon_hours), horizon_hours], row_count)
    return Rows(history, hours[hour_index], generator.integers(1, max_leads + 1), zone_index)


def select_holdout(hours: Array) -> Array:
    """Select every fourth block of label hours, from the last. A block is at most one week."""
    unique_hours, rank = np.unique(hours, return_inverse=True)
    block_hours = min(WEEK, len(unique_hours) // 4)
    is_held_out: Array = (len(unique_hours) - 1 - rank) // block_hours % 4 == 0
    return is_held_out
