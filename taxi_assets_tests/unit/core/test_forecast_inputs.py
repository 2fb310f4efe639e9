from dataclasses import replace

import holidays
import numpy as np
import pytest

from taxi_assets.core import months, tables
from taxi_assets.core.checks.inputs import FeatureData
from taxi_assets.core.checks.leakage import check_no_leakage
from taxi_assets.core.features.covariates import Covariate, CovariateTable
from taxi_assets.core.forecast import calendar, intervals
from taxi_assets.core.forecast.features import create_forecast_feature_set
from taxi_assets.core.forecast.inputs import INPUTS, compute_inputs
from taxi_assets.core.forecast.rows import HISTORY_HOURS, CountHistory, Rows
from taxi_assets.core.zones import DEFAULT_ZONES, Zones

# November has holidays, and a clock change that shifts the covariates' UTC times.
MONTH, ZONES = "2024-11", Zones(DEFAULT_ZONES[:4])
HOURS = months.list_hours(MONTH)
FIRST_HOUR = calendar.to_epoch_hour(HOURS[0]) - HISTORY_HOURS
COUNTS = np.random.default_rng(0).poisson([0.1, 3, 20, 300], (HISTORY_HOURS + len(HOURS), 4))
COUNTS = COUNTS.astype(np.float32)


def create_covariate(kind, **settings):
    times = np.arange("2024-10", "2025-01", dtype="datetime64[h]").astype("datetime64[s]")
    covariate = Covariate(kind, "unused", ("value",), kind, "time", **settings)
    columns = {f"{kind}_value": np.arange(len(times), dtype=np.float32)}
    return CovariateTable(covariate, times, np.zeros(len(times), np.int64), columns)


COVARIATES = {
    "past": create_covariate("past", delay_hours=2),
    "known_future": create_covariate("known_future"),
}


def run_leakage_check(features):
    matrices = tables.compute_feature_matrices(features, HOURS, COUNTS, ZONES)
    table = tables.matrices_to_table(features.columns, matrices)
    return check_no_leakage(FeatureData(table, MONTH, features, COUNTS, ZONES))


def compute_row(counts, hour_index, lead):
    hours, leads = HOURS[hour_index].astype(np.int64).reshape(1, 1), np.array([[lead]])
    rows = Rows(CountHistory(counts, FIRST_HOUR), hours, leads, np.arange(len(ZONES)))
    return compute_inputs(rows, ZONES.ids, COVARIATES.values())


@pytest.mark.parametrize("lead", [1, 25, 168])
def test_forecast_inputs_pass_leakage_check(lead):
    finding = run_leakage_check(create_forecast_feature_set(lead, ZONES.ids, COVARIATES))
    assert finding.message.startswith("No input changed")


@pytest.mark.parametrize("name", ["level_1h", "past_value"])
def test_leakage_check_rejects_inputs_of_shorter_lead(name):
    features = create_forecast_feature_set(23, ZONES.ids, COVARIATES)
    features = replace(features.select(lambda feature: feature.name == name), horizon=24)
    assert run_leakage_check(features).message.startswith(f"{name} leaks")


@pytest.mark.parametrize("lead", [1, 25, 168])
def test_declared_features_equal_model_inputs(lead):
    matrices = create_forecast_feature_set(lead, ZONES.ids, COVARIATES).compute(HOURS, COUNTS)
    assert list(matrices) == [*INPUTS, "past_value", "known_future_value"]
    for index in (50, 660):
        declared = np.column_stack([matrix[index] for matrix in matrices.values()])
        np.testing.assert_array_equal(declared, compute_row(COUNTS, index, lead))


@pytest.mark.parametrize("lead", [1, 23, 24, 25, 167, 168])
@pytest.mark.parametrize("hour_index", [400, 660])  # an ordinary day, and Thanksgiving
def test_inputs_read_only_declared_lags(lead, hour_index):
    corrupted = COUNTS.copy()
    corrupted[HISTORY_HOURS + hour_index - lead + 1 :] = 999
    corrupted[:hour_index] = 999
    expected = compute_row(COUNTS, hour_index, lead)
    np.testing.assert_array_equal(compute_row(corrupted, hour_index, lead), expected)


def test_holidays_match_federal_calendar():
    federal = holidays.country_holidays("US", years=range(2021, 2041), observed=False)
    expected = sorted(day for day, name in federal.items() if "Veterans" not in name)
    days = calendar.list_holidays().astype("datetime64[D]").tolist()
    assert [day for day in days if 2021 <= day.year <= 2040] == expected


def test_intervals_are_ordered_for_any_quantiles():
    rng = np.random.default_rng(0)
    median, spread = rng.lognormal(0, 3, (2, 168, 50))
    quantiles = np.sort(rng.normal(size=(5, 7, 2))).tolist()
    leads = np.arange(1, 169)[:, None]
    median, lower, upper = intervals.add_intervals(median, leads, spread, quantiles)
    assert ((lower >= 0) & (lower <= median) & (median <= upper)).all()
