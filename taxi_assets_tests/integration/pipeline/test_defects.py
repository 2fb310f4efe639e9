"""Defective inputs, built through the pipeline and compared with their correct results."""

import re
import runpy
import shutil
from pathlib import Path

import fastparquet
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from taxi_assets.core import cleaning, clock, outages, time_zones, vendors
from taxi_assets.core.columns import CLEAN, GRID
from taxi_assets.pipeline.verify import PartitionVerifier
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.layouts import PICKUP, transform_times

MONTH, LOOKUP_NAME = "2024-02", "taxi_zone_lookup.csv"
NEW_YORK = "America/New_York"


def read_grid(root, month=MONTH):
    return pd.read_parquet(root / GRID / f"{month}.parquet")


def list_missing_hours(root, month=MONTH):
    return list(read_grid(root, month).query("hour_status == 'missing'")["pickup_hour"].unique())


def list_hours(first, last):
    return list(pd.date_range(first, last, freq="h"))


def get_duplicate_count(root):
    return BuildState(Root(root)).get_table(CLEAN, MONTH).statistics.drop_counts["duplicate_row"]


def get_warnings(root, month=MONTH):
    return " ".join(roots.get_statuses(root)[month].warnings)


def get_failure(root, month=MONTH):
    [result] = roots.try_backfill(root, month)
    return result.failure


def list_failed_checks(root, month=MONTH):
    results = PartitionVerifier(Root(root)).verify(month)
    return [result.message for result in results if result.level == "fail"]


# Defects of real green trips


@pytest.fixture(scope="module")
def defects_directory(real_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("defects")
    runpy.run_path(real_data.parent / "tools" / "make_defects.py")["write_cases"](directory)
    return directory


@pytest.fixture
def create_root(defects_directory, tmp_path):
    def create(case, **settings):
        source = shutil.copytree(defects_directory / case, tmp_path / case)
        return roots.write_settings(tmp_path / "root", service="green", source=source, **settings)

    return create


@pytest.fixture(scope="module")
def green_trips(real_data):
    return pd.read_parquet(real_data / "green" / f"green_tripdata_{MONTH}.parquet")


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("duplicate_file", {}),
        ("duplicate_day", {}),
        ("unlabelled_utc", {"source_timezone": "UTC"}),
        ("spark_part_files", {}),
        ("warehouse_column_names", {}),
        ("zip_archive", {}),
    ],
)
def test_real_case_gives_unaltered_grid(create_root, green_root, green_trips, case, settings):
    root = create_root(case, **settings)
    roots.run_backfill(root, "2024-01", MONTH)
    pd.testing.assert_frame_equal(read_grid(root), read_grid(green_root))
    pickup_days = green_trips["lpep_pickup_datetime"].dt.normalize()
    expected = {
        "duplicate_file": len(green_trips),
        "duplicate_day": (pickup_days == "2024-02-11").sum(),
    }
    assert get_duplicate_count(root) == expected.get(case, 0)
    assert case == "warehouse_column_names" or not get_warnings(root)
    assert list_failed_checks(root) == []


@pytest.mark.parametrize(
    ("case", "first", "last", "max_extra_hours", "cause"),
    [
        ("short_outage", "27 12:00", "27 19:00", 0, "The feed was down for 8 hours"),
        # Vendor 1 really had one trip in the 4 adjacent night hours.
        ("vendor_outage", "13 00:00", "15 23:00", 4, "Trips of vendor 1 are absent"),
        ("borough_outage", "13 00:00", "15 23:00", 0, "Trips of Queens are absent for 72 hours"),
        ("truncated_mid_hour", "20 14:00", "29 23:00", 0, "The feed was down"),
    ],
)
def test_real_outage_is_missing(create_root, case, first, last, max_extra_hours, cause):
    root = create_root(case)
    roots.run_backfill(root, MONTH)
    expected = set(list_hours(f"{MONTH}-{first}", f"{MONTH}-{last}"))
    actual = set(list_missing_hours(root))
    assert expected <= actual
    assert len(actual - expected) <= max_extra_hours
    assert cause in get_warnings(root)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("unlabelled_utc", '5 hours ahead of New York time, .* source_timezone = "UTC"'),
        ("int96_shifted_one_hour", "shifted 1 hour behind New York time"),
        ("twelve_hour_clock", "without AM and PM"),
        ("truncated_lookup", f"{LOOKUP_NAME} lacks zones that have trips .*: 201 to 203, .* 263"),
        ("repeated_lookup_ids", "repeats LocationID 56 and 103, and lacks 57, 104 and 105"),
        ("browser_file_name", r"green_tripdata_2024-02 \(1\)\.parquet"),
    ],
)
def test_real_case_is_refused_with_cause(create_root, case, cause):
    root = create_root(case)
    assert re.search(cause, roots.run_cli("backfill", MONTH, "--root", root, code=1).stdout)
    assert roots.get_table_digests(root) == {}


