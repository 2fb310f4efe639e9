"""The metadata that the UI shows. It comes from the manifests, so no table is read."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import dagster as dg

from taxi_assets.core import columns, months
from taxi_assets.core.checks.specs import CheckResult
from taxi_assets.core.columns import CLEAN, FEATURES, GRID, RAW, SPLITS, STAGES, Column
from taxi_assets.core.escaping import escape_control_characters, escape_markdown
from taxi_assets.core.statistics import TableStatistics
from taxi_assets.core.zones import DEFAULT_ZONES, Zones
from taxi_assets.defs import charts
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState

Metadata = dict[str, Any]

TOP_ZONE_COUNT = 10


def get_definition_metadata(root: Root, stage: str) -> Metadata:
    """Return the columns, except for the raw file, whose columns vary by month."""
    if stage == RAW:
        return {}
    return {"dagster/column_schema": _create_schema(_list_columns(root, stage))}


def get_materialization_metadata(
    build_state: BuildState, stage: str, month: str, key_prefix: Sequence[str]
) -> Metadata:
    root, stored = build_state.root, build_state.manifests[month].tables
    table, raw = stored[stage], stored[RAW].statistics
    statistics = table.statistics
    own_files = [table.files[table.path]] if stage != SPLITS else table.files.values()
    entries: Metadata = {
        "rows": statistics.row_count,
        "size in MB": round(sum(file.size for file in own_files) / 1e6, 3),
        **_get_stage_metadata(root, stage, month, statistics),
    }
    if statistics.preview:
        entries["preview"] = create_table(statistics.preview)
    entries["source file"] = escape_control_characters(
        f"{raw.source_file} (synthetic)" if root.is_synthetic else raw.source_file
    )
    entries["months read"] = months.format_ranges(statistics.months_read or [month])
    path = f"{SPLITS}/{month}" if stage == SPLITS else table.path
    entries["path"] = dg.MetadataValue.path(f"{root.location}/{path}")
    entries["fingerprint"] = table.fingerprint
    entries["dagster/partition_row_count"] = statistics.row_count
    if stage == RAW:
        return entries | {"dagster/column_schema": _create_schema(_list_raw_columns(root, raw))}
    return (
        entries
        | get_definition_metadata(root, stage)
        | {"dagster/column_lineage": _create_lineage(root, stage, raw, key_prefix)}
    )


def get_check_metadata(result: CheckResult) -> Metadata:
    entries: Metadata = {"value": result.value, "threshold": result.threshold}
    return entries | ({"first offending rows": create_table(result.rows)} if result.rows else {})


def create_table(rows: Sequence[Mapping[str, str | int]]) -> dg.TableMetadataValue:
    """The UI shows a table's cells as plain text, so they need no escaping."""
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
    return dg.MetadataValue.table([dg.TableRecord(dict(row)) for row in rows], schema)


def _get_stage_metadata(
    root: Root, stage: str, month: str, statistics: TableStatistics
) -> Metadata:
    if stage == RAW:
        return {"times": statistics.time_note} if statistics.time_note else {}
    if stage == CLEAN:
        return _get_drop_metadata(root, statistics)
    if stage == GRID:
        return _get_grid_metadata(root, month, statistics)
    if stage == FEATURES:
        return {
            "rows without a null": sum(extent.row_count for extent in statistics.extents.values())
        }
    return _get_splits_metadata(statistics)


def _get_drop_metadata(root: Root, statistics: TableStatistics) -> Metadata:
    counts, total = statistics.drop_counts, sum(statistics.drop_counts.values())
    descriptions = {rule.reason: rule.description for rule in root.cleaning_rules}
    rows = [(reason, count, descriptions.get(reason, "")) for reason, count in counts.items()]
    table = _create_table_from_rows(
        ("reason", "rows", "a row is kept if"), [*rows, ("total", total, "")]
    )
    entries = {f"dropped: {reason}": count for reason, count in counts.items()}  # for the plots
    return {"dropped rows": total, "drop reasons": table, **entries}


def _get_grid_metadata(root: Root, month: str, statistics: TableStatistics) -> Metadata:
    pickups, unobserved = sum(statistics.hourly_pickups), statistics.unobserved_hours
    heatmap = charts.draw_hourly_heatmap(month, statistics.hourly_pickups, unobserved)
    zones = root.zones or Zones(DEFAULT_ZONES)
    boroughs = {zone.id: zone.borough for zone in zones.records}
    borough_pickups: Counter[str] = Counter()
    for zone_id, count in statistics.zone_pickups.items():
        borough_pickups[boroughs.get(zone_id) or "unknown"] += count
    busiest = Counter(statistics.zone_pickups).most_common(TOP_ZONE_COUNT)

    def create_share_table(name: str, counts: list[tuple[str, int]]) -> dg.TableMetadataValue:
        rows = [
            (escape_control_characters(label), count, f"{count / max(pickups, 1):.1%}")
            for label, count in counts
        ]
        return _create_table_from_rows((name, "pickups", "share"), rows)

    entries = {
        "pickups": pickups,
        "unobserved hours": len(unobserved),
        "picture of the month": _embed_png(f"Pickups in {month}, by day and hour", heatmap),
        "pickups by borough": create_share_table("borough", borough_pickups.most_common()),
        "busiest zones": create_share_table(
            "zone", [(zones.format_zone(z), n) for z, n in busiest]
        ),
    }
    if unobserved:
        entries["unobserved periods"] = _create_unobserved_table(month, unobserved)
    return entries


