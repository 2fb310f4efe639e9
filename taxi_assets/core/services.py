"""The TLC services, and the source column of each `TripBatch` field."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from taxi_assets.errors import InvalidFileError

# The names that warehouses, such as BigQuery's public dataset, give to a field's column.
WAREHOUSE_NAMES = {
    "pickup": "pickup_datetime",
    "dropoff": "dropoff_datetime",
    "zone": "pickup_location_id",
}
LICENSEE_COLUMN = "hvfhs_license_num"  # optional; fhvhv's equivalent of VendorID


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without whitespace or punctuation."""
    return re.sub("[^a-z0-9]", "", name.lower())


@dataclass(frozen=True)
class Service:
    """A TLC service and the layout of its trip files."""

    name: str
    first_month: str  # the first month with zone IDs
    columns: dict[str, str]  # TripBatch field -> source column name

    def list_accepted_names(self, field: str) -> list[str]:
        """Return the names that the column of `field` may have. TLC's name takes precedence."""
        name = self.columns[field]
        return [name, WAREHOUSE_NAMES.get(field, name)]

    def find_columns(self, names: Sequence[str]) -> dict[str, int]:
        """Map each `TripBatch` field to its index in `names`, comparing normalized names.

        Raises:
            InvalidFileError: A required column is missing or duplicated.
        """
        normalized = [normalize_column_name(name) for name in names]
        indices = self._match_columns(normalized)
        if missing := [name for field, name in self.columns.items() if field not in indices]:
            raise InvalidFileError(self._describe_mismatch(normalized, missing))
        for field, index in indices.items():
            if normalized.count(normalized[index]) > 1:
                raise InvalidFileError(f"has more than one column named {self.columns[field]}")
        if "vendor" not in indices and normalize_column_name(LICENSEE_COLUMN) in normalized:
            indices["licensee"] = normalized.index(normalize_column_name(LICENSEE_COLUMN))
        return indices

    def find_column_names(self, names: Sequence[str]) -> dict[str, str]:
        """Map each `TripBatch` field to the one of `names` that it is read from."""
        return {field: names[index] for field, index in self.find_columns(names).items()}

    def _match_columns(self, normalized: list[str]) -> dict[str, int]:
        indices: dict[str, int] = {}
        for field in self.columns:
            for name in map(normalize_column_name, self.list_accepted_names(field)):
                if name in normalized:
                    indices.setdefault(field, normalized.index(name))
        return indices

    def _describe_mismatch(self, normalized: list[str], missing: list[str]) -> str:
        if "pulocationid" not in normalized and {"pickuplongitude", "startlon"} & set(normalized):
            return "has coordinates instead of zone IDs, as in the 2009 and 2010 layouts"
        for other in SERVICES.values():
            if len(other._match_columns(normalized)) == len(other.columns):
                return f"contains {other.name} trips, but this root is for {self.name}"
        if "dispatchingbasenum" in normalized and "hvfhslicensenum" not in normalized:
            return f"contains fhv trips. {FHV_UNSUPPORTED_MESSAGE}"
        if len(missing) == len(self.columns):
            return f"is not trip data: it has none of the columns {', '.join(missing)}"
        noun = "column" if len(missing) == 1 else "columns"
        return f"lacks the {noun} {', '.join(missing)}"


def _create_taxi_columns(prefix: str) -> dict[str, str]:
    return {
        "pickup": f"{prefix}_pickup_datetime",
        "dropoff": f"{prefix}_dropoff_datetime",
        "zone": "PULocationID",
        "distance": "trip_distance",
        "vendor": "VendorID",
        "fare": "fare_amount",
        "payment": "payment_type",
    }


FHV_UNSUPPORTED_MESSAGE = (
    "Most fhv rows have no pickup zone, so they cannot be counted; use fhvhv for Uber and Lyft"
)

SERVICES = {
    service.name: service
    for service in (
        Service("yellow", "2011-01", _create_taxi_columns("tpep")),
        Service("green", "2014-01", _create_taxi_columns("lpep")),
        Service(
            "fhvhv",
            "2019-02",
            {
                "pickup": "pickup_datetime",
                "dropoff": "dropoff_datetime",
                "zone": "PULocationID",
                "distance": "trip_miles",
            },
        ),
    )
}
