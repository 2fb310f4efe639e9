"""The jobs, which build or check a range of months."""

from typing import Any

import dagster as dg

from taxi_assets.core.columns import STAGES
from taxi_assets.defs.scope import Scope

BUILD_JOB, CHECK_JOB = "build_month", "check_month"


def create_build_job(scope: Scope) -> Any:  # Dagster does not export the type
    assets = dg.AssetSelection.assets(*map(scope.get_asset_key, STAGES)).without_checks()
    return dg.define_asset_job(
        scope.get_name(BUILD_JOB),
        assets | dg.AssetSelection.checks(*scope.list_check_keys()),
        description="Builds months, from the source's files to their splits.",
        executor_def=dg.in_process_executor,
    )


def create_check_job(scope: Scope) -> Any:
    return dg.define_asset_job(
        scope.get_name(CHECK_JOB),
        dg.AssetSelection.checks(*scope.list_check_keys()),
        description="Runs every check again on the stored files of the run's months, or of all.",
        executor_def=dg.in_process_executor,
    )
