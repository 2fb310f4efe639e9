"""A source that serves a fold's inputs from another root's current and archived files."""

from pathlib import Path

from taxi_assets.core.columns import RAW
from taxi_assets.core.zones import Zone
from taxi_assets.errors import TaxiError
from taxi_assets.sources.base import ProgressCallback, Source, SourceFileInfo
from taxi_assets.store import layout
from taxi_assets.store.archive import list_archived_files
from taxi_assets.store.provenance import FoldInput, FoldManifest, compute_zones_digest
from taxi_assets.store.root import Root, parse_zones


class ArchivedSource(Source):
    """Raises `TaxiError` on creation if `root` lacks an input of `manifest`."""

    def __init__(self, root: Root, manifest: FoldManifest) -> None:
        self._root = root
        self.paths = locate_inputs(root, manifest)
        if absent := [each for each in manifest.inputs if each not in self.paths]:
            names = ", ".join(f"{each.name} (digest {each.digest})" for each in absent)
            raise TaxiError(
                f"{root.location} has no current or archived copy of {names}. Each was deleted, "
                "removed or pruned, or the manifest is from another root."
            )
        service = manifest.settings.get("service")
        self._trip_paths = {
            f"{service}_tripdata_{each.month}.{path.partition('.')[2]}": path
            for each, path in self.paths.items()
            if each.kind == "trips"
        }
        self.suffixes = layout.RAW_SUFFIXES

    def __str__(self) -> str:
        return self._root.location

    def find_file(self, name: str) -> SourceFileInfo | None:
        return SourceFileInfo(name, None, name) if name in self._trip_paths else None

    def fetch_file(
        self, file_info: SourceFileInfo, target: Path, progress: ProgressCallback, max_bytes: int
    ) -> SourceFileInfo:
        self._root.storage.copy_to(self._trip_paths[file_info.name], target)
        return file_info

    def read_input(self, fold_input: FoldInput) -> bytes:
        return self._root.storage.read(self.paths[fold_input]) or b""

    def read_zones(self) -> list[Zone]:
        return parse_zones(self.read_input(next(i for i in self.paths if i.kind == "lookup")))


def locate_inputs(root: Root, manifest: FoldManifest) -> dict[FoldInput, str]:
    """Return the path in `root` of each input that it still has, verified by its digest."""
    storage, archived = root.storage, list_archived_files(root)
    current = [*storage.list_files(RAW), *storage.list_files(layout.COVARIATE_DIRECTORY)]

    def list_candidates(fold_input: FoldInput) -> list[str]:
        if fold_input.kind == "lookup":
            replaced = [file.path for file in archived if file.original_path == layout.ZONES_PATH]
            return [layout.ZONES_PATH, *replaced]
        stem = f"{RAW}/{fold_input.month}."
        if fold_input.kind == "covariate":
            stem = f"{layout.COVARIATE_DIRECTORY}/{fold_input.name}."
        replaced = [file.path for file in archived if file.digest == fold_input.digest]
        return [path for path in current if path.startswith(stem)] + replaced

    def compute_input_digest(fold_input: FoldInput, path: str) -> str | None:
        if fold_input.kind == "lookup":
            return compute_zones_digest(parse_zones(storage.read(path) or b""))
        return storage.compute_digest(path)

    paths = {}
    for each in manifest.inputs:
        matches = (p for p in list_candidates(each) if compute_input_digest(each, p) == each.digest)
        if path := next(matches, None):
            paths[each] = path
    return paths
