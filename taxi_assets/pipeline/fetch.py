"""Copies a month's raw file into the staging directory."""

from pathlib import Path

from taxi_assets.core.columns import RAW
from taxi_assets.pipeline.stages.context import RawFile, describe_staged_file
from taxi_assets.readers import limits
from taxi_assets.sources import ProgressCallback, Source, SourceFileInfo
from taxi_assets.store.layout import get_table_path
from taxi_assets.store.ownership import classify_files
from taxi_assets.store.state import BuildState


def fetch_raw_file(
    source: Source, file: SourceFileInfo, month: str, staging: Path, progress: ProgressCallback
) -> tuple[RawFile, SourceFileInfo]:
    """Return the staged file, and the version that was copied, which may be newer than `file`."""
    local_path = staging / f"{RAW}{file.suffix}"
    fetched = source.fetch_file(file, local_path, progress, limits.MAX_FILE_BYTES)
    path = get_table_path(RAW, month, file.suffix)
    return RawFile(file.name, path, describe_staged_file(local_path)), fetched


def recover_raw_file(state: BuildState, month: str, staging: Path) -> RawFile | None:
    """Stage a raw file that taxi-assets stored, if the manifest that listed it was lost."""
    if not state.get_table(RAW, month):
        owned = classify_files(state, month, state.manifests.get(month)).owned
        for path in sorted(owned.intersection(state.list_stored_files(RAW, month))):
            state.root.storage.copy_to(path, local_path := staging / Path(path).name)
            return RawFile(path, path, describe_staged_file(local_path))
    return None
