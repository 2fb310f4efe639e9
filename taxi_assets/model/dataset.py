"""The public Python API for reading a root."""

import os
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import pandas as pd

from taxi_assets.core.columns import SPLITS, ZONE
from taxi_assets.model import frames
from taxi_assets.model.as_of import join_as_of
from taxi_assets.model.counts import read_count_frame
from taxi_assets.model.fold import Fold
from taxi_assets.model.long_format import read_long_frame
from taxi_assets.model.serving import compute_serving_rows
from taxi_assets.model.snapshot import Snapshot, read_snapshot
from taxi_assets.model.trips import count_trips, read_dropped_trips
from taxi_assets.store.provenance import create_fold_manifest
from taxi_assets.store.root import Root


class Dataset:
    """Read-only access to the tables of a root.

    Nothing is cached: each call reads the root's current state, and raises `TaxiError` instead of
    returning stale or corrupt data.

    Args:
        root: A directory or `s3://bucket/prefix`. Defaults to `$TAXI_ASSETS_ROOT`, then `./data`.

    Raises:
        TaxiError: If the root's location or settings are invalid.
    """

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.location = Root(root).location

    def __repr__(self) -> str:
        return f"Dataset({self.location!r})"

    @property
    def months(self) -> list[str]:
        """The months that have a fold, as `YYYY-MM` in ascending order."""
        return read_snapshot(self.location, lambda snapshot: snapshot.list_built_months(SPLITS))

    @property
    def label(self) -> str:
        """The name of the column that a model predicts."""
        return Root(self.location).feature_set.label.name

    @property
    def feature_names(self) -> list[str]:
        """The input columns of the latest fold.

        Time-of-year features are included only if the fold's train split spans 365 days.
        """
        return read_snapshot(self.location, lambda snapshot: Fold(snapshot).feature_names)

    @property
    def zones(self) -> pd.DataFrame:
        """The zone lookup: `zone` (the name) and `borough`, indexed by `pickup_location_id`."""
        zones = read_snapshot(self.location, lambda snapshot: snapshot.zones)
        return pd.DataFrame(zones.records, columns=[ZONE.name, "zone", "borough"]).set_index(
            ZONE.name
        )

    def split(self, name: str, month: str | None = None) -> pd.DataFrame:
        """Read one split of a fold.

        Args:
            name: "train", "val" or "test".
            month: The fold, as `YYYY-MM`. Defaults to the latest.

        Returns:
            The split's rows in chronological order, with every stored column.

        Raises:
            TaxiError: If an argument is invalid, the split is empty, or the fold is missing, stale
                or corrupt.
        """
        table = self._read_fold(month, lambda fold: fold.read_table([name]))
        frame: pd.DataFrame = table.to_pandas()
        return frame

    def xy(
        self, *splits: str, month: str | None = None, index: bool = False
    ) -> tuple[pd.DataFrame, pd.Series[Any]]:
        """Read the model inputs and labels of one or more splits of a fold.

        Args:
            *splits: One or more of "train", "val" and "test", in any order. "all" selects the
                whole fold, including the rows that `horizon_hours` excludes between the splits.
            month: The fold, as `YYYY-MM`. Defaults to the latest.
            index: If true, index both results by `pickup_hour` and `pickup_location_id`.

        Returns:
            The inputs and the labels, in chronological order. `pickup_location_id` is a
            categorical over all zones, and the other inputs are float32.

        Raises:
            TaxiError: If an argument is invalid, a split is empty, or the fold is missing, stale
                or corrupt.
        """
        return self._read_fold(month, lambda fold: fold.read_xy(splits, index=index))

    def _read_fold[T](self, month: str | None, read: Callable[[Fold], T]) -> T:
        """Call `read` with the fold of `month`, and warn about the fold's counts."""

        def read_with_warnings(snapshot: Snapshot) -> T:
            fold = Fold(snapshot, month)
            fold.warn_about_counts()
            return read(fold)

        return read_snapshot(self.location, read_with_warnings)

    def inputs(self, rows: pd.DataFrame, month: str | None = None) -> pd.DataFrame:
        """Convert rows to the columns and dtypes that `xy` returns.

        Warns about null inputs, unless the root keeps them in its splits.

        Args:
            rows: The result of `split`, `as_of` or `serving_rows`.
            month: The fold that the model was fitted on, as `YYYY-MM`. Defaults to the latest.

        Returns:
            The model inputs, with the index of `rows`.

        Raises:
            TaxiError: If an input column is missing or duplicated, a zone ID is not numeric, or
                the fold is missing, stale or corrupt.
        """

        def select_inputs(snapshot: Snapshot) -> pd.DataFrame:
            names, zones = Fold(snapshot, month).feature_names, snapshot.zones
            frames.require_columns(rows, names, "rows")
            x = rows[names[1:]].astype(frames.INPUT_DTYPE)
            null_row_count = x.isna().any(axis=1).sum()
            if null_row_count and not snapshot.root.settings.keep_null_inputs:
                snapshot.warnings.append(
                    f"{null_row_count:,} of {len(x):,} rows have a null input, for example from a "
                    "timestamp outside the built months. The training splits contain no nulls."
                )
            zone_indices = frames.to_zone_indices(rows[ZONE.name], zones, ZONE.name)
            x.insert(0, ZONE.name, frames.to_zone_categorical(zone_indices, zones))
            return x

        return read_snapshot(self.location, select_inputs)

    def counts(self, first: str | None = None, last: str | None = None) -> pd.DataFrame:
        """Read the hourly pickup counts of a range of months, by default all of them.

        Args:
            first: The first month, as `YYYY-MM`. Defaults to the earliest built month.
            last: The last month, inclusive. Defaults to `first` if that is given, and otherwise
                to the latest built month.

        Returns:
            A float32 frame with one row per hour and one column per zone. Unobserved hours are
            NaN. So are months inside the range that are not built, with a warning.

        Raises:
            TaxiError: If the range is invalid, `first` or `last` is not built, or a month in the
                range is stale or corrupt.
        """
        return read_snapshot(self.location, partial(read_count_frame, first=first, last=last))

    def get_manifest(self, month: str | None = None) -> dict[str, Any]:
        """Describe a fold, to store beside a model and pass to `taxi-assets reproduce`.

        Args:
            month: The fold, as YYYY-MM. The default is the latest.

        Returns:
            A JSON-serializable dict with `version`, which changes exactly when the fold's rows do,
            the settings, the package version, and each input's name and digest.

        Raises:
            TaxiError: The fold is missing, stale or corrupt.
        """

        def read(snapshot: Snapshot) -> dict[str, Any]:
            manifest = create_fold_manifest(snapshot.build_state, Fold(snapshot, month).month)
            return dict(msgspec.to_builtins(manifest))

        return read_snapshot(self.location, read)

    def count_trips(self, trips: pd.DataFrame) -> pd.DataFrame:
        """Clean and count raw trips by the root's rules, to pass as `recent_counts`.

        Args:
            trips: Every trip of a period, with the columns of the service's files. Naive times are
                in `source_timezone`, by default New York's.

        Returns:
            Counts in the format that `counts` returns, without the hour of the latest pickup, which
            is partial. A partial first hour and a gap of six hours or more are NaN.

        Raises:
            TaxiError: If a column is missing or invalid, or `trips` has no complete hour.
        """
        return read_snapshot(self.location, partial(count_trips, trips=trips))

    def get_dropped_trips(self, month: str) -> pd.DataFrame:
        """Read the trips that cleaning dropped from a month's raw file.

        Args:
            month: The month, as `YYYY-MM`.

        Returns:
            The rows in file order, with every raw column, `source_row` (the 0-based index among
            the file's rows) and `drop_reason` (the first rule that the trip violates).

        Raises:
            TaxiError: If the month is missing, stale or corrupt, or its raw file was deleted.
        """
        return read_snapshot(self.location, partial(read_dropped_trips, month=month))

    def to_long_format(
        self, first: str | None = None, last: str | None = None, *, fill_unknown: bool = False
    ) -> pd.DataFrame:
        """Read the hourly counts in the long format of mlforecast and similar libraries.

        Args:
            first: The first month, as for `counts`.
            last: The last month, as for `counts`.
            fill_unknown: If true, replace each unknown count with the latest known count of the
                same hour of the week, or else with the previous hour's, and omit unknown hours at
                the start. Otherwise unknown counts are NaN, with a warning.

        Returns:
            `unique_id` (the zone ID), `ds` (the hour) and `y` (the count), sorted by zone and hour.

        Raises:
            TaxiError: As for `counts`.
        """
        return read_snapshot(self.location, lambda s: read_long_frame(s, first, last, fill_unknown))

    def as_of(self, requests: pd.DataFrame) -> pd.DataFrame:
        """Join each request to the inputs that were available at its timestamp.

        A request at 14:37 gets the inputs of the row whose label covers [14:00, 15:00).

        Args:
            requests: A frame with `pickup_location_id` and `event_timestamp` columns. Naive
                timestamps are interpreted as New York time.

        Returns:
            `requests` with the same rows and index, plus a float32 column for each input. Inputs
            other than calendar ones are NaN for an unknown zone, and outside the built months and
            the `horizon_hours` hours after them.

        Raises:
            TaxiError: If a required column is missing or cannot be parsed, a column has the name
                of an input, or the required counts are stale or corrupt.
        """
        return read_snapshot(self.location, lambda snapshot: join_as_of(snapshot, requests))

    def serving_rows(
        self, recent_counts: pd.DataFrame | None = None, hour: str | datetime | None = None
    ) -> pd.DataFrame:
        """Compute the inputs for a forecast of one hour. Warns about gaps in their history.

        Args:
            recent_counts: Counts in the format that `counts` returns. Values other than NaN take
                precedence over the stored counts.
            hour: A time in the label hour. The default and maximum is `horizon_hours` after the
                last hour of `recent_counts`, or of the stored counts if that is omitted.

        Returns:
            One row per zone, with `pickup_hour`, `pickup_location_id` and every input.

        Raises:
            TaxiError: If `recent_counts` is invalid, `hour` is invalid or beyond the horizon, or
                the required counts are stale or corrupt.
        """
        return read_snapshot(
            self.location, lambda snapshot: compute_serving_rows(snapshot, recent_counts, hour)
        )
