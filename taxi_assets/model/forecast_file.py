"""The saved form of a `Forecaster`: one JSON file, with boosters in LightGBM's text format."""

from datetime import datetime
from pathlib import Path

import msgspec

from taxi_assets.core.forecast.inputs import INPUTS
from taxi_assets.core.forecast.intervals import QuantileTable
from taxi_assets.errors import InvalidFileError
from taxi_assets.model.boosters import Boosters
from taxi_assets.model.lightgbm import import_lightgbm
from taxi_assets.model.output_files import replace_atomically
from taxi_assets.storage import compute_digest

FORMAT = 1  # increment when this layout, or the definition of an input, changes


class FittedCovariate(msgspec.Struct, frozen=True):
    """The parts of a covariate's declaration that give its inputs their meaning."""

    kind: str
    columns: tuple[str, ...]
    delay_hours: int


class FitMetadata(msgspec.Struct, frozen=True):
    """The parameters of a fit, and the data that it read."""

    horizon_hours: int
    level: float
    end: datetime
    version: str | None
    service: str
    zone_ids: list[int]
    covariates: dict[str, FittedCovariate]


class _Header(msgspec.Struct):
    format: int


class _Content(_Header):
    metadata: FitMetadata
    input_names: list[str]
    median_booster: str
    spread_booster: str
    residual_quantiles: QuantileTable
    fallback_baselines: list[list[float]]
    digest: str = ""  # LightGBM may abort the process on a corrupt model, so it is verified first

    def compute_digest(self) -> str:
        return compute_digest(msgspec.json.encode(msgspec.structs.replace(self, digest="")))


def write_forecaster(path: Path, metadata: FitMetadata, boosters: Boosters) -> None:
    """Write a fitted forecaster to `path` atomically."""
    content = _Content(
        FORMAT,
        metadata,
        list(INPUTS),
        boosters.median.model_to_string(),
        boosters.spread.model_to_string(),
        boosters.residual_quantiles,
        boosters.fallback_baselines,
    )
    content.digest = content.compute_digest()
    with replace_atomically(path) as staged_file:
        staged_file.write_bytes(msgspec.json.encode(content))


def read_forecaster(path: Path) -> tuple[FitMetadata, Boosters]:
    """Read a file that `write_forecaster` wrote, and raise `InvalidFileError` for any other."""

    def create_error(cause: str) -> InvalidFileError:
        return InvalidFileError(f"{path} {cause}. Fit a Forecaster and save it again.")

    try:
        encoded = path.read_bytes()
        if (file_format := msgspec.json.decode(encoded, type=_Header).format) != FORMAT:
            raise create_error(f"has format {file_format}, and this version reads format {FORMAT}")
        content = msgspec.json.decode(encoded, type=_Content)
    except OSError as error:
        raise create_error(f"cannot be read: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise create_error(f"is not a saved Forecaster: {error}") from None
    if content.digest != content.compute_digest():
        raise create_error("is corrupt: its content does not match its digest")
    if content.input_names != list(INPUTS):
        raise create_error("was fitted on other inputs than this version computes")
    lightgbm = import_lightgbm()
    return content.metadata, Boosters(
        lightgbm.Booster(model_str=content.median_booster),
        lightgbm.Booster(model_str=content.spread_booster),
        content.residual_quantiles,
        content.fallback_baselines,
    )
