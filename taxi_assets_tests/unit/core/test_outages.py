from dataclasses import replace

import numpy as np
import pytest

from taxi_assets.core.outages import FEED, Outage, detect_outages, find_runs
from taxi_assets_tests.support.hourly_counts import generate_month, load_months, thin_counts

HOUR_COUNT = 696  # in 2024-02


def detect_feed_outages(totals, **options):
    return detect_outages(totals, {}, {}, **options)


def detect_group_absence(counts, name, hours, stray_ratio=0.0, **options):
    groups = counts.vendors | counts.boroughs
    thinned = thin_counts(groups[name], hours, stray_ratio)
    totals = counts.totals - groups[name] + thinned
    if name in counts.vendors:
        return detect_outages(totals, counts.vendors | {name: thinned}, {}, **options)
    return detect_outages(totals, {}, counts.boroughs | {name: thinned}, **options)


def generate_groups(share):
    """Return a month in which "vendor A" and "borough A" each have `share` of the trips."""
    counts = generate_month()
    selected = thin_counts(counts.totals, slice(None), share)
    vendors, boroughs = (
        {f"{kind} A": selected, f"{kind} B": counts.totals - selected}
        for kind in ("vendor", "borough")
    )
    return replace(counts, vendors=vendors, boroughs=boroughs)


def test_find_runs_returns_half_open_ranges():
    assert find_runs(np.array([True, True, False, False, True])) == [(0, 2), (4, 5)]


@pytest.mark.parametrize("name", ["green", "yellow_counts", "manhattan_counts"])
def test_real_months_have_only_known_outages(real_data, name):
    expected = {
        "2022-09": [Outage(16 * 24 + 15, 18 * 24, FEED)],
        "2023-09": [Outage(20 * 24 + 13, 24 * 24, FEED)],
    }
    for month, counts in load_months(real_data, name).items():
        report = detect_outages(counts.totals, counts.vendors, counts.boroughs)
        assert (report.outages, report.warnings) == (expected.get(month, []), []), month


@pytest.mark.parametrize("trips_per_hour", [1, 5, 50, 70, 120, 500])
@pytest.mark.parametrize("month", ["2024-02", "2024-03", "2024-11"])
def test_synthetic_month_has_no_outage(month, trips_per_hour):
    counts = generate_month(month, trips_per_hour)
    report = detect_outages(counts.totals, counts.vendors, counts.boroughs)
    assert (report.outages, report.warnings) == ([], [])


@pytest.mark.parametrize("rate", [0, 0.05, 1, 5, 20])
def test_poisson_noise_is_no_outage(rate):
    for first, second in np.random.default_rng(0).poisson(rate / 2, (30, 2, 744)):
        report = detect_outages(first + second, {"first": first, "second": second}, {})
        assert (report.outages, report.warnings) == ([], [])


@pytest.mark.parametrize("trip_count", [100, 300, 2_000])
def test_small_sample_has_no_outage(trip_count):
    totals = generate_month().totals
    for sample in np.random.default_rng(0).multinomial(trip_count, totals / totals.sum(), 50):
        assert not detect_feed_outages(sample).missing.any()


@pytest.mark.parametrize("stray_ratio", [0, 0.02, 0.05])
@pytest.mark.parametrize("length", [3, 8, 24, 96, 288])
def test_feed_outage_is_found_exactly(length, stray_ratio):
    for start in (0, 37, 200, 323, HOUR_COUNT - length):
        totals = thin_counts(generate_month().totals, slice(start, start + length), stray_ratio)
        assert detect_feed_outages(totals).outages == [Outage(start, start + length, FEED)]


@pytest.mark.parametrize("name", ["green", "yellow_counts"])
@pytest.mark.parametrize(("length", "stray_ratio"), [(96, 0.04), (288, 0.04), (400, 0)])
def test_long_outage_is_covered_in_real_months(real_data, name, length, stray_ratio):
    rng = np.random.default_rng(0)
    for month, counts in load_months(real_data, name).items():
        if month == "2020-03" and length > 96:
            continue  # 4% of its first days is a third of its last days
        latest = len(counts.totals) - length
        for start in (0, latest, *rng.integers(latest, size=5)):
            hours = slice(start, start + length)
            missing = detect_feed_outages(thin_counts(counts.totals, hours, stray_ratio)).missing
            # An edge hour at night can have as many strays as it usually has trips.
            assert (missing | np.isnan(counts.totals))[hours][1:-1].all(), (month, start)
            # An adjacent real low is merged with the outage.
            max_extra_hours = 48 if month in ("2020-03", "2021-02") else 24
            assert missing.sum() < length + max_extra_hours, (month, start)


