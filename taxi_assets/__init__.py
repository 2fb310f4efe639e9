"""Validated training tables for hourly demand forecasting, built from New York taxi trips."""

from importlib import import_module
from typing import TYPE_CHECKING

from taxi_assets.errors import TaxiError

if TYPE_CHECKING:
    from taxi_assets.core.plugins import cleaning_rule, feature
    from taxi_assets.model.backtest import backtest, lightgbm_model
    from taxi_assets.model.dataset import Dataset
    from taxi_assets.model.forecaster import Forecaster

__all__ = [
    "Dataset",
    "Forecaster",
    "TaxiError",
    "backtest",
    "cleaning_rule",
    "feature",
    "lightgbm_model",
]

# Imported on first access: these modules load pandas, which would slow down CLI startup.
_LAZY_MODULES = {
    "Dataset": "model.dataset",
    "Forecaster": "model.forecaster",
    "backtest": "model.backtest",
    "cleaning_rule": "core.plugins",
    "feature": "core.plugins",
    "lightgbm_model": "model.backtest",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"taxi_assets.{_LAZY_MODULES[name]}"), name)
