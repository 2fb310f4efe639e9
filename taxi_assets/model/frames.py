"""Validation of pandas arguments, and conversion between pandas objects and NumPy arrays."""

from typing import Any

import numpy as np
import pandas as pd

from taxi_assets.core.months import TIME_ZONE, Array
from taxi_assets.core.zones import Zones
from taxi_assets.errors import TaxiError

INPUT_DTYPE = np.float32  # represents counts exactly, and nulls as NaN
_UTC_OFFSET_PATTERN = r"[T ]\d.*(?:Z|[+-]\d\d?(?::?\d\d?)?)$"


def to_frame(values: Array, names: list[str], index: pd.Index[Any] | None = None) -> pd.DataFrame:
    """Return a DataFrame view of the features-by-rows matrix `values`, without copying it."""
    return pd.DataFrame(values.T, index=index, columns=names, copy=False)


def to_zone_categorical(zone_indices: Array, zones: Zones) -> pd.CategoricalIndex:
    """Return a categorical over all of `zones`, so a zone has the same code in every frame."""
    return pd.CategoricalIndex(pd.Categorical.from_codes(zone_indices, pd.Index(zones.ids)))


def require_columns(frame: object, names: list[str], argument: str) -> None:
    """Raise unless `frame` is a DataFrame that has each of `names` exactly once."""
    if not isinstance(frame, pd.DataFrame):
        raise TaxiError(f"{argument} must be a pandas DataFrame, got {type(frame).__name__}.")
    if invalid := ", ".join(name for name in names if list(frame.columns).count(name) != 1):
        raise TaxiError(f"{argument} must have exactly one column of each name: {invalid}.")


def to_zone_indices(zone_ids: pd.Series[Any], zones: Zones, argument: str) -> Array:
    """Return each ID's index in `zones`, or -1 if it has none. 7, 7.0 and "7" are equivalent."""
    numbers = pd.to_numeric(zone_ids, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (is_invalid := np.isnan(numbers) & zone_ids.notna().to_numpy()).any():
        raise TaxiError(
            f"{argument} must contain zone IDs, got {zone_ids[is_invalid].iloc[0]!r}. "
            "Use `Dataset.zones` to map zone names to IDs."
        )
    is_candidate = (numbers == np.floor(numbers)) & (np.abs(numbers) <= zones.ids[-1])
    return zones.get_indices(np.where(is_candidate, numbers, 0).astype(np.int64))


def to_local_times(times: pd.Series[Any], argument: str) -> Array:
    """Convert `times` to naive New York time. Naive values are assumed to be local already."""
    if times.dtype.kind == "M":
        index = pd.DatetimeIndex(times)
        return (index.tz_convert(TIME_ZONE).tz_localize(None) if index.tz else index).to_numpy()

    # Strings and objects can mix naive values with values that have different UTC offsets.
    local_times = np.full(len(times), np.datetime64("NaT", "us"))
    text = times.astype("string").str.strip()
    has_offset = text.str.contains(_UTC_OFFSET_PATTERN, na=False).to_numpy(bool)
    for mask, utc in ((has_offset, True), (~has_offset & times.notna().to_numpy(), False)):
        parsed = pd.to_datetime(text[mask], format="ISO8601", utc=utc, errors="coerce")
        if (is_invalid := parsed.isna() | ~text[mask].str.match(r"\d{4}-\d\d-\d\d")).any():
            raise TaxiError(
                f"{argument} must be a datetime or an ISO 8601 string such as 2024-01-31 14:37, "
                f"got {text[mask][is_invalid].iloc[0]!r}. Convert it with pandas.to_datetime."
            )
        local_times[mask] = to_local_times(parsed, argument)
    return local_times
