"""The leakage check: it perturbs or removes future data, and reruns the feature code."""

from dataclasses import replace

import numpy as np

from taxi_assets.core import months, tables
from taxi_assets.core.checks.inputs import FeatureData
from taxi_assets.core.checks.specs import MAX_EXAMPLE_ROWS, Finding, declare_check
from taxi_assets.core.columns import FEATURES, PICKUP_HOUR, ZONE
from taxi_assets.core.features.covariates import CovariateTable, to_utc
from taxi_assets.core.features.feature_set import FeatureSet
from taxi_assets.core.months import HOUR, Array

type Matrices = dict[str, Array]

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-6, 1e-9  # summation order varies with an array's shape


@declare_check(FEATURES, "blocking", "0 values differ")
def check_no_leakage(data: FeatureData) -> Finding:
    """Fails when an input changes after the counts and past covariates from its cutoff on are
    perturbed, or when a stored value differs from the output of the feature code. A plugin's
    feature must also be deterministic, and equal at every hour to its value from the past alone.
    """
    hours = months.list_hours(data.month)
    expected = tables.compute_feature_matrices(data.feature_set, hours, data.counts, data.zones)
    # In descending order: the month's ends, and each day of the week at a different hour.
    cutoffs = [len(hours) - 1, *range(8 * 24 + 3 + 6 * 51, 8 * 24, -51), 0]
    message = f"No input changed at {len(cutoffs)} cutoffs, and every stored value is as computed."
    plugins = data.feature_set.select(lambda feature: feature.is_plugin)
    if plugins.inputs:
        message += f" Each plugin feature was also checked at all {len(hours)} hours."
    return (
        _find_plugin_defect(data, plugins, hours, expected)
        or _find_leak(data, data.feature_set.select(lambda f: not f.is_plugin), expected, cutoffs)
        or _find_stored_mismatch(data, (len(hours), len(data.zones)), expected)
        or Finding("pass", 0, message)
    )


def _find_leak(
    data: FeatureData, feature_set: FeatureSet, expected: Matrices, cutoffs: list[int]
) -> Finding | None:
    """`cutoffs` are the indices of the last label hour to compare, in descending order."""
    hours = months.list_hours(data.month)
    counts = data.counts[data.feature_set.max_lag - feature_set.max_lag :].copy()
    noise = _perturb(counts)
    for cutoff in cutoffs:
        first_future_row = max(feature_set.max_lag + cutoff - feature_set.horizon + 1, 0)
        counts[first_future_row:] = noise[first_future_row:]
        origin = hours[cutoff] - (feature_set.horizon - 1) * HOUR
        covariates = {
            name: _perturb_covariate(table, origin)
            for name, table in feature_set.covariates.items()
        }
        matrices = replace(feature_set, covariates=covariates).compute(hours, counts)
        for name, matrix in matrices.items():
            original, perturbed = expected[name][: cutoff + 1], matrix[: cutoff + 1]
            if (is_changed := _find_differences(original, perturbed)).any():
                changed_hour = hours[np.flatnonzero(is_changed.any(axis=1))[-1]]
                message = (
                    f"{name} leaks: its value for the label hour {months.format_hour(changed_hour)}"
                    f" changed when no_leakage perturbed the data from {months.format_hour(origin)}"
                    " on, which is not available when that forecast is made."
                )
                columns = {name: original, "perturbed": perturbed}
                return _create_failure(message, is_changed, expected, columns)
    return None


