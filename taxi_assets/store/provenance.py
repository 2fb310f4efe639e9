"""The manifest of a fold that users keep beside a model: its version, and all that produced it."""

import re
from importlib.metadata import version
from typing import Any, Literal

import msgspec
from msgspec import Struct

from taxi_assets.core.columns import FEATURES, RAW, SPLITS, STAGES
from taxi_assets.core.zones import Zone
from taxi_assets.errors import TaxiError
from taxi_assets.storage import compute_digest
from taxi_assets.store.plugins import list_plugin_digests
from taxi_assets.store.state import BuildState
from taxi_assets.store.versions import get_fold_version

LIBRARIES = ("numpy", "pyarrow", "holidays", "tzdata")  # those whose output is in the rows
FORMAT_1_RELEASE = "0.1.0"  # which recorded no release


class FoldInput(Struct, frozen=True, omit_defaults=True):
    kind: Literal["trips", "lookup", "covariate"]
    name: str
    digest: str
    month: str = ""  # of trips


class FoldManifest(Struct, frozen=True):
    month: str
    version: str
    synthetic: bool
    settings: dict[str, Any]
    inputs: list[FoldInput]
    package_version: str
    code_digests: dict[str, str]  # by stage
    plugins: dict[str, str]  # the digest of each one's code
    libraries: dict[str, str]


def create_fold_manifest(state: BuildState, month: str) -> FoldManifest:
    """Describe a fold that is current."""
    root, tables = state.root, state.manifests[month].tables
    assert root.zones
    input_months = {
        grid_month
        for other in tables[SPLITS].statistics.months_read
        for grid_month in state.manifests[other].tables[FEATURES].statistics.months_read
    }
    raw_tables = {other: state.manifests[other].tables[RAW] for other in sorted(input_months)}
    inputs = [
        FoldInput("trips", raw.statistics.source_file, raw.digest, other)
        for other, raw in raw_tables.items()
    ]
    inputs.append(FoldInput("lookup", "zones", compute_zones_digest(root.zones.records)))
    # The stored copy is the one that was read. The source may have gained rows since.
    inputs += [FoldInput("covariate", name, c.stored.digest) for name, c in root.covariates.items()]

    settings = msgspec.json.decode(msgspec.json.encode(root.settings))
    for entry in (settings, *settings["covariates"]):
        for key in entry.keys() & {"source", "zones", "path"}:
            entry[key] = entry[key] and re.sub(r"(?<=://).*@|\?.*", "", entry[key])  # secrets
    return FoldManifest(
        month,
        get_fold_version(state, month),
        root.is_synthetic,
        settings,
        inputs,
        package_version=tables[SPLITS].release.partition(" ")[0] or FORMAT_1_RELEASE,
        code_digests={stage: tables[stage].code_digest for stage in STAGES[1:]},
        plugins=list_plugin_digests(root),
        libraries=list_library_versions(),
    )


def parse_fold_manifest(content: bytes, path: str) -> FoldManifest:
    try:
        return msgspec.json.decode(content.decode("utf-8-sig"), type=FoldManifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise TaxiError(
            f"{path} is not a fold's manifest ({error}). Write one with "
            "json.dump(Dataset(root).get_manifest(), file)."
        ) from None


def compute_zones_digest(zones: list[Zone]) -> str:
    return compute_digest(msgspec.json.encode(zones))


def list_library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
