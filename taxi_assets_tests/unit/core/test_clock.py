import numpy as np
import pytest

from taxi_assets.core.clock import detect_clock_defect
from taxi_assets_tests.support.hourly_counts import (
    MARGIN_HOURS,
    generate_month,
    load_months,
    thin_counts,
)

REAL_DIRECTORIES = ["green", "yellow_counts", "manhattan_counts"]
# An approximation of fhvhv, with shallower nights than the taxis and a minimum at 03:00.
FHVHV_PROFILE = np.interp(range(24), [0, 3, 5, 8, 11, 18, 23], [83, 35, 44, 118, 101, 150, 115])


def shift_counts(counts, hours, is_cut=False):
    shifted = np.roll(np.pad(counts, 24), hours)[24:-24]
    return np.pad(shifted[MARGIN_HOURS:-MARGIN_HOURS], MARGIN_HOURS) if is_cut else shifted


@pytest.mark.parametrize("name", REAL_DIRECTORIES)
def test_real_months_have_no_clock_defect(real_data, name):
    for month, counts in load_months(real_data, name).items():
        assert detect_clock_defect(counts.with_margins) is None, month


@pytest.mark.parametrize("name", REAL_DIRECTORIES)
@pytest.mark.parametrize("is_cut", [False, True])
def test_shift_is_named_in_real_months(real_data, name, is_cut):
    for month, counts in load_months(real_data, name).items():
        for hours in (-5, -3, -1, 1, 2, 4, 5, 9):
            defect = detect_clock_defect(shift_counts(counts.with_margins, hours, is_cut))
            assert defect and defect.shift_hours == hours, (month, hours)


@pytest.mark.parametrize("trips_per_hour", [1, 5, 60, 500])
def test_synthetic_month_has_no_clock_defect(trips_per_hour):
    assert detect_clock_defect(generate_month("2024-02", trips_per_hour).with_margins) is None


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        (5, "shifted 5 hours ahead of New York time, as in unlabelled UTC:"),
        (4, "shifted 4 hours ahead of New York time, as in unlabelled UTC:"),
        (1, "shifted 1 hour ahead of New York time:"),
        (-1, "shifted 1 hour behind New York time:"),
        (-8, "shifted 8 hours behind New York time:"),
    ],
)
def test_message_names_shift(hours, expected, is_cut):
    counts = shift_counts(generate_month().with_margins, hours, is_cut)
    assert expected in detect_clock_defect(counts).message


def test_shift_beyond_margin_is_named_as_lower_bound():
    counts = shift_counts(generate_month().with_margins, 24)
    assert "at least 14 hours" in detect_clock_defect(counts).message


def test_utc_export_with_complete_ends_is_found_by_profile():
    counts = np.pad(np.roll(generate_month().totals, 5), MARGIN_HOURS)
    assert "about 5 hours ahead" in detect_clock_defect(counts).message


def test_fhvhv_profile_is_refused_only_if_shifted():
    counts = np.pad(np.random.default_rng(0).poisson(np.tile(FHVHV_PROFILE, 30)), MARGIN_HOURS)
    assert detect_clock_defect(counts) is None
    assert detect_clock_defect(shift_counts(counts, 4, is_cut=True)).shift_hours == 4


@pytest.mark.parametrize("first_hour", [0, 1])
def test_twelve_hour_clock_is_named(first_hour):
    totals = generate_month().totals
    hours = np.arange(len(totals))
    hours = hours // 24 * 24 + (hours - first_hour) % 12 + first_hour
    counts = np.pad(np.bincount(hours, totals, len(totals)), MARGIN_HOURS)
    assert "12-hour clock without AM and PM" in detect_clock_defect(counts).message


@pytest.mark.parametrize("rate", [0, 0.05, 2, 500])
def test_uniform_counts_have_no_clock_defect(rate):
    for counts in np.random.default_rng(0).poisson(rate, (30, 744)):
        assert detect_clock_defect(np.pad(counts, MARGIN_HOURS)) is None


@pytest.mark.parametrize("trip_count", [10, 100, 500, 2_000])
def test_small_sample_has_no_clock_defect(trip_count):
    counts = generate_month().with_margins
    for sample in np.random.default_rng(0).multinomial(trip_count, counts / counts.sum(), 50):
        assert detect_clock_defect(sample) is None


@pytest.mark.parametrize("length", [1, 5, 14, 100, 600, 684])
@pytest.mark.parametrize("step", [1, -1])
def test_outage_at_one_end_with_strays_at_other_is_no_shift(length, step):
    counts = thin_counts(generate_month().with_margins[::step], slice(MARGIN_HOURS + length), 0)
    counts[-MARGIN_HOURS] = 12
    assert detect_clock_defect(counts[::step]) is None


def test_rows_of_adjacent_months_are_no_shift():
    counts = np.pad(generate_month().totals, MARGIN_HOURS, mode="wrap")
    assert detect_clock_defect(counts) is None
