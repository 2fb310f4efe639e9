from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from taxi_assets.core.features.covariates import Covariate, CovariateTable

NEW_YORK = ZoneInfo("America/New_York")


def create_table(rows, **settings):
    """`rows` are (zone ID, UTC time, value)."""
    covariate = Covariate("c", "c.csv", ("x",), time_column="t", zone_column="z", **settings)
    zone_ids, times, values = zip(*sorted(rows), strict=True)
    naive = np.array([time.replace(tzinfo=None) for time in times], "datetime64[s]")
    return CovariateTable(covariate, naive, np.array(zone_ids), {"c_x": np.float32(values)})


def find_value(rows, covariate, hour, zone_id, horizon):
    """A linear search in Python's aware datetimes."""
    if covariate.kind == "past":
        origin = (hour - timedelta(hours=horizon - 1)).replace(tzinfo=NEW_YORK).astimezone(UTC)
        cutoff = origin - timedelta(hours=1 + covariate.delay_hours)
    else:
        cutoff = hour.replace(tzinfo=NEW_YORK).astimezone(UTC)
    oldest = cutoff - timedelta(hours=covariate.max_age_hours)
    matches = [row for row in rows if row[0] == zone_id and oldest <= row[1] <= cutoff]
    return max(matches)[2] if matches else np.nan


@pytest.mark.parametrize("day", ["2024-03-09", "2024-11-02"])
@pytest.mark.parametrize("seed", range(8))
def test_get_values_matches_linear_search_across_clock_changes(day, seed):
    rng, start = np.random.default_rng(seed), datetime.fromisoformat(day)
    rows = [
        (zone_id, start.replace(tzinfo=UTC) + timedelta(minutes=30 * step), 1000 * zone_id + step)
        for zone_id in (1, 3)
        for step in range(140)
        if rng.random() < 0.4
    ]
    settings = {"delay_hours": int(rng.integers(4))} if seed % 2 else {"kind": "known_future"}
    table = create_table(rows, max_age_hours=int(rng.integers(3)), **settings)
    hours = [start + timedelta(hours=step) for step in range(-3, 80)]
    horizons = rng.choice([1, 2, 24], len(hours))

    actual = table.get_values(np.array(hours, "datetime64[h]"), np.array([1, 2, 3, 4]), horizons)
    expected = [
        [find_value(rows, table.covariate, hour, zone_id, int(horizon)) for zone_id in (1, 2, 3, 4)]
        for hour, horizon in zip(hours, horizons, strict=True)
    ]
    assert np.isfinite(expected).any()
    np.testing.assert_array_equal(actual["c_x"], expected)


def test_delay_is_elapsed_time_when_clocks_go_forward():
    rows = [(1, datetime(2024, 3, 10, hour, tzinfo=UTC), hour) for hour in range(12)]
    hours = np.array(["2024-03-10T04"], "datetime64[h]")  # 08:00 UTC
    values = create_table(rows, delay_hours=2).get_values(hours, np.array([1]), 1)
    assert values["c_x"].item() == 5  # it ends at 06:00 UTC, and is available at 08:00 UTC