def test_afternoon_outage_is_found_exactly_in_real_months(real_data):
    start = 9 * 24 + 12
    for month, counts in load_months(real_data, "green").items():
        report = detect_feed_outages(thin_counts(counts.totals, slice(start, start + 8), 0.02))
        assert report.outages == [Outage(start, start + 8, FEED)], month


@pytest.mark.parametrize("start", range(6))
def test_new_years_night_outage_is_found_from_first_hour(real_data, start):
    totals = load_months(real_data, "yellow_counts")["2024-01"].totals.copy()
    totals[start : start + 96] *= 0.04
    assert detect_feed_outages(totals).outages == [Outage(start, start + 96, FEED)]


@pytest.mark.parametrize(("rate", "expected"), [(16, []), (17, [Outage(200, 206, FEED)])])
def test_empty_run_needs_100_expected_trips(rate, expected):
    totals = np.full(744, float(rate))
    totals[200:206] = 0
    assert detect_feed_outages(totals).outages == expected


def test_gradual_low_stays_observed():
    totals = generate_month().totals.copy()
    ramp = [0.8, 0.6, 0.45, 0.32, 0.25, 0.18, 0.12]
    totals[300:322] *= [*ramp, 0.09, 0.05, 0.02, 0.01, 0.01, 0.02, 0.05, 0.09, *ramp[::-1]]
    assert detect_feed_outages(totals.round()).outages == []


@pytest.mark.parametrize("trip_count", [100, 400, 1_000, 10_000])
@pytest.mark.parametrize("step", [1, -1])
def test_file_with_only_first_or_last_trips(trip_count, step):
    kept = np.diff(np.minimum(generate_month().totals[::step].cumsum(), trip_count), prepend=0)
    missing = detect_feed_outages(kept[::step]).missing[::step]
    last = np.flatnonzero(kept)[-1]
    assert missing[last + 1 :].all()
    assert not missing[:last].any()


def test_skipped_hour_is_never_missing():
    totals = thin_counts(generate_month("2024-03").totals, slice(200, 250), 0.02)
    assert detect_feed_outages(totals).outages == [Outage(200, 218, FEED), Outage(219, 250, FEED)]


@pytest.mark.parametrize(
    ("lost_minutes", "has_minutes"), [(0, True), (5, True), (25, True), (0, False), (30, False)]
)
@pytest.mark.parametrize("length", [2, 48])
def test_partial_edge_hours_are_missing(lost_minutes, has_minutes, length):
    start, stop = 14 * 24 + 13, 14 * 24 + 13 + length
    totals = generate_month().totals.astype(int)
    minutes = np.random.default_rng(0).multinomial(totals, np.full(60, 1 / 60)).ravel()
    lost = slice(start * 60 - lost_minutes, stop * 60 + lost_minutes)
    minutes = thin_counts(minutes, lost, 0.02).reshape(-1, 60)
    report = detect_feed_outages(
        minutes.sum(axis=1), minute_counts=minutes if has_minutes else None
    )
    edge_hours = int(lost_minutes > 0)
    assert report.outages == [Outage(start - edge_hours, stop + edge_hours, FEED)]


@pytest.mark.parametrize("name", ["vendor A", "borough A"])
@pytest.mark.parametrize("share", [0.12, 0.5, 0.9])
@pytest.mark.parametrize("hours", [(0, 84), (300, 324), (60, HOUR_COUNT)])
def test_large_group_absence_is_missing(name, share, hours):
    report = detect_group_absence(generate_groups(share), name, slice(*hours), 0.02)
    assert (report.outages, report.warnings) == ([Outage(*hours, name)], [])