def _find_plugin_defect(
    data: FeatureData, plugins: FeatureSet, hours: Array, expected: Matrices
) -> Finding | None:
    """Compute each hour alone from the counts before its origin, as `serving_rows` does.

    Such a value cannot leak, so this is a cutoff at every hour and in every zone.
    """
    if not plugins.inputs:
        return None
    counts = data.counts[data.feature_set.max_lag - plugins.max_lag :]
    for name, repeated in plugins.compute(hours, counts).items():
        if (is_changed := _find_differences(expected[name], repeated)).any():
            hour = months.format_hour(hours[is_changed.any(axis=1).argmax()])
            message = (
                f"{name} is not deterministic: no_leakage computed it twice from the same counts, "
                f"and got different values for the label hour {hour}. Remove its random or "
                "mutable state."
            )
            columns = {name: expected[name], "repeated": repeated}
            return _create_failure(message, is_changed, expected, columns)

    known_row_count = max(plugins.max_lag - plugins.horizon + 1, 0)
    rows = [
        plugins.compute(hours[index : index + 1], counts[index : index + known_row_count])
        for index in range(len(hours))
    ]
    for name in rows[0]:
        isolated = np.concatenate([row[name] for row in rows])
        is_changed = ~np.isclose(
            expected[name], isolated, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True
        )
        if is_changed.any():
            indices = np.flatnonzero(is_changed.any(axis=1))
            message = (
                f"{name} depends on the rows of other label hours: no_leakage computed "
                f"{months.format_hour(hours[indices[0]])} alone, as serving_rows does, and got "
                "another value. Read other hours only with history.get_lag."
            )
            columns = {name: expected[name], "computed alone": isolated}
            cutoffs = sorted({int(indices[0]), int(indices[len(indices) // 2])}, reverse=True)
            return _find_leak(data, plugins, expected, cutoffs) or _create_failure(
                message, is_changed, expected, columns
            )
    return None


def _find_stored_mismatch(
    data: FeatureData, shape: tuple[int, int], expected: Matrices
) -> Finding | None:
    if data.table.schema.names != list(expected) or len(data.table) != shape[0] * shape[1]:
        message = f"The features of {data.month} do not have the declared rows and columns."
        return Finding("fail", 1, message)
    for name, matrix in expected.items():
        stored = data.table[name].to_numpy().reshape(shape)
        if matrix.dtype.kind != "f" or stored.dtype == np.float32:
            matrix = matrix.astype(stored.dtype, copy=False)
        if (is_changed := _find_differences(stored, matrix)).any():
            message = f"The stored {name} of {data.month} differs from the feature code's output."
            columns = {name: stored, "expected": matrix}
            return _create_failure(message, is_changed, expected, columns)
    return None


def _perturb(counts: Array) -> Array:
    """Change every cell. Some become NaN, because the position of a null can leak too."""
    noise = np.random.default_rng(0).integers(1, 1000, (len(counts), 1)).astype(np.float32)
    perturbed: Array = np.fmax(counts, 0) + noise
    perturbed[:, 3::8] = np.nan
    return perturbed


def _perturb_covariate(table: CovariateTable, origin: np.datetime64) -> CovariateTable:
    """Change every value of a past covariate that is not yet available at the hour `origin`."""
    if table.covariate.kind != "past":
        return table
    available_times = table.times + (1 + table.covariate.delay_hours) * HOUR
    is_future = available_times > to_utc(np.array([origin]))
    columns = {
        name: np.where(is_future, np.where(values == 1, np.float32(2), np.float32(1)), values)
        for name, values in table.columns.items()
    }
    return replace(table, columns=columns)


def _find_differences(left: Array, right: Array) -> Array:
    """Return a mask of unequal cells, in which NaN equals NaN."""
    is_different: Array = left != right
    if is_different.any():
        is_different &= (left == left) | (right == right)
    return is_different


def _create_failure(message: str, is_changed: Array, keys: Matrices, columns: Matrices) -> Finding:
    rows = [
        {
            PICKUP_HOUR.name: months.format_hour(keys[PICKUP_HOUR.name][row, 0]),
            ZONE.name: str(keys[ZONE.name][0, zone]),
            **{
                name: str(np.broadcast_to(matrix, is_changed.shape)[row, zone])
                for name, matrix in columns.items()
            },
        }
        for row, zone in np.argwhere(is_changed)[:MAX_EXAMPLE_ROWS]
    ]
    return Finding("fail", int(is_changed.sum()), message, rows)
