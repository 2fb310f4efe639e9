"""A root's settings, which are stored in `settings.toml`."""

import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

from taxi_assets.core.features.base import Feature
from taxi_assets.core.features.covariates import MAX_LAG_HOURS, Covariate
from taxi_assets.core.features.feature_set import FeatureSet, create_feature_set, extend_feature_set
from taxi_assets.core.features.windows import RollingWindow
from taxi_assets.core.months import MONTH_PATTERN
from taxi_assets.core.services import FHV_UNSUPPORTED_MESSAGE
from taxi_assets.errors import TaxiError

TLC_URL = "https://d37ci6vzurychx.cloudfront.net/trip-data"
MAX_HOLDOUT_DAYS = 27  # val and test must fit in February

type PositiveInt = Annotated[int, Meta(ge=1)]
type Month = Annotated[str, Meta(pattern=f"^{MONTH_PATTERN}$")]
type NonEmptyStr = Annotated[str, Meta(min_length=1)]
type Lag = Annotated[int, Meta(ge=1, le=MAX_LAG_HOURS)]
# It excludes `__main__` modules, which run a program when they are imported.
type ModuleName = Annotated[str, Meta(pattern=r"^(?!.*\b__)[^\W\d]\w*(\.[^\W\d]\w*)*\Z")]


class Settings(Struct, frozen=True):
    service: Literal["yellow", "green", "fhvhv"] = "yellow"
    source: NonEmptyStr = TLC_URL
    zones: NonEmptyStr | None = None
    test_days: PositiveInt = 7
    val_days: PositiveInt = 5
    train_months: PositiveInt | Literal["all"] = "all"
    label: Literal["pickup_count", "next_hour_pickup_count"] = "pickup_count"
    horizon_hours: Annotated[int, Meta(ge=1, le=168)] = 1
    features: Literal["base", "extended"] = "base"
    source_timezone: NonEmptyStr | None = None
    accepted_discontinuities: tuple[Month, ...] = ()
    lags: tuple[Lag, ...] = ()
    rolling_windows: tuple[RollingWindow, ...] = ()
    covariates: tuple[Covariate, ...] = ()
    plugins: tuple[ModuleName, ...] = ()
    keep_null_inputs: bool = False
    fold_files: Literal["complete", "referenced"] = "complete"

    def create_feature_set(self, plugin_features: Iterable[Feature] = ()) -> FeatureSet:
        base = create_feature_set(self.label, self.horizon_hours, self.features)
        return extend_feature_set(
            base, self.lags, self.rolling_windows, self.covariates, plugin_features
        )


class SettingSpec(NamedTuple):
    """The text for a setting in error messages and in the reference."""

    allowed_values: str
    description: str
    rebuilds: str  # what a change makes stale


