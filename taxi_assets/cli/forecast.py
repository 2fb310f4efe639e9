"""The `forecast` command."""

from pathlib import Path

import numpy as np
import pandas as pd

from taxi_assets.cli.terminal import print_line, print_warnings
from taxi_assets.core import months
from taxi_assets.core.columns import PICKUP_HOUR, STAGES, ZONE
from taxi_assets.core.escaping import escape_control_characters
from taxi_assets.errors import TaxiError, prefix_file_errors
from taxi_assets.model.counts import parse_recent_counts
from taxi_assets.model.dataset import Dataset
from taxi_assets.model.forecast_history import parse_hours, resolve_origins
from taxi_assets.model.forecast_plot import create_figure
from taxi_assets.model.forecaster import Forecaster
from taxi_assets.model.lightgbm import import_lightgbm
from taxi_assets.model.output_files import replace_atomically
from taxi_assets.model.snapshot import Snapshot, read_snapshot
from taxi_assets.readers.csv import CsvReader
from taxi_assets.readers.trips import TripFile
from taxi_assets.store.layout import USABLE_ROWS
from taxi_assets.store.root import Root

PRINTED_ZONE_COUNT = 10
OUTPUT_SUFFIXES, PLOT_SUFFIXES = (".parquet", ".csv"), (".png", ".svg", ".pdf")
FORMULA_PREFIX = r"^(?=\s*[=+\-@])"  # a spreadsheet evaluates a cell that starts with one


def run_forecast(
    location: str | None,
    hours: int,
    level: float,
    origin: str | None,
    recent_trips: Path | None,
    output: Path | None,
    plot: Path | None,
) -> None:
    # Every argument is validated before the fit, which takes many seconds.
    root, data, forecaster = Root(location), Dataset(location), Forecaster(hours, level)
    _validate_suffix("--output", output, OUTPUT_SUFFIXES)
    _validate_suffix("--plot", plot, PLOT_SUFFIXES)
    if output and recent_trips and output.exists() and output.samefile(recent_trips):
        raise TaxiError(f"--output would overwrite the trips in {output}. Pass another file.")
    if output and (path := output.resolve()).is_relative_to(root.storage.local_directory):
        relative_path = path.relative_to(root.storage.local_directory)
        if relative_path.parts[0] in (*STAGES, USABLE_ROWS):
            raise TaxiError(f"--output {output} is among the root's tables. Pass another file.")
    import_lightgbm()
    if plot:
        create_figure()
    with print_warnings():
        recent_counts = _count_recent_trips(root, data, recent_trips) if recent_trips else None
        hour = read_snapshot(data.location, lambda s: _resolve_origin(s, origin, recent_counts))
        forecast = forecaster.fit(data, end=hour).predict(data, hour, recent_counts)
        table = forecast.join(data.zones, on=ZONE.name)
        print_line(
            f"Forecast of {'synthetic ' if root.is_synthetic else ''}{root.service.name} pickups "
            f"for {hours} h from {months.format_hour(hour)}, with {level:g}% intervals"
        )
        print_line()
        _print_busiest_zones(table)
        if output:
            _write_table(table, output)
            print_line(f"Wrote {len(table):,} rows to {output}.")
        if plot:
            with replace_atomically(plot) as staged_file:
                forecaster.plot(data, forecast, recent_counts).savefig(staged_file)
            print_line(f"Wrote the chart to {plot}.")
    if hour < pd.Timestamp.now(months.TIME_ZONE).tz_localize(None).floor("h"):
        print_line(
            f"note: The origin {months.format_hour(hour)} is in the past. For a live forecast, "
            "pass the trips up to the current hour as --recent-trips.",
            "yellow",
            err=True,
        )


def _validate_suffix(option: str, path: Path | None, suffixes: tuple[str, ...]) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise TaxiError(f"{option} must end in {' or '.join(suffixes)}, got {path}.")


def _count_recent_trips(root: Root, data: Dataset, path: Path) -> pd.DataFrame:
    with prefix_file_errors(str(path)):
        trips = _read_trips(root, path)
    try:
        return data.count_trips(trips)
    except TaxiError as error:
        raise TaxiError(f"Cannot count {path}: {error}") from None


def _read_trips(root: Root, path: Path) -> pd.DataFrame:
    """Return every raw column of a trip file, with unconverted times."""
    trip_file = TripFile(
        path, root.service, months.get_last_complete_month(), root.settings.source_timezone
    )
    is_selected = np.ones(sum(map(len, trip_file)), bool)
    trips: pd.DataFrame = trip_file.read_rows(is_selected).to_pandas()
    if isinstance(trip_file.reader, CsvReader):
        # `read_rows` infers a date order from the month and converts the time zone. The file's
        # month is unknown, and `count_trips` converts the time zone, so it gets the text.
        indices = root.service.find_columns(trip_file.reader.column_names)
        for index in (indices["pickup"], indices["dropoff"]):
            batches = trip_file.iter_raw_rows([index], is_selected)
            trips.isetitem(index, [time for _, [times] in batches for time in times.to_pylist()])
    return trips


def _resolve_origin(
    snapshot: Snapshot, origin: str | None, recent_counts: pd.DataFrame | None
) -> np.datetime64:
    recent = None if recent_counts is None else parse_recent_counts(recent_counts, snapshot.zones)
    requested = None if origin is None else parse_hours([origin], "--origin")
    hour: np.datetime64 = resolve_origins(snapshot, requested, recent)[0]
    return hour


def _print_busiest_zones(table: pd.DataFrame) -> None:
    """Print each zone's sum of medians, and the forecast of its busiest hour."""
    forecasts = table.groupby(ZONE.name)["forecast"]
    peaks = table.loc[forecasts.idxmax()].assign(total=forecasts.sum().to_numpy())
    peaks = peaks.nlargest(PRINTED_ZONE_COUNT, "total")
    summary = pd.DataFrame(
        {
            "id": peaks[ZONE.name],
            "zone": peaks["zone"].map(escape_control_characters),
            "total": peaks["total"],
            "peak hour": peaks[PICKUP_HOUR.name].dt.strftime("%Y-%m-%d %H:%M"),
            **{name: peaks[name] for name in ("forecast", "lower", "upper")},
        }
    )
    for line in summary.to_string(index=False, float_format="{:,.1f}".format).splitlines():
        print_line(line)
    print_line()


def _write_table(table: pd.DataFrame, path: Path) -> None:
    with replace_atomically(path) as staged_file:
        if path.suffix.lower() == ".parquet":
            table.to_parquet(staged_file, index=False)
            return
        names = {
            column: table[column].str.replace(FORMULA_PREFIX, "'", regex=True)
            for column in ("zone", "borough")
        }
        table.assign(**names).to_csv(staged_file, index=False, date_format="%Y-%m-%d %H:%M:%S")
