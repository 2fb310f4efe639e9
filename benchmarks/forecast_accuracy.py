"""Score day-ahead forecasts of Manhattan's hourly counts: Forecaster, a baseline and two peers.

Each model is fitted once a month on all that precedes the month's first origin, and forecasts 24
hours from each of the month's last seven midnights. The peers are optional installs:
`pip install mlforecast chronos-forecasting`.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from counts_source import write_trips_from_counts
from dataset import build_dataset
from measure import print_table

from taxi_assets import Dataset, Forecaster

# From an origin to the columns forecast and, optionally, lower and upper, by hour and then zone.
type Predict = Callable[[pd.Timestamp], pd.DataFrame]

SCORED_MONTHS = ["2023-04", "2023-06", "2023-08", "2023-11", "2023-12"]
HORIZON_HOURS, CHRONOS_CONTEXT_HOURS, MIN_BUSY_FORECAST = 24, 1008, 5
HOUR, WEEK = pd.Timedelta(hours=1), pd.Timedelta(weeks=1)


def fill_outages(counts: pd.DataFrame) -> pd.DataFrame:
    """Replace each null with the count one week earlier, for models that accept no nulls."""
    return counts.fillna(counts.shift(168)).ffill()


def fit_forecaster(data: Dataset, end: pd.Timestamp) -> Predict:
    forecaster = Forecaster(HORIZON_HOURS, level=80).fit(data, end=end)
    return lambda origin: forecaster.predict(data, origin)


def fit_last_week(data: Dataset, end: pd.Timestamp) -> Predict:
    counts = fill_outages(data.counts())
    return lambda origin: pd.DataFrame(
        {"forecast": counts[origin - WEEK :][:HORIZON_HOURS].to_numpy().ravel()}
    )


def fit_mlforecast(data: Dataset, end: pd.Timestamp) -> Predict:
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean, SeasonalRollingMean

    history = fill_outages(data.counts()).stack().rename_axis(["ds", "unique_id"])
    history = history.reset_index(name="y")
    model = MLForecast(
        {"forecast": LGBMRegressor(n_estimators=300, num_leaves=63, verbose=-1)},
        freq="h",
        lags=[1, 2, 3, 24, 48, 168, 336],
        lag_transforms={
            1: [RollingMean(24), RollingMean(168)],
            24: [SeasonalRollingMean(24, 7)],
            168: [SeasonalRollingMean(168, 4)],
        },
        date_features=["hour", "dayofweek"],
    ).fit(history[history["ds"] < end])

    def predict(origin: pd.Timestamp) -> pd.DataFrame:
        recent = history[history["ds"].between(origin - 8 * WEEK, origin - HOUR)]
        return model.predict(HORIZON_HOURS, new_df=recent).sort_values(["ds", "unique_id"])

    return predict


def fit_chronos(data: Dataset, end: pd.Timestamp) -> Predict:
    from chronos import Chronos2Pipeline

    pipeline, counts = Chronos2Pipeline.from_pretrained("amazon/chronos-2"), data.counts()

    def predict(origin: pd.Timestamp) -> pd.DataFrame:
        context = counts[: origin - HOUR][-CHRONOS_CONTEXT_HOURS:].to_numpy().T.copy()
        quantiles, _ = pipeline.predict_quantiles(list(context), HORIZON_HOURS, [0.1, 0.5, 0.9])
        values = np.stack([zone[0].numpy() for zone in quantiles], axis=1).clip(0)
        return pd.DataFrame(values.reshape(-1, 3), columns=["lower", "forecast", "upper"])

    return predict


MODELS = {
    "last-week": fit_last_week,
    "forecaster": fit_forecaster,
    "mlforecast": fit_mlforecast,
    "chronos-2": fit_chronos,
}


def score_model(data: Dataset, name: str) -> pd.DataFrame:
    """Return the forecasts of every observed cell, with its count and the CPU times."""
    counts, results = data.counts(), []
    for month in SCORED_MONTHS:
        origins = pd.date_range(end=pd.Period(month).end_time, periods=7, normalize=True)
        started = time.process_time()
        predict = MODELS[name](data, origins[0])
        fit_seconds = time.process_time() - started
        for origin in origins:
            started = time.process_time()
            rows = predict(origin)
            rows["predict_seconds"] = time.process_time() - started
            actual = counts[origin:][:HORIZON_HOURS].to_numpy().ravel()
            results.append(rows.assign(month=month, actual=actual, fit_seconds=fit_seconds))
    rows = pd.concat(results, ignore_index=True).dropna(subset="actual")
    return rows.assign(error=(rows["forecast"] - rows["actual"]).abs())


def format_coverage(rows: pd.DataFrame) -> str:
    if "lower" not in rows:
        return ""
    return f"{rows['actual'].between(rows['lower'], rows['upper']).mean():.1%}"


def print_results(results: dict[str, pd.DataFrame]) -> None:
    header = ["model", "MAE", *SCORED_MONTHS, "80% coverage", "at a forecast of 5 or more"]
    summary = [
        [
            name,
            *(f"{x:.2f}" for x in (rows["error"].mean(), *rows.groupby("month")["error"].mean())),
            format_coverage(rows),
            format_coverage(rows[rows["forecast"] >= MIN_BUSY_FORECAST]),
            *(f"{rows[column].max():.2f}" for column in ("fit_seconds", "predict_seconds")),
        ]
        for name, rows in results.items()
    ]
    print_table("Day-ahead forecasts", [*header, "max fit CPU s", "max predict CPU s"], summary)
    if (rows := results.get("forecaster")) is not None:
        busy = rows[rows["forecast"] >= MIN_BUSY_FORECAST]
        for title, groups in {
            "forecast": rows.groupby(pd.cut(rows["forecast"], [0, 5, 20, 100, np.inf], False)),
            "lead": busy.groupby(pd.cut(busy["lead_hours"], [0, 2, 6, 12, 24])),
        }.items():
            table = [[str(key), f"{len(cells):,}", format_coverage(cells)] for key, cells in groups]
            print_table(f"Forecaster's coverage by {title}", [title, "cells", "coverage"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "counts", type=Path, help="directory of yellow_counts_*.parquet and manhattan_zones.csv"
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:2])
    parser.add_argument("--work", type=Path, help="directory that caches the trips and the root")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.work or Path(temporary_directory)
        source, zones = directory / "source", options.counts.resolve() / "manhattan_zones.csv"
        month_names = sorted(path.stem[-7:] for path in options.counts.glob("*_counts_*.parquet"))
        for month in month_names:
            if not (source / f"yellow_tripdata_{month}.parquet").exists():
                write_trips_from_counts(options.counts, source, month)
        data = build_dataset(directory / "root", source, month_names, zones=str(zones))
        print_results({name: score_model(data, name) for name in options.models})


if __name__ == "__main__":
    main()
