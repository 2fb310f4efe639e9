"""Runs every check again on a month's stored files, and compares each file with its digest."""

import pyarrow as pa

from taxi_assets.core.checks.registry import create_stage_failure, run_checks
from taxi_assets.core.checks.specs import CheckResult
from taxi_assets.core.columns import FEATURES, STAGES
from taxi_assets.core.splits import Extent
from taxi_assets.errors import DigestMismatchError, TaxiError, UnreachableError
from taxi_assets.pipeline.stages import STAGE_TABLE
from taxi_assets.pipeline.stages.context import StageContext
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets.store.status import get_drift_results


class PartitionVerifier:
    """Reuse one for many months, so that a file that their folds share is parsed once."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self._extents: dict[str, Extent] = {}

    def verify(self, month: str) -> list[CheckResult]:
        with self.root.create_staging_directory() as staging, self.root.storage.lock(month):
            state = BuildState(self.root)
            if not (zones := self.root.zones):
                return [_create_unchecked(state, s, month, "the zones changed") for s in STAGES]
            context = StageContext(state, month, zones, staging.path, extents=self._extents)
            results = [result for stage in STAGES for result in _verify_stage(context, stage)]
            return results + get_drift_results(state, month)


def _verify_stage(context: StageContext, stage: str) -> list[CheckResult]:
    state, month = context.state, context.month
    table, problem = state.get_table(stage, month), state.get_problem(stage, month)
    if stage == FEATURES and (discontinuity := state.get_discontinuity(stage, month)):
        return [discontinuity]
    if problem and (problem.is_stale or not table):
        return [_create_unchecked(state, stage, month, problem.cause)]
    assert table
    try:
        context.data[stage] = STAGE_TABLE[stage].load(context)
        results = run_checks(stage, context.data[stage])
    except UnreachableError:
        raise
    except DigestMismatchError:  # whose message advises running `check`
        results = [_create_unchecked(state, stage, month, "a file that it reads is damaged")]
    except (TaxiError, OSError, pa.ArrowException, KeyError, ValueError, IndexError) as error:
        cause = problem.cause if problem else " ".join(str(error).split()).rstrip(".")
        results = [_create_unchecked(state, stage, month, cause)]

    # An altered value can pass every check, but it changes the file's digest.
    damage = problem and problem.cause
    for path, entry in table.files.items():
        if context.digests.get(path, entry.digest) != entry.digest:
            damage = f"{path} is damaged or was changed"
            table.files[path] = entry._replace(change_token="")  # so that `status` rereads it
            state.root.write_manifest(month, state.manifests[month])
    if damage and all(result.level != "fail" for result in results):
        command = state.root.format_backfill_command(month)
        failure = create_stage_failure(stage, f"{damage}. Run `{command}`.")
        results = [failure if result.check == failure.check else result for result in results]
    return results


def _create_unchecked(state: BuildState, stage: str, month: str, cause: str) -> CheckResult:
    command = state.root.format_backfill_command(month)
    message = f"{stage} of {month} cannot be checked: {cause}. Run `{command}`."
    return create_stage_failure(stage, message)
