"""The import of LightGBM, which is an optional dependency."""

from types import ModuleType

from taxi_assets.errors import TaxiError


def import_lightgbm() -> ModuleType:
    """Return the `lightgbm` module.

    Raises:
        TaxiError: If the `lightgbm` extra is not installed, or its shared library cannot be loaded.
    """
    try:
        import lightgbm
    except ImportError as error:
        raise TaxiError(
            f"LightGBM cannot be imported: {error}. "
            'Run `pip install ".[lightgbm]"` in the checkout.'
        ) from error
    except OSError as error:
        raise TaxiError(
            f"LightGBM cannot load its shared library: {error}. It requires the OpenMP runtime: "
            "run `brew install libomp` on macOS, or `apt-get install libgomp1` on Debian."
        ) from error
    return lightgbm
