"""Records a command's runs in Dagster, which is imported only if there is a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from taxi_assets import notifications
from taxi_assets.cli.terminal import print_line
from taxi_assets.defs.instance import home
from taxi_assets.errors import TaxiError, format_error
from taxi_assets.store.root import Root

if TYPE_CHECKING:
    from taxi_assets.defs.instance.runner import InProcessRunner


class RunRecorder:
    def __init__(self, root: Root, verbose: bool) -> None:
        self.root, self._verbose = root, verbose
        self._runner: InProcessRunner | None = None
        if verbose:
            logging.basicConfig(format="%(name)s: %(message)s")
            logging.getLogger("taxi_assets").setLevel(logging.DEBUG)

    @property
    def runner(self) -> InProcessRunner:
        if not self._runner:
            from taxi_assets.defs.instance.runner import InProcessRunner

            self._runner = InProcessRunner(self.root, self._verbose)
        return self._runner

    def finish(self, has_changes: bool = False) -> None:
        """Update Dagster's view of the root and send alerts, unless the command was idle."""
        has_killed_run = not all(home.list_run_locks(home.get_dagster_home(self.root)).values())
        if self._runner or has_changes or has_killed_run:
            state = self.runner.reconcile()
            with _print_alert_errors():
                self.runner.send_alerts(state)

    @contextmanager
    def alert_on_error(self, subject: str) -> Iterator[None]:
        """Send an alert for an error that is raised before any run starts."""
        try:
            yield
        except (TaxiError, OSError) as error:
            with _print_alert_errors():
                notifications.send_alert(self.root, subject, format_error(error))
            raise
        notifications.resolve_alerts(self.root, {subject})


@contextmanager
def _print_alert_errors() -> Iterator[None]:
    """Print a delivery error, so that it does not replace the error being reported."""
    try:
        yield
    except TaxiError as error:
        print_line(str(error), "yellow", err=True)
