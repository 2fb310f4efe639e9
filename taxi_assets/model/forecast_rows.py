"""The rows of `Forecaster.predict`, and the validation of its root and origins."""

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.core.columns import PICKUP_HOUR, ZONE
from taxi_assets.core.features.covariates import CovariateTable
from taxi_assets.core.forecast.calendar import to_epoch_hour
from taxi_assets.core.forecast.inputs import INPUTS, compute_inputs
from taxi_assets.core.forecast.intervals import Forecast
from taxi_assets.core.forecast.rows import HISTORY_HOURS, Rows
from taxi_assets.core.months import HOUR, Array
from taxi_assets.errors import TaxiError
from taxi_assets.model.boosters import Boosters
from taxi_assets.model.counts import parse_recent_counts
from taxi_assets.model.forecast_file import FitMetadata, FittedCovariate
from taxi_assets.model.forecast_history import get_known_range, read_known_counts, resolve_origins
from taxi_assets.model.snapshot import Snapshot


def compute_forecasts(
    snapshot: Snapshot,
    metadata: FitMetadata,
    boosters: Boosters,
    origins: Array | None,
    recent_counts: pd.DataFrame | None,
) -> pd.DataFrame:
    """Forecast from each of `origins`, by default from the end of the known counts."""
    _validate_root(snapshot, metadata)
    snapshot.warnings += snapshot.root.list_extension_warnings()
    tables = [snapshot.root.covariates[name].table for name in metadata.covariates]
    recent = None if recent_counts is None else parse_recent_counts(recent_counts, snapshot.zones)
    origins = resolve_origins(snapshot, origins, recent)
    if origins.min() < np.datetime64(metadata.end):
        snapshot.warnings.append(
            f"The origin {months.format_hour(origins.min())} precedes the end of the fit, "
            f"{metadata.end:%Y-%m-%d %H:%M}, so errors measured on this forecast are too low. "
            "Fit with `end` at or before the origin."
        )

    start = max(get_known_range(snapshot, recent)[0], origins.min() - HISTORY_HOURS * HOUR)
    known = read_known_counts(snapshot, start, origins.max(), recent)
    leads, zone_ids = np.arange(1, metadata.horizon_hours + 1)[:, None], snapshot.zones.ids
    results = []
    for origin in origins:
        hours = to_epoch_hour(origin) + leads - 1
        rows = Rows(known.get_history(origin), hours, leads, np.arange(len(zone_ids)))
        inputs = compute_inputs(rows, zone_ids, tables)
        snapshot.warnings += known.list_gap_warnings(origin)
        snapshot.warnings += _list_covariate_warnings(tables, inputs, origin)
        if np.isnan(rows.get_baseline()).any():
            snapshot.warnings.append(
                f"Some hours from {months.format_hour(origin)} on have no count in the preceding "
                "weeks. Their forecast is the zone's median at that hour of the day, and their "
                "intervals are not calibrated."
            )
        results.append(_to_frame(boosters.predict(rows, inputs), origin, zone_ids))
    return pd.concat(results, ignore_index=True)


def describe_covariates(snapshot: Snapshot) -> dict[str, FittedCovariate]:
    """Return the declarations of the root's covariates that a fit depends on, by name."""
    return {
        each.name: FittedCovariate(each.kind, each.columns, each.delay_hours)
        for each in snapshot.root.settings.covariates
    }


def _validate_root(snapshot: Snapshot, metadata: FitMetadata) -> None:
    root, covariates = snapshot.root, describe_covariates(snapshot)
    differing_zones = set(metadata.zone_ids) ^ set(snapshot.zones.ids.tolist())
    changed = [name for name, each in metadata.covariates.items() if covariates.get(name) != each]
    if root.service.name != metadata.service:
        cause = f"it has {root.service.name} trips, and the fit had {metadata.service} trips"
    elif differing_zones:
        cause = (
            f"it has {len(snapshot.zones)} zones, the fit had {len(metadata.zone_ids)}, and zone "
            f"{min(differing_zones)} is in only one of them"
        )
    elif changed:
        cause = (
            f"the covariate {changed[0]} is missing, or its kind, columns or delay_hours changed"
        )
    else:
        return
    raise TaxiError(f"{root.location} does not match the Forecaster: {cause}. Fit it on this root.")


def _list_covariate_warnings(
    tables: list[CovariateTable], inputs: Array, origin: np.datetime64
) -> list[str]:
    """Warn of nulls: LightGBM reads one as 0 if the input had none in training."""
    names = [name for table in tables for name in table.columns]
    has_nulls = np.isnan(inputs[:, len(INPUTS) :]).any(axis=0)
    if null_names := ", ".join(np.array(names)[has_nulls]):
        return [
            f"These covariate inputs have nulls in the forecast from {months.format_hour(origin)}: "
            f"{null_names}. Update their files."
        ]
    return []


def _to_frame(forecast: Forecast, origin: np.datetime64, zone_ids: Array) -> pd.DataFrame:
    offsets = np.arange(len(forecast.median), dtype=np.int32).repeat(len(zone_ids))
    return pd.DataFrame(
        {
            "origin": np.full(len(offsets), origin, "datetime64[us]"),
            PICKUP_HOUR.name: (origin + offsets * HOUR).astype("datetime64[us]"),
            "lead_hours": offsets + 1,
            ZONE.name: np.tile(zone_ids, len(forecast.median)),
            "forecast": forecast.median.ravel(),
            "lower": forecast.lower.ravel(),
            "upper": forecast.upper.ravel(),
        }
    )
