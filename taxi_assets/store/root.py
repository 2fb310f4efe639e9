"""A data root: its storage, settings, zones and manifests."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from taxi_assets.core import cleaning, months
from taxi_assets.core.features.feature_set import FeatureSet
from taxi_assets.core.services import SERVICES
from taxi_assets.core.zones import Zone, Zones
from taxi_assets.errors import TaxiError
from taxi_assets.storage import compute_digest, open_storage
from taxi_assets.storage.staging import StagingDirectory
from taxi_assets.store import layout, settings
from taxi_assets.store.archive import archive_file
from taxi_assets.store.covariates import CovariateState
from taxi_assets.store.manifest_cache import CACHE_PATH, ManifestCache
from taxi_assets.store.manifests import PartitionManifest, decode_manifest, encode_manifest
from taxi_assets.store.plugins import Plugins

ROOT_VARIABLE = "TAXI_ASSETS_ROOT"
SYNTHETIC_MONTHS = months.list_range("2024-01", "2024-03")


class _StoredZones(msgspec.Struct):
    setting: str  # the digest of the `zones` setting that they were imported under
    zones: list[Zone]
    source_version: str = ""  # of the lookup file


class Root:
    """The settings are read once, so that a build sees a single version of them."""

    _covariates: dict[str, CovariateState] | None

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self.storage = open_storage(os.fspath(location or os.environ.get(ROOT_VARIABLE) or "data"))
        self.location = self.storage.location
        if self.storage.local_directory.is_file():
            raise TaxiError(f"The root {self.location} is a file, and must be a directory.")
        is_remote = self.location.startswith("s3://")
        self._manifest_cache = ManifestCache(self.storage) if is_remote else None
        self.is_synthetic = self.storage.read(layout.SYNTHETIC_MARKER_PATH) is not None
        self.saved_settings = self.storage.read(layout.SETTINGS_PATH) or b""
        self._load_settings(self.saved_settings)

    def _load_settings(self, content: bytes) -> None:
        self.settings_content = content
        self.settings = settings.parse_settings(content, f"{self.location}/{layout.SETTINGS_PATH}")
        if self.is_synthetic and self.settings.source != settings.TLC_URL:
            raise TaxiError(
                f"{self.location} holds the synthetic demo, so it takes no source: real and "
                "synthetic months never share a root. Pass another --root."
            )
        self.service = SERVICES[self.settings.service]
        self.plugins = Plugins(self.settings.plugins, self.storage)
        self.cleaning_rules = (*cleaning.CLEANING_RULES, *self.plugins.rules)
        self.feature_set = self.settings.create_feature_set(self.plugins.features)
        self._forget_covariates()
        self._zones_setting = compute_digest((self.settings.zones or "").encode())
        self.zones: Zones | None = None  # until the configured lookup has been imported
        self.lookup_version = ""
        with suppress(msgspec.DecodeError, UnicodeError):
            content = self.storage.read(layout.ZONES_PATH) or b""
            stored = msgspec.json.decode(content, type=_StoredZones)
            if stored.setting == self._zones_setting and stored.zones:
                self.zones, self.lookup_version = Zones(stored.zones), stored.source_version

    @property
    def covariates(self) -> dict[str, CovariateState]:
        """The current version of each covariate, by name. It is read once, like the settings."""
        if self._covariates is None:
            self._covariates = {c.name: CovariateState(self, c) for c in self.settings.covariates}
        return self._covariates

    def _forget_covariates(self) -> None:
        self._covariates = None
        self.has_imported_extensions = False

    def load_feature_set(self, zones: Zones) -> FeatureSet:
        """Return `feature_set` with the zone IDs and covariate tables that computing rows needs."""
        tables = {name: covariate.table for name, covariate in self.covariates.items()}
        return replace(self.feature_set, zone_ids=zones.ids, covariates=tables)

    def list_required_columns(self) -> list[str]:
        """Return the columns of features in which a null excludes the row from the splits."""
        features = self.feature_set
        columns = (features.label,) if self.settings.keep_null_inputs else features.columns
        return [column.name for column in columns]

    def list_extension_warnings(self, selected_months: Sequence[str] = ()) -> list[str]:
        """Warn of each unavailable plugin or covariate, and of nulls in `selected_months`."""
        covariates = self.covariates.values()
        warnings = [*self.plugins.warnings, *(covariate.warning for covariate in covariates)]
        warnings += [covariate.get_coverage_warning(selected_months) for covariate in covariates]
        return list(filter(None, warnings))

    def apply_overrides(self, overrides: dict[str, str]) -> None:
        """Use these settings from now on. `save_settings` stores them."""
        settings.validate_settings(overrides)
        changes = {key: new for key, new in overrides.items() if new != getattr(self.settings, key)}
        if changes or not self.settings_content:
            self._load_settings(settings.update_settings_file(self.settings_content, changes))

    def save_settings(self) -> None:
        paths = (covariate.path for covariate in self.settings.covariates)
        locations = "\n".join((self.settings.source, self.settings.zones or "", *paths))
        has_secret = re.search("://.*[@?]", locations)
        self.write(layout.SETTINGS_PATH, self.settings_content, private=bool(has_secret))

    @property
    def source_location(self) -> str:
        if self.is_synthetic:
            return f"{self.location}/{layout.SYNTHETIC_SOURCE}"
        return settings.resolve_location(self.settings.source, self.storage.local_directory)

    def list_partition_months(self) -> list[str]:
        """Return every month that can exist in this root, oldest first."""
        if self.is_synthetic:
            return SYNTHETIC_MONTHS
        return months.list_range(self.service.first_month, months.get_last_complete_month())

    def parse_month_range(self, first: str, last: str | None) -> list[str]:
        """Return the months from `first` to `last`, after validating that they can exist."""
        first, last = months.parse_month(first), months.parse_month(last or first)
        if first > last:
            raise TaxiError(f"{first} is after {last}. Pass the earlier month first.")
        valid = self.list_partition_months()
        if self.is_synthetic and not valid[0] <= first <= last <= valid[-1]:
            raise TaxiError(
                f"The demo has only {months.format_ranges(valid)}. Real months need another --root."
            )
        if first < valid[0]:
            raise TaxiError(
                f"{first} is too early: {self.service.name} files have zone IDs from {valid[0]}."
            )
        if last > valid[-1]:
            raise TaxiError(
                f"{last} is in the future or has not ended. The last complete month is {valid[-1]}."
            )
        return months.list_range(first, last)

    def save_zones(self, zones: list[Zone], source_version: str = "") -> None:
        content = msgspec.json.encode(_StoredZones(self._zones_setting, zones, source_version))
        if content != (existing := self.storage.read(layout.ZONES_PATH) or b""):
            # A root with tables wrote this file, however damaged its content is now.
            if not could_start_with(existing, b'{"setting":"') and not self.has_tables():
                raise self.create_foreign_file_error([layout.ZONES_PATH])
            if (previous := parse_zones(existing)) and previous != sorted(zones):
                archive_file(self, layout.ZONES_PATH)
            self.write(layout.ZONES_PATH, content)
        self.zones, self.lookup_version = Zones(zones), source_version
        self._forget_covariates()  # their summaries depend on the zones

    def has_tables(self) -> bool:
        return any(manifest.tables for manifest in self.read_manifests().values())

    def read_manifests(self, selected: Iterable[str] | None = None) -> dict[str, PartitionManifest]:
        """Return the valid manifests of the `selected` months, or of all, oldest first."""
        listing = self.storage.list_files(layout.MANIFEST_DIRECTORY) if selected is None else {}
        candidates = filter(None, map(layout.parse_path_month, listing))
        paths_by_month = {
            month: layout.get_manifest_path(month) for month in sorted(selected or candidates)
        }
        if self._manifest_cache and selected is None:
            paths_by_month = {month: p for month, p in paths_by_month.items() if p in listing}
            contents = self._manifest_cache.read_many(
                {p: listing[p] for p in paths_by_month.values()}
            )
        else:
            contents = self.storage.read_many(list(paths_by_month.values()))
        manifests = {}
        for (month, path), content in zip(paths_by_month.items(), contents, strict=True):
            if manifest := decode_manifest(content, month, f"{self.location}/{path}"):
                if manifest.service == self.service.name:
                    manifests[month] = manifest
                elif manifest.tables:
                    raise TaxiError(
                        f"{self.location} holds {manifest.service} trips, so its service cannot "
                        f'be {self.service.name}. Set service = "{manifest.service}" in its '
                        f"{layout.SETTINGS_PATH}, and pass another --root for the other service."
                    )
        return manifests

    def write_manifest(self, month: str, manifest: PartitionManifest) -> None:
        self.write(layout.get_manifest_path(month), encode_manifest(manifest))

    def save_manifest_cache(self) -> None:
        if self._manifest_cache:
            self.write(CACHE_PATH, self._manifest_cache.encode())

    def write(self, path: str, content: bytes, private: bool = False) -> None:
        with self.create_staging_directory() as staging:
            self.storage.write(path, content, staging.path, private)

    def create_staging_directory(self) -> StagingDirectory:
        return StagingDirectory(self.storage.local_directory)

    def create_foreign_file_error(self, paths: list[str]) -> TaxiError:
        return TaxiError(
            f"Refusing to replace what taxi-assets did not write in {self.location}: "
            f"{', '.join(paths)}. Move it elsewhere, or pass another --root."
        )

    def format_command(self, arguments: str) -> str:
        """Return a shell command that runs `taxi-assets` with `arguments` on this root."""
        if not os.environ.get(ROOT_VARIABLE) and self.location == str(Path("data").resolve()):
            return f"taxi-assets {arguments}"
        return f"taxi-assets {arguments} --root {shlex.quote(self.location)}"

    def format_backfill_command(self, first: str, last: str | None = None) -> str:
        return self.format_command(f"backfill {' '.join(sorted({first, last or first}))}")


def parse_zones(content: bytes) -> list[Zone]:
    """Return the zones in the content of a `zones.json`, or none if it is damaged."""
    try:
        return sorted(msgspec.json.decode(content, type=_StoredZones).zones)
    except msgspec.DecodeError, UnicodeError:
        return []


def could_start_with(content: bytes, prefix: bytes) -> bool:
    """Return whether `content` starts with `prefix`, or is a truncated copy of it."""
    return prefix.startswith(content[: len(prefix)])
