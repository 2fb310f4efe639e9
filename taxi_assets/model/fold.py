"""Reads one month's train, val and test splits, as tables or as model inputs and labels."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from taxi_assets.core import months
from taxi_assets.core.columns import FEATURES, GRID, SPLITS, ZONE
from taxi_assets.core.splits import SPLIT_NAMES, TRAIN, VAL, HourRange, get_split_ranges
from taxi_assets.errors import TaxiError
from taxi_assets.model.matrix import decode_xy
from taxi_assets.model.snapshot import THREAD_COUNT, Snapshot, map_concurrently
from taxi_assets.store.layout import USABLE_ROWS
from taxi_assets.store.manifests import FileEntry
from taxi_assets.store.status import get_fold_gap_warning
from taxi_assets.store.tables import parse_table

ALL_ROWS, MAX_LISTED_OUTAGES = "all", 3
YEAR = np.timedelta64(365, "D")


class FileSelection(NamedTuple):
    """Files in chronological order, and their total row count."""

    entries: dict[str, FileEntry]
    row_count: int


class Fold:
    """The splits of `month`, by default the latest month that has them.

    Construction raises if the fold is not current, and adds its warnings to the snapshot.
    """

    def __init__(self, snapshot: Snapshot, month: str | None = None) -> None:
        self.snapshot = snapshot
        month = snapshot.get_latest_month(SPLITS) if month is None else month
        self.month = months.parse_month(str(month))
        self._manifest = snapshot.require_table(SPLITS, self.month)
        messages = [get_fold_gap_warning(snapshot.build_state, self.month)]
        messages += [result.message for result in self._manifest.checks if result.level == "warn"]
        snapshot.warnings += [f"In the fold of {self.month}, {text}" for text in messages if text]
        snapshot.warnings += snapshot.root.list_extension_warnings(
            self._manifest.statistics.months_read
        )

    @property
    def feature_names(self) -> list[str]:
        """The zone column, then the inputs. Time-of-year inputs require a year of training data."""
        train = self._manifest.statistics.extents[TRAIN]
        start, end = np.datetime64(train.first_hour, "h"), np.datetime64(train.last_hour, "h")
        spans_year = end + months.HOUR - start >= YEAR
        inputs = self.snapshot.root.feature_set.inputs
        return [ZONE.name, *(f.name for f in inputs if spans_year or not f.requires_full_year)]

    def is_empty(self, split: str) -> bool:
        """Return whether `split` has no rows."""
        return not self._manifest.statistics.extents[split].row_count

    def get_range(self, split: str) -> HourRange:
        """Return the label hours that `split` may include."""
        settings = self.snapshot.root.settings
        first_month = self._manifest.statistics.months_read[0]
        return get_split_ranges(
            first_month, self.month, settings.val_days, settings.test_days, settings.horizon_hours
        )[split]

    def warn_about_counts(self) -> None:
        """Include the check results of every month of the fold in the snapshot's warnings."""
        self.snapshot.checked_months.update(self._manifest.statistics.months_read)

    def read_table(self, splits: Sequence[str], columns: list[str] | None = None) -> pa.Table:
        """Return the rows of `splits` in chronological order, with their stored types."""
        tables = []
        for contents in self._read_batches(self._select_files(splits)):
            tables += map_concurrently(lambda content: parse_table(content, columns), contents)
        return pa.concat_tables(tables)

    def read_xy(
        self,
        splits: Sequence[str],
        columns: list[str] | None = None,
        *,
        index: bool = False,
        max_train_months: int | None = None,
    ) -> tuple[pd.DataFrame, pd.Series[Any]]:
        """Return the inputs and labels of `splits` in chronological order.

        Args:
            splits: Names of splits, or only "all".
            columns: The inputs. Defaults to `feature_names`.
            index: Whether to index the rows by hour and zone.
            max_train_months: Read only this many of the latest monthly files of train.
        """
        files = self._select_files(splits, max_train_months)
        columns = self.feature_names if columns is None else columns
        label, zones = self.snapshot.root.feature_set.label.name, self.snapshot.zones
        return decode_xy(self._read_batches(files), files.row_count, columns, label, zones, index)

    def _read_batches(self, files: FileSelection) -> Iterator[list[bytes]]:
        """Yield the digest-verified contents of `files`, one file per thread at a time."""
        read_verified = self.snapshot.build_state.read_verified
        for batch in batched(files.entries.items(), THREAD_COUNT, strict=False):
            yield map_concurrently(lambda file: read_verified(*file), batch)

    def _select_files(
        self, splits: Sequence[str], max_train_months: int | None = None
    ) -> FileSelection:
        """Return the files of `splits`. Raise if one of them is empty."""
        statistics = self._manifest.statistics
        if list(splits) == [ALL_ROWS]:
            # The rows in the horizon's gaps between splits are stored only in the features tables.
            files = self._select_usable_rows(statistics.months_read)
            if not files.row_count:
                raise TaxiError(self.format_empty_error(TRAIN))
            return files
        if not splits or any(split not in SPLIT_NAMES for split in splits):
            raise TaxiError(
                'Expected one or more of the splits "train", "val" and "test", or "all" alone, '
                f'got {list(splits)}. To select a fold, pass month="YYYY-MM".'
            )
        entries: dict[str, FileEntry] = {}
        row_count = 0
        for split in (split for split in SPLIT_NAMES if split in splits):
            if self.is_empty(split):
                raise TaxiError(self.format_empty_error(split))
            split_files = self._list_split_files(split)
            row_count += statistics.extents[split].row_count
            if split == TRAIN and max_train_months:
                omitted_months = list(split_files)[:-max_train_months]
                row_count -= self._select_usable_rows(omitted_months).row_count
                split_files = {m: f for m, f in split_files.items() if m not in omitted_months}
            entries |= dict(split_files.values())
        return FileSelection(entries, row_count)

    def _list_split_files(self, split: str) -> dict[str, tuple[str, FileEntry]]:
        """Return the path and entry of each month's file of `split`, in chronological order."""
        files = sorted(self.snapshot.build_state.list_fold_files(self.month).items())
        return {PurePosixPath(p).stem: file for p, file in files if p.split("/")[2] == split}

    def _select_usable_rows(self, selected_months: list[str]) -> FileSelection:
        """Return the files from which the splits take the rows of `selected_months`."""
        tables = [self.snapshot.require_table(FEATURES, month) for month in selected_months]
        return FileSelection(
            {table.usable_rows_path: table.files[table.usable_rows_path] for table in tables},
            sum(table.statistics.extents[USABLE_ROWS].row_count for table in tables),
        )

    def format_empty_error(self, split: str) -> str:
        """Return a message that gives the cause of an empty `split` and how to fix it."""
        settings = self.snapshot.root.settings
        if split == VAL and (gap_hours := settings.horizon_hours - 1) >= 24 * settings.val_days:
            return (
                f"val of {self.month} is empty: horizon_hours excludes its last {gap_hours} hours, "
                f"and it has {24 * settings.val_days}. Raise val_days above {gap_hours // 24} in "
                f"settings.toml, and run {self.snapshot.format_backfill(self.month)}."
            )
        covariates = () if settings.keep_null_inputs else self.snapshot.root.covariates.values()
        cause = " ".join(filter(None, (c.get_coverage_warning([self.month]) for c in covariates)))
        if outages := self._list_outages(split):
            if len(outages) > MAX_LISTED_OUTAGES:
                outages[MAX_LISTED_OUTAGES:] = [f"{len(outages) - MAX_LISTED_OUTAGES} more ranges"]
            remedy = "" if settings.keep_null_inputs else ", or set keep_null_inputs = true"
            return (
                f"{split} of {self.month} is empty after an outage: its labels or inputs require "
                f"the missing counts of {' and '.join(outages)}. Use another fold "
                f'(month="YYYY-MM"), change val_days or test_days{remedy}. {cause}'
            ).rstrip()
        command = self.snapshot.format_backfill(months.add_months(self.month, -1))
        if cause:
            return (
                f"{split} of {self.month} is empty. {cause} If the rows lack history instead, run "
                f"{command}."
            )
        return (
            f"{split} of {self.month} is empty: none of its hours has both a label and complete "
            f"history. Build the previous month ({command}), or change val_days, test_days "
            "or train_months."
        )

    def _list_outages(self, split: str) -> list[str]:
        """Return the ranges of missing hours that the rows of `split` depend on.

        The result is empty if the split would lack history even without an outage.
        """
        root, state = self.snapshot.root, self.snapshot.build_state
        lookback = (0 if root.settings.keep_null_inputs else root.feature_set.max_lag) * months.HOUR
        start, stop = self.get_range(split)
        if not state.get_table(GRID, months.get_month(stop - months.HOUR - lookback)):
            return []
        missing_hours = np.array(
            [
                months.get_start_hour(month) + index * months.HOUR
                for month in months.list_range(months.get_month(start - lookback), self.month)
                if (grid := state.get_table(GRID, month))
                for index, status in sorted(grid.statistics.unobserved_hours.items())
                if status == "missing"
            ],
            "datetime64[h]",
        )
        runs = np.split(missing_hours, np.flatnonzero(np.diff(missing_hours) > months.HOUR) + 1)
        return [
            f"{months.format_hour(run[0])} to {months.format_hour(run[-1])}"
            for run in runs
            if len(run) and run[-1] >= start - lookback and run[0] < stop
        ]
