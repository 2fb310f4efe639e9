"""Executes a command's work as Dagster runs in this process, so that the UI shows it."""

import os
import shutil
import signal
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
from sqlalchemy.exc import DBAPIError

from taxi_assets import notifications
from taxi_assets.core.columns import STAGES
from taxi_assets.defs import alerts, checks, graph, internals, jobs
from taxi_assets.defs.instance import home, runs
from taxi_assets.defs.instance.reconciliation import reconcile_partitions
from taxi_assets.defs.resources import Verification
from taxi_assets.defs.scope import Scope
from taxi_assets.errors import DISK_FULL_MESSAGE, TaxiError
from taxi_assets.pipeline import health
from taxi_assets.pipeline.builder import BuildResult
from taxi_assets.pipeline.planner import PartitionPlan
from taxi_assets.storage.locks import hold_file_lock
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState


class InProcessRunner:
    """Also the `Pipeline` of its runs: their step consumes the results that the command passes."""

    def __init__(self, root: Root, verbose: bool = False) -> None:
        self.scope, self._verbose = Scope(root), verbose
        self._home = home.configure_dagster_home(root)
        self._is_interrupted = self._is_consumed = False
        self._results: Iterator[Any] = iter(())
        # Two processes must not both create the databases.
        with self._defer_interrupts(), hold_file_lock(self._home / "opening.lock"):
            self.instance = internals.open_instance(self._home)
            self._run_ids = runs.fail_dead_runs(self.instance, self.scope)
        self._definitions = graph.build_definitions(root.location, pipeline=self)

    def record_builds(self, plans: Sequence[PartitionPlan], results: Iterator[BuildResult]) -> None:
        """Consume `results` in one run. `plans` have consecutive months and the same stages."""
        job, stages = self._definitions.resolve_job_def(jobs.BUILD_JOB), plans[0].stages
        if stages != STAGES:
            job = job.get_subset(
                asset_selection=set(map(self.scope.get_asset_key, stages)),
                asset_check_selection=set(self.scope.list_check_keys(stages)),
            )
        self._execute(job, [plan.month for plan in plans], plans[0].force, results)

    def record_checks(self, months: Sequence[str], results: Iterator[Verification]) -> None:
        """Consume the `results` of consecutive `months` in one run."""
        self._execute(self._definitions.resolve_job_def(jobs.CHECK_JOB), months, False, results)

    def reconcile(self) -> BuildState:
        """Update the partitions and the health check from the root, and return its state."""
        with self._defer_interrupts():
            state = reconcile_partitions(self.instance, self.scope)
            checks.record_health(self.instance, self.scope, health.get_health_report(state))
        return state

    def list_running_months(self) -> set[str]:
        return runs.list_running_months(self.instance, self.scope)

    def send_alerts(self, state: BuildState) -> None:
        """Report gaps, and the runs that failed or were found dead."""
        if notifications.is_webhook_configured():
            for run in filter(None, map(self.instance.get_run_by_id, self._run_ids)):
                if run.is_failure:
                    alerts.queue_run_alerts(self.instance, self.scope, run)
            alerts.send_pending_alerts(state.root)
            notifications.send_gap_alert(state)

    def build(
        self, context: dg.AssetExecutionContext, scope: Scope, plans: Sequence[PartitionPlan]
    ) -> Iterator[BuildResult]:
        return self._iterate_results()

    def verify(self, months: Sequence[str]) -> Iterator[Verification]:
        return self._iterate_results()

    def _iterate_results(self) -> Iterator[Any]:
        while not self._is_interrupted:
            if (result := next(self._results, None)) is None:
                self._is_consumed = True
                return
            yield result
        raise dg.DagsterExecutionInterruptedError

    def _execute(
        self, job: dg.JobDefinition, months: Sequence[str], force: bool, results: Iterator[Any]
    ) -> None:
        self._results, self._is_consumed, run_id = results, False, str(uuid.uuid4())
        self._run_ids.append(run_id)
        console = {"config": {"log_level": "DEBUG" if self._verbose else "CRITICAL"}}
        run_config = runs.create_run_config(self.scope, force) | {"loggers": {"console": console}}
        # The command reports its own failures, and no daemon may be running to retry them.
        tags = runs.create_month_tags(months) | {"dagster/max_retries": "0"}
        with (
            self._defer_interrupts(),
            home.hold_run_lock(Path(self.instance.root_directory), run_id),
        ):
            try:
                internals.execute_with_origin(
                    job, self.instance, home.CODE_LOCATION, run_id, run_config, tags
                )
            except dg.DagsterExecutionInterruptedError:
                self._is_interrupted = True
            except internals.ReportedFailure as failure:
                if not self._is_consumed:  # otherwise the command has seen each failed month
                    raise TaxiError(str(failure).splitlines()[-1]) from None
            finally:
                if (run := self.instance.get_run_by_id(run_id)) and not run.is_finished:
                    self.instance.report_run_canceled(run)

    @contextmanager
    def _defer_interrupts(self) -> Iterator[None]:
        """Delay Ctrl-C until Dagster's records are consistent. In a step it acts immediately."""
        self._is_interrupted = False
        handler = signal.signal(signal.SIGINT, lambda *_: setattr(self, "_is_interrupted", True))
        try:
            yield
        except DBAPIError as error:
            raise TaxiError(self._format_database_error(error)) from None
        finally:
            signal.signal(signal.SIGINT, handler)
        if self._is_interrupted:
            raise KeyboardInterrupt

    def _format_database_error(self, error: DBAPIError) -> str:
        if shutil.disk_usage(self._home).free < 1_000_000:  # SQLite reports this as an I/O error
            return DISK_FULL_MESSAGE
        cause = str(error.orig).strip().partition("\n")[0]
        advice = "" if "DAGSTER_HOME" in os.environ else " Deleting that directory loses no data."
        return f"Dagster's run history in {self._home} cannot be used: {cause}.{advice}"
