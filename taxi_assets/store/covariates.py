"""The current version of each covariate: its source if that is readable, or else the stored copy.

A record, such as `records/covariates/weather.json`, holds a digest of the values that each month
reads. While the source's change token matches it, staleness is decided without parsing a file.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, structs

from taxi_assets.core import months
from taxi_assets.core.features.covariates import Covariate, CovariateTable
from taxi_assets.core.months import HOUR, Array
from taxi_assets.errors import (
    DigestMismatchError,
    InvalidFileError,
    TaxiError,
    format_error,
    prefix_file_errors,
)
from taxi_assets.readers import limits
from taxi_assets.storage import compute_digest, open_storage
from taxi_assets.store.layout import COVARIATE_DIRECTORY, get_covariate_record_path
from taxi_assets.store.settings import resolve_location

if TYPE_CHECKING:
    from taxi_assets.store.root import Root

ALL_MONTHS = "all"  # the only key in the record of a static covariate
FIRST_MONTH, LAST_MONTH = "2009-01", "2199-12"  # a row outside them is never read


class SourceContent(NamedTuple):
    content: bytes
    version: str


# Given the stored version, it returns None if the source has that version or is not consulted.
type SourceReader = Callable[[str], SourceContent | None]


class MonthSummary(Struct, frozen=True):
    digest: str = ""  # of the values that the month reads
    gap: str = "any hour"  # which rows get a null, or "" if none does


class CovariateRecord(Struct, frozen=True):
    path: str = ""  # of the stored copy
    digest: str = ""  # of the file's bytes
    source_version: str = ""
    join_digest: str = ""  # of the settings and zones that `months` was computed for
    months: dict[str, MonthSummary] = {}  # without those in which every value is null
    warning: str = ""  # why the latest build could not fetch an HTTP source


class CovariateState:
    """One version of a covariate. Creating it writes nothing, and raises no `TaxiError`.

    Args:
        root: The root that declares `covariate`.
        covariate: The declaration.
        read_source: By default a local or S3 file is read, and an HTTP source is not consulted.

    Attributes:
        stored: The record in the root, which is empty if there is none.
        record: The record of this version. Its `path` is that of `stored`.
        warning: Why the stored copy stands in for the source, if it does.
        error: Why a build cannot use the covariate, if it cannot.
    """

    def __init__(
        self, root: Root, covariate: Covariate, read_source: SourceReader | None = None
    ) -> None:
        self._root, self.covariate = root, covariate
        self.location = resolve_location(covariate.path, root.storage.local_directory)
        self._read_source = read_source or self._read_source_file
        self._subject = f"The covariate {covariate.name}"
        if not re.search("://|[@?]", self.location):  # a URL may hold a secret
            self._subject += f" ({self.location})"
        self.stored = self.record = _read_record(root, covariate.name)
        self.error = ""
        self.warning = self.stored.warning if is_http(self.location) and not read_source else ""
        try:
            self._use_source()
        except InvalidFileError as error:
            self.error = str(error)
            self._use_stored_copy(self.error)
        except (TaxiError, OSError) as error:
            self._use_stored_copy(f"{self._subject} is unavailable: {format_error(error)}")

    def _use_source(self) -> None:
        is_summarized = self.stored.join_digest == self._join_digest
        with prefix_file_errors(self._subject):
            source = self._read_source(self.stored.source_version if is_summarized else "")
        if source and is_summarized and compute_digest(source.content) == self.stored.digest:
            self.content = source.content
            self.record = structs.replace(self.stored, source_version=source.version)
        elif source:
            self._summarize(source)
        elif not is_summarized:
            self._use_stored_copy("")

    def _use_stored_copy(self, cause: str) -> None:
        try:
            if self.stored.join_digest != self._join_digest:
                self._summarize(SourceContent(self._read_stored_copy(), self.stored.source_version))
            if cause:
                self.warning = f"{cause} The stored copy is used."
        except TaxiError as error:
            self.record = CovariateRecord(self.stored.path)
            self.error = self.warning = cause or str(error)

    def _read_source_file(self, stored_version: str) -> SourceContent | None:
        if is_http(self.location):
            return None
        if re.match(r"s3://.*[@?]", self.location):
            raise InvalidFileError("has a password or token in its s3:// URL. Use AWS's settings")
        directory, name = os.path.split(self.location)
        storage = open_storage(directory)
        if stat := storage.stat_file(name):
            version = compute_digest(repr((self.location, *stat)).encode())
            if version == stored_version:
                return None
            limits.enforce_limit(stat.size, limits.MAX_COVARIATE_BYTES, "bytes")
            if (content := storage.read(name)) is not None:
                return SourceContent(content, version)
        raise TaxiError("the file does not exist. Check its path in settings.toml.")

    def _read_stored_copy(self) -> bytes:
        content = self._root.storage.read(self.stored.path) if self.stored.path else None
        if content is None or compute_digest(content) != self.stored.digest:
            raise DigestMismatchError(
                f"{self._subject} has no intact copy in the root. Make its source available, and "
                f"run `{self._root.format_command('update')}`."
            )
        return content

    @cached_property
    def content(self) -> bytes:
        """The bytes of this version. Raises `TaxiError` if they cannot be read."""
        if not self.record.digest:
            raise TaxiError(self.error)
        try:
            return self._read_stored_copy()
        except DigestMismatchError:
            with suppress(TaxiError, OSError):
                source = self._read_source("")
                if source and compute_digest(source.content) == self.record.digest:
                    return source.content
            raise

    @cached_property
    def table(self) -> CovariateTable:
        """The rows of this version. Raises `TaxiError` if they cannot be read."""
        return self._parse(self.content)

    def _parse(self, content: bytes) -> CovariateTable:
        from taxi_assets.readers.covariates import read_covariate  # Arrow is slow to import

        with prefix_file_errors(self._subject):
            return read_covariate(content, self.covariate)

    @cached_property
    def _zone_ids(self) -> Array:
        zones = self._root.zones
        return zones.ids if zones and self.covariate.zone_column else np.zeros(1, np.int32)

    @cached_property
    def _join_digest(self) -> str:
        declaration = structs.replace(self.covariate, path="")
        parts = [declaration, self._root.settings.horizon_hours, self._zone_ids.tolist()]
        return compute_digest(msgspec.json.encode(parts))

    def _summarize(self, source: SourceContent) -> None:
        """Make `source` the current version."""
        self.table, self.content = self._parse(source.content), source.content
        summaries = _summarize_months(self.table, self._zone_ids, self._root.settings.horizon_hours)
        digest = compute_digest(source.content)
        self.record = CovariateRecord(
            self.stored.path, digest, source.version, self._join_digest, summaries
        )

    def get_summary(self, month: str) -> MonthSummary:
        """Return the digest and the coverage of the values that `month` reads."""
        key = ALL_MONTHS if self.covariate.kind == "static" else month
        return self.record.months.get(key, MonthSummary())

    def get_coverage_warning(self, selected_months: Iterable[str]) -> str:
        """Return a warning if an input from this covariate is null in these months, or else ""."""
        incomplete = [month for month in selected_months if self.get_summary(month).gap]
        if not incomplete or not self.record.digest:
            return ""
        *earlier, month = sorted(incomplete)
        others = f", and also has gaps in {months.format_ranges(earlier)}" if earlier else ""
        warning = (
            f"The covariate {self.covariate.name} has no value for {self.get_summary(month).gap} "
            f"in {month}{others}."
        )
        if self._root.settings.keep_null_inputs:
            return warning
        return (
            f"{warning} The splits omit those rows: extend its file, or set "
            "keep_null_inputs = true."
        )


def _summarize_months(
    table: CovariateTable, zone_ids: Array, horizon: int
) -> dict[str, MonthSummary]:
    is_static, summaries = table.covariate.kind == "static", {}
    for month in [FIRST_MONTH] if is_static else _list_reading_months(table, horizon):
        hours = months.list_hours(month)[: 1 if is_static else None]
        values = np.stack([*table.get_values(hours, zone_ids, horizon).values()])
        if (is_null := np.isnan(values)).all():
            continue
        values[is_null] = np.nan  # NaN has many bit patterns
        gaps = []
        if len(null_hours := hours[is_null.any(axis=(0, 2))]) and not is_static:
            gaps.append(
                f"{len(null_hours)} hours (the first is {months.format_hour(null_hours[0])})"
            )
        if len(null_zones := zone_ids[is_null.any(axis=(0, 1))]) and table.covariate.zone_column:
            gaps.append(f"{len(null_zones)} zones (the first is {null_zones[0]})")
        summary = MonthSummary(compute_digest(values.tobytes()), " of ".join(gaps))
        summaries[ALL_MONTHS if is_static else month] = summary
    return summaries


def _list_reading_months(table: CovariateTable, horizon: int) -> list[str]:
    """Return every month that can read a row, with a day's margin for the time zone."""
    reach = horizon + table.covariate.delay_hours + table.covariate.max_age_hours
    first = months.get_month(table.times.min() - 24 * HOUR)
    last = months.get_month(table.times.max() + (reach + 24) * HOUR)
    return months.list_range(max(first, FIRST_MONTH), min(last, LAST_MONTH, key=np.datetime64))


def is_http(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def _read_record(root: Root, name: str) -> CovariateRecord:
    content = root.storage.read(get_covariate_record_path(name)) or b""
    try:
        record = msgspec.json.decode(content, type=CovariateRecord)
    except msgspec.DecodeError, UnicodeError:
        return CovariateRecord()
    # A build replaces the file at `path`, so a record cannot name one outside the directory.
    is_valid = re.fullmatch(rf"{COVARIATE_DIRECTORY}/{name}[\w.]*", record.path)
    return record if is_valid else CovariateRecord()
