"""Import of a root's covariates and plugin records, which precedes a build."""

import itertools
from functools import partial
from pathlib import Path

import msgspec
from msgspec import structs

from taxi_assets.errors import TaxiError
from taxi_assets.readers.limits import MAX_COVARIATE_BYTES
from taxi_assets.sources.base import ignore_progress
from taxi_assets.sources.locations import open_source
from taxi_assets.sources.lookup import split_location
from taxi_assets.storage import compute_digest
from taxi_assets.store import layout
from taxi_assets.store.archive import archive_file
from taxi_assets.store.covariates import CovariateState, SourceContent, is_http
from taxi_assets.store.plugins import save_plugin_records
from taxi_assets.store.root import Root
from taxi_assets.store.settings import resolve_location


def import_extensions(root: Root) -> None:
    """Record the plugins, and store the current version of each covariate, once for each `Root`.

    Raises:
        TaxiError: If a plugin cannot be imported, or a covariate is invalid, or is unavailable and
            has no stored copy.
    """
    if root.has_imported_extensions:
        return
    save_plugin_records(root)
    for name, state in root.covariates.items():
        if is_http(state.location):
            state = CovariateState(root, state.covariate, partial(_download, root, state.location))
            root.covariates[name] = state
        if state.error:
            raise TaxiError(state.error)
        with root.storage.lock(f"covariate-{name}"):
            _store_covariate(root, state)
    root.has_imported_extensions = True


def _download(root: Root, location: str, stored_version: str) -> SourceContent | None:
    directory, name = split_location(location, "covariates")
    source = open_source(directory)
    if not (file_info := source.find_file(name)):
        raise TaxiError(f"it is not in {source}. Check its path in settings.toml.")

    def qualify(version: str) -> str:
        return version and compute_digest(f"{location}\n{version}".encode())

    if stored_version and stored_version == qualify(file_info.version):
        return None
    with root.create_staging_directory() as staging:
        staged_file = staging.path / layout.COVARIATE_DIRECTORY
        fetched = source.fetch_file(file_info, staged_file, ignore_progress, MAX_COVARIATE_BYTES)
        return SourceContent(staged_file.read_bytes(), qualify(fetched.version))


def _store_covariate(root: Root, state: CovariateState) -> None:
    """Write the copy, then its record. A file that is not the recorded copy is never replaced."""
    stored, sources = state.stored, {other.location for other in root.covariates.values()}

    def get_digest(path: str) -> str | None:
        """Return None if `path` is absent, and "" if it is a covariate's source."""
        is_source = resolve_location(f"{root.location}/{path}", Path()) in sources
        return "" if is_source else root.storage.compute_digest(path)

    path = stored.path if stored.path and get_digest(stored.path) == stored.digest else ""
    if not path or state.record.digest != stored.digest:
        content, previous_path = state.content, path
        suffix = ".parquet" if content.startswith(b"PAR1") else ".csv"
        stem = f"{layout.COVARIATE_DIRECTORY}/{state.covariate.name}"
        candidates = (f"{stem}.{n}{suffix}" if n else stem + suffix for n in itertools.count())
        path = next(
            path
            for path in candidates
            if path == previous_path or get_digest(path) in (None, state.record.digest)
        )
        if previous_path:
            archive_file(root, previous_path)
        root.write(path, content)
        if previous_path not in ("", path):
            root.storage.delete([previous_path])
    warning = state.warning if is_http(state.location) else ""
    state.stored = state.record = structs.replace(state.record, path=path, warning=warning)
    if state.record != stored:
        record_path = layout.get_covariate_record_path(state.covariate.name)
        root.write(record_path, msgspec.json.encode(state.record))
