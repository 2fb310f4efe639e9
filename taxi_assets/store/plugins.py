"""A root's plugins, and the record that stands in for one that cannot be imported."""

from functools import partial
from typing import TYPE_CHECKING, Never

import msgspec
from msgspec import Struct

from taxi_assets.core.cleaning import CLEANING_RULES, CleaningRule
from taxi_assets.core.features.base import Feature
from taxi_assets.errors import TaxiError
from taxi_assets.storage import Storage, compute_digest
from taxi_assets.store.layout import PLUGINS_PATH

if TYPE_CHECKING:
    from taxi_assets.store.root import Root


class FeatureRecord(Struct, frozen=True):
    name: str
    description: str
    lags: tuple[int, ...]
    digest: str  # of its code


class RuleRecord(Struct, frozen=True):
    name: str
    description: str
    columns: tuple[str, ...]
    digest: str  # of its code


class PluginRecord(Struct):
    """What one plugin declared at the latest build."""

    features: list[FeatureRecord] = []
    rules: list[RuleRecord] = []


class Plugins:
    """The declarations of the modules `names`, in order.

    Attributes:
        records: The declarations and their digests, by module name.
        errors: Why each module that was replaced by its record cannot be imported.

    Raises:
        TaxiError: A module cannot be imported, and the root has no record of it, or two cleaning
            rules have the same name.
    """

    def __init__(self, names: tuple[str, ...], storage: Storage) -> None:
        self.features: list[Feature] = []
        self.rules: list[CleaningRule] = []
        self.records: dict[str, PluginRecord] = {}
        self.errors: list[str] = []
        for name in dict.fromkeys(names):
            try:
                self._add_module(name, storage)
            except TaxiError as error:
                if (record := _read_records(storage).get(name)) is None:
                    raise
                self._add_record(name, record, str(error))
        reasons = [rule.reason for rule in (*CLEANING_RULES, *self.rules)]
        if repeated := [reason for reason in reasons if reasons.count(reason) > 1]:
            raise TaxiError(f"The drop reason {repeated[0]} is already in use. Rename the rule.")

    def _add_module(self, name: str, storage: Storage) -> None:
        from taxi_assets.store.plugin_import import import_plugin  # most roots have no plugin

        record = PluginRecord()
        for each, digest in import_plugin(name, storage.local_directory).declarations:
            if isinstance(each, Feature):
                self.features.append(each)
                lags = tuple(each.lags)
                record.features.append(FeatureRecord(each.name, each.description, lags, digest))
            else:
                self.rules.append(each)
                record.rules.append(RuleRecord(each.reason, each.description, each.columns, digest))
        self.records[name] = record

    def _add_record(self, name: str, record: PluginRecord, error: str) -> None:
        self.records[name] = record
        self.errors.append(error)
        fail = partial(_raise_error, error)
        self.features += [
            Feature(f.name, "float32", f.description, fail, f.lags, is_plugin=True)
            for f in record.features
        ]
        self.rules += [CleaningRule(r.name, r.description, fail, r.columns) for r in record.rules]

    @property
    def warnings(self) -> list[str]:
        return [
            f"{error} Its recorded fingerprint is trusted, so a change to it is not detected."
            for error in self.errors
        ]

    def list_feature_digests(self) -> list[str]:
        """Return the digest of each feature's code, in column order."""
        return [feature.digest for record in self.records.values() for feature in record.features]

    def list_rule_digests(self) -> list[str]:
        """Return a digest of each rule's name, columns and code, in order."""
        rules = (rule for record in self.records.values() for rule in record.rules)
        return [compute_digest(msgspec.json.encode([r.name, r.columns, r.digest])) for r in rules]


def save_plugin_records(root: Root) -> None:
    """Record the root's plugins. Raise `TaxiError` if one cannot be imported."""
    if root.plugins.errors:
        raise TaxiError(root.plugins.errors[0])
    if root.plugins.records and root.plugins.records != _read_records(root.storage):
        root.write(PLUGINS_PATH, msgspec.json.encode(root.plugins.records))


def list_plugin_digests(root: Root) -> dict[str, str]:
    """Return a digest of what each plugin computes, by module name. It ignores docstrings."""
    return {
        name: compute_digest(
            msgspec.json.encode(
                [(f.name, f.lags, f.digest) for f in record.features]
                + [(r.name, r.columns, r.digest) for r in record.rules]
            )
        )
        for name, record in root.plugins.records.items()
    }


def _read_records(storage: Storage) -> dict[str, PluginRecord]:
    try:
        return msgspec.json.decode(storage.read(PLUGINS_PATH) or b"", type=dict[str, PluginRecord])
    except msgspec.DecodeError, UnicodeError:
        return {}


def _raise_error(message: str, *arguments: object) -> Never:
    raise TaxiError(message)
