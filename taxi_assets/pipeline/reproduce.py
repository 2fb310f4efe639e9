"""Rebuilds a fold in a new root from the inputs that its manifest names, and verifies it."""

import csv
import io
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import tomlkit

from taxi_assets.core.columns import SPLITS
from taxi_assets.core.zones import DEFAULT_ZONES, Zone
from taxi_assets.errors import TaxiError
from taxi_assets.pipeline.backfill import Backfill
from taxi_assets.pipeline.builder import BuildResult
from taxi_assets.sources.archived import ArchivedSource
from taxi_assets.storage import open_storage
from taxi_assets.store import layout
from taxi_assets.store.plugins import list_plugin_digests
from taxi_assets.store.provenance import FoldManifest, list_library_versions
from taxi_assets.store.root import Root
from taxi_assets.store.settings import validate_settings
from taxi_assets.store.state import BuildState
from taxi_assets.store.status import get_month_status
from taxi_assets.store.versions import get_fold_version

INPUT_DIRECTORY = "inputs"  # of the new root, for the lookup and the covariates


def reproduce_fold(
    manifest: FoldManifest,
    root: Root,
    output_location: str,
    on_result: Callable[[BuildResult], None] = lambda result: None,
) -> Root:
    """Build the fold in the empty `output_location`, and return that root.

    Raises:
        TaxiError: An input is gone, the build failed, or the rows differ from the manifest's.
    """
    source = ArchivedSource(root, manifest)
    output_root = _create_root(manifest, source, output_location)
    months = [each.month for each in manifest.inputs if each.kind == "trips"]
    failures = []
    for result in Backfill(output_root, months, source=source).run():
        on_result(result)
        failures += [f"{result.month}: {result.failure}"] if result.failure else []

    state = BuildState(output_root)
    if state.get_problem(SPLITS, manifest.month):
        cause = failures[0] if failures else get_month_status(state, manifest.month).cause
        problem = f"The fold of {manifest.month} could not be built. {cause}"
    elif (actual := get_fold_version(state, manifest.month)) != manifest.version:
        problem = f"Version mismatch: expected {manifest.version}, got {actual}."
    else:
        return output_root
    remainder = f"{output_root.location} is kept for inspection. Delete it before another attempt."
    raise TaxiError(" ".join([problem, *_list_code_differences(manifest, state), remainder]))


def _create_root(manifest: FoldManifest, source: ArchivedSource, location: str) -> Root:
    storage = open_storage(location)
    if storage.list_entries(""):
        raise TaxiError(f"{storage.location} is not empty. Pass a new --output-root.")
    settings = _drop_nulls(manifest.settings | {"source": None, "zones": None})
    validate_settings(settings)  # before a covariate's name becomes part of a path
    settings["covariates"] = [_drop_nulls(each) for each in settings.get("covariates", [])]
    files = {}
    if manifest.synthetic:
        files[layout.SYNTHETIC_MARKER_PATH] = b"Every trip in this root is synthetic.\n"
    else:
        settings["source"] = storage.location  # it has no trip file, so none is ever replaced
    if (zones := source.read_zones()) != DEFAULT_ZONES:
        files[path := f"{INPUT_DIRECTORY}/zones.csv"] = _format_lookup(zones)
        settings["zones"] = f"{storage.location}/{path}"
    for covariate in settings["covariates"]:
        for each in manifest.inputs:
            if (each.kind, each.name) == ("covariate", covariate["name"]):
                suffix = source.paths[each].rpartition(".")[2]
                files[path := f"{INPUT_DIRECTORY}/{each.name}.{suffix}"] = source.read_input(each)
                covariate["path"] = f"{storage.location}/{path}"
    files[layout.SETTINGS_PATH] = tomlkit.dumps(settings).encode()

    empty_root = Root(location)
    for path, content in files.items():
        empty_root.write(path, content)
    return Root(location)


def _drop_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    return {key: value for key, value in values.items() if value is not None}


def _format_lookup(zones: list[Zone]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([("LocationID", "Zone", "Borough"), *zones])
    return text.getvalue().encode()


def _list_code_differences(manifest: FoldManifest, state: BuildState) -> list[str]:
    plugins, libraries = list_plugin_digests(state.root), list_library_versions()
    differences = [
        f"The plugin {name} differs from the one that built the fold."
        for name, digest in manifest.plugins.items()
        if plugins.get(name) != digest
    ]
    stages = [
        s for s, digest in manifest.code_digests.items() if state.get_code_digest(s) != digest
    ]
    if stages or version("taxi-assets") != manifest.package_version:
        where = f", and its code for {', '.join(stages)} differs" if stages else ""
        differences.append(
            f"The fold was built by taxi-assets {manifest.package_version}. The installed version "
            f"is {version('taxi-assets')}{where}."
        )
    return differences + [
        f"The fold's manifest has {name} {expected}, and {libraries.get(name)} is installed."
        for name, expected in manifest.libraries.items()
        if libraries.get(name) != expected
    ]
