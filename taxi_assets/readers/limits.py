"""Size limits for input files. The largest real month has 21 million rows in 0.5 GB."""

from taxi_assets.errors import InvalidFileError

MAX_FILE_BYTES = 8_000_000_000
MAX_UNCOMPRESSED_BYTES = 16_000_000_000
MAX_COMPRESSION_RATIO = 100  # real CSV files compress about 6:1; stops a gzip bomb early
UNCOMPRESSED_ALLOWANCE_BYTES = 50_000_000  # allowed in addition to the ratio
MAX_ROWS = 100_000_000
MAX_PARTS = 10_000
MAX_BLANK_LINES = 1_100_000  # in addition to one per row; a spreadsheet has 1,048,576 rows
MAX_CSV_COLUMNS = 200
MAX_LINE_CHARACTERS = 100_000
MAX_LOOKUP_BYTES = 1_000_000
MAX_COVARIATE_BYTES = 200_000_000
MAX_COVARIATE_ROWS = 50_000_000
MAX_ZONES = 2_000
MAX_ZONE_ID = 1_000_000


def enforce_limit(actual: int, limit: int, unit: str) -> None:
    """Raise `InvalidFileError` if `actual` exceeds `limit`. `unit` names what was counted."""
    if actual > limit:
        raise InvalidFileError(f"is too large: {actual:,} {unit}, and the limit is {limit:,}")
