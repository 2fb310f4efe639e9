"""Exports a root as a Feast feature repository, and validates an export against its root."""

from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from taxi_assets.core import months
from taxi_assets.core.columns import FEATURES, GRID, ZONE
from taxi_assets.core.features.covariates import to_utc
from taxi_assets.core.months import HOUR
from taxi_assets.errors import TaxiError
from taxi_assets.model.as_of import EVENT_TIME, join_as_of
from taxi_assets.model.snapshot import Snapshot
from taxi_assets.storage import compute_digest
from taxi_assets.store.root import Root

VIEW_NAME = "zone_inputs"
DATA_PATH, MODULE_PATH = f"data/{VIEW_NAME}.parquet", f"{VIEW_NAME}.py"
CONFIG_PATH = "feature_store.yaml"
_METADATA_KEY = "taxi_assets.export"

_DEFAULT_CONFIG = """\
project: taxi_assets
provider: local
registry: data/registry.db
entity_key_serialization_version: 3
# Otherwise Feast interprets naive timestamps as UTC, and joins the wrong hour.
coerce_tz_aware: false
offline_store:
  # Feast's DuckDB store, extended to raise an error if the root has changed since the export.
  type: taxi_assets.model.feast_store.CheckedOfflineStore
online_store:
  type: sqlite
  path: data/online.db
"""

_MODULE_TEMPLATE = '''\
"""Generated and overwritten by `taxi-assets feast`. Put your own definitions in another file."""

from datetime import timedelta
from pathlib import Path

from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.types import Float32, Int64

zone = Entity(name="zone", join_keys=["{zone}"], value_type=ValueType.INT64)

{view} = FeatureView(
    name="{view}",
    description="{description}",
    entities=[zone],
    ttl=timedelta(hours=1),
    source=FileSource(
        name="{view}",
        path=str(Path(__file__).resolve().parent / "{data}"),
        timestamp_field="{time}",
    ),
    schema=[
        Field(name="{zone}", dtype=Int64),
{fields}
    ],
)

demand = FeatureService(name="demand", features=[{view}])
'''


class ExportMetadata(msgspec.Struct):
    """Stored in the Parquet footer, so that it is replaced atomically with the rows.

    The field names are stored keys.
    """

    root: str
    fingerprint: str
    latest_event_time: datetime = msgspec.field(name="newest")  # of the last built hour


def export_repository(snapshot: Snapshot, directory: Path) -> ExportMetadata:
    """Write a Feast repository to `directory`, which must be new, empty or a previous export."""
    if directory.exists() and any(directory.iterdir()) and not (directory / MODULE_PATH).exists():
        raise TaxiError(f"{directory} is not empty. Pass a new directory or a previous export.")
    latest_event_time = _list_event_times(snapshot.get_latest_month(GRID))[-1].to_pydatetime()
    metadata = ExportMetadata(
        snapshot.root.location, _compute_fingerprint(snapshot), latest_event_time
    )
    (directory / DATA_PATH).parent.mkdir(parents=True, exist_ok=True)
    (directory / MODULE_PATH).write_text(_render_module(snapshot.root), "utf-8")
    if not (directory / CONFIG_PATH).exists():  # the user may have configured another online store
        (directory / CONFIG_PATH).write_text(_DEFAULT_CONFIG)
    staging_path = (directory / DATA_PATH).with_suffix(".unfinished")
    try:
        _write_rows(snapshot, staging_path, metadata)
        staging_path.replace(directory / DATA_PATH)
    finally:
        staging_path.unlink(missing_ok=True)
    return metadata


def validate_export(data_path: Path) -> ExportMetadata:
    """Return the metadata of an exported file. Raise if its root has changed since the export."""
    encoded = pq.read_metadata(data_path).metadata[_METADATA_KEY.encode()]
    metadata = msgspec.json.decode(encoded, type=ExportMetadata)
    snapshot = Snapshot(metadata.root)
    if metadata.fingerprint != _compute_fingerprint(snapshot):
        raise TaxiError(
            f"{metadata.root} has changed since it was exported. In {data_path.parents[1]}, run "
            f"`{snapshot.root.format_command('feast .')}`, then `feast apply`."
        )
    return metadata


def _compute_fingerprint(snapshot: Snapshot) -> str:
    """Return a fingerprint of every month's counts and covariates, and of the features."""
    built_months = snapshot.list_built_months(GRID)
    for month in built_months:
        snapshot.require_table(GRID, month)
    inputs = [(GRID, month) for month in built_months]
    fingerprint = snapshot.build_state.compute_fingerprint(FEATURES, built_months[-1], inputs)
    exported_months = sorted({*built_months, *(months.add_months(m, 1) for m in built_months)})
    digests = [
        covariate.get_summary(month).digest
        for covariate in snapshot.root.covariates.values()
        for month in exported_months
    ]
    return compute_digest(repr([fingerprint, digests]).encode()) if digests else fingerprint


def _list_event_times(month: str, extra_hours: int = 0) -> pd.DatetimeIndex:
    """Return the UTC start of each hour of `month`, and of `extra_hours` hours after it.

    Feast joins the latest row at or before a request, and a row's inputs depend only on hours that
    ended by its start. The repeated autumn hour appears twice; the skipped spring hour is absent.
    """
    last_hour = months.get_end_hour(month) + (extra_hours - 1) * HOUR
    first, last = to_utc(np.array([months.get_start_hour(month), last_hour]))
    return pd.date_range(first, last, freq="h", tz="UTC", unit="us")


def _write_rows(snapshot: Snapshot, path: Path, metadata: ExportMetadata) -> None:
    """Write the inputs of every built hour and zone to a Parquet file, one month at a time."""
    built_months, zone_ids = snapshot.list_built_months(GRID), snapshot.zones.ids.astype("int64")
    keys = [(EVENT_TIME, pa.timestamp("us", "UTC")), (ZONE.name, pa.int64())]
    schema = pa.schema(keys + [(f.name, pa.float32()) for f in snapshot.root.feature_set.inputs])
    with pq.ParquetWriter(path, schema) as writer:
        for month in built_months:
            # An unbuilt month has inputs for `horizon_hours` hours. Feast's TTL is inclusive, so a
            # null row follows them: otherwise the start of that hour would match the previous row.
            is_last = months.add_months(month, 1) not in built_months
            times = _list_event_times(
                month, snapshot.root.feature_set.horizon + 1 if is_last else 0
            )
            requests = pd.MultiIndex.from_product([times, zone_ids], names=[EVENT_TIME, ZONE.name])
            rows = join_as_of(snapshot, requests.to_frame(index=False))
            writer.write_table(pa.Table.from_pandas(rows, schema))
        writer.add_key_value_metadata({_METADATA_KEY: msgspec.json.encode(metadata)})


def _render_module(root: Root) -> str:
    """Return the source of the module that defines the entity, feature view and service."""
    features = root.feature_set
    fields = "\n".join(
        f"        Field(name={f.name!r}, dtype=Float32, description={f.description!r}),"
        for f in features.inputs
    )
    prefix = "Synthetic. " if root.is_synthetic else ""
    return _MODULE_TEMPLATE.format(
        view=VIEW_NAME,
        zone=ZONE.name,
        time=EVENT_TIME,
        data=DATA_PATH,
        description=f"{prefix}Inputs for {features.label.name} of {root.service.name} trips, "
        f"{features.horizon} h ahead.",
        fields=fields,
    )
