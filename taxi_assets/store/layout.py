"""The paths of a root's files, relative to the root."""

import re

from taxi_assets.core import months
from taxi_assets.core.columns import FEATURES, RAW, SPLITS
from taxi_assets.core.splits import SPLIT_NAMES

SETTINGS_PATH, ZONES_PATH, MANIFEST_DIRECTORY = "settings.toml", "zones.json", "records"
USABLE_ROWS = "usable_rows"  # a month's features without the rows that hold a null, if any do
SYNTHETIC_MARKER_PATH, SYNTHETIC_SOURCE = "SYNTHETIC.txt", "synthetic_source"
COVARIATE_DIRECTORY, PLUGINS_PATH = "covariates", f"{MANIFEST_DIRECTORY}/plugins.json"
RAW_SUFFIXES = (".parquet", ".csv", ".csv.gz", ".csv.zip", ".parquet.zip")

_MONTH_PATH = re.compile(
    rf"(?:\w+|{SPLITS}/[-\d]+/(?:{'|'.join(SPLIT_NAMES)}))/({months.MONTH_PATTERN})"
    r"\.(?:parquet|csv|csv\.gz|csv\.zip|parquet\.zip|json)"
)


def get_table_path(stage: str, month: str, suffix: str = ".parquet") -> str:
    return f"{stage}/{month}{suffix}"


def get_split_path(fold: str, split: str, month: str) -> str:
    return f"{SPLITS}/{fold}/{split}/{month}.parquet"


def get_manifest_path(month: str) -> str:
    return f"{MANIFEST_DIRECTORY}/{month}.json"


def get_covariate_record_path(name: str) -> str:
    return f"{MANIFEST_DIRECTORY}/{COVARIATE_DIRECTORY}/{name}.json"


def list_table_paths(stage: str, month: str) -> list[str]:
    """Return the paths that the table can occupy, for any stage but splits."""
    if stage == RAW:
        return [get_table_path(RAW, month, suffix) for suffix in RAW_SUFFIXES]
    directories = (FEATURES, USABLE_ROWS) if stage == FEATURES else (stage,)
    return [get_table_path(directory, month) for directory in directories]


def parse_path_month(path: str) -> str | None:
    """Return the month in the file name, or None if `path` does not follow the layout."""
    return match[1] if (match := _MONTH_PATH.fullmatch(path)) else None
