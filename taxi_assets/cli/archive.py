"""The `reproduce` and `prune` commands."""

from collections.abc import Sequence
from pathlib import Path

import click

from taxi_assets.cli.terminal import print_line
from taxi_assets.pipeline.builder import BuildResult
from taxi_assets.pipeline.reproduce import reproduce_fold
from taxi_assets.sources.archived import locate_inputs
from taxi_assets.store.archive import format_archive_size, list_archived_files
from taxi_assets.store.provenance import FoldManifest, parse_fold_manifest
from taxi_assets.store.root import Root


def run_reproduce(location: str | None, manifest_path: Path, output_location: str) -> None:
    def print_result(result: BuildResult) -> None:
        print_line(f"{result.month}  {'failed' if result.failure else 'built'}.")

    manifest = _read_manifest(manifest_path)
    output_root = reproduce_fold(manifest, Root(location), output_location, print_result)
    print_line(
        f"Reproduced the fold of {manifest.month} in {output_root.location}: "
        f"version {manifest.version}."
    )


def prune_archive(location: str | None, manifest_paths: Sequence[Path], yes: bool) -> None:
    root = Root(location)
    kept = {
        p for path in manifest_paths for p in locate_inputs(root, _read_manifest(path)).values()
    }
    if not (files := [file for file in list_archived_files(root) if file.path not in kept]):
        print_line(f"The archive of {root.location} has nothing to prune.")
        return
    size = format_archive_size(files)
    if not yes:
        question = f"Delete {size} from the archive? Folds built from them cannot be reproduced."
        click.confirm(question, abort=True)
    root.storage.delete([file.path for file in files])
    print_line(f"Deleted {size} from the archive of {root.location}.")


def _read_manifest(path: Path) -> FoldManifest:
    return parse_fold_manifest(path.read_bytes(), str(path))