@pytest.mark.parametrize("case", ["ten_percent_sample", "swapped_zone_columns"])
def test_real_step_fails_history_continuous(create_root, case):
    root = create_root(case)
    january, february = roots.try_backfill(root, "2024-01", MONTH)
    assert not january.failure
    assert [result.check for result in february.failed_checks] == ["history_continuous"]
    assert "2024-01" in february.failure and MONTH in february.failure
    assert not (root / "features" / f"{MONTH}.parquet").exists()


def test_restored_real_lookup_builds_all_zones(create_root, real_data, tmp_path):
    root = create_root("truncated_lookup")
    assert get_failure(root)
    shutil.copyfile(real_data / "green" / LOOKUP_NAME, tmp_path / "truncated_lookup" / LOOKUP_NAME)
    roots.run_backfill(root, MONTH)
    assert read_grid(root)["pickup_location_id"].nunique() == 263


def test_real_months_have_no_alarm(real_data, tmp_path):
    root = roots.write_settings(tmp_path, service="green", source=real_data / "green")
    for month in ("2020-03", "2020-04", "2021-02", "2023-01", "2023-02", "2023-03"):
        roots.run_backfill(root, month)
        assert "no_outage" not in get_warnings(root, month)
    assert "passenger_count" not in get_warnings(root, "2023-02")  # float until 2023-01


def test_recent_real_months_have_no_duplicate_or_outage(green_root):
    for month, manifest in BuildState(Root(green_root)).manifests.items():
        assert manifest.tables[CLEAN].statistics.drop_counts["duplicate_row"] == 0
        assert "no_outage" not in get_warnings(green_root, month)


# Defects of synthetic trips


def generate_trips(month=MONTH, trips_per_hour=60):
    return synthetic.generate_trips(month, trips_per_hour).to_pandas()


def write_trips(source, trips, month=MONTH):
    trips.to_parquet(source / f"yellow_tripdata_{month}.parquet", index=False)


def is_between(trips, start, end):
    return trips[PICKUP].between(start, end, inclusive="left")


def convert_times(trips, time_zone):
    def convert(times):
        instants = times.dt.tz_localize(NEW_YORK, ambiguous=True, nonexistent="shift_forward")
        return instants.dt.tz_convert(time_zone).dt.tz_localize(None)

    return transform_times(trips, convert)


def test_tripled_file_passes_kept_share_and_drops_steady(built_root, source):
    expected, trips = read_grid(built_root), generate_trips()
    write_trips(source, pd.concat([trips] * 3).sample(frac=1, random_state=0))
    roots.run_backfill(built_root, MONTH)
    pd.testing.assert_frame_equal(read_grid(built_root), expected)
    assert get_duplicate_count(built_root) == 2 * len(trips)
    assert (get_warnings(built_root), list_failed_checks(built_root)) == ("", [])


def test_month_built_without_duplicate_rule_passes_check(root, source, monkeypatch, edit_code):
    write_trips(source, pd.concat([generate_trips()] * 2))
    edit_code(cleaning, "CLEANING_RULES", cleaning.CLEANING_RULES[1:])
    roots.run_backfill(root, MONTH)
    monkeypatch.undo()
    monkeypatch.setattr(BuildState, "get_problem", lambda *_: None)  # as for an earlier release
    assert pd.read_parquet(root / CLEAN / f"{MONTH}.parquet").duplicated().mean() >= 0.5
    assert list_failed_checks(root) == []


def test_duplicates_do_not_hide_low_kept_share(root, source):
    trips = generate_trips()
    is_valid = trips.index % 5 < 2
    trips.loc[~is_valid, "PULocationID"] = 264
    write_trips(source, pd.concat([trips, *[trips[is_valid]] * 3]))
    assert f"of the {len(trips):,} distinct rows" in get_failure(root)


