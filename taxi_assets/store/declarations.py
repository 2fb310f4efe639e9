"""What each stage's output depends on, apart from its input tables: settings and code."""

import sys
from functools import cache, cached_property

import msgspec

from taxi_assets.core import cleaning, clock, splits, time_zones
from taxi_assets.core.code_digest import compute_code_digest
from taxi_assets.core.columns import CLEAN, FEATURES, GRID, RAW, SPLITS
from taxi_assets.core.features.base import History
from taxi_assets.core.features.covariates import CovariateTable
from taxi_assets.core.features.feature_set import FeatureSet
from taxi_assets.core.grid import PickupCounter
from taxi_assets.core.vendors import VendorCounter
from taxi_assets.core.zones import Zones
from taxi_assets.storage import compute_digest
from taxi_assets.store.manifests import FORMAT_VERSION
from taxi_assets.store.root import Root

# Format 1 hashes these names, and a 1 after each rule, feature and grid. They are now constants
# of the format, because the code digest identifies the logic.
_FORMAT_1_RULES = ("outside_month", "unknown_zone", "bad_duration", "negative_distance", "reversal")

# By stage and settings. The built-in code does not change while a process runs.
code_digests: dict[tuple[str, str], str] = {}


class Declarations:
    def __init__(self, root: Root) -> None:
        self._root = root

    def compute_fingerprint(
        self, stage: str, month: str, input_digests: list[tuple[str, str]], code_digest: str
    ) -> str:
        """Return the fingerprint of a table built from these months' inputs by this code."""
        parts: list[object] = [self._settings_digests[stage], month, input_digests]
        # An absent option adds nothing, so that a new setting leaves stored fingerprints valid.
        if options := {k: v for k, v in self._get_options(stage, month, code_digest).items() if v}:
            parts.append(list(options.items()))
        return compute_digest(msgspec.json.encode(parts))

    def get_code_digest(self, stage: str) -> str:
        """Return the digest of the built-in code that computes `stage`."""
        key = (stage, self._feature_settings if stage == FEATURES else "")
        if key not in code_digests:
            code_digests[key] = "" if stage == RAW else compute_code_digest(*self._list_code(stage))
        return code_digests[key]

    @cached_property
    def _feature_settings(self) -> str:
        """Every setting that can select or parameterize a built-in feature."""
        return repr(msgspec.structs.replace(self._root.settings, source=""))

    def _list_code(self, stage: str) -> list[object]:
        if stage == CLEAN:
            rules = [(rule.reason, rule.is_valid) for rule in cleaning.CLEANING_RULES]
            return [
                [rules, cleaning.TripCleaner.clean_batch, cleaning.TripBatch, Zones],
                [clock.count_hourly_pickups, clock.detect_clock_defect],
                [time_zones.find_cut_hours, time_zones.find_ambiguous_hours],
                [VendorCounter, VendorCounter.add_trips, VendorCounter.get_hourly_pickups],
            ]
        if stage == GRID:
            return [PickupCounter, PickupCounter.add_pickups, PickupCounter.to_grid, Zones]
        if stage == FEATURES:
            functions: list[object] = [
                f.compute for f in self._root.feature_set.inputs if not f.is_plugin
            ]
            functions += [CovariateTable] if self._root.settings.covariates else []
            return [functions, FeatureSet.compute, FeatureSet.gather_counts, History]
        return [splits.get_split_ranges]

    def _get_options(self, stage: str, month: str, code_digest: str) -> dict[str, object]:
        settings = self._root.settings
        options: dict[str, object] = {"code": code_digest}
        if stage == CLEAN:
            options["source_timezone"] = settings.source_timezone
            options["plugins"] = self._root.plugins.list_rule_digests()
        elif stage == GRID:
            options["accepted"] = month in settings.accepted_discontinuities
            options["boroughs"] = code_digest and self._boroughs_digest  # format 1 ignored them
        elif stage == FEATURES:
            covariates = self._root.covariates.values()
            options["covariates"] = [each.get_summary(month).digest for each in covariates]
            options["plugins"] = self._root.plugins.list_feature_digests()
            options["keep_null_inputs"] = settings.keep_null_inputs
        elif stage == SPLITS:
            options["is_referenced"] = settings.fold_files == "referenced"
        return options

    @cached_property
    def _boroughs_digest(self) -> str:
        zones = self._root.zones.records if self._root.zones else []
        return compute_digest(msgspec.json.encode([zone.borough for zone in zones]))

    @cached_property
    def _settings_digests(self) -> dict[str, str]:
        settings, feature_set, zones = self._root.settings, self._root.feature_set, self._root.zones
        values = {
            RAW: [],
            CLEAN: [
                settings.service,
                zones and zones.ids.tolist(),
                [(reason, 1) for reason in _FORMAT_1_RULES],
            ],
            GRID: [1],
            FEATURES: [
                feature_set.label.name,
                [(f.name, f.type, repr(f.lags), 1) for f in feature_set.inputs],
            ],
            SPLITS: [settings.val_days, settings.test_days, settings.horizon_hours],
        }
        return {
            stage: compute_digest(msgspec.json.encode([FORMAT_VERSION, stage, parts]))
            for stage, parts in values.items()
        }


@cache
def get_release() -> str:
    """Return the package and Python versions. Under one release, other code means an edit."""
    from importlib.metadata import version

    return f"{version('taxi-assets')} (Python {sys.version_info.major}.{sys.version_info.minor})"
