import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from taxi_assets.core.services import SERVICES
from taxi_assets.errors import InvalidFileError
from taxi_assets_tests.support import synthetic
from taxi_assets_tests.support.layouts import (
    DROPOFF,
    PICKUP,
    assert_reads_as,
    read_trips,
    transform_times,
)

NEW_YORK = "America/New_York"
# Manifests store these notes.
ZONE_CONVERTED = (
    "Its times carry a zone and are true instants, so they were converted to New York time."
)
ZONE_IGNORED = "Its times carry a zone but are New York wall-clock times, so the zone was ignored."


def localize(times):
    """Localize to New York. In the repeated hour, odd rows get daylight saving time."""
    return times.dt.tz_localize(NEW_YORK, ambiguous=times.index % 2 == 1, nonexistent="NaT")


def to_utc(times):
    return localize(times).dt.tz_convert("UTC")


def mislabel_as_utc(times):
    return times.dt.tz_localize("UTC")


AWARE_VARIANTS = {
    "instants": (to_utc, ZONE_CONVERTED),
    "instants in New York": (localize, ZONE_CONVERTED),
    "instants in Tokyo": (
        lambda times: localize(times).dt.tz_convert("Asia/Tokyo"),
        ZONE_CONVERTED,
    ),
    "mislabelled": (mislabel_as_utc, ZONE_IGNORED),
    "mislabelled as Tokyo": (lambda times: times.dt.tz_localize("Asia/Tokyo"), ZONE_IGNORED),
}


def write_trips(trips, directory, file_format="parquet"):
    if file_format == "csv":
        trips.to_csv(path := directory / "trips.csv", index=False)
    else:
        table, path = pa.Table.from_pandas(trips, preserve_index=False), directory / "trips.parquet"
        int96 = file_format == "int96"
        pq.write_table(table, path, use_deprecated_int96_timestamps=int96, store_schema=not int96)
    return path


@pytest.mark.parametrize("month", ["2024-03", "2024-11"])
@pytest.mark.parametrize(
    ("kind", "file_format"),
    [
        *((kind, file_format) for kind in AWARE_VARIANTS for file_format in ("parquet", "csv")),
        ("instants", "int96"),
        ("mislabelled", "int96"),
    ],
)
def test_aware_times_are_parsed_across_clock_changes(tmp_path, month, kind, file_format):
    trips = synthetic.generate_trips(month, 5).to_pandas()
    trips = trips[localize(trips[PICKUP]).notna() & localize(trips[DROPOFF]).notna()]
    transform, note = AWARE_VARIANTS[kind]
    assert (
        assert_reads_as(
            write_trips(transform_times(trips, transform), tmp_path, file_format), trips, month
        )
        == note
    )


def test_mislabelled_times_converted_to_new_york_are_corrected(tmp_path, trips):
    converted = transform_times(trips, lambda times: mislabel_as_utc(times).dt.tz_convert(NEW_YORK))
    assert assert_reads_as(write_trips(converted, tmp_path), trips) == ZONE_IGNORED


@pytest.mark.parametrize("kind", ["instants", "mislabelled"])
def test_night_volume_selects_parser_without_boundary_trips(tmp_path, trips, kind):
    trips = trips[trips[PICKUP].dt.day.between(2, 30)].reset_index(drop=True)
    # Out-of-month trips that the wrong parser would move into the month.
    trips.loc[:2, PICKUP] = pd.Timestamp(
        "2023-12-31 23:50:07" if kind == "instants" else "2024-02-01 00:10:07"
    )
    transform, note = AWARE_VARIANTS[kind]
    assert assert_reads_as(write_trips(transform_times(trips, transform), tmp_path), trips) == note


def test_ambiguous_aware_times_are_rejected(tmp_path, trips):
    with pytest.raises(InvalidFileError, match="equally well"):
        read_trips(write_trips(transform_times(trips[1000:1005], mislabel_as_utc), tmp_path))


