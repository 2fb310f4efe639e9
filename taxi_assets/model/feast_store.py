"""The Feast offline store of exported repositories. Only Feast imports this module.

Users' `feature_store.yaml` files contain the module path and class name, so neither may change.
"""

from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore, DuckDBOfflineStoreConfig
from pandas.api.types import is_datetime64_any_dtype

from taxi_assets.errors import TaxiError
from taxi_assets.model.as_of import EVENT_TIME
from taxi_assets.model.feast_export import VIEW_NAME, validate_export


class CheckedOfflineStoreConfig(DuckDBOfflineStoreConfig):  # type: ignore[misc]
    """The configuration class, which Feast finds by appending "Config" to the store's name."""

    type: str = f"{__name__}.CheckedOfflineStore"


class CheckedOfflineStore(DuckDBOfflineStore):  # type: ignore[misc]
    """A DuckDB store that rejects stale exports. Queries on other sources are unchanged."""

    @staticmethod
    def get_historical_features(
        config: Any,
        feature_views: list[Any],
        feature_refs: list[str],
        entity_df: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        for view in feature_views:
            if view.batch_source.name == VIEW_NAME:
                validate_export(Path(view.batch_source.path))
                _require_time_zone(entity_df)
        return DuckDBOfflineStore.get_historical_features(
            config, feature_views, feature_refs, entity_df, *args, **kwargs
        )

    @staticmethod
    def pull_latest_from_table_or_query(**query: Any) -> Any:
        return DuckDBOfflineStore.pull_latest_from_table_or_query(**_prepare_query(query))

    @staticmethod
    def pull_all_from_table_or_query(**query: Any) -> Any:
        return DuckDBOfflineStore.pull_all_from_table_or_query(**_prepare_query(query))


def _prepare_query(query: dict[str, Any]) -> dict[str, Any]:
    """Validate the export, and cap `end_date` so that its trailing null row is not materialized."""
    if query["data_source"].name != VIEW_NAME:
        return query
    latest_event_time = validate_export(Path(query["data_source"].path)).latest_event_time
    end_date: datetime = query.get("end_date") or latest_event_time
    return query | {
        "end_date": min(end_date.astimezone(latest_event_time.tzinfo), latest_event_time)
    }


def _require_time_zone(requests: pd.DataFrame) -> None:
    """Validate the column that Feast joins on: `EVENT_TIME`, or else the only datetime column."""
    datetime_columns = [n for n, dtype in requests.dtypes.items() if is_datetime64_any_dtype(dtype)]
    for name in [EVENT_TIME] if EVENT_TIME in requests else datetime_columns:
        if name not in datetime_columns or not getattr(requests[name].dt, "tz", None):
            raise TaxiError(
                f"{name} must be timezone-aware, because Feast interprets naive timestamps as "
                'UTC. Use .dt.tz_localize("America/New_York") or .dt.tz_localize("UTC").'
            )
