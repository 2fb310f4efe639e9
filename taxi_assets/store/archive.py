"""Keeps replaced inputs, such as `archive/raw_trips/2024-01-<digest>.parquet`."""

import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from taxi_assets.store.root import Root

ARCHIVE_DIRECTORY = "archive"
_ARCHIVED_PATH = re.compile(rf"{ARCHIVE_DIRECTORY}/(.+)-([0-9a-f]{{32}})(\.[\w.]+)")


class ArchivedFile(NamedTuple):
    path: str
    original_path: str
    digest: str
    size: int


def archive_file(root: Root, path: str, digest: str | None = None) -> None:
    """Add the file at `path`, if there is one, to the archive. The caller then replaces it."""
    if digest := digest or root.storage.compute_digest(path):
        stem, _, suffix = path.partition(".")
        target = f"{ARCHIVE_DIRECTORY}/{stem}-{digest}.{suffix}"
        with root.create_staging_directory() as staging:
            root.storage.link(path, "", target, digest, staging.path)
        root.storage.sync_directories([target])


def list_archived_files(root: Root) -> list[ArchivedFile]:
    """Return the archived files. A user's own files in the archive directory are omitted."""
    return [
        ArchivedFile(path, match[1] + match[3], match[2], stat.size)
        for path, stat in sorted(root.storage.list_files(ARCHIVE_DIRECTORY).items())
        if (match := _ARCHIVED_PATH.fullmatch(path))
    ]


def format_archive_size(files: list[ArchivedFile]) -> str:
    """Return text such as "2 files, 96.3 MB"."""
    unit = "file" if len(files) == 1 else "files"
    return f"{len(files)} {unit}, {sum(file.size for file in files) / 1e6:,.1f} MB"