@pytest.mark.parametrize("service", ["yellow", "fhvhv"])
def test_vendor_outage_survives_grid_rebuild_without_raw_file(root, source, service):
    trips, hours = generate_trips(trips_per_hour=300), ("2024-02-13 12:00", "2024-02-15 12:00")
    trips = trips[~(is_between(trips, *hours) & (trips["VendorID"] == 1))]
    if service == "fhvhv":
        trips = trips.rename(columns=lambda name: name.removeprefix("tpep_"))
        trips["trip_miles"] = trips.pop("trip_distance")
        trips["hvfhs_license_num"] = trips.pop("VendorID").map({1: "HV0005", 2: "HV0003"})
    trips.to_parquet(path := source / f"{service}_tripdata_{MONTH}.parquet")
    roots.run_backfill(roots.write_settings(root, service=service), MONTH)
    assert list_missing_hours(root) == list_hours(*hours)[:-1]
    assert f"vendor {'1' if service == 'yellow' else 'HV0005'} are absent" in get_warnings(root)

    expected = read_grid(root)
    for file in (path, root / "raw_trips" / f"{MONTH}.parquet", root / GRID / f"{MONTH}.parquet"):
        file.unlink()
    assert GRID in roots.run_backfill(root)[MONTH]
    pd.testing.assert_frame_equal(read_grid(root), expected)


def test_small_vendor_outage_only_warns(root, source):
    trips = generate_trips(trips_per_hour=300)
    trips["VendorID"] = np.where(trips.index % 20, 2, 1)
    is_lost = is_between(trips, "2024-02-13", "2024-02-16") & (trips["VendorID"] == 1)
    write_trips(source, trips[~is_lost])
    roots.run_backfill(root, MONTH)
    assert list_missing_hours(root) == []
    assert "Trips of vendor 1 are absent" in get_warnings(root)


def test_accepted_vendor_departure_stays_observed(root, source):
    trips = generate_trips(trips_per_hour=300)
    write_trips(source, trips[(trips[PICKUP] < "2024-02-25 12:00") | (trips["VendorID"] == 2)])
    roots.run_backfill(root, MONTH)
    assert list_missing_hours(root) == list_hours("2024-02-25 12:00", "2024-02-29 23:00")
    roots.run_backfill(roots.write_settings(root, accepted_discontinuities=[MONTH]), MONTH)
    assert list_missing_hours(root) == []


@pytest.mark.parametrize(
    ("month", "time_zone", "is_cut", "missing_hours"),
    [
        ("2024-03", "UTC", False, None),
        ("2024-11", "UTC", False, None),
        ("2024-11", NEW_YORK, False, None),
        ("2024-02", "UTC", True, ("29 19:00", "29 23:00")),
        ("2024-03", "UTC", True, ("31 20:00", "31 23:00")),
        ("2024-02", "America/Los_Angeles", True, ("01 00:00", "01 02:00")),
        ("2024-10", "Europe/London", False, ("26 20:00", "26 21:00")),  # both are 01:00 there
    ],
)
def test_source_timezone_restores_grid(root, source, month, time_zone, is_cut, missing_hours):
    trips = generate_trips(month, 15)  # too few for the outage rule to find the cut hours
    write_trips(source, trips, month)
    roots.run_backfill(root, month)
    expected = read_grid(root, month)
    if missing_hours:
        is_missing = expected["pickup_hour"].between(*(f"{month}-{h}" for h in missing_hours))
        expected["pickup_count"] = expected["pickup_count"].mask(is_missing)
        expected.loc[is_missing, "hour_status"] = "missing"

    if is_cut:
        adjacent_months = (str(pd.Period(month) + offset) for offset in (-1, 1))
        trips = pd.concat([trips, *(generate_trips(other, 15) for other in adjacent_months)])
    trips = convert_times(trips, time_zone)
    write_trips(source, trips[trips[PICKUP].dt.to_period("M") == month] if is_cut else trips, month)
    other_root = roots.write_settings(root / "other", source=source, source_timezone=time_zone)
    roots.run_backfill(other_root, month)
    pd.testing.assert_frame_equal(read_grid(other_root, month), expected)
    assert ("file's time zone" in get_warnings(other_root, month)) == bool(missing_hours)


