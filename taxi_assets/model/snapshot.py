"""Consistent reads of a root that concurrent builds may be modifying."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import tenacity

from taxi_assets.core import months
from taxi_assets.core.columns import GRID
from taxi_assets.core.features.feature_set import FeatureSet
from taxi_assets.core.months import Array
from taxi_assets.core.zones import Zones
from taxi_assets.errors import DigestMismatchError, TaxiError
from taxi_assets.model.warnings import collect_warnings, list_count_warnings
from taxi_assets.store.manifests import TableManifest
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets.store.tables import read_observed_counts

THREAD_COUNT = 4
MAX_ATTEMPTS, INITIAL_BACKOFF_SECONDS = 5, 0.05  # 0.75 s of backoff in total


class Snapshot:
    """A root's settings and manifests at one point in time.

    Readers append messages to `warnings`, which `read_snapshot` emits once the read succeeds.
    """

    def __init__(self, location: str) -> None:
        self.root = Root(location)
        self.build_state = BuildState(self.root)
        self.warnings: list[str] = []
        self.checked_months: set[str] = set()  # whose count warnings are emitted too

    def pop_warnings(self) -> list[str]:
        """Return the pending warnings, those about counts first, and clear them."""
        messages = list_count_warnings(self.build_state, self.checked_months) + self.warnings
        self.warnings, self.checked_months = [], set()
        return messages

    def list_built_months(self, stage: str) -> list[str]:
        """Return the sorted months that have a `stage` table, stale or not. Raise if none has."""
        state = self.build_state
        if built_months := [month for month in state.manifests if state.get_table(stage, month)]:
            return built_months
        command = self.format_backfill(max(state.months, default="2024-01"))
        raise TaxiError(
            f"{self.root.location} has no {stage} yet. Check the path, or run {command}."
        )

    def get_latest_month(self, stage: str) -> str:
        """Return the latest month that has a `stage` table, and warn if later months lack one."""
        latest = self.list_built_months(stage)[-1]
        if later := [month for month in self.build_state.months if month > latest]:
            self.warnings.append(
                f"The latest month with {stage} is {latest}: building {months.format_ranges(later)}"
                f" failed or has not finished. See `{self.root.format_command('status')}`."
            )
        return latest

    def require_table(self, stage: str, month: str) -> TableManifest:
        """Return the manifest of a table. Raise if the table is missing, stale or corrupt."""
        command = self.format_backfill(month)
        if (table := self.build_state.get_table(stage, month)) is None:
            raise TaxiError(
                f"{self.root.location} has no {stage} for {month}, only for "
                f"{months.format_ranges(self.list_built_months(stage))}. Run {command}."
            )
        if problem := self.build_state.get_problem(stage, month):
            if problem.is_stale:
                raise TaxiError(f"{month} is stale: {problem.cause}. Run {command}.")
            # A build may be publishing these files, so raise the error that read_snapshot retries.
            raise DigestMismatchError(f"{month} is incomplete: {problem.cause}. Run {command}.")
        return table

    def format_backfill(self, month: str) -> str:
        """Return the command that builds `month`, in backticks for use in a message."""
        return f"`{self.root.format_command(f'backfill {month}')}`"

    @cached_property
    def zones(self) -> Zones:
        """The root's zone lookup."""
        if self.root.zones is None:
            raise TaxiError(
                f"The zone lookup of {self.root.location} is missing or stale. "
                f"Run {self.format_backfill(self.list_built_months(GRID)[-1])}."
            )
        return self.root.zones

    def load_feature_set(self) -> FeatureSet:
        """Return the root's feature set with its zones and covariates, ready to compute rows."""
        self.warnings += self.root.list_extension_warnings()
        return self.root.load_feature_set(self.zones)

    def read_counts(self, requested_months: Iterable[str]) -> dict[str, Array]:
        """Return an hours-by-zones matrix for each requested month that is built.

        Unobserved hours are NaN.
        """
        built_months = sorted(set(requested_months) & set(self.list_built_months(GRID)))
        zones = self.zones
        for month in built_months:
            self.require_table(GRID, month)
        matrices = map_concurrently(
            lambda month: read_observed_counts(self.build_state, month, zones), built_months
        )
        return dict(zip(built_months, matrices, strict=True))


def read_snapshot[T](
    location: str, read: Callable[[Snapshot], T], previous: Snapshot | None = None
) -> T:
    """Call `read` with a snapshot of the root, emit its warnings as one and return its result.

    The first attempt reuses `previous`, if given. If a build replaces a file during the read,
    `read` is retried with a new snapshot.
    """
    reusable = iter([previous])

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(DigestMismatchError),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS),
        reraise=True,
    )
    def attempt_read() -> tuple[T, list[str]]:
        snapshot = next(reusable, None) or Snapshot(location)
        return read(snapshot), snapshot.pop_warnings()

    with collect_warnings() as collected_messages:
        result, messages = attempt_read()
        collected_messages += messages
    return result


def map_concurrently[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to each item in a thread pool, and return the results in order."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, items))
