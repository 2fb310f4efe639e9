"""The decorators with which a plugin declares features and cleaning rules."""

import inspect
import operator
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from taxi_assets.core.cleaning import CleaningRule, TripBatch
from taxi_assets.core.features.base import Feature, History
from taxi_assets.core.features.covariates import MAX_LAG_HOURS
from taxi_assets.core.months import Array
from taxi_assets.core.zones import Zones
from taxi_assets.errors import TaxiError

type Declaration = Feature | CleaningRule

MAX_SAMPLE_ROWS = 1 << 14  # of each batch, on which a rule is evaluated a second time

# What the decorators returned. Unlike a module's namespace, it keeps a name that is defined twice.
DECLARATIONS: list[Declaration] = []


def feature(*, lags: Iterable[int] = ()) -> Callable[[Callable[[History], Any]], Feature]:
    """Declare a float32 model input, which takes the function's name and docstring.

    The function receives a `History`, and returns a matrix of label hours by zones, or one value
    per label hour, with NaN where unknown. A row may depend only on its own hour's lags.

    Args:
        lags: The hours before the label hour that the function may read with `get_lag`.

    Raises:
        TaxiError: If `lags` is not a collection of integers from 0 to 8,784.
    """

    def declare(function: Callable[[History], Any]) -> Feature:
        name = _get_name(function)
        try:
            declared = tuple(sorted(set(map(operator.index, lags))))
        except TypeError:
            declared = (-1,)
        if not all(0 <= hours <= MAX_LAG_HOURS for hours in declared):
            raise TaxiError(
                f"The lags of {name} must be a list or range of integers from 1 to "
                f"{MAX_LAG_HOURS}, got {lags!r}."
            )
        compute = PluginFeatureFunction(f"The feature {name}", function)
        result = Feature(name, "float32", _describe(function), compute, declared, is_plugin=True)
        DECLARATIONS.append(result)
        return result

    return declare


def cleaning_rule(
    *, columns: Iterable[str]
) -> Callable[[Callable[[dict[str, Array]], Any]], CleaningRule]:
    """Declare a rule that drops trips, after the built-in ones. Its name is the drop reason.

    The function receives a batch of trips, as a NumPy array for each of `columns`, and returns a
    boolean array in which True drops the row. Numbers are float64 with NaN for null, times are
    `datetime64[us]` in New York time, and text is an object array with None for null.

    Args:
        columns: The raw columns that the function reads. Case and punctuation are ignored.

    Raises:
        TaxiError: If `columns` is not a non-empty list of strings.
    """

    def declare(function: Callable[[dict[str, Array]], Any]) -> CleaningRule:
        name, declared = _get_name(function), tuple(columns)
        if isinstance(columns, str) or not declared or any(type(c) is not str for c in declared):
            raise TaxiError(f"The columns of {name} must be a list of names, got {columns!r}.")
        is_valid = PluginRuleFunction(f"The cleaning rule {name}", function, declared)
        result = CleaningRule(name, f"This is false: {_describe(function)}", is_valid, declared)
        DECLARATIONS.append(result)
        return result

    return declare


def get_function(value: object) -> Callable[[Any], Any] | None:
    """Return the user's function if `value` is the result of one of the decorators."""
    if not isinstance(value, Feature | CleaningRule):
        return None
    wrapper = value.compute if isinstance(value, Feature) else value.is_valid
    return wrapper.function if isinstance(wrapper, PluginFunction) else None


@dataclass(frozen=True)
class PluginFunction:
    """A user's function, whose failures are reported in one message that names it."""

    subject: str  # such as "The feature max_3h"
    function: Callable[[Any], Any]

    def call(self, argument: object) -> Array:
        try:
            return np.asarray(self.function(argument))
        except (Exception, SystemExit) as error:
            raise self.create_error(f"raised {format_exception(error)}") from error

    def create_error(self, predicate: str) -> TaxiError:
        return TaxiError(
            f"{self.subject} of the plugin {self.function.__module__} {predicate.rstrip('.')}."
        )


class PluginFeatureFunction(PluginFunction):
    """The `compute` function of a plugin's feature."""

    def __call__(self, history: History) -> Array:
        shape = len(history.hours), len(history.zone_ids)
        result = self.call(_copy_history(history))
        if result.dtype.kind not in "biuf":
            raise self.create_error(f"must return a numeric array, got dtype {result.dtype}")
        if result.shape not in (shape, shape[:1], (shape[0], 1), (1, shape[1])):
            raise self.create_error(
                f"must return the shape {shape} (label hours by zones) or {shape[:1]}, "
                f"got {result.shape}"
            )
        matrix = result.astype(np.float32).reshape(len(result), -1)
        if np.isinf(matrix).any():
            raise self.create_error("returned an infinite value. Return NaN where it is undefined")
        return np.broadcast_to(matrix, shape)


@dataclass(frozen=True)
class PluginRuleFunction(PluginFunction):
    """The `is_valid` function of a plugin's cleaning rule."""

    columns: tuple[str, ...]

    def __call__(self, trips: TripBatch, month: str, zones: Zones) -> Array:
        is_dropped = self._evaluate(trips, slice(None))
        samples = [slice(min((len(trips) + 1) // 2, MAX_SAMPLE_ROWS))]
        # Alone, the first dropped and the first kept trip expose a statistic of the batch.
        first_rows = [int(is_dropped.argmax()), int(is_dropped.argmin())] if len(trips) else []
        samples += [slice(row, row + 1) for row in first_rows]
        if any((self._evaluate(trips, rows) != is_dropped[rows]).any() for rows in samples):
            raise self.create_error(
                "gave a trip another result in a smaller batch. Decide each trip from its own "
                "values: a rule receives a file in batches"
            )
        return ~is_dropped

    def _evaluate(self, trips: TripBatch, rows: slice) -> Array:
        result = self.call({c: trips.raw_columns[c][rows].copy() for c in self.columns})
        row_count = len(range(len(trips))[rows])
        if result.dtype != bool or result.shape != (row_count,):
            raise self.create_error(
                f"must return a boolean array of shape {(row_count,)}, got {result.dtype} of shape "
                f"{result.shape}"
            )
        return result


class _CopyingHistory(History):
    def get_lag(self, hours: int) -> Array:
        return super().get_lag(hours).astype(np.float64)


def _copy_history(history: History) -> History:
    """Return a view whose arrays are copies, so that in-place arithmetic corrupts no count."""
    copies: dict[str, Any] = {
        "hours": history.hours.copy(),
        "zone_ids": history.zone_ids.copy(),
        "_covariates": {},
    }
    return _CopyingHistory(**vars(history) | copies)


def _get_name(function: Callable[..., object]) -> str:
    if not (name := getattr(function, "__name__", "")).isidentifier():
        raise TaxiError(f"A plugin must decorate a function that has a name, got {function!r}.")
    return name


def _describe(function: Callable[..., object]) -> str:
    return " ".join((inspect.getdoc(function) or f"Defined in {function.__module__}.").split())


def format_exception(error: BaseException) -> str:
    """Return the type and message of `error`, and the user's line that raised it."""
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")
    frames = [
        frame
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("taxi_assets", "importlib")
    ]
    if not frames:
        return text
    filename = frames[0].f_code.co_filename
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
    return f"{text} ({filename}, line {lines[-1]})"