@pytest.mark.parametrize("is_labelled", [False, True])
def test_copy_cut_to_utc_month_is_refused_until_timezone_is_set(root, source, is_labelled):
    trips = convert_times(pd.concat([generate_trips("2024-01"), generate_trips()]), "UTC")
    trips = trips[trips[PICKUP].dt.month == 2]
    if is_labelled:
        trips = transform_times(trips, lambda times: times.dt.tz_localize("UTC"))
    write_trips(source, trips)
    assert "5 hours ahead of New York time" in get_failure(root)
    roots.run_backfill(roots.write_settings(root, source_timezone="UTC"), MONTH)
    assert list_missing_hours(root) == list_hours("2024-02-29 19:00", "2024-02-29 23:00")


@pytest.mark.parametrize("time_zone", ["UTC", "America/Chicago"])
def test_wrong_source_timezone_is_refused(root, time_zone):
    failure = get_failure(roots.write_settings(root, source_timezone=time_zone))
    assert ("5 hours behind" if time_zone == "UTC" else "1 hour ahead") in failure
    assert f'source_timezone = "{time_zone}"' in failure


@pytest.mark.parametrize("hours", [-5, -1, 1, 10])
def test_shifted_aware_times_are_refused(root, source, hours):
    offset = pd.Timedelta(hours=hours)
    shifted = transform_times(generate_trips(), lambda t: (t + offset).dt.tz_localize("UTC"))
    write_trips(source, shifted)
    assert "has times shifted" in get_failure(root)


def test_clock_is_judged_before_zone_filter(root, source):
    trips = generate_trips()
    trips.loc[trips[PICKUP].dt.hour >= 13, "PULocationID"] = 264
    write_trips(source, trips)
    assert "The most frequent drop reason is unknown_zone" in get_failure(root)


def test_truncated_lookup_is_refused_unless_chosen_as_zones(root, source):
    lookup = source / LOOKUP_NAME
    lookup.write_text("\n".join(lookup.read_text().splitlines()[:-3]))
    assert f"trips in yellow_tripdata_{MONTH}.parquet: 11 and 12." in get_failure(root)
    assert not BuildState(Root(root)).manifests[MONTH].rejected_version
    roots.run_backfill(roots.write_settings(root, zones=lookup), MONTH)
    assert read_grid(root)["pickup_location_id"].nunique() == 10


@pytest.mark.parametrize(("column", "is_drift"), [("VendorID", False), ("trip_distance", True)])
def test_integer_float_change_is_drift_only_in_measurement(root, source, column, is_drift):
    types = {"VendorID": float, "trip_distance": int}
    write_trips(source, generate_trips().astype({column: types[column]}))
    roots.run_backfill(root, "2024-01", MONTH)
    assert ("columns_steady" in get_warnings(root)) == is_drift


@pytest.mark.parametrize(
    ("module", "constant", "stage"),
    [
        (clock, "MIN_SPILLED_TRIPS", CLEAN),
        (time_zones, "MAX_VACANCY_RATIO", CLEAN),
        (vendors, "MAX_VENDOR_ID", CLEAN),
        (outages, "MIN_GROUP_HOURS", GRID),
    ],
)
def test_edited_threshold_makes_stage_stale(built_root, edit_code, module, constant, stage):
    edit_code(module, constant, getattr(module, constant) * 2)
    assert BuildState(Root(built_root)).get_first_problem(MONTH)[0] == stage


def test_every_table_is_portable_parquet(built_root):
    paths = [path for path in roots.get_table_digests(built_root) if "raw_trips" not in path]
    assert len({Path(path).parts[0] for path in paths}) == 5
    for path in (built_root / path for path in paths):
        with path.open("rb") as file:
            actual = fastparquet.ParquetFile(file).to_pandas()
        expected = pd.read_parquet(path)
        for name in expected:
            is_null = expected[name].isna()
            np.testing.assert_array_equal(actual[name].isna(), is_null)
            np.testing.assert_array_equal(actual[name][~is_null], expected[name][~is_null])
        for group in pq.read_metadata(path).to_dict()["row_groups"]:
            for column in group["columns"]:
                assert column["compression"] in ("UNCOMPRESSED", "SNAPPY")
                assert set(column["encodings"]) <= {"PLAIN", "RLE", "RLE_DICTIONARY"}
