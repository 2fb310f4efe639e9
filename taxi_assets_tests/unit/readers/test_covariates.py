import io

import numpy as np
import pandas as pd
import pytest

from taxi_assets.core.features.covariates import Covariate
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers.covariates import read_covariate


def read_rows(content, **settings):
    """Return (UTC time, value) for each row."""
    covariate = Covariate("c", "c.csv", ("rain",), **{"time_column": "time"} | settings)
    table = read_covariate(content.encode() if isinstance(content, str) else content, covariate)
    times = np.datetime_as_string(table.times, "m").tolist()
    return list(zip(times, table.columns["c_rain"].tolist(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "time,rain\n2024-01-31 14:00,1.5\n2024-01-31 15:00,2\n",
        "time,rain\n2024-01-31T20:00:00Z,2\n2024-01-31 14:00:00-05:00,1.5\n",
        "time,rain\n2024-01-31 19:00:00 UTC,1.5\n2024-01-31 15:00,2\n",
        "Weather export\n\n Time ;Rain\r\n31.01.2024 14:00;1,5\r\n;\r\n31.01.2024 15:00;2\r\n",
        'time\train\t\n"1/31/2024 2:00 PM"\t1.5\t\n1/31/2024 3:00:00 PM\t2.0\t\n'.encode("utf-16"),
    ],
)
def test_csv_formats_give_same_rows(content):
    assert read_rows(content) == [("2024-01-31T19:00", 1.5), ("2024-01-31T20:00", 2)]


@pytest.mark.parametrize(
    ("time", "timezone"),
    [("2024-07-01 12:00", "UTC"), ("2024-07-01 08:00", None), ("2024-07-01 21:00+09:00", "Cuba")],
)
def test_parquet_times_are_converted_to_utc(time, timezone):
    buffer = io.BytesIO()
    pd.DataFrame({"rain": [True]}, pd.DatetimeIndex([time], name="time")).to_parquet(buffer)
    settings = {"timezone": timezone} if timezone else {}
    assert read_rows(buffer.getvalue(), **settings) == [("2024-07-01T12:00", 1)]


@pytest.mark.parametrize("step", [1, -1])
def test_repeated_hour_with_two_rows_follows_file_order(step):
    lines = [f"2024-11-03 0{hour}:00,{value}" for value, hour in enumerate((0, 1, 1, 2))]
    actual = read_rows("\n".join(["time,rain", *lines[::step]]))
    assert actual == [(f"2024-11-03T0{4 + value}:00", value) for value in range(4)]


@pytest.mark.parametrize(("kind", "expected"), [("past", "06:00"), ("known_future", "05:00")])
def test_repeated_hour_with_one_row_cannot_leak(kind, expected):
    assert read_rows("time,rain\n2024-11-03 01:00,1", kind=kind) == [(f"2024-11-03T{expected}", 1)]


def test_skipped_hour_does_not_collide_with_next_hour():
    actual = read_rows("time,rain\n2024-03-10 02:00,2\n2024-03-10 03:00,3\n")
    assert actual == [("2024-03-10T06:59", 2), ("2024-03-10T07:00", 3)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "has no rows"),
        ("2024-01-31 14:00,1\n2024-01-31 19:00Z,2", "duplicate key .* on line 2 and on line 3"),
        ("2024-11-03 01:00,1\n" * 3, "duplicate key time 2024-11-03 01:00"),
        ("2024-01-31 14:00,1\n2024-01-31 15:00,heavy", "'heavy' in rain on line 3"),
        ("2024-01-31 14:00,inf", "'inf' in rain on line 2"),
        ("2024-01-31 14:00,1\n,2", "null in time on line 3"),
        ("2024-01-31 14:00,1\n2024-02-30 14:00,1", "'2024-02-30 14:00' in time on line 3"),
        ("01/02/2024 14:00,1", "either order"),
        ('2024-01-31 14:00,"1,234"', "ambiguous number 1,234 in rain on line 2"),
        ("2024-01-31 14:00,1,5", "expected 2, got 3"),
        ("2024-01-31,1", "Set delay_hours to at least 24"),
    ],
)
def test_invalid_csv_names_cause_and_line(body, message):
    with pytest.raises(InvalidFileError, match=message):
        read_rows(f"time,rain\n{body}\n")


def test_unknown_column_lists_available_columns():
    with pytest.raises(
        InvalidFileError, match=r"lacks the column rain\. Its columns are time, snow"
    ):
        read_rows("time,snow\n2024-01-31 14:00,1\n")


@pytest.mark.parametrize("zone_id", ["", "-1", "2.5", "Midtown"])
def test_invalid_zone_id_is_rejected(zone_id):
    with pytest.raises(InvalidFileError, match="in zone on line 2, expected a zone ID"):
        read_rows(f"time,zone,rain\n2024-01-31 14:00,{zone_id},1\n", zone_column="zone")