@pytest.mark.parametrize("name", ["vendor 1", "vendor 2", "Queens", "Manhattan"])
def test_large_group_absence_is_covered_in_real_months(real_data, name):
    hours = slice(12 * 24, 15 * 24)
    for month, counts in load_months(real_data, "green").items():
        report = detect_group_absence(counts, name, hours)
        assert report.missing[hours].all(), month
        assert report.missing.sum() <= 72 + 12, month


@pytest.mark.parametrize("name", ["vendor A", "borough A"])
@pytest.mark.parametrize("hours", [(300, 372), (300, HOUR_COUNT)])
def test_small_group_absence_only_warns(name, hours):
    report = detect_group_absence(generate_groups(0.05), name, slice(*hours))
    assert (report.outages, report.warnings) == ([], [Outage(*hours, name)])


def test_small_vendor_arrival_does_not_warn():
    report = detect_group_absence(generate_groups(0.05), "vendor A", slice(300))
    assert (report.outages, report.warnings) == ([], [])


@pytest.mark.parametrize("share", [0.12, 0.9])
@pytest.mark.parametrize(
    ("name", "stop", "is_missing"),
    [("vendor A", HOUR_COUNT, False), ("vendor A", 372, True), ("borough A", HOUR_COUNT, True)],
)
def test_only_vendor_departure_is_accepted(share, name, stop, is_missing):
    counts = generate_groups(share)
    report = detect_group_absence(counts, name, slice(300, stop), accept_vendor_departure=True)
    assert report.outages == [Outage(300, stop, name)] * is_missing


def test_feed_outage_is_found_after_accepted_departure():
    vendors = generate_groups(0.9).vendors
    vendors["vendor A"][300:] = 0
    vendors["vendor B"] = thin_counts(vendors["vendor B"], slice(516, 564), 0.02)
    report = detect_outages(sum(vendors.values()), vendors, {}, accept_vendor_departure=True)
    assert report.outages == [Outage(516, 564, FEED)]


@pytest.mark.parametrize("stray_ratio", [0, 0.04])
def test_feed_outage_is_not_attributed_to_group(stray_ratio):
    vendors = {
        name: thin_counts(counts, slice(300, 372), stray_ratio)
        for name, counts in generate_groups(0.9).vendors.items()
    }
    report = detect_outages(sum(vendors.values()), vendors, {})
    assert (report.outages, report.warnings) == ([Outage(300, 372, FEED)], [])


def inject_outages(totals, length, stray_ratio, count):
    """Yield (totals, outage mask) with the outage at the start, the end and seeded offsets.

    With a `length` of None, the outage lasts from mid-month to the end.
    """
    rng = np.random.default_rng(0)
    latest_start = len(totals) - (length or 0)
    starts = (
        [0, latest_start, *rng.integers(latest_start, size=count)]
        if length
        else rng.integers(300, 450, count)
    )
    for start in starts:
        in_outage = np.zeros(len(totals), bool)
        in_outage[start:][:length] = True
        in_outage &= ~np.isnan(totals)
        degraded = totals.copy()
        degraded[in_outage] = rng.binomial(totals[in_outage].astype(int), stray_ratio)
        yield degraded, in_outage


@pytest.mark.parametrize(
    ("name", "length", "stray_ratio"),
    [
        *(
            (name, *outage)
            for name in ("green", "yellow_counts")
            for outage in [(96, 0.04), (288, 0.04), (None, 0)]
        ),
        ("yellow_counts", 6, 0),
    ],
)
def test_injected_outage_is_fully_detected(real_data, name, length, stray_ratio):
    for month, counts in load_months(real_data, name).items():
        if month == "2020-03":  # see the next test
            continue
        count = 20 if name == "green" else 100
        for degraded, in_outage in inject_outages(counts.totals, length, stray_ratio, count):
            detected = detect_feed_outages(degraded).missing
            assert detected[in_outage].all(), (month, in_outage.argmax())
            # A blizzard adjacent to an outage is flagged as part of it.
            max_extra_hours = 48 if month == "2021-02" else 24
            assert detected[~in_outage].sum() < max_extra_hours, (month, in_outage.argmax())


def test_four_day_outage_is_detected_in_march_2020(real_data):
    totals = load_months(real_data, "green")["2020-03"].totals
    for degraded, in_outage in inject_outages(totals, 96, 0.04, 50):
        assert detect_feed_outages(degraded).missing[in_outage].mean() > 0.9
