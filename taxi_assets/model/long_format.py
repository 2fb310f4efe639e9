"""The hourly counts with one row per zone and hour, as forecasting libraries take them."""

import numpy as np
import pandas as pd

from taxi_assets.core.forecast.calendar import WEEK
from taxi_assets.model.counts import read_count_frame
from taxi_assets.model.snapshot import Snapshot


def read_long_frame(
    snapshot: Snapshot, first: str | None, last: str | None, fill_unknown: bool
) -> pd.DataFrame:
    """Return the counts of the months `first` to `last`. See `Dataset.to_long_format`."""
    counts = read_count_frame(snapshot, first, last)
    snapshot.checked_months.update(map(str, np.unique(counts.index.to_numpy("datetime64[M]"))))
    # Rows are never dropped inside a series: these libraries compute lags by position.
    if fill_unknown:
        counts = counts.groupby(np.arange(len(counts)) % WEEK).ffill().ffill().dropna()
    elif unknown_hour_count := counts.isna().any(axis=1).sum():
        snapshot.warnings.append(
            f"y is NaN in {unknown_hour_count:,} of {len(counts):,} hours, because of clock "
            "changes, outages or unbuilt months. For a library that rejects nulls, such as "
            "mlforecast, pass fill_unknown=True."
        )
    columns = {
        "unique_id": counts.columns.to_numpy().repeat(len(counts)),
        "ds": np.tile(counts.index.to_numpy(), len(counts.columns)),
        "y": counts.to_numpy().flatten("F"),
    }
    return pd.DataFrame(columns, copy=False)
