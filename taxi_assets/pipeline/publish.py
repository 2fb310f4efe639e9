"""Publishes or removes a partition's files. Writing the manifest is the commit."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from taxi_assets.core.columns import RAW, STAGES
from taxi_assets.pipeline.stages.context import StagedFile, StagedTable
from taxi_assets.store.archive import archive_file, list_archived_files
from taxi_assets.store.layout import get_manifest_path, parse_path_month
from taxi_assets.store.manifests import PartitionManifest
from taxi_assets.store.ownership import classify_files, list_recorded_paths
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState


def publish_partition(
    state: BuildState,
    month: str,
    previous: PartitionManifest | None,
    tables: Mapping[str, StagedTable],
    staging: Path,
) -> None:
    """Move staged `tables` into the root, and replace the `previous` manifest with that in `state`.

    The files of the manifest's withheld stages are deleted.

    Raises:
        TaxiError: One of the tables' paths holds a file that taxi-assets did not write.
    """
    root, manifest = state.root, state.manifests[month]
    replaced = {*tables, *manifest.withheld_stages}
    new_paths = {path for table in tables.values() for path in table.files}
    old_paths = {path for stage in replaced for path in state.list_stored_files(stage, month)}
    old_paths = set(filter(parse_path_month, old_paths))
    foreign = classify_files(state, month, previous).foreign
    directories = {path for path in new_paths - old_paths if root.storage.list_files(path)}
    if conflicts := directories | (foreign & {*old_paths, get_manifest_path(month)}):
        raise root.create_foreign_file_error(sorted(conflicts))

    # New paths are recorded first, so that a kill leaves no file that looks like a user's.
    previous = previous or PartitionManifest(root.service.name)
    if unrecorded := (new_paths | old_paths) - list_recorded_paths(previous):
        pending_paths = sorted({*previous.pending_paths, *unrecorded})
        uncommitted = structs.replace(previous, pending_paths=pending_paths, is_uncommitted=True)
        root.write_manifest(month, uncommitted)

    if RAW in tables:
        _archive_replaced_raw_file(state, month, previous)
    for stage, table in tables.items():
        for path, file in table.files.items():
            digest = file.entry.digest
            if isinstance(file, StagedFile):
                token = root.storage.put(file.local_path, path, digest)
            else:
                origin, origin_token = file.origin, file.origin_change_token
                token = root.storage.link(origin, origin_token, path, digest, staging)
            manifest.tables[stage].files[path] = file.entry._replace(change_token=token)
    root.storage.delete(sorted(old_paths - new_paths))
    other_stages = (stage for stage in STAGES if stage not in replaced)
    remaining = {path for stage in other_stages for path in state.list_stored_files(stage, month)}
    manifest.pending_paths = sorted(remaining.intersection(previous.pending_paths))
    root.storage.sync_directories(new_paths | old_paths)
    root.write_manifest(month, manifest)
    root.save_manifest_cache()


def _archive_replaced_raw_file(state: BuildState, month: str, previous: PartitionManifest) -> None:
    """Archive any other content at the raw paths, even if it is damaged or a user put it there."""
    recorded = previous.tables[RAW].files if RAW in previous.tables else {}
    for path, stat in state.list_stored_files(RAW, month).items():
        entry = recorded.get(path)
        is_unchanged = entry and (entry.size, entry.change_token) == stat
        digest = entry.digest if entry and is_unchanged else state.root.storage.compute_digest(path)
        if digest != state.manifests[month].tables[RAW].digest:
            archive_file(state.root, path, digest)


def remove_partition(root: Root, month: str) -> list[str]:
    """Delete a month's files, archived ones too. Return those kept because they are a user's.

    An interrupted removal is completed by the next one.
    """
    with root.storage.lock(month):
        state, manifest_path = BuildState(root, only=[month]), get_manifest_path(month)
        owned, foreign = classify_files(state, month, state.manifests.get(month))
        paths = sorted(owned - {manifest_path})
        if owned and manifest_path not in foreign:  # this makes the dependent tables stale
            owned.add(manifest_path)
            root.write_manifest(month, PartitionManifest(root.service.name, pending_paths=paths))
        archived = list_archived_files(root)
        paths += [file.path for file in archived if parse_path_month(file.original_path) == month]
        root.storage.delete(paths)
        root.storage.sync_directories(paths)
        root.storage.delete(sorted(owned & {manifest_path}))
        return sorted(foreign)
