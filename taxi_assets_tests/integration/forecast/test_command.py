import csv
import sys

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image

from taxi_assets_tests.support import roots, synthetic

TIMES = ["tpep_pickup_datetime", "tpep_dropoff_datetime"]


def run_forecast(root, *arguments, **options):
    return roots.run_cli("forecast", "--root", root, *arguments, **options).stdout


def read_recent_trips():
    """Return February's trips until 2024-02-05 14:37."""
    trips = synthetic.generate_trips("2024-02").to_pandas()
    return trips[trips[TIMES[0]].between("2024-02-01", "2024-02-05 14:37")]


def test_forecast_prints_busiest_zones_and_writes_files(data, forecaster, tmp_path):
    output, plot = tmp_path / "forecast.parquet", tmp_path / "forecast.png"
    text = run_forecast(data.location, "--origin", "2024-02-01", "--output", output, "--plot", plot)

    expected = forecaster.predict(data, "2024-02-01").join(data.zones, on="pickup_location_id")
    assert_frame_equal(pd.read_parquet(output), expected)
    totals = expected.groupby("pickup_location_id")["forecast"].sum().nlargest(10)
    printed = [line.split() for line in text.splitlines() if "Synthetic zone" in line]
    assert [(int(row[0]), row[4]) for row in printed] == [
        (k, f"{v:.1f}") for k, v in totals.items()
    ]
    assert "The origin 2024-02-01 00:00 is in the past" in text
    with Image.open(plot) as image:
        assert image.format == "PNG"


def test_forecast_keeps_zone_names_as_text(root, source, tmp_path):
    lookup = source / "taxi_zone_lookup.csv"
    names = lookup.read_text().replace("Synthetic zone ", r"=1+$\x$").replace("Synthetic b", "@b")
    lookup.write_text(names)
    roots.run_backfill(root, "2024-01")
    output, plot = tmp_path / "forecast.csv", tmp_path / "forecast.svg"
    text = run_forecast(root, "--hours", 1, "--level", 50, "--output", output, "--plot", plot)

    assert "for 1 h from 2024-02-01 00:00, with 50% intervals" in text
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [row["zone"] for row in rows] == [rf"'=1+$\x${zone}" for zone in range(1, 13)]
    assert {(r["borough"], r["pickup_hour"]) for r in rows} == {
        ("'@borough", "2024-02-01 00:00:00")
    }
    assert r"=1+$\x$" in plot.read_text()


@pytest.mark.parametrize("name", ["trips.parquet", "trips.csv"])
def test_recent_trips_give_forecast_of_later_build(data, forecaster, january_root, tmp_path, name):
    trips, path, output = read_recent_trips(), tmp_path / name, tmp_path / "forecast.parquet"
    (trips.to_csv if name.endswith("csv") else trips.to_parquet)(path, index=False)
    run_forecast(january_root, "--recent-trips", path, "--output", output)
    expected = forecaster.predict(data, "2024-02-05 14:00")
    assert_frame_equal(pd.read_parquet(output)[list(expected)], expected)


@pytest.mark.parametrize("suffix", ["", "+00:00"])
def test_recent_trips_are_converted_from_source_timezone_once(root, source, tmp_path, suffix):
    def to_utc(trips):
        return trips.assign(**{name: trips[name] + pd.Timedelta(hours=5) for name in TIMES})

    january = to_utc(synthetic.generate_trips("2024-01").to_pandas())
    january.to_parquet(source / "yellow_tripdata_2024-01.parquet")
    roots.run_backfill(roots.write_settings(root, source_timezone="UTC"), "2024-01")
    path = tmp_path / "trips.csv"
    to_utc(read_recent_trips()).to_csv(path, index=False, date_format=f"%Y-%m-%d %H:%M:%S{suffix}")
    assert "for 24 h from 2024-02-05 14:00" in run_forecast(root, "--recent-trips", path)


def test_recent_trips_reject_ambiguous_date_order(data, tmp_path):
    read_recent_trips().to_csv(path := tmp_path / "trips.csv", date_format="%d/%m/%Y %H:%M:%S")
    assert "ISO 8601" in run_forecast(data.location, "--recent-trips", path, code=1)


def test_live_forecast_has_no_note_about_past(january_root, tmp_path, monkeypatch):
    read_recent_trips().to_parquet(path := tmp_path / "trips.parquet")
    monkeypatch.setattr(pd.Timestamp, "now", lambda tz: pd.Timestamp("2024-02-05 14:40", tz=tz))
    text = run_forecast(january_root, "--recent-trips", path)
    assert "from 2024-02-05 14:00" in text
    assert "in the past" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "forecast.xlsx"], "--output must end in .parquet or .csv"),
        (["--plot", "chart"], "--plot must end in .png or"),
        (["--level", "0.8"], "such as 80, got 0.8"),
        (["--origin", "tomorrow"], "--origin must be a datetime"),
        (["--origin", "2024-05-01"], "at most 2024-04-01 00:00"),
        (["--recent-trips", "notes.csv"], "notes.csv "),
        (["--recent-trips", "notes.csv", "--output", "notes.csv"], "would overwrite the trips"),
    ],
)
def test_forecast_rejects_invalid_option(data, tmp_path, arguments, message):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    assert message in run_forecast(data.location, *arguments, code=1, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.csv"]


def test_plot_option_names_missing_extra(data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    text = run_forecast(data.location, "--plot", tmp_path / "chart.png", code=1)
    assert text.startswith("Error: Matplotlib cannot be imported")


def test_forecast_does_not_overwrite_a_table(built_root):
    output = built_root / "features/2024-01.parquet"
    content = output.read_bytes()
    assert "among the root's tables" in run_forecast(built_root, "--output", output, code=1)
    assert output.read_bytes() == content
