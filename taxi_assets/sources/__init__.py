"""Read-only sources of monthly trip files and the zone lookup."""

from taxi_assets.sources.base import ProgressCallback, Source, SourceFileInfo, ignore_progress
from taxi_assets.sources.directory import DirectorySource
from taxi_assets.sources.locations import open_source
from taxi_assets.sources.lookup import import_zones

__all__ = [
    "DirectorySource",
    "ProgressCallback",
    "Source",
    "SourceFileInfo",
    "ignore_progress",
    "import_zones",
    "open_source",
]
