"""Applies --service, --source and --zones to a root, and saves them in its settings."""

from pathlib import Path

from taxi_assets.errors import TaxiError
from taxi_assets.sources import DirectorySource, import_zones, open_source
from taxi_assets.store import settings
from taxi_assets.store.root import Root

type Overrides = dict[str, str | None]


def open_root(location: str | None, overrides: Overrides) -> Root:
    root = Root(location)
    changes = {
        key: value.lower()
        if key == "service"
        else value and settings.resolve_location(value, Path.cwd())
        for key, value in overrides.items()
        if value is not None
    }
    root.apply_overrides(changes)
    return root


def save_overrides(root: Root, overrides: Overrides) -> None:
    """Validate the overrides against the root and the source, and save them."""
    if root.settings_content != root.saved_settings:
        root.read_manifests()  # raises if they belong to another service
    source = open_source(root.source_location)
    is_new_source = root.settings.source != settings.parse_settings(root.saved_settings, "").source
    if is_new_source and isinstance(source, DirectorySource) and not source.storage.exists():
        raise TaxiError(
            f"The source {source} is not a directory. Pass the directory of the trip files."
        )
    if overrides.get("zones"):
        import_zones(root, source)
    if root.settings_content != root.saved_settings:
        root.save_settings()
