"""The build state: a snapshot of the manifests, compared with the files and the settings."""

from functools import cached_property
from typing import NamedTuple

from taxi_assets.core import months
from taxi_assets.core.checks.specs import CheckResult
from taxi_assets.core.columns import CLEAN, FEATURES, GRID, RAW, SPLITS, STAGES
from taxi_assets.core.splits import TRAIN
from taxi_assets.errors import DigestMismatchError
from taxi_assets.storage import FileStat, compute_digest
from taxi_assets.store.declarations import Declarations, get_release
from taxi_assets.store.layout import get_split_path, list_table_paths, parse_path_month
from taxi_assets.store.manifests import FileEntry, PartitionManifest, TableManifest
from taxi_assets.store.root import Root

type TableKey = tuple[str, str]  # a stage and a month


class Problem(NamedTuple):
    is_stale: bool  # otherwise the table is absent or damaged
    cause: str
    is_withheld: bool = False


class BuildState:
    def __init__(self, root: Root, only: list[str] | None = None) -> None:
        """`only` restricts it to some months, which is enough for their trips and grids."""
        self.root = root
        self._declarations = Declarations(root)
        self.manifests = root.read_manifests(only)
        self._listings: dict[str, dict[str, FileStat]] = {}
        self._problems: dict[TableKey, Problem | None] = {}
        self._digests: dict[str, str | None] = {}
        self._staged: set[TableKey] = set()

    def get_table(self, stage: str, month: str) -> TableManifest | None:
        return manifest.tables.get(stage) if (manifest := self.manifests.get(month)) else None

    def get_or_create_manifest(self, month: str) -> PartitionManifest:
        return self.manifests.setdefault(month, PartitionManifest(self.root.service.name))

    def add_staged_table(self, stage: str, month: str, table: TableManifest) -> None:
        """Treat `table` as published from now on."""
        manifest = self.get_or_create_manifest(month)
        manifest.tables[stage] = table
        manifest.withheld_stages = [other for other in manifest.withheld_stages if other != stage]
        if stage == CLEAN:
            manifest.is_raw_file_refused = False
        elif stage == FEATURES:
            manifest.discontinuity = None
        self._staged.add((stage, month))
        self._forget_problems(month)

    def _forget_problems(self, month: str) -> None:
        """No table depends on a later month, so the results for earlier months still hold."""
        self._problems = {key: value for key, value in self._problems.items() if key[1] < month}

    # Fingerprints

    def list_inputs(self, stage: str, month: str) -> list[TableKey]:
        """Return the upstream tables of this one that have been built, current or not."""
        if stage == RAW:
            return []
        upstream, first_month = STAGES[STAGES.index(stage) - 1], month
        if stage == FEATURES:
            lookback = self.root.feature_set.max_lag * months.HOUR
            first_month = months.get_month(months.get_start_hour(month) - lookback)
        elif stage == SPLITS:
            first_month = self.get_first_fold_month(month)
        return sorted(
            (upstream, other)
            for other, manifest in self.manifests.items()
            if first_month <= other <= month and upstream in manifest.tables
        )

    def get_first_fold_month(self, month: str) -> str:
        """Return the earliest month that train may include, or "" if there is no limit."""
        count = self.root.settings.train_months
        return "" if count == "all" else months.add_months(month, 1 - min(count, 9_999))

    def list_current_inputs(self, stage: str, month: str) -> list[TableKey]:
        """Return the inputs that a build can use now. If any is omitted, the result is stale."""
        inputs = self.list_inputs(stage, month)
        return [key for key in inputs if key[1] == month or not self.get_problem(*key)]

    def compute_fingerprint(
        self, stage: str, month: str, inputs: list[TableKey], code_digest: str | None = None
    ) -> str:
        """Return the table's fingerprint under `code_digest`, by default that of today's code."""
        digests = [(other, self.manifests[other].tables[name].digest) for name, other in inputs]
        if code_digest is None:
            return self.combine_digests(stage, month, digests)
        return self._declarations.compute_fingerprint(stage, month, digests, code_digest)

    def combine_digests(self, stage: str, month: str, digests: list[tuple[str, str]]) -> str:
        """Return the fingerprint of a table whose inputs have these months and digests."""
        code_digest = self.get_code_digest(stage)
        return self._declarations.compute_fingerprint(stage, month, digests, code_digest)

    def get_code_digest(self, stage: str) -> str:
        return self._declarations.get_code_digest(stage)

    # Rejected files

    def compute_rules_digest(self, month: str) -> str:
        """Return a digest of the settings and code that decide whether a file is rejected."""
        rules = [self.combine_digests(stage, month, []) for stage in (CLEAN, GRID)]
        accepted = self.root.settings.accepted_discontinuities
        return compute_digest(repr([rules, accepted, get_release()]).encode())

    def get_rejected_version(self, month: str) -> str:
        """Return the source version that today's rules rejected, or "" if there is none."""
        manifest = self.manifests.get(month)
        if not manifest or not manifest.rejected_version:
            return ""
        is_current = manifest.rejected_under == self.compute_rules_digest(month)
        return manifest.rejected_version if is_current else ""

    # Tables from another release

    def is_outdated(self, stage: str, month: str) -> bool:
        """Return whether another release built the table with other code. It is still usable."""
        table = self.get_table(stage, month)
        if table is None or table.code_digest == self.get_code_digest(stage):
            return False
        return table.release != get_release() and not self.manifests[month].is_raw_file_refused

    def is_pinned(self, month: str) -> bool:
        """Return whether the month's trips are outdated, and its raw file is gone."""
        return self.is_outdated(CLEAN, month) and not self.has_raw_file(month)

    def _can_upgrade(self, stage: str, month: str) -> bool:
        is_pinned = stage in (CLEAN, GRID) and self.is_pinned(month)
        return self.is_outdated(stage, month) and not is_pinned

    # Discontinuities

    def get_discontinuity(self, stage: str, month: str) -> CheckResult | None:
        """Return the failure of history_continuous for which the table is withheld, if any."""
        if stage == FEATURES:
            found = self.manifests[month].discontinuity if month in self.manifests else None
            is_current = found and found.fingerprint == self.compute_fingerprint(
                FEATURES, month, self.list_current_inputs(FEATURES, month)
            )
            return found.result if found and is_current else None
        first_month = self.get_first_fold_month(month)
        for other, manifest in self.manifests.items() if stage == SPLITS else ():
            if manifest.discontinuity and (first_month < other <= month or other == month):
                return manifest.discontinuity.result
        return None

    def withhold_table(self, stage: str, month: str) -> None:
        """Treat the table as removed from now on."""
        manifest = self.manifests[month]
        manifest.tables.pop(stage, None)
        manifest.withheld_stages = sorted({*manifest.withheld_stages, stage})
        self._forget_problems(month)

    # Staleness

    def get_problem(self, stage: str, month: str) -> Problem | None:
        """Return why the table differs from the result of a fresh build, if it does."""
        if (stage, month) not in self._problems:
            self._problems[stage, month] = self._find_problem(stage, month)
        return self._problems[stage, month]

    def _find_problem(self, stage: str, month: str) -> Problem | None:
        table = self.get_table(stage, month)
        if discontinuity := self.get_discontinuity(stage, month):
            cause = f"{stage} is withheld: {discontinuity.message.rstrip('.')}"
            return Problem(table is not None, cause, is_withheld=True)
        if table is None:
            return Problem(False, f"{stage} is not built")
        inputs = self.list_inputs(stage, month)
        for name, other in inputs:
            if (upstream := self.get_problem(name, other)) and upstream.is_stale:
                return Problem(True, f"{stage} was built from the stale {name} of {other}")
        if table.fingerprint != self.compute_fingerprint(stage, month, inputs, table.code_digest):
            return Problem(True, f"the inputs or settings of {stage} have changed")
        if table.code_digest != self.get_code_digest(stage) and not self.is_outdated(stage, month):
            return Problem(True, f"the code of {stage} has changed")
        definitions = {self.manifests[other].tables[name].code_digest for name, other in inputs}
        if stage == SPLITS and len(definitions) > 1:
            return Problem(True, f"{stage} mixes features that different releases built")
        if damage := self.get_damage(stage, month):
            return Problem(False, damage)
        problems = (self.get_problem(FEATURES, other) for other in table.referenced_months)
        return next(filter(None, problems), None)

    def get_first_problem(self, month: str) -> tuple[str, Problem] | None:
        """Return the earliest stage that has a problem, and that problem."""
        problems = ((stage, self.get_problem(stage, month)) for stage in STAGES)
        return next(((stage, problem) for stage, problem in problems if problem), None)

    def needs_build(self, stage: str, month: str) -> bool:
        """Return whether a build now would change the table, and not just wait on another month."""
        table = self.get_table(stage, month)
        if self.get_discontinuity(stage, month):
            return month not in self.manifests or stage not in self.manifests[month].withheld_stages
        if table is None or self.get_damage(stage, month) or self._can_upgrade(stage, month):
            return True
        return bool(self.get_problem(stage, month)) and table.fingerprint != (
            self.compute_fingerprint(stage, month, self.list_current_inputs(stage, month))
        )

    def needs_repair(self, month: str) -> bool:
        """Return whether a table that was built, withheld or being published is not current."""
        if not (manifest := self.manifests.get(month)):
            return False
        # After a kill, or after an S3 request that timed out and was applied after the commit.
        if manifest.is_uncommitted and self.get_first_problem(month):
            return True
        return any(self.needs_build(stage, month) for stage in manifest.withheld_stages) or any(
            self.get_problem(stage, month) or self._can_upgrade(stage, month)
            for stage in manifest.tables
        )

    # Files

    def has_raw_file(self, month: str) -> bool:
        table = self.get_table(RAW, month)
        is_stored = table is not None and table.path in self.list_stored_files(RAW, month)
        return is_stored and not self.get_damage(RAW, month)

    def get_damage(self, stage: str, month: str) -> str | None:
        """Return how the stored files differ from the table's manifest, if they do."""
        if (stage, month) in self._staged:
            return None
        table, stored = self.manifests[month].tables[stage], self.list_stored_files(stage, month)
        for path, entry in table.files.items():
            if (stat := stored.get(path)) is None:
                if stage != RAW:  # users may delete raw files to free disk space
                    return f"{path} is missing"
            elif stat.size != entry.size or (
                stat.change_token != entry.change_token and self._get_digest(path) != entry.digest
            ):
                return f"{path} is damaged or was changed"
        if stage == SPLITS:
            for path in filter(parse_path_month, sorted(stored.keys() - table.files.keys())):
                return f"{path} does not belong in its fold"
        return None

    def _get_digest(self, path: str) -> str | None:
        if path not in self._digests:
            self._digests[path] = self.root.storage.compute_digest(path)
        return self._digests[path]

    def list_stored_files(self, stage: str, month: str) -> dict[str, FileStat]:
        """Return the files at the table's paths, whether or not its manifest lists them."""
        if stage == SPLITS:
            return self._list_directory(f"{SPLITS}/{month}")
        return {
            path: stat
            for path in list_table_paths(stage, month)
            if (stat := self._list_directory(path.partition("/")[0]).get(path))
        }

    def list_fold_files(self, month: str) -> dict[str, tuple[str, FileEntry]]:
        """Return where each file of a current fold is stored, by its path in a complete fold."""
        fold = self.manifests[month].tables[SPLITS]
        files = {path: (path, entry) for path, entry in fold.files.items()}
        for other in fold.referenced_months:
            features = self.manifests[other].tables[FEATURES]
            origin = features.usable_rows_path
            files[get_split_path(month, TRAIN, other)] = origin, features.files[origin]
        return files

    def get_change_token(self, stage: str, month: str, path: str) -> str:
        """Return the current mtime or ETag of an undamaged file. Copying a root can change it."""
        if (stage, month) in self._staged:
            return self.manifests[month].tables[stage].files[path].change_token
        return self.list_stored_files(stage, month)[path].change_token

    def _list_directory(self, directory: str) -> dict[str, FileStat]:
        if directory not in self._listings:
            self._listings[directory] = self.root.storage.list_files(directory)
        return self._listings[directory]

    @cached_property
    def months(self) -> list[str]:
        """Every month that has a manifest or a file. One request lists all folds."""
        folds: dict[str, dict[str, FileStat]] = {month: {} for month in self.manifests}
        for path, stat in self.root.storage.list_files(SPLITS).items():
            folds.setdefault(path.split("/", 2)[1], {})[path] = stat
        self._listings.update({f"{SPLITS}/{month}": files for month, files in folds.items()})
        found = {parse_path_month(p) for stage in STAGES[:-1] for p in self._list_directory(stage)}
        found |= {month for month, files in folds.items() if any(map(parse_path_month, files))}
        return sorted(filter(None, found | self.manifests.keys()))

    def read_verified(self, path: str, entry: FileEntry) -> bytes:
        """Return a file's content, after comparing its digest with `entry`."""
        content = self.root.storage.read(path)
        if content is None or compute_digest(content) != entry.digest:
            raise self.create_mismatch_error(path)
        return content

    def create_mismatch_error(self, path: str) -> DigestMismatchError:
        return DigestMismatchError(
            f"Digest mismatch for {path} in {self.root.location}: the file differs from its "
            f"manifest. Unless a build is replacing it, run `{self.root.format_command('check')}`."
        )
