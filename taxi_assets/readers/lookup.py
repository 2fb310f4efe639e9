"""Reader for TLC's zone lookup."""

import csv
import re
from collections import Counter
from collections.abc import Iterator

from taxi_assets.core.services import normalize_column_name
from taxi_assets.core.zones import Zone, format_zone_ids
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers import limits
from taxi_assets.readers.dialect import Dialect, detect_dialect

UNKNOWN_BOROUGHS = {"", "unknown", "n/a", "na", "nan", "null", "#n/a"}


def read_lookup(content: bytes) -> list[Zone]:
    """Return the zones that have a known borough, sorted by ID.

    Raises:
        InvalidFileError: `content` is malformed, repeats an ID, has no such zone or is too large.
    """
    dialect = detect_dialect(content, ["LocationID", "Borough", "Zone"])
    names = [normalize_column_name(name) for name in dialect.names]
    for required in ("LocationID", "Borough"):
        if required.lower() not in names:
            raise InvalidFileError(f"lacks the column {required}")

    zones: dict[int, Zone] = {}
    id_counts: Counter[int] = Counter()
    for line_number, fields in iter_rows(dialect):
        row = dict(zip(names, fields, strict=False))  # trailing fields are optional
        if "borough" not in row or "locationid" not in row or any(fields[len(names) :]):
            raise InvalidFileError(
                f"has the wrong number of fields on line {line_number}: "
                f"expected {len(names)}, got {len(fields)}"
            )
        if not (id_match := re.fullmatch(r"([0-9]{1,9})(?:[.,]0+)?", row["locationid"])):
            raise InvalidFileError(
                f"has an invalid LocationID {row['locationid'][:40]!r} on line {line_number}"
            )
        zone = Zone(int(id_match[1]), row.get("zone", ""), row["borough"])
        id_counts[zone.id] += 1
        if zone.borough.lower() in UNKNOWN_BOROUGHS:
            continue
        if not 1 <= zone.id <= limits.MAX_ZONE_ID:
            raise InvalidFileError(
                f"has ID {zone.id} on line {line_number}; expected 1 to {limits.MAX_ZONE_ID:,}"
            )
        zones[zone.id] = zone
    if not zones:
        raise InvalidFileError("has no zone with a known borough")
    if repeated := [zone_id for zone_id, count in id_counts.items() if count > 1]:
        message = f"repeats LocationID {format_zone_ids(repeated)}"
        if absent := set(range(min(zones), max(zones))) - id_counts.keys():
            message += f", and lacks {format_zone_ids(absent)}"
        raise InvalidFileError(f"{message}. Replace it with a lookup that has one row for each ID")
    limits.enforce_limit(len(zones), limits.MAX_ZONES, "zones")
    return sorted(zones.values())


def iter_rows(dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Yield the starting line number and the fields of each non-blank row."""
    lines = (f"{text.strip(' ')}\n" for text in dialect.body_lines)
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    line_number = dialect.header_line + 1
    try:
        for row in reader:
            if any(re.search(rf"\n\d+[{dialect.delimiter}]", field) for field in row):
                raise csv.Error  # a quoted field contains the next row
            if any(fields := [" ".join(field.split()) for field in row]):
                yield line_number, fields
            line_number = dialect.header_line + reader.line_num + 1
    except csv.Error:
        raise InvalidFileError(f"has an unbalanced quotation mark on line {line_number}") from None
