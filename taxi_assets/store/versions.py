"""A fold's version: a digest of its rows, which no change of encoding or fingerprint affects."""

import pyarrow as pa
import xxhash

from taxi_assets.core.columns import SPLITS
from taxi_assets.storage import compute_digest
from taxi_assets.store.state import BuildState
from taxi_assets.store.tables import parse_table


def compute_rows_digest(table: pa.Table) -> str:
    """Return a digest of the column names and values, or "" if there are no rows."""
    hasher = xxhash.xxh3_128()
    for field, column in zip(table.schema, table.columns, strict=True):
        hasher.update(f"{field.name} {field.type}".encode())
        hasher.update(column.to_numpy().view("uint8").data)
    return hasher.hexdigest() if len(table) else ""


def combine_rows_digests(digests: dict[str, str]) -> str:
    """Return the version of a fold whose files, by path, have these digests of their rows."""
    return compute_digest(repr(sorted(item for item in digests.items() if item[1])).encode())


def get_fold_version(state: BuildState, month: str) -> str:
    """Return the version of a built fold. It is computed from the files if none was recorded."""
    return state.manifests[month].tables[SPLITS].rows_digest or combine_rows_digests(
        {
            path: compute_rows_digest(parse_table(state.read_verified(stored_path, entry)))
            for path, (stored_path, entry) in state.list_fold_files(month).items()
        }
    )
