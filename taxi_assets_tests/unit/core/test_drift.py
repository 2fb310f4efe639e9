import pytest

from taxi_assets.core.checks import drift
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.core.zones import Zone, Zones

ZONES = Zones([Zone(1, "Harbour"), Zone(2, "Hill"), Zone(3, "Marsh")])


def get_warnings(stage, current, previous):
    results = drift.run_drift_checks({stage: current}, {stage: previous}, ZONES)
    return {result.check: result.message for result in results if result.level != "pass"}


def create_grid_statistics(hourly_count=100, days=None, zones=None, unobserved=None):
    """Return 30 days of statistics. `days` overrides `hourly_count`, by day of the month."""
    hourly = [(days or {}).get(day, hourly_count) for day in range(1, 31) for _ in range(24)]
    return TableStatistics(
        0, hourly_pickups=hourly, zone_pickups=zones or {}, unobserved_hours=unobserved or {}
    )


def test_checks_pass_without_previous_month():
    results = drift.run_drift_checks({"hourly_grid": create_grid_statistics()}, {}, ZONES)
    assert [(r.level, "not built" in r.message) for r in results] == [("pass", True)] * 2


@pytest.mark.parametrize(
    ("hourly_count", "expects_warning"), [(69, True), (71, False), (139, False), (141, True)]
)
def test_volume_warns_outside_range(hourly_count, expects_warning):
    assert (
        bool(
            get_warnings(
                "hourly_grid", create_grid_statistics(hourly_count), create_grid_statistics()
            )
        )
        == expects_warning
    )


def test_volume_warning_names_value_range_and_days():
    current = create_grid_statistics(days={3: 10, 10: 200, 11: 5, 12: 5})
    assert get_warnings("hourly_grid", current, create_grid_statistics()) == {
        "volume_steady": "2,256 pickups a day, expected 1,680 to 3,360 (2,400 in the previous "
        "month). Days outside 800 to 3,600: 3, 10 to 12."
    }


def test_volume_ignores_outage_days():
    current = create_grid_statistics(
        days={3: 0}, unobserved=dict.fromkeys(range(48, 72), "missing")
    )
    assert get_warnings("hourly_grid", current, create_grid_statistics()) == {}


def test_zones_active_reports_only_high_volume_zones():
    previous = create_grid_statistics(zones={1: 70_000, 2: 1_900, 3: 100})
    assert get_warnings(
        "hourly_grid", create_grid_statistics(zones={1: 71_998, 2: 2, 3: 0}), previous
    ) == {
        "zones_active": "Hill (2) had 2 pickups, expected at least 95 "
        "(1,900 in the previous month)."
    }


def test_drops_steady_requires_doubling_and_one_percentage_point():
    previous = TableStatistics(
        9_490, drop_counts={"reversal": 100, "bad_duration": 10, "unknown_zone": 400}
    )
    current = TableStatistics(
        8_900, drop_counts={"reversal": 300, "bad_duration": 100, "unknown_zone": 700}
    )
    assert get_warnings("clean_trips", current, previous) == {
        "drops_steady": "reversal dropped 3.0% of the rows, expected at most 2.0% "
        "(1.0% in the previous month)."
    }


def test_columns_steady_reports_changes_and_ignores_unknown_types():
    previous = TableStatistics(1, column_types={"a": "integer", "b": "text", "d": ""})
    current = TableStatistics(1, column_types={"d": "float", "a": "text", "c": "time"})
    assert get_warnings("raw_trips", current, previous) == {
        "columns_steady": "the column c was added; the column b was removed; "
        "the column a is text, and was integer."
    }
