"""The names and tags that separate one root's definitions from the rest of a Dagster instance."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import dagster as dg

from taxi_assets.core import months
from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.core.columns import SPLITS, STAGES
from taxi_assets.defs.instance import home
from taxi_assets.errors import TaxiError
from taxi_assets.storage import compute_digest
from taxi_assets.store import layout
from taxi_assets.store.manifests import decode_manifest
from taxi_assets.store.root import Root

ROOT_TAG = "taxi-assets/root"  # on every step and materialization; its value is Scope.root_id
STEP_NAME, HEALTH_CHECK_NAME = "month", "every_month_sound"


@dataclass(frozen=True)
class Scope:
    """A root and a key prefix."""

    root: Root  # as it was at load time; runs and ticks call `open_root`
    prefix: tuple[str, ...] = ()
    load_error: str = ""  # why `root` has default settings in place of its own

    @classmethod
    def load(
        cls, location: str | os.PathLike[str] | None, key_prefix: str | Sequence[str] | None = None
    ) -> Self:
        """Open a root. Invalid settings do not raise, so that the code location can report them."""
        prefix = (key_prefix,) if isinstance(key_prefix, str) else tuple(key_prefix or ())
        try:
            return cls(Root(location), prefix)
        except TaxiError as error:
            return cls(_DefaultSettingsRoot(location), prefix, str(error))

    def open_root(self) -> Root:
        return Root(self.root.location)

    @property
    def root_id(self) -> str:
        return compute_digest(self.root.location.encode())[:16]

    def is_private_instance(self, instance: dg.DagsterInstance) -> bool:
        """Return whether `instance` is stored in the root, and so moves and is copied with it."""
        return Path(instance.root_directory).resolve() == home.get_default_home(self.root)

    def get_name(self, name: str) -> str:
        """Return the prefixed name of an op, job, resource, schedule or sensor."""
        return "_".join((*self.prefix, name))

    def get_asset_key(self, stage: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, stage])

    def list_check_keys(self, stages: Collection[str] = STAGES) -> list[dg.AssetCheckKey]:
        """Return the keys of the monthly checks of `stages`."""
        checks = (check for check in CHECKS.values() if check.stage in stages)
        return [dg.AssetCheckKey(self.get_asset_key(check.stage), check.name) for check in checks]

    @property
    def health_check_path(self) -> str:
        """The path of the UI's page for the health check."""
        asset = self.get_asset_key(SPLITS).to_user_string()
        return f"/assets/{asset}?view=checks&checkDetail={HEALTH_CHECK_NAME}"

    def create_partitions_definition(self) -> dg.MonthlyPartitionsDefinition:
        valid_months = self.root.list_partition_months()
        return dg.MonthlyPartitionsDefinition(
            valid_months[0],
            end_date=months.add_months(valid_months[-1], 1) if self.root.is_synthetic else None,
            fmt="%Y-%m",
            timezone=months.TIME_ZONE,
        )


class _DefaultSettingsRoot(Root):
    """Stands in for a root with invalid settings. It keeps the service, and so the partitions."""

    def _load_settings(self, content: bytes) -> None:
        paths = self.storage.list_files(layout.MANIFEST_DIRECTORY)
        month_paths = ((layout.parse_path_month(path) or "", path) for path in paths)
        manifests = (decode_manifest(self.storage.read(p), m, p) for m, p in month_paths if m)
        manifest = next(filter(None, manifests), None)
        super()._load_settings(f'service = "{manifest.service}"'.encode() if manifest else b"")