def _create_unobserved_table(month: str, statuses: dict[int, str]) -> dg.TableMetadataValue:
    """Return a row for each range of consecutive hours that have the same status."""
    rows = []
    for status, group in groupby(enumerate(months.list_hours(month)), lambda h: statuses.get(h[0])):
        if status:
            hours = [hour for _, hour in group]
            first, last = months.format_hour(hours[0]), months.format_hour(hours[-1])
            rows.append((first, last, len(hours), status))
    return _create_table_from_rows(("first hour", "last hour", "hours", "status"), rows)


def _create_table_from_rows(
    names: Sequence[str], rows: Sequence[Sequence[str | int]]
) -> dg.TableMetadataValue:
    return create_table([dict(zip(names, row, strict=True)) for row in rows])


def _get_splits_metadata(statistics: TableStatistics) -> Metadata:
    entries: Metadata = {
        f"{split} rows": extent.row_count for split, extent in statistics.extents.items()
    }
    entries |= {
        f"val MAE: {name}": round(error, 4) for name, error in statistics.baseline_errors.items()
    }
    if statistics.row_count:
        entries["timeline"] = _embed_png(
            "Train, val and test", charts.draw_split_timeline(statistics.extents)
        )
    return entries | {
        f"{split} hours": f"{extent.first_hour} to {extent.last_hour}"
        if extent.row_count
        else "none"
        for split, extent in statistics.extents.items()
    }


def _embed_png(title: str, png: bytes) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(
        f"![{title}](data:image/png;base64,{base64.b64encode(png).decode()})"
    )


# Columns, and where each comes from


def _create_schema(described: Sequence[Column]) -> dg.TableSchema:
    return dg.TableSchema(
        [dg.TableColumn(c.name, c.type, escape_markdown(c.description)) for c in described]
    )


def _list_columns(root: Root, stage: str) -> Sequence[Column]:
    fixed = {CLEAN: columns.CLEAN_COLUMNS, GRID: columns.GRID_COLUMNS}
    return fixed.get(stage) or root.feature_set.columns


def _list_raw_columns(root: Root, raw: TableStatistics) -> list[Column]:
    descriptions = {
        name: f"Becomes {clean.name}." for clean, name in _get_raw_names(root, raw).items()
    }
    return [
        Column(
            escape_control_characters(name),
            kind or "unknown",
            descriptions.get(name, "Not copied to clean_trips."),
        )
        for name, kind in raw.column_types.items()
    ]


def _get_raw_names(root: Root, raw: TableStatistics) -> dict[Column, str]:
    """Return the raw column that each column of clean_trips is copied from."""
    names = root.service.find_column_names(list(raw.column_types))
    fields = ("pickup", "dropoff", "zone", "distance")
    return {c: names[field] for field, c in zip(fields, columns.CLEAN_COLUMNS, strict=True)}


def _create_lineage(
    root: Root, stage: str, raw: TableStatistics, key_prefix: Sequence[str]
) -> dg.TableColumnLineage:
    time, hour, zone = columns.PICKUP_TIME.name, columns.PICKUP_HOUR.name, columns.ZONE.name
    count, status = columns.COUNT.name, columns.HOUR_STATUS.name
    if stage == CLEAN:
        sources = {column.name: [name] for column, name in _get_raw_names(root, raw).items()}
    elif stage == GRID:
        sources = {hour: [time], zone: [zone], count: [time, zone], status: [time]}
    elif stage == FEATURES:
        sources = {hour: [hour], zone: [zone], root.feature_set.label.name: [count, status]}
        sources |= {
            f.name: [count, status] if f.lags else [hour] if f.is_calendar else [hour, zone]
            for f in root.feature_set.inputs
        }
    else:
        sources = {column.name: [column.name] for column in root.feature_set.columns}
    upstream = dg.AssetKey([*key_prefix, STAGES[STAGES.index(stage) - 1]])
    return dg.TableColumnLineage(
        {
            column: [dg.TableColumnDep(upstream, name) for name in names]
            for column, names in sources.items()
        }
    )
