"""DuckDB, tuned: streaming COPY of the needed columns, a fast codec, and unordered output."""

from datetime import timedelta

import duckdb
from common import LAGS, WEEK_LAGS, ZONE_COUNT, main

connection = duckdb.connect()


def write_query(query, path, options=""):
    connection.execute(
        f"COPY ({query}) TO ? (FORMAT parquet, COMPRESSION lz4{options})", [str(path)]
    )


def build_month(month):
    skipped, repeated = month.dst_hours
    connection.execute("SET preserve_insertion_order = false")
    write_query(
        f"""
        SELECT tpep_pickup_datetime AS pickup_datetime, tpep_dropoff_datetime AS dropoff_datetime,
               PULocationID AS pickup_location_id, trip_distance
        FROM '{month.copy_raw()}'
        WHERE pickup_datetime >= '{month.start}' AND pickup_datetime < '{month.end}'
          AND PULocationID BETWEEN 1 AND {ZONE_COUNT} AND trip_distance >= 0
          AND (dropoff_datetime > pickup_datetime
               OR VendorID IN (6, 7) AND dropoff_datetime IS NOT NULL
               OR dropoff_datetime < pickup_datetime AND dropoff_datetime >= '{repeated}'
                  AND pickup_datetime < '{repeated + timedelta(hours=1)}')
          AND coalesce(fare_amount >= 0 OR payment_type = 0, true)
        """,
        month.get_table_path("clean_trips"),
        ", PARQUET_VERSION v2, WRITE_BLOOM_FILTER false",
    )
    connection.execute("SET preserve_insertion_order = true")
    connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE grid AS
        WITH counts AS (
            SELECT date_trunc('hour', pickup_datetime) AS pickup_hour, pickup_location_id,
                   count(*)::INT AS trips
            FROM '{month.get_table_path("clean_trips")}' GROUP BY ALL
        )
        SELECT pickup_hour, pickup_location_id::INT AS pickup_location_id,
               CASE WHEN pickup_hour <> '{skipped}' THEN coalesce(trips, 0) END AS pickup_count,
               CASE pickup_hour WHEN '{skipped}' THEN 'skipped' WHEN '{repeated}' THEN 'repeated'
                    ELSE 'observed' END AS hour_status
        FROM range(TIMESTAMP '{month.start}', TIMESTAMP '{month.end}', INTERVAL 1 HOUR)
             AS h(pickup_hour)
        CROSS JOIN range(1, {ZONE_COUNT + 1}) z(pickup_location_id)
        LEFT JOIN counts USING (pickup_hour, pickup_location_id)
        ORDER BY 1, 2
    """)
    write_query("FROM grid", month.get_table_path("hourly_grid"))

    history = "FROM grid"
    if previous := month.find_previous_grid():
        week_before = month.start - timedelta(days=7)
        history = f"FROM '{previous}' WHERE pickup_hour >= '{week_before}' UNION ALL FROM grid"
    # The grid is dense and sorted, so a lag is a streaming window over the whole column.
    lag = {h: f"lag(known, {h * ZONE_COUNT}) OVER ()" for h in {*LAGS, *WEEK_LAGS}}
    connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE features AS
        WITH lagged AS (
            SELECT pickup_hour, pickup_location_id, known AS pickup_count,
                   {", ".join(f"{lag[h]} AS lag_{h}h" for h in LAGS)},
                   (({" + ".join(lag[h] for h in WEEK_LAGS)}) / 7)::FLOAT AS week_mean
            FROM (SELECT *, CASE WHEN hour_status = 'observed' THEN pickup_count END AS known
                  FROM ({history}))
        )
        SELECT *, hour(pickup_hour)::INT AS hour_of_day,
               (isodow(pickup_hour) - 1)::INT AS day_of_week,
               day_of_week >= 5 AS is_weekend, month(pickup_hour)::INT AS month,
               sin(2 * pi() * hour_of_day / 24)::FLOAT AS hour_sin,
               cos(2 * pi() * hour_of_day / 24)::FLOAT AS hour_cos,
               sin(2 * pi() * day_of_week / 7)::FLOAT AS day_of_week_sin,
               cos(2 * pi() * day_of_week / 7)::FLOAT AS day_of_week_cos,
               (dayofyear(pickup_hour) / dayofyear(DATE '{month.start.year}-12-31'))::FLOAT
                   AS position_within_year,
               ((sin(2 * pi() * position_within_year) + 1) / 2)::FLOAT AS year_circle_x,
               ((cos(2 * pi() * position_within_year) + 1) / 2)::FLOAT AS year_circle_y
        FROM lagged WHERE pickup_hour >= '{month.start}'
    """)
    write_query("FROM features", month.get_table_path("features"))
    for name, (start, stop) in month.splits.items():
        time_filter = f"pickup_hour >= '{start}' AND pickup_hour < '{stop}'"
        write_query(
            f"FROM features WHERE {time_filter} AND COLUMNS(*) IS NOT NULL",
            month.get_split_path(name),
        )
    month.link_history()


if __name__ == "__main__":
    main(build_month)
