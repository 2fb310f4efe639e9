"""Distinguishes the files that taxi-assets wrote from a user's own files in the same root."""

from typing import NamedTuple

from taxi_assets.core.columns import RAW, STAGES
from taxi_assets.store.layout import get_manifest_path, parse_path_month
from taxi_assets.store.manifests import PartitionManifest
from taxi_assets.store.root import could_start_with
from taxi_assets.store.state import BuildState
from taxi_assets.store.tables import has_writer_metadata


class PartitionFiles(NamedTuple):
    """The existing files at a partition's paths, its manifest included."""

    owned: set[str]
    foreign: set[str]


def classify_files(
    state: BuildState, month: str, manifest: PartitionManifest | None
) -> PartitionFiles:
    """Classify a month's files, given its stored `manifest`, or None if that is absent or damaged.

    A file is owned if the manifest lists it, or if it carries our Parquet metadata. A raw file has
    no such metadata, so after the loss of a manifest it is owned if another file shows that
    the month was built.
    """
    root, manifest_path = state.root, get_manifest_path(month)
    raw_paths = set(state.list_stored_files(RAW, month))
    paths = {path for stage in STAGES for path in state.list_stored_files(stage, month)}
    paths = set(filter(parse_path_month, paths))
    recorded = {manifest_path, *list_recorded_paths(manifest)} if manifest else set()
    with root.create_staging_directory() as staging:
        recognized = {
            path
            for path in paths - recorded - raw_paths
            if has_writer_metadata(root.storage.get_local_path(path, staging.path))
        }
    if recognized and len(raw_paths) == 1 and not (manifest and RAW in manifest.tables):
        recognized |= raw_paths
    if manifest:
        paths.add(manifest_path)
    elif (content := root.storage.read(manifest_path)) is not None:
        paths.add(manifest_path)
        if recognized or could_start_with(content, b'{"service":"'):
            recognized.add(manifest_path)
    owned = paths & (recorded | recognized)
    return PartitionFiles(owned, paths - owned)


def list_recorded_paths(manifest: PartitionManifest) -> set[str]:
    paths = {path for table in manifest.tables.values() for path in table.files}
    return paths.union(manifest.pending_paths)
