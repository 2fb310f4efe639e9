"""Point-in-time join: a timestamp gets the inputs of the row whose label hour contains it.

Those inputs depend only on hours that ended at or before the timestamp. They are computed from the
hourly counts by the code that builds the features table, so a request is resolved by index
arithmetic instead of a search.
"""

import numpy as np
import pandas as pd

from taxi_assets.core.columns import GRID, ZONE
from taxi_assets.core.features.feature_set import FeatureSet
from taxi_assets.core.months import HOUR, Array
from taxi_assets.errors import TaxiError
from taxi_assets.model import frames
from taxi_assets.model.snapshot import Snapshot, map_concurrently

EVENT_TIME = "event_timestamp"


def join_as_of(snapshot: Snapshot, requests: pd.DataFrame) -> pd.DataFrame:
    """Return `requests` with a column appended for each input. See `Dataset.as_of`."""
    features = snapshot.load_feature_set()
    names = [feature.name for feature in features.inputs]
    frames.require_columns(requests, [ZONE.name, EVENT_TIME], "requests")
    if conflicts := ", ".join(name for name in names if name in requests.columns):
        raise TaxiError(f"requests has columns that as_of adds: {conflicts}. Rename or drop them.")
    hours = frames.to_local_times(requests[EVENT_TIME], EVENT_TIME).astype("datetime64[h]")
    zone_indices = frames.to_zone_indices(requests[ZONE.name], snapshot.zones, ZONE.name)

    values = np.full((len(names), len(requests)), np.nan, frames.INPUT_DTYPE)
    outputs = dict(zip(names, values, strict=True))
    calendar_features = features.select(lambda feature: feature.is_calendar)
    other_features = features.select(lambda feature: not feature.is_calendar)
    if not np.isnat(hours).all():
        hour_codes, unique_values = pd.factorize(hours.view(np.int64))
        unique_hours = np.asarray(unique_values).view(hours.dtype)
        _fill_calendar_features(outputs, calendar_features, unique_hours, hour_codes)
        row_groups = _group_rows_by_month(snapshot, unique_hours, hour_codes, zone_indices >= 0)
        _fill_other_features(outputs, other_features, snapshot, row_groups, hours, zone_indices)
    return pd.concat([requests, frames.to_frame(values, names, requests.index)], axis=1)


def _fill_calendar_features(
    outputs: dict[str, Array], features: FeatureSet, unique_hours: Array, hour_codes: Array
) -> None:
    """Compute each feature once per unique hour, and write it to `outputs` for every request."""
    is_valid = ~np.isnat(unique_hours)
    for name, matrix in features.compute(unique_hours[is_valid], np.empty(0)).items():
        hourly_values = np.full(len(is_valid), np.nan, frames.INPUT_DTYPE)
        hourly_values[is_valid] = matrix[:, 0]
        hourly_values.take(hour_codes, out=outputs[name], mode="clip")  # "raise" buffers `out`


def _group_rows_by_month(
    snapshot: Snapshot, unique_hours: Array, hour_codes: Array, mask: Array
) -> list[Array]:
    """Return the indices of the requests that `mask` selects, in one group per built month.

    A month also has the `horizon_hours` unbuilt hours after it, whose inputs are already known.
    Other requests and empty groups are omitted.
    """
    built_months = pd.Index(snapshot.list_built_months(GRID))
    own_indices, origin_indices = (
        built_months.get_indexer(pd.Index(hours.astype("datetime64[M]").astype(str)))
        for hours in (unique_hours, unique_hours - snapshot.root.feature_set.horizon * HOUR)
    )
    month_indices = np.where(own_indices >= 0, own_indices, origin_indices).astype(np.int16)
    keys = np.where(mask, month_indices[hour_codes], -1)
    order = keys.argsort(kind="stable")  # NumPy uses radix sort for 16-bit integers
    _, *groups = np.split(order, np.searchsorted(keys[order], np.arange(len(built_months))))
    return [rows for rows in groups if len(rows)]


def _fill_other_features(
    outputs: dict[str, Array],
    features: FeatureSet,
    snapshot: Snapshot,
    row_groups: list[Array],
    hours: Array,
    zone_indices: Array,
) -> None:
    """Compute each feature over the hours that a group spans, and write its rows to `outputs`."""
    zone_count = len(snapshot.zones)
    spans = (np.array([group.min(), group.max()]) for group in map(hours.take, row_groups))
    counts_by_month = snapshot.read_counts(
        month for span in spans for month in features.list_required_months(span)
    )

    def fill_group(rows: Array) -> None:
        request_hours = hours[rows]
        label_hours = np.arange(request_hours.min(), request_hours.max() + HOUR)
        cells = (request_hours - label_hours[0]).astype(np.int64) * zone_count + zone_indices[rows]
        history = features.gather_counts(label_hours, zone_count, counts_by_month.get)
        for name, matrix in features.compute(label_hours, history).items():
            outputs[name][rows] = matrix.take(cells)

    map_concurrently(fill_group, row_groups)