SETTING_SPECS = {
    "service": SettingSpec(
        '"yellow", "green" or "fhvhv"',
        "The trip records to read; fhvhv is Uber and Lyft.",
        "Refused once the root has data.",
    ),
    "source": SettingSpec(
        "a directory or a URL, in quotes",
        "The location of the trip files. It is only read.",
        "Months whose file differs, at their next backfill.",
    ),
    "zones": SettingSpec(
        "the path or URL of a zone lookup, in quotes",
        "A lookup to use in place of the source's.",
        "From `clean_trips` on for other IDs, or from `hourly_grid` on for other boroughs.",
    ),
    "test_days": SettingSpec("an integer, 1 or more", "The length of `test`.", "`splits`"),
    "val_days": SettingSpec("an integer, 1 or more", "The length of `val`.", "`splits`"),
    "train_months": SettingSpec(
        'an integer, 1 or more, or "all"',
        "The number of calendar months in a fold, its own included.",
        "`splits`",
    ),
    "label": SettingSpec(
        '"pickup_count" or "next_hour_pickup_count"',
        "The column to predict.",
        "`features`, `splits`",
    ),
    "horizon_hours": SettingSpec(
        "an integer from 1 to 168",
        "How many hours before the label's hour the forecast is made.",
        "`features`, `splits`",
    ),
    "features": SettingSpec(
        '"base" or "extended"', "The set of built-in features.", "`features`, `splits`"
    ),
    "source_timezone": SettingSpec(
        'an IANA time zone such as "UTC"',
        "The zone of the source's times that carry none, if it is not New York's.",
        "From `clean_trips` on.",
    ),
    "accepted_discontinuities": SettingSpec(
        'a list of months such as ["2024-02"]',
        "Months with a real step from the previous month, or a large vendor's departure.",
        "From `hourly_grid` on, for those months.",
    ),
    "lags": SettingSpec(
        f"a list of integers from 1 to {MAX_LAG_HOURS}",
        "Further `lag_Nh` inputs, in hours before `pickup_hour`.",
        "`features`, `splits`",
    ),
    "rolling_windows": SettingSpec(
        'a list such as [{ hours = 6, aggregate = "mean" }]',
        "Inputs such as `rolling_mean_6h`. The aggregate is mean, min, max or std.",
        "`features`, `splits`",
    ),
    "covariates": SettingSpec(
        "[[covariates]] tables, each with a name, a path and columns",
        "Your own tables, joined as of each forecast's origin.",
        "`features` and `splits` of the months whose values change.",
    ),
    "plugins": SettingSpec(
        'a list of module names such as ["my_features"]',
        "Modules that declare a `@feature` or a `@cleaning_rule`.",
        "From `features` on, or from `clean_trips` on for a rule.",
    ),
    "keep_null_inputs": SettingSpec(
        "true or false",
        "Whether the splits keep each row whose label is known, even if an input is null.",
        "`features`, `splits`",
    ),
    "fold_files": SettingSpec(
        '"complete" or "referenced"',
        "Whether `train` has a file for each earlier month, or the manifest refers to them.",
        "`splits`",
    ),
}
SETTINGS_TEMPLATE = """\
# This root's settings. After a change, `taxi-assets status` shows what is stale.
# The defaults:
#   test_days = 7
#   val_days = 5
#   train_months = "all"
#   label = "pickup_count"    (or "next_hour_pickup_count")
#   horizon_hours = 1
#   features = "base"         (or "extended")

"""


def parse_settings(content: bytes, path: str) -> Settings:
    try:
        return validate_settings(tomllib.loads(content.decode("utf-8-sig")))
    except (TaxiError, ValueError) as error:
        raise TaxiError(f"{path}: {str(error).rstrip('.')}.") from None


def validate_settings(values: dict[str, Any]) -> Settings:
    for key, value in values.items():
        if key not in SETTING_SPECS:
            raise TaxiError(f"Unknown setting {key!r}. Valid settings: {', '.join(SETTING_SPECS)}.")
        if (key, value) == ("service", "fhv"):
            raise TaxiError(f"service cannot be fhv. {FHV_UNSUPPORTED_MESSAGE}.")
        try:
            msgspec.convert({key: value}, Settings)
            if key == "source_timezone":
                ZoneInfo(value)
        except (msgspec.ValidationError, KeyError, ValueError, OSError) as error:
            if key in ("covariates", "rolling_windows"):  # the error locates the entry and its key
                detail = str(error).replace("`$.", "`")
                raise TaxiError(
                    f"{key} must be {SETTING_SPECS[key].allowed_values}: {detail}."
                ) from None
            actual = "" if key in ("source", "zones") else f", got {value!r}"  # URLs hold secrets
            raise TaxiError(f"{key} must be {SETTING_SPECS[key].allowed_values}{actual}.") from None
    settings = msgspec.convert(values, Settings)
    if settings.test_days + settings.val_days > MAX_HOLDOUT_DAYS:
        raise TaxiError(
            f"test_days + val_days must be at most {MAX_HOLDOUT_DAYS}, "
            f"got {settings.test_days} + {settings.val_days}."
        )
    names = [covariate.name.lower() for covariate in settings.covariates]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise TaxiError(f"Two covariates have the name {repeated[0]}. Rename one.")
    for name in settings.plugins:
        if name.partition(".")[0] in sys.stdlib_module_names:
            raise TaxiError(f"The plugin {name} has the name of a standard module. Rename it.")
    return settings


def update_settings_file(content: bytes, changes: dict[str, str]) -> bytes:
    """Return `content` with `changes` applied and the user's comments preserved."""
    import tomlkit

    document = tomlkit.parse(content.decode("utf-8-sig") or SETTINGS_TEMPLATE)
    document.update(changes)
    return tomlkit.dumps(document).encode()


def resolve_location(location: str, base_directory: Path) -> str:
    """Return a URL unchanged, and a path as an absolute path."""
    if "://" in location:
        return location
    return str((base_directory / Path(location).expanduser()).resolve())
