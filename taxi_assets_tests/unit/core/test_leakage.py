from dataclasses import replace

import numpy as np
import pytest

from taxi_assets.core import months, plugins, tables
from taxi_assets.core.checks.inputs import FeatureData
from taxi_assets.core.checks.leakage import check_no_leakage
from taxi_assets.core.features import feature_set
from taxi_assets.core.features.base import Feature, History
from taxi_assets.core.features.covariates import Covariate, CovariateTable
from taxi_assets.core.features.lags import create_lag
from taxi_assets.core.zones import DEFAULT_ZONES, Zones

MONTH, ZONES = "2024-02", Zones(DEFAULT_ZONES[:6])
HOURS = months.list_hours(MONTH)


def run_leakage_check(features, modify_table=lambda table: table, has_history=True):
    rng = np.random.default_rng(1)

    def generate_counts(month):
        if has_history or month == MONTH:
            return rng.poisson([0, 0.1, 1, 5, 20, 300], (len(months.list_hours(month)), 6))
        return None

    counts = features.gather_counts(HOURS, len(ZONES), generate_counts)
    matrices = tables.compute_feature_matrices(features, HOURS, counts, ZONES)
    table = modify_table(tables.matrices_to_table(features.columns, matrices))
    return check_no_leakage(FeatureData(table, MONTH, features, counts, ZONES))


def create_feature_set_with(feature, **settings):
    features = feature_set.create_feature_set(**settings)
    return replace(features, inputs=(*features.inputs, feature), zone_ids=ZONES.ids)


# All but the first declare only positive lags, so the declarations do not reveal the leak.
LEAKS = {
    "a lag of 0": lambda history: history.get_lag(0),
    "a centred window": lambda history: (
        (history.get_lag(2) + history.get_lag(1) + np.roll(history.get_lag(1), -2, 0)) / 3
    ),
    "a mean over the whole month": lambda history: (
        np.nanmean(history.get_lag(1), 0) + 0 * history.get_lag(1)
    ),
    "a citywide total of the same hour": lambda history: np.nansum(
        np.roll(history.get_lag(1), -1, 0), 1
    ),
    "whether the label is known": lambda history: (
        np.isnan(np.roll(history.get_lag(1), -1, 0)) * 1.0
    ),
    "a leak on Sundays alone": lambda history: np.where(
        (history.hours.astype("datetime64[D]").astype(int) % 7 == 3)[:, None],
        np.roll(history.get_lag(1), -1, 0),
        history.get_lag(1),
    ),
}


@pytest.mark.parametrize("has_history", [True, False])
@pytest.mark.parametrize("leak", LEAKS)
def test_leaking_feature_fails_and_is_named(leak, has_history):
    lags = range(0 if leak == "a lag of 0" else 1, 3)
    result = run_leakage_check(
        create_feature_set_with(Feature("leaky", "float32", "", LEAKS[leak], lags)),
        has_history=has_history,
    )
    assert (result.level, result.message.split()[:2]) == ("fail", ["leaky", "leaks:"])
    assert result.value > 0
    assert {"pickup_hour", "pickup_location_id", "leaky"} <= result.rows[0].keys()


@pytest.mark.parametrize("horizon", [2, 24, 168])
def test_lag_one_hour_inside_horizon_fails(horizon):
    assert (
        run_leakage_check(create_feature_set_with(create_lag(horizon - 1), horizon=horizon)).level
        == "fail"
    )


def test_shifted_stored_column_fails():
    def shift_column(table):
        return table.set_column(table.schema.get_field_index("lag_2h"), "lag_2h", table["lag_1h"])

    result = run_leakage_check(feature_set.create_feature_set(), shift_column)
    assert result.level == "fail"
    assert "The stored lag_2h" in result.message


@pytest.mark.parametrize("label", ["pickup_count", "next_hour_pickup_count"])
@pytest.mark.parametrize(("kind", "step"), [("base", 1), ("extended", 23)])
def test_builtin_features_pass_for_each_label_and_horizon(label, kind, step):
    for horizon in {*range(1, 169, step), 2, 25, 168}:
        assert (
            run_leakage_check(feature_set.create_feature_set(label, horizon, kind)).level == "pass"
        ), horizon


def test_history_rejects_undeclared_lag():
    with pytest.raises(ValueError, match="Lag 0 is not declared"):
        History(HOURS, range(1, 3), np.zeros((800, 1)), 2).get_lag(0)


@pytest.mark.parametrize("hour_index", range(5, len(HOURS) - 1, 97))
def test_plugin_leak_in_one_hour_and_zone_is_found(hour_index):
    @plugins.feature(lags=[1])
    def leaky(history):
        is_leaking = (history.hours == HOURS[hour_index])[:, None] & (history.zone_ids == 6)
        return np.where(is_leaking, np.roll(history.get_lag(1), -1, 0), history.get_lag(1))

    result = run_leakage_check(create_feature_set_with(leaky))
    assert (result.level, result.value) == ("fail", 1)
    assert result.message.startswith("leaky leaks")
    assert f"{HOURS[hour_index].item():%Y-%m-%d %H:%M} changed when no_leakage" in result.message


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda lag: lag + np.random.default_rng().random(), "is not deterministic: no_leakage"),
        (lambda lag: np.cumsum(lag, axis=0), "depends on the rows of other label hours"),
        (lambda lag: lag - lag.mean(axis=0), "leaks"),
    ],
)
def test_plugin_feature_that_serving_cannot_reproduce_fails(compute, message):
    @plugins.feature(lags=[1])
    def unstable(history):
        return compute(history.get_lag(1))

    result = run_leakage_check(create_feature_set_with(unstable))
    assert result.level == "fail"
    assert result.message.startswith(f"unstable {message}")


@pytest.mark.parametrize("horizon", [1, 24])
def test_plugin_feature_with_in_place_arithmetic_across_zones_passes(horizon):
    @plugins.feature(lags=range(24, 300, 24))
    def share(history):
        counts = history.get_lag(24)
        counts += np.std([history.get_lag(hours) for hours in history.lags], axis=0)
        return counts / counts.sum(axis=1, keepdims=True)

    assert run_leakage_check(create_feature_set_with(share, horizon=horizon)).level == "pass"


@pytest.mark.parametrize(("join_horizon", "level"), [(3, "pass"), (2, "fail")])
def test_past_covariate_read_inside_horizon_fails(join_horizon, level):
    covariate = Covariate("rain", "rain.csv", ("mm",), time_column="time", delay_hours=2)
    times = np.arange("2024-01-25", "2024-03-05", dtype="datetime64[h]").astype("datetime64[s]")
    table = CovariateTable(covariate, times, np.zeros(len(times), int), {"mm": np.ones(len(times))})
    feature = Feature(
        "rain_mm", "float32", "", lambda history: history.get_covariate("rain", join_horizon)["mm"]
    )
    features = replace(create_feature_set_with(feature, horizon=3), covariates={"rain": table})
    assert run_leakage_check(features).level == level
