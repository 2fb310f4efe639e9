"""Small synthetic trip files."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from taxi_assets.sources import synthetic

MONTHS = ["2024-01", "2024-02", "2024-03", "2024-04"]
ZONE_COUNT = 12


def generate_trips(month, trips_per_hour=60):
    """Return yellow trips in zones 1 to 12, with a daily cycle and rows for each cleaning rule."""
    table = synthetic.generate_trips(month, trips_per_hour)
    zone_ids = table["PULocationID"].to_numpy()
    mapped_ids = pc.if_else(zone_ids == 264, zone_ids, zone_ids % ZONE_COUNT + 1).cast(pa.int32())
    return table.set_column(
        table.schema.get_field_index("PULocationID"), "PULocationID", mapped_ids
    )


def write_month(directory, month, table=None):
    path = directory / f"yellow_tripdata_{month}.parquet"
    pq.write_table(generate_trips(month) if table is None else table, path)
    return path


def write_source(directory, months):
    directory.mkdir(parents=True, exist_ok=True)
    rows = [f"{zone},Synthetic borough,Synthetic zone {zone}" for zone in range(1, ZONE_COUNT + 1)]
    lookup = ["LocationID,Borough,Zone", *rows, "264,Unknown,N/A"]
    (directory / "taxi_zone_lookup.csv").write_text("\n".join(lookup) + "\n")
    for month in months:
        write_month(directory, month)
    return directory