@pytest.mark.parametrize("month", ["2024-01", "2024-02"])
@pytest.mark.parametrize(
    ("pattern", "note"),
    [
        ("%Y-%m-%dT%H:%M:%S", ""),
        ("%Y-%m-%d %H:%M:%S.000000000", ""),
        ("%Y-%m-%d %H:%M:%S UTC", ZONE_IGNORED),
        ("%Y-%m-%dT%H:%M:%S.000Z", ZONE_IGNORED),
        ("%Y-%m-%d %H:%M:%S+00", ZONE_IGNORED),
        ("%Y-%m-%d %H:%M:%S -0500", ZONE_CONVERTED),
        ("%Y-%m-%d %-H:%M:%S", "year first"),
        ("%Y-%m-%d %I:%M:%S %p", "year first"),
        ("%Y %b %d %I:%M:%S %p", "year first"),
        ("%y/%m/%d %H:%M:%S", "year first"),
        ("%m/%d/%Y %I:%M:%S %p", "month first"),
        ("%-m/%-d/%y %-H:%M:%S", "month first"),
        ("%B %-d, %Y, %-I:%M:%S\u202f%p", "month first"),
        ("%d/%m/%Y %H:%M:%S", "day first"),
        ("%d.%m.%y %H:%M:%S", "day first"),
        ("%d-%b-%y %H:%M:%S", "day first"),
    ],
)
def test_text_time_formats_are_parsed(tmp_path, month, pattern, note):
    trips = synthetic.generate_trips(month, 2).to_pandas()
    trips = trips[trips[PICKUP].dt.year == 2024]
    text = transform_times(trips, lambda times: times.dt.strftime(pattern))
    actual_note = assert_reads_as(write_trips(text, tmp_path, "csv"), trips, month)
    assert note in actual_note if note else not actual_note


@pytest.mark.parametrize(
    "value", ["02/30/2024 10:00:01 AM", "01/05/2024 13:00:01 PM", "01/05/2024 10:00:61 AM"]
)
def test_invalid_time_is_rejected_without_rollover(tmp_path, trips, value):
    text = transform_times(trips, lambda times: times.dt.strftime("%m/%d/%Y %I:%M:%S %p"))
    text.loc[2000, PICKUP] = value
    with pytest.raises(InvalidFileError, match=f"{value}.* on line 2,002"):
        read_trips(write_trips(text, tmp_path, "csv"))


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d %H:%M", "%-m/%-d/%y %-H:%M", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M:00"]
)
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_times_without_seconds_are_rejected(tmp_path, trips, pattern, file_format):
    with pytest.raises(InvalidFileError, match="without seconds"):
        read_trips(
            write_trips(
                transform_times(trips, lambda times: times.dt.strftime(pattern)),
                tmp_path,
                file_format,
            )
        )


@pytest.mark.parametrize("file_format", ["csv", "int96"])
def test_year_beyond_nanosecond_range_does_not_overflow(tmp_path, trips, file_format):
    trips.loc[5, PICKUP] = pd.Timestamp("2608-08-05 10:00:01")  # in nanoseconds, wraps to 2024-01
    assert read_trips(write_trips(trips, tmp_path, file_format))[PICKUP][5].year == 2608


@pytest.mark.parametrize("column", [PICKUP, DROPOFF])
@pytest.mark.parametrize(
    "transform", [to_utc, lambda times: times.astype("int64"), lambda times: times.dt.date]
)
def test_mismatched_time_column_types_are_rejected(tmp_path, trips, column, transform):
    with pytest.raises(InvalidFileError, match=r"cannot be compared|expected timestamps or text"):
        read_trips(write_trips(trips.assign(**{column: transform(trips[column])}), tmp_path))


@pytest.fixture(scope="module")
def green_months(real_data):
    """The required columns of each real green month, under their yellow names."""
    columns = list(SERVICES["green"].columns.values())
    return {
        path.stem[-7:]: pd.read_parquet(path, columns=columns).rename(
            columns=lambda name: name.replace("lpep", "tpep")
        )
        for path in sorted((real_data / "green").glob("*.parquet"))
    }


@pytest.mark.parametrize("kind", ["instants", "mislabelled"])
def test_parser_selection_on_real_green_months_and_samples(green_months, tmp_path, kind):
    transform, note = AWARE_VARIANTS[kind]
    assert len(green_months) == 21
    for month, all_trips in green_months.items():
        for trips in (all_trips, all_trips.sample(1_000, random_state=0)):
            path = write_trips(transform_times(trips, transform), tmp_path)
            assert read_trips(path, month).attrs["note"] == note, month
