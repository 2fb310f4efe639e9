"""Verify that a peer wrote the same tables as taxi-assets."""

import filecmp
import sys
from pathlib import Path

import duckdb

TRIP_HASH = "hash(pickup_datetime, dropoff_datetime, pickup_location_id::INT, trip_distance)"


def require_equal_tables(expected: Path, actual: Path, months: list[str]) -> None:
    """Exit with the paths that differ, unless both roots have equal tables for `months`."""
    for month in months:
        name = f"{month}.parquet"
        is_equal = {
            "raw_trips": filecmp.cmp(
                expected / "raw_trips" / name, actual / "raw_trips" / name, False
            ),
            "clean_trips": _have_equal_trips(
                expected / "clean_trips" / name, actual / "clean_trips" / name
            ),
        }
        split_paths = (f"splits/{month}/{split}/*.parquet" for split in ("train", "val", "test"))
        for path in (f"hourly_grid/{name}", f"features/{name}", *split_paths):
            is_equal[path] = _have_equal_rows(expected / path, actual / path)
        if mismatches := [path for path in is_equal if not is_equal[path]]:
            sys.exit(f"{actual} differs from {expected} in {month}: {mismatches}")


def _have_equal_trips(*paths: Path) -> bool:
    expected, actual = (
        duckdb.sql(f"SELECT count(*), sum({TRIP_HASH}) FROM '{path}'").fetchall() for path in paths
    )
    return expected == actual


def _have_equal_rows(expected: Path, actual: Path) -> bool:
    columns = duckdb.sql(f"FROM '{expected}'").columns
    if sorted(columns) != sorted(duckdb.sql(f"FROM '{actual}'").columns):
        return False
    conditions = [
        f"a.{column}::TEXT IS DISTINCT FROM b.{column}::TEXT"
        if column == "hour_status"
        else f"(a.{column} IS NULL) <> (b.{column} IS NULL) "
        f"OR abs(a.{column}::DOUBLE - b.{column}::DOUBLE) > 1e-4"
        for column in columns
        if column != "pickup_hour"
    ]
    [(mismatch_count, extra_row_count)] = duckdb.sql(f"""
        SELECT count(*) FILTER ({" OR ".join(conditions)}),
               count(*) - (SELECT count(*) FROM '{expected}')
        FROM '{expected}' a FULL JOIN '{actual}' b USING (pickup_hour, pickup_location_id)
    """).fetchall()
    return mismatch_count == extra_row_count == 0
