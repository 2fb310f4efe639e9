"""The public API for forecasts of the next hours, with prediction intervals."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from taxi_assets.core import months
from taxi_assets.core.columns import GRID, SPLITS
from taxi_assets.core.forecast.calendar import to_epoch_hour
from taxi_assets.core.forecast.rows import MAX_HORIZON_HOURS, CountHistory
from taxi_assets.core.months import HOUR
from taxi_assets.errors import TaxiError
from taxi_assets.model import forecast_file
from taxi_assets.model.boosters import Boosters, fit_boosters
from taxi_assets.model.dataset import Dataset
from taxi_assets.model.forecast_file import FitMetadata
from taxi_assets.model.forecast_history import (
    Time,
    get_known_range,
    parse_hours,
    read_known_counts,
)
from taxi_assets.model.forecast_plot import plot_forecast
from taxi_assets.model.forecast_rows import compute_forecasts, describe_covariates
from taxi_assets.model.lightgbm import import_lightgbm
from taxi_assets.model.snapshot import Snapshot, read_snapshot
from taxi_assets.store.versions import get_fold_version

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Forecaster:
    """Forecasts each zone's hourly pickups, with prediction intervals.

    It computes its own inputs from the root's counts and covariates, so the `horizon_hours`,
    `label` and `features` settings do not affect it. It requires the `lightgbm` extra.

    Args:
        horizon_hours: The number of hours to forecast, from 1 to 168.
        level: The percentage of counts that the intervals should contain.

    Raises:
        TaxiError: If an argument is out of range.
    """

    def __init__(self, horizon_hours: int = 24, level: float = 80) -> None:
        if horizon_hours not in range(1, MAX_HORIZON_HOURS + 1):
            raise TaxiError(
                f"horizon_hours must be an integer from 1 to {MAX_HORIZON_HOURS}, got "
                f"{horizon_hours!r}."
            )
        if not (isinstance(level, int | float | np.number) and 1 <= level < 100):
            raise TaxiError(
                f"level must be a percentage from 1 to below 100, such as 80, got {level!r}."
            )
        self._horizon_hours, self._level = int(horizon_hours), float(level)
        self._fit: tuple[FitMetadata, Boosters] | None = None

    def __repr__(self) -> str:
        return f"Forecaster(horizon_hours={self.horizon_hours}, level={self.level:g})"

    @property
    def horizon_hours(self) -> int:
        """The number of hours that `predict` forecasts."""
        return self._horizon_hours

    @property
    def level(self) -> float:
        """The percentage of counts that the intervals should contain."""
        return self._level

    @property
    def end(self) -> pd.Timestamp:
        """The exclusive end of the hours that `fit` read."""
        return pd.Timestamp(self._require_fit()[0].end)

    @property
    def version(self) -> str | None:
        """The `version` of the fold of the last month that `fit` read, if that fold was ready."""
        return self._require_fit()[0].version

    def fit(self, data: Dataset, end: Time | None = None) -> Self:
        """Fit on all counts before `end`. At least 9 days are required.

        Args:
            data: The root to read.
            end: The first hour not to read, in New York time unless it has a time zone. Defaults
                to the end of the stored counts.

        Returns:
            This forecaster.

        Raises:
            TaxiError: If LightGBM is unavailable, `end` is invalid or too early, or the counts
                are stale or corrupt.
        """
        import_lightgbm()
        self._fit = read_snapshot(_get_location(data), partial(self._fit_snapshot, end=end))
        return self

    def predict(
        self,
        data: Dataset,
        origin: Time | None = None,
        recent_counts: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Forecast `horizon_hours` from `origin` on, reading only the counts before `origin`.

        Args:
            data: A root with the service, zones and covariates of the fit.
            origin: The first hour to forecast, at most the end of the known counts. Defaults to
                the end of `recent_counts`, or of the stored counts if that is omitted.
            recent_counts: Counts in the format that `Dataset.counts` returns. Values other than
                NaN take precedence over the stored counts.

        Returns:
            One row per wall-clock hour and zone: `origin`, `pickup_hour`, `lead_hours` (from 1),
            `pickup_location_id`, `forecast` (the median), `lower` and `upper`.

        Raises:
            TaxiError: If the forecaster is not fitted, an argument is invalid, `data` does not
                match the fit, or the counts are stale or corrupt.
        """
        origins = None if origin is None else parse_hours([origin], "origin")
        fit = self._require_fit()
        return read_snapshot(
            _get_location(data), lambda s: compute_forecasts(s, *fit, origins, recent_counts)
        )

    def predict_many(self, data: Dataset, origins: Iterable[Time]) -> pd.DataFrame:
        """Return the concatenated results of `predict` for `origins`, reading the root once."""
        if isinstance(origins, str) or not isinstance(origins, Iterable):
            raise TaxiError(f"origins must be a list of times, got {origins!r}. Use `predict`.")
        if not len(hours := parse_hours(list(origins), "Each origin")):
            raise TaxiError("origins is empty. Pass at least one origin.")
        fit = self._require_fit()
        return read_snapshot(_get_location(data), lambda s: compute_forecasts(s, *fit, hours, None))

    def plot(
        self, data: Dataset, forecast: pd.DataFrame, recent_counts: pd.DataFrame | None = None
    ) -> Figure:
        """Draw the counts, the forecast and its interval for the four busiest zones of `forecast`.

        Args:
            data: The root whose counts are drawn, from 72 hours before the forecast to its end.
            forecast: Rows from `predict`, with at most one for each hour and zone.
            recent_counts: As for `predict`.

        Returns:
            A Matplotlib figure. Its `savefig` method writes a file.

        Raises:
            TaxiError: If Matplotlib is unavailable, or an argument is invalid.
        """
        return read_snapshot(
            _get_location(data), lambda s: plot_forecast(s, forecast, recent_counts, self.level)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to the local file `path`: JSON, with models in LightGBM's text format.

        Raises:
            TaxiError: If the forecaster is not fitted, or `path` cannot be written.
        """
        forecast_file.write_forecaster(Path(path).expanduser(), *self._require_fit())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. Loading runs no code from the file.

        Raises:
            TaxiError: If LightGBM is unavailable, or the file is missing, corrupt or incompatible.
        """
        metadata, boosters = forecast_file.read_forecaster(Path(path).expanduser())
        forecaster = cls(metadata.horizon_hours, metadata.level)
        forecaster._fit = metadata, boosters
        return forecaster

    def _require_fit(self) -> tuple[FitMetadata, Boosters]:
        if self._fit is None:
            raise TaxiError("This Forecaster is not fitted. Call `fit`, or use `Forecaster.load`.")
        return self._fit

    def _fit_snapshot(self, snapshot: Snapshot, end: Time | None) -> tuple[FitMetadata, Boosters]:
        start_hour, end_hour = get_known_range(snapshot)
        if end is None:
            snapshot.get_latest_month(GRID)  # warns if a later month failed
        else:
            end_hour = np.minimum(end_hour, parse_hours([end], "end")[0])
        if end_hour <= start_hour:
            raise TaxiError(
                f"No count precedes {months.format_hour(end_hour)}: the root starts at "
                f"{months.format_hour(start_hour)}. Build earlier months, or fit to a later hour."
            )
        known, zone_ids = read_known_counts(snapshot, start_hour, end_hour), snapshot.zones.ids
        snapshot.warnings += snapshot.root.list_extension_warnings()
        tables = [covariate.table for covariate in snapshot.root.covariates.values()]
        history = CountHistory(known.counts, to_epoch_hour(start_hour))
        metadata = FitMetadata(
            self.horizon_hours,
            self.level,
            pd.Timestamp(end_hour).to_pydatetime(),
            _find_fold_version(snapshot, months.get_month(end_hour - HOUR)),
            snapshot.root.service.name,
            zone_ids.tolist(),
            describe_covariates(snapshot),
        )
        return metadata, fit_boosters(history, zone_ids, tables, self.horizon_hours, self.level)


def _find_fold_version(snapshot: Snapshot, month: str) -> str | None:
    state = snapshot.build_state
    is_ready = state.get_table(SPLITS, month) and not state.get_problem(SPLITS, month)
    return get_fold_version(state, month) if is_ready else None


def _get_location(data: Dataset) -> str:
    if not isinstance(data, Dataset):
        raise TaxiError(f"data must be a Dataset, got {type(data).__name__}. Use `Dataset(root)`.")
    return data.location
