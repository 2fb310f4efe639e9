import pytest

from taxi_assets.core import months


@pytest.mark.parametrize(
    ("month", "expected"),
    [
        ("2011-03", {"skipped": "2011-03-13 02:00"}),
        ("2024-03", {"skipped": "2024-03-10 02:00"}),
        ("2020-11", {"repeated": "2020-11-01 01:00"}),
        ("2025-11", {"repeated": "2025-11-02 01:00"}),
        ("2024-10", {}),
    ],
)
def test_get_clock_changes_matches_known_dates(month, expected):
    changes = months.get_clock_changes(month)
    assert {
        name: months.format_hour(months.list_hours(month)[index]) for name, index in changes.items()
    } == expected


def test_gaps_are_formatted_as_ranges_across_year_boundary():
    gaps = months.find_gaps(["2023-10", "2024-03", "2024-05"])
    assert months.format_ranges(gaps) == "2023-11 to 2024-02, 2024-04"
