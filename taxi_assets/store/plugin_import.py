"""Imports a plugin module, never from inside a root, and again after its source changes."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from taxi_assets.core import plugins
from taxi_assets.core.code_digest import PACKAGE, compute_code_digest, is_library_path
from taxi_assets.errors import TaxiError
from taxi_assets.store import layout

# It replaces the working directory in processes that run elsewhere, such as the UI's.
DIRECTORY_VARIABLE = "TAXI_ASSETS_PLUGIN_DIRECTORY"


class ImportedPlugin(NamedTuple):
    declarations: list[tuple[plugins.Declaration, str]]  # each with the digest of its code
    sources: dict[str, tuple[str, bytes | None]]  # path and content of the user's modules, by name


_lock = threading.RLock()
_imported: dict[str, ImportedPlugin] = {}
_importing: set[str] = set()


def import_plugin(name: str, root_directory: Path) -> ImportedPlugin:
    """Import the module `name` from the environment or the working directory.

    Raises:
        TaxiError: The module is absent, is inside a root, raises, or declares nothing.
    """
    with _lock:
        if name in _importing:
            raise TaxiError(f"it opens a root that requires {name}. Move that call elsewhere")
        _importing.add(name)
        try:
            with _use_search_path(root_directory):
                return _import_if_changed(name, _find_origin(name, root_directory))
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, TaxiError) else plugins.format_exception(error)
            raise TaxiError(
                f"The plugin {name} cannot be imported: {cause.rstrip('.')}."
            ) from error
        finally:
            _importing.remove(name)


def _import_if_changed(name: str, origin: str | None) -> ImportedPlugin:
    """A notebook or a Dagster code server must see the same code as a new process."""
    previous = _imported.get(name)
    sources = previous.sources if previous else {}
    if (
        previous
        and sources[name][0] == origin
        and all(_read_source(path) == content for path, content in sources.values())
    ):
        return previous
    for module_name in (name, *sources):
        sys.modules.pop(module_name, None)
    loaded_before = set(sys.modules)
    plugins.DECLARATIONS.clear()
    try:
        module = importlib.import_module(name)
        declarations = _list_declarations(module)
    except BaseException:
        for module_name in _list_user_sources(loaded_before):  # the fix may be in one of them
            del sys.modules[module_name]
        raise
    paths = _list_user_sources(loaded_before) | {name: origin or ""}
    sources = {module_name: (path, _read_source(path)) for module_name, path in paths.items()}
    _imported[name] = ImportedPlugin(declarations, sources)
    return _imported[name]


def _list_declarations(module: ModuleType) -> list[tuple[plugins.Declaration, str]]:
    """Return what `module` defines or imports by name, each with the digest of its code."""
    namespace = {id(value) for value in vars(module).values()}
    candidates = {id(value): value for value in (*plugins.DECLARATIONS, *vars(module).values())}
    declarations = []
    for key, value in candidates.items():
        function = plugins.get_function(value)
        if function and (key in namespace or function.__module__ == module.__name__):
            package = function.__module__.partition(".")[0]
            declarations.append((value, compute_code_digest(function, package=package)))
    if not declarations:
        raise TaxiError("it declares no @feature and no @cleaning_rule")
    return declarations


def _list_user_sources(excluded: set[str]) -> dict[str, str]:
    """Return the path of each loaded Python module that is not a library's and not `excluded`."""
    paths = {
        name: getattr(sys.modules[name], "__file__", None) or ""
        for name in sys.modules.keys() - excluded
        if name.partition(".")[0] != PACKAGE
    }
    return {
        n: path for n, path in paths.items() if path.endswith(".py") and not is_library_path(path)
    }


def _read_source(path: str) -> bytes | None:
    return Path(path).read_bytes() if Path(path).is_file() else None


@contextmanager
def _use_search_path(root_directory: Path) -> Iterator[None]:
    """Add the working directory to `sys.path`, and remove the directories inside a root."""
    original, dont_write_bytecode = sys.path, sys.dont_write_bytecode
    entries = (*original, os.environ.get(DIRECTORY_VARIABLE) or str(Path.cwd()))
    sys.path = [entry for entry in entries if not _is_in_root(entry, root_directory)]
    sys.dont_write_bytecode = True  # a .pyc file hides an edit made within the same second
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path, sys.dont_write_bytecode = original, dont_write_bytecode


def _find_origin(name: str, root_directory: Path) -> str | None:
    """Return the module's file, after validating it and its packages without running them."""
    spec: ModuleSpec | None = None
    for part in name.split("."):
        if spec is None:  # other finders serve editable installations
            found = (finder.find_spec(part, None) for finder in sys.meta_path)
            spec = next(filter(None, found), None)
        else:
            spec = PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
        if spec is None or any(
            _is_in_root(path, root_directory)
            for path in filter(None, (spec.origin, *(spec.submodule_search_locations or ())))
        ):
            raise TaxiError(
                "no such module is in the environment or the working directory. A module inside a "
                "root is never imported"
            )
    return spec.origin if spec else None


def _is_in_root(path: str, root_directory: Path) -> bool:
    """Return whether `path` is in this root or in another. Installed libraries are exempt."""
    resolved = Path(path).resolve()
    return not is_library_path(str(resolved)) and any(
        directory == root_directory.resolve()
        or all(
            (directory / name).exists()
            for name in (layout.SETTINGS_PATH, layout.MANIFEST_DIRECTORY)
        )
        for directory in (resolved, *resolved.parents)
    )
