"""The pandas peer as five Dagster assets and six checks, all on Dagster's default settings."""

import os
import sys
from pathlib import Path

import dagster as dg
import with_pandas
from common import ZONE_COUNT, Month, main

MONTHLY_PARTITIONS = dg.MonthlyPartitionsDefinition(
    "2011-01", fmt="%Y-%m", timezone="America/New_York"
)
asset = dg.asset(partitions_def=MONTHLY_PARTITIONS)


def get_month(context):
    directories = (Path(os.environ[name]) for name in ("PEER_SOURCE", "PEER_ROOT"))
    return Month(*directories, context.run.tags["dagster/partition"])


@asset
def raw_trips(context):
    return with_pandas.load_raw_trips(get_month(context))


@asset
def clean_trips(context, raw_trips):
    return with_pandas.build_clean_trips(get_month(context), raw_trips)


@asset
def hourly_grid(context, clean_trips):
    return with_pandas.build_hourly_grid(get_month(context), clean_trips)


@asset
def features(context, hourly_grid):
    return with_pandas.build_features(get_month(context), hourly_grid)


@asset
def splits(context, features):
    return with_pandas.build_splits(get_month(context), features)


def create_check(target, name, predicate):
    @dg.asset_check(asset=target, name=name, partitions_def=MONTHLY_PARTITIONS)
    def evaluate(table):
        return dg.AssetCheckResult(passed=bool(predicate(table)))

    return evaluate


defs = dg.Definitions(
    assets=[raw_trips, clean_trips, hourly_grid, features, splits],
    asset_checks=[
        create_check(raw_trips, "has_rows", len),
        create_check(clean_trips, "has_rows", len),
        create_check(clean_trips, "no_nulls", lambda trips: trips.notna().all(axis=None)),
        create_check(hourly_grid, "complete", lambda grid: len(grid) % (24 * ZONE_COUNT) == 0),
        create_check(
            features, "lags_shifted", lambda rows: not rows["lag_1h"].equals(rows["pickup_count"])
        ),
        create_check(
            splits,
            "ordered",
            lambda frames: (
                frames["train"]["pickup_hour"].max() < frames["val"]["pickup_hour"].min()
            ),
        ),
    ],
    jobs=[dg.define_asset_job("build_month")],
)


def get_job():
    return defs.resolve_job_def("build_month")


def build_month(month):
    tags = {"dagster/partition": month.name}
    dg.execute_job(
        dg.reconstructable(get_job), dg.DagsterInstance.get(), tags=tags, raise_on_error=True
    )


if __name__ == "__main__":
    os.environ.update(PEER_SOURCE=sys.argv[1], PEER_ROOT=sys.argv[2])
    main(build_month)
