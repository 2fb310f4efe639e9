"""A Dagster project that fits and evaluates a day-ahead forecaster for each new month.

It reads the default root and writes to data/forecasting in the working directory. It requires the
`lightgbm` extra. Run it with `dagster dev -f examples/forecasting/definitions.py`.
"""

import base64
from pathlib import Path

import dagster as dg
import pandas as pd

from taxi_assets import Dataset, Forecaster
from taxi_assets.defs import build_definitions, get_automation_condition, get_partitions_definition

OUTPUT_DIRECTORY = Path("data/forecasting")
MONTHS = get_partitions_definition()


@dg.asset(deps=["splits"], partitions_def=MONTHS, automation_condition=get_automation_condition())
def forecast_model(
    context: dg.AssetExecutionContext, taxi_dataset: dg.ResourceParam[Dataset]
) -> dg.MaterializeResult:
    """A Forecaster, fitted on the hours of the fold's train split."""
    train = taxi_dataset.split("train", context.partition_key)
    end = train["pickup_hour"].max() + pd.Timedelta(hours=1)
    forecaster = Forecaster(horizon_hours=24, level=80).fit(taxi_dataset, end=end)
    forecaster.save(path := OUTPUT_DIRECTORY / context.partition_key / "model.json")
    return dg.MaterializeResult(metadata={"path": path, "fold_version": forecaster.version})


@dg.asset(
    deps=[forecast_model],
    partitions_def=MONTHS,
    automation_condition=get_automation_condition(),
    check_specs=[dg.AssetCheckSpec("beats_last_week", asset="forecasts", partitions_def=MONTHS)],
)
def forecasts(
    context: dg.AssetExecutionContext, taxi_dataset: dg.ResourceParam[Dataset]
) -> dg.MaterializeResult:
    """Forecasts from each midnight of the fold's val split, with the actual counts and errors."""
    directory = OUTPUT_DIRECTORY / context.partition_key
    forecaster = Forecaster.load(directory / "model.json")
    hours = taxi_dataset.split("val", context.partition_key)["pickup_hour"]
    origins = pd.date_range(hours.min().ceil("D"), hours.max(), freq="D")
    rows = forecaster.predict_many(taxi_dataset, origins)

    counts = taxi_dataset.counts(context.partition_key)
    for name, frame in {"actual": counts, "last_week": counts.shift(168)}.items():
        rows = rows.join(frame.stack().rename(name), on=["pickup_hour", "pickup_location_id"])
    rows = rows[rows["pickup_hour"].isin(hours)]
    rows["error"] = rows["forecast"] - rows["actual"]
    rows.to_parquet(directory / "forecasts.parquet", index=False)
    forecaster.plot(taxi_dataset, rows).savefig(chart := directory / "forecasts.png")

    scored = rows.dropna()  # both forecasts are scored on the same observed rows
    errors = {
        "mae": float(scored["error"].abs().mean()),
        "last_week_mae": float((scored["last_week"] - scored["actual"]).abs().mean()),
    }
    image = f"![Forecasts](data:image/png;base64,{base64.b64encode(chart.read_bytes()).decode()})"
    check = dg.AssetCheckResult(
        passed=errors["mae"] <= errors["last_week_mae"],
        severity=dg.AssetCheckSeverity.WARN,
        metadata=errors,
    )
    return dg.MaterializeResult(
        metadata={"path": directory, **errors, "chart": dg.MetadataValue.md(image)},
        check_results=[check],
    )


follow_taxi_months = dg.AutomationConditionSensorDefinition(
    "follow_taxi_months",
    target=[forecast_model, forecasts],
    default_status=dg.DefaultSensorStatus.RUNNING,
)

defs = dg.Definitions.merge(
    build_definitions(),
    dg.Definitions(assets=[forecast_model, forecasts], sensors=[follow_taxi_months]),
)
