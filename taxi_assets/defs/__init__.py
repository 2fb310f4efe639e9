"""The Dagster library, and the only package that imports Dagster.

Its public names are imported on first access, because commands that record no run use
`taxi_assets.defs.instance.home` and must not pay for importing Dagster.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from taxi_assets.defs.component import TaxiAssetsComponent as TaxiAssetsComponent
    from taxi_assets.defs.graph import build_definitions as build_definitions
    from taxi_assets.defs.graph import get_automation_condition as get_automation_condition
    from taxi_assets.defs.graph import get_partitions_definition as get_partitions_definition
    from taxi_assets.defs.readers import DatasetResource as DatasetResource
    from taxi_assets.defs.readers import TableIOManager as TableIOManager
    from taxi_assets.defs.resources import BuildConfig as BuildConfig

_LAZY_MODULES = {
    "BuildConfig": "resources",
    "DatasetResource": "readers",
    "TableIOManager": "readers",
    "TaxiAssetsComponent": "component",
    "build_definitions": "graph",
    "get_automation_condition": "graph",
    "get_partitions_definition": "graph",
}
__all__ = list(_LAZY_MODULES)


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
