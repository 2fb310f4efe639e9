"""Read a CSV file into a DuckDB table (`PATH [COLUMN...]`), and print the seconds of the read."""

import sys
import time

import duckdb

path, *columns = sys.argv[1:]
started = time.perf_counter()
duckdb.execute(f"CREATE TABLE trips AS SELECT {', '.join(columns) or '*'} FROM read_csv(?)", [path])
print(time.perf_counter() - started)
