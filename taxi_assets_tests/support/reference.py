"""A SQL reference implementation of the grid and features. Shares no code with the package."""

import duckdb
import numpy as np

SKIPPED_HOURS = "('2024-03-10 02:00', '2025-03-09 02:00')"
REPEATED_HOUR = "TIMESTAMP '2024-11-03 01:00'"


def compute_grid(files, prefix, zone_count):
    """Return a DuckDB connection with the table `grid`, computed from the raw `files`.

    `total` is the stored pickup count. `observed_count` is null in both clock-change hours.
    """
    connection = duckdb.connect()
    connection.execute(f"""
        CREATE TABLE grid AS
        WITH raw AS (
            SELECT {prefix}_pickup_datetime AS pickup, {prefix}_dropoff_datetime AS dropoff, *,
                   strptime(regexp_extract(filename, '(\\d+-\\d+).parquet', 1), '%Y-%m') AS month
            FROM read_parquet({[str(file) for file in files]},
                              union_by_name = true, filename = true)
        ), counts AS (
            SELECT date_trunc('hour', pickup) AS hour, PULocationID AS zone, count(*) AS trips
            FROM raw
            WHERE date_trunc('month', pickup) = month AND dropoff IS NOT NULL AND trip_distance >= 0
              AND (dropoff > pickup OR VendorID IN (6, 7) OR (dropoff < pickup
                   AND date_trunc('hour', pickup) = {REPEATED_HOUR}
                   AND date_trunc('hour', dropoff) = {REPEATED_HOUR}))
              AND NOT coalesce(fare_amount < 0 AND payment_type <> 0, false)
            GROUP BY ALL
        ), hours AS (
            SELECT unnest(range(month, month + INTERVAL 1 MONTH, INTERVAL 1 HOUR)) AS hour
            FROM (SELECT DISTINCT month FROM raw)
        )
        SELECT hour, zone,
               CASE WHEN hour IN {SKIPPED_HOURS} THEN 'skipped'
                    WHEN hour = {REPEATED_HOUR} THEN 'repeated'
                    ELSE 'observed' END AS status,
               CASE WHEN status <> 'skipped' THEN coalesce(trips, 0) END AS total,
               CASE WHEN status = 'observed' THEN total END AS observed_count
        FROM hours CROSS JOIN range(1, {zone_count + 1}) z(zone) LEFT JOIN counts USING (hour, zone)
    """)
    return connection


def compute_features(connection, lags=(1, 2, 24, 168), next_hour=False, week=("week_mean", 24)):
    """Return the expected features table. Lags are self-joins on time, not row offsets.

    `week` is the name and smallest lag of the weekly mean, or None if there is no such column.
    """
    daily_lags = range(week[1], 169, 24) if week else ()
    joins = " ".join(
        f"LEFT JOIN grid b{h} ON b{h}.zone = g.zone AND b{h}.hour = g.t - INTERVAL {h} HOUR"
        for h in {*lags, *daily_lags}
    )
    lag_columns = [f"b{h}.observed_count AS {f'lag_{h}h' if h else 'pickup_count'}" for h in lags]
    if week:
        total = " + ".join(f"b{h}.observed_count" for h in daily_lags)
        lag_columns.append(f"({total}) / {len(daily_lags)} AS {week[0]}")
    return connection.sql(f"""
        SELECT t AS pickup_hour, g.zone AS pickup_location_id,
               g.observed_count AS {"next_hour_pickup_count" if next_hour else "pickup_count"},
               hour(t) AS hour_of_day, isodow(t) - 1 AS day_of_week, isodow(t) > 5 AS is_weekend,
               month(t) AS month,
               sin(2 * pi() * hour(t) / 24) AS hour_sin, cos(2 * pi() * hour(t) / 24) AS hour_cos,
               sin(2 * pi() * day_of_week / 7) AS day_of_week_sin,
               cos(2 * pi() * day_of_week / 7) AS day_of_week_cos,
               dayofyear(t) / dayofyear(make_date(year(t), 12, 31)) AS position_within_year,
               (sin(2 * pi() * position_within_year) + 1) / 2 AS year_circle_x,
               (cos(2 * pi() * position_within_year) + 1) / 2 AS year_circle_y,
               {", ".join(lag_columns)}
        FROM (SELECT *, hour - INTERVAL {int(next_hour)} HOUR AS t FROM grid) g {joins}
        ORDER BY 1, 2
    """).df()


def assert_frames_equal(actual, expected):
    """Assert equal columns, row order and nulls, and values within a tolerance of 1e-6."""
    assert list(actual.columns) == list(expected.columns)
    assert len(actual) == len(expected)
    np.testing.assert_array_equal(actual["pickup_hour"], expected["pickup_hour"])
    for name in actual.columns[1:]:
        values = (frame[name].to_numpy("float64", na_value=np.nan) for frame in (actual, expected))
        np.testing.assert_allclose(*values, rtol=1e-6, atol=1e-6, err_msg=name)
