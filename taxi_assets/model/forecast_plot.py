"""A chart of the busiest zones' counts, forecasts and intervals."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from taxi_assets.core.columns import PICKUP_HOUR, ZONE
from taxi_assets.core.escaping import escape_control_characters
from taxi_assets.core.months import HOUR
from taxi_assets.errors import TaxiError
from taxi_assets.model import frames
from taxi_assets.model.counts import parse_recent_counts
from taxi_assets.model.forecast_history import read_known_counts
from taxi_assets.model.snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTTED_ZONE_COUNT, PLOTTED_HISTORY_HOURS = 4, 72


def create_figure() -> Figure:
    """Return an empty figure that needs no display. Raise if Matplotlib is not installed."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise TaxiError(
            f"Matplotlib cannot be imported: {error}. "
            'Run `pip install ".[lightgbm]"` in the checkout.'
        ) from error
    return Figure(figsize=(10, 8), layout="constrained")


def plot_forecast(
    snapshot: Snapshot, forecast: pd.DataFrame, recent_counts: pd.DataFrame | None, level: float
) -> Figure:
    """Draw one panel for each of the busiest zones. See `Forecaster.plot`."""
    figure, zones = create_figure(), snapshot.zones
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    keys = [PICKUP_HOUR.name, ZONE.name]
    frames.require_columns(forecast, [*keys, "forecast", "lower", "upper"], "forecast")
    has_known_zones = forecast[ZONE.name].isin(zones.ids).all()
    if forecast.empty or forecast.duplicated(keys).any() or not has_known_zones:
        raise TaxiError(
            "forecast must have rows of the root's zones, and at most one for each hour and zone. "
            "Select the rows of one origin."
        )
    hours = forecast[PICKUP_HOUR.name].to_numpy("datetime64[h]")
    recent = None if recent_counts is None else parse_recent_counts(recent_counts, zones)
    start = hours.min() - PLOTTED_HISTORY_HOURS * HOUR
    known = read_known_counts(snapshot, start, hours.max() + HOUR, recent)

    zone_ids = forecast.groupby(ZONE.name)["forecast"].sum().nlargest(PLOTTED_ZONE_COUNT).index
    panels = figure.subplots(len(zone_ids), sharex=True, squeeze=False)[:, 0]
    for axes, zone_id in zip(panels, zone_ids, strict=True):
        rows = forecast[forecast[ZONE.name] == zone_id].sort_values(PICKUP_HOUR.name)
        times, counts = rows[PICKUP_HOUR.name], known.counts[:, np.searchsorted(zones.ids, zone_id)]
        marker = "o" if len(rows) == 1 else None  # a line through one point is invisible
        axes.plot(known.hours, counts, color="0.25", linewidth=1, label="count")
        axes.plot(times, rows["forecast"], color="C0", marker=marker, label="forecast")
        band_label = f"{level:g}% interval"
        axes.fill_between(
            times, rows["lower"], rows["upper"], color="C0", alpha=0.25, label=band_label
        )
        axes.axvline(hours.min(), color="0.6", linestyle=":")
        title = escape_control_characters(zones.format_zone(zone_id))
        axes.set_title(title, loc="left", fontsize="medium", parse_math=False)
        axes.set_ylim(bottom=0)
    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    panels[-1].xaxis.set_major_locator(locator)
    panels[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    qualifier = "synthetic " if snapshot.root.is_synthetic else ""
    figure.suptitle(f"Hourly pickups of {qualifier}{snapshot.root.service.name} trips")
    return figure
