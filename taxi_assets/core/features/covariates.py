"""Covariates: a user's own tables, and their point-in-time join to label hours and zones."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Meta, Struct

from taxi_assets.core.months import HOUR, TIME_ZONE, Array

MAX_LAG_HOURS = 366 * 24
ZONE_STRIDE = 1 << 40  # more seconds than separate any two timestamps

type NonEmptyStr = Annotated[str, Meta(min_length=1)]
type HourCount = Annotated[int, Meta(ge=0, le=MAX_LAG_HOURS)]


class Covariate(Struct, frozen=True, forbid_unknown_fields=True):
    """The declaration of a covariate: an entry of the `covariates` setting."""

    name: Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9_]*\Z")]
    path: NonEmptyStr
    columns: Annotated[tuple[NonEmptyStr, ...], Meta(min_length=1)]
    kind: Literal["past", "known_future", "static"] = "past"
    time_column: NonEmptyStr | None = None  # the start of the hour that a row describes
    zone_column: NonEmptyStr | None = None  # without it, a row applies to every zone
    timezone: str = TIME_ZONE  # of the times that have none
    delay_hours: HourCount = 0  # from the end of a row's hour until the row is available
    max_age_hours: HourCount = 24  # an older row gives null

    def __post_init__(self) -> None:
        if (self.kind == "static") != (self.time_column is None):
            rule = "takes no" if self.time_column else "requires"
            raise ValueError(f'kind = "{self.kind}" {rule} time_column')
        if self.kind == "static" and self.zone_column is None:
            raise ValueError('kind = "static" requires zone_column')
        if self.delay_hours and self.kind != "past":
            raise ValueError(f'kind = "{self.kind}" takes no delay_hours')
        try:
            ZoneInfo(self.timezone)
        except KeyError, ValueError, OSError:
            raise ValueError(
                f'timezone must be an IANA name such as "UTC", got {self.timezone!r}'
            ) from None

    def get_feature_name(self, column: str) -> str:
        """Return the name of the input that holds `column`. It has only word characters."""
        return "_".join([self.name, *re.findall(r"\w+", column)])


@dataclass(frozen=True)
class CovariateTable:
    """The rows of a covariate, sorted by zone ID and then by time, with unique keys."""

    covariate: Covariate
    times: Array  # UTC, as datetime64[s]; the epoch if the covariate is static
    zone_ids: Array  # int64; 0 if the covariate has no zone_column
    columns: dict[str, Array]  # float32 with NaN for null, by feature name

    def get_values(self, hours: Array, zone_ids: Array, horizon: int | Array) -> dict[str, Array]:
        """Join the table to label hours and zones, as of each forecast's origin.

        The origin is `horizon - 1` wall-clock hours before the start of the label hour. A "past"
        covariate gives the latest row whose hour ended at least `delay_hours` before the origin. A
        "known_future" one gives the latest row at or before the label hour. Delays and ages are
        elapsed time, so a clock change does not shorten them.

        Args:
            hours: Label hours in New York time, as `datetime64[h]`, in any order.
            zone_ids: Zone IDs.
            horizon: The hours from the last known count to the label hour, 1 or more: one number,
                or one for each of `hours`.

        Returns:
            A read-only float32 matrix of `hours` by `zone_ids` for each feature name. A cell is NaN
            if no row matches, the row is older than `max_age_hours`, or its value is null.
        """
        covariate, shape = self.covariate, (len(hours), len(zone_ids))
        cutoffs = self._get_cutoffs(hours, horizon).astype(np.int64)[:, None]
        if covariate.zone_column:
            cutoffs = cutoffs + zone_ids.astype(np.int64) * ZONE_STRIDE
        rows = np.searchsorted(self._keys, cutoffs, side="right") - 1
        # The age of another zone's row is about ZONE_STRIDE, so it never matches.
        is_match = (rows >= 0) & (cutoffs - self._keys[rows] <= covariate.max_age_hours * 3600)
        return {
            name: np.broadcast_to(np.where(is_match, values[rows], np.float32("nan")), shape)
            for name, values in self.columns.items()
        }

    def is_next_row_due(self, hour: np.datetime64, horizon: int) -> bool:
        """Return whether the label hour `hour` would read a row after the table's last.

        The interval between the last two times predicts the time of that row.
        """
        times = np.unique(self.times)[-2:]
        next_time = times[-1] + (times[-1] - times[0])
        return len(times) == 2 and bool(next_time <= self._get_cutoffs(np.array([hour]), horizon))

    def _get_cutoffs(self, hours: Array, horizon: int | Array) -> Array:
        """Return the time of the latest row that each label hour may read."""
        if self.covariate.kind == "static":
            return np.zeros(len(hours), "datetime64[s]")
        if self.covariate.kind == "known_future":
            return to_utc(hours)
        cutoffs: Array = to_utc(hours - (horizon - 1) * HOUR)
        return cutoffs - (1 + self.covariate.delay_hours) * HOUR

    @cached_property
    def _keys(self) -> Array:
        keys: Array = self.zone_ids * ZONE_STRIDE + self.times.astype(np.int64)
        return keys


def to_utc(hours: Array) -> Array:
    """Return the instant at which each New York hour starts, as `datetime64[s]`.

    The repeated hour starts at its first occurrence, and the skipped hour at the clock change.
    """
    times = hours.astype("datetime64[s]")
    offsets = list(map(ZoneInfo(TIME_ZONE).utcoffset, times.tolist()))
    instants: Array = times - np.array(offsets, "timedelta64[s]")
    return instants
