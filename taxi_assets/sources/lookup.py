"""Import of the zone lookup into a root."""

from contextlib import suppress

from taxi_assets.core.columns import GRID, RAW
from taxi_assets.core.zones import DEFAULT_ZONES, Zone, Zones
from taxi_assets.errors import InvalidFileError, TaxiError, UnreachableError, prefix_file_errors
from taxi_assets.readers.limits import MAX_LOOKUP_BYTES
from taxi_assets.sources.base import Source, SourceFileInfo, ignore_progress
from taxi_assets.sources.locations import open_source, validate_location
from taxi_assets.store.root import Root
from taxi_assets.store.settings import resolve_location

LOOKUP_FILE_NAME = "taxi_zone_lookup.csv"


def import_zones(root: Root, source: Source) -> Zones:
    """Read the zone lookup, save its zones in `root`, and return them.

    The `zones` setting takes precedence, then the lookup in `source`, then the default zones.

    Raises:
        TaxiError: If the lookup is invalid or unreachable, or `zones` names a missing file.
    """
    if not root.settings.zones:
        return _import_file(root, source, source.find_lookup_file(LOOKUP_FILE_NAME))
    location = resolve_location(root.settings.zones, root.storage.local_directory)
    directory, name = split_location(location, "zones")
    source = open_source(directory)
    if not (file_info := source.find_file(name)):
        raise TaxiError(f"The zone lookup {name} is not in {source}. Check the zones setting.")
    return _import_file(root, source, file_info)


def refresh_zones(root: Root, source: Source) -> None:
    """Import the lookup if the root has none, or if the source's has a new version.

    A root with data keeps its zones while the source is unreachable or has no lookup.
    """
    if root.zones is None:
        import_zones(root, source)
    elif not root.settings.zones:
        with suppress(UnreachableError):
            file_info = source.find_lookup_file(LOOKUP_FILE_NAME)
            if file_info is None:
                # Until a month is built, the zones may be from a source that was set by mistake.
                if not root.has_tables() and not root.storage.list_files(RAW):
                    _import_file(root, source, None)
            elif not file_info.version or file_info.version != root.lookup_version:
                _import_file(root, source, file_info)


def _import_file(root: Root, source: Source, file_info: SourceFileInfo | None) -> Zones:
    from taxi_assets.readers.lookup import read_lookup

    if file_info is None:
        root.save_zones(DEFAULT_ZONES)
        return Zones(DEFAULT_ZONES)
    with root.create_staging_directory() as staging:
        staged_file = staging.path / LOOKUP_FILE_NAME
        fetched = source.fetch_file(file_info, staged_file, ignore_progress, MAX_LOOKUP_BYTES)
        with prefix_file_errors(file_info.name):
            zones = read_lookup(staged_file.read_bytes())
            if not root.settings.zones:
                _require_active_zones(root, zones)
    root.save_zones(zones, fetched.version)
    return Zones(zones)


def _require_active_zones(root: Root, zones: list[Zone]) -> None:
    """Refuse a lookup that lacks a TLC zone with pickups in a stored month."""
    grids = (manifest.tables.get(GRID) for manifest in root.read_manifests().values())
    active = {
        zone_id
        for grid in filter(None, grids)
        for zone_id, pickups in grid.statistics.zone_pickups.items()
        if pickups and zone_id <= DEFAULT_ZONES[-1].id
    }
    if absent := sorted(active - {zone.id for zone in zones}):
        raise InvalidFileError(
            f"lacks zone IDs that have trips: {', '.join(map(str, absent))}. Restore the source's "
            "lookup, or choose a subset of zones with --zones"
        )


def split_location(location: str, setting: str) -> tuple[str, str]:
    """Split a file's location into its directory, with any query string, and its name."""
    validate_location(location)  # in a malformed URL, the name could be part of a password
    path, separator, query = location.partition("?") if "://" in location else (location, "", "")
    directory, _, name = path.rpartition("/")
    if directory.endswith(":/") or not name:
        raise TaxiError(f"The {setting} setting must include a file name, such as {setting}.csv.")
    return (directory or "/") + separator + query, name
