"""Alerts for failed runs. One that the webhook refuses is kept in the root, and sent again."""

import re
from collections.abc import Collection

import dagster as dg
import msgspec

from taxi_assets import notifications
from taxi_assets.core.months import MONTH_PATTERN
from taxi_assets.defs.instance import runs
from taxi_assets.defs.scope import Scope
from taxi_assets.store.root import Root

PENDING_DIRECTORY = ".watch/pending_alerts"  # a cause and a run ID, in a file for each subject
FAILURE_PATTERN = re.compile(rf"^({MONTH_PATTERN}) \w+: (.*)$", re.MULTILINE)


def format_failure(month: str, stage: str, cause: str) -> str:
    """Return a line of a step's error message, which `FAILURE_PATTERN` parses."""
    return f"{month} {stage or 'publish'}: {cause}"


def queue_run_alerts(instance: dg.DagsterInstance, scope: Scope, run: dg.DagsterRun) -> None:
    """Queue an alert for each month that failed in `run`, unless Dagster will retry the run."""
    if not notifications.is_webhook_configured() or run.tags.get("dagster/will_retry") == "true":
        return
    if message := runs.get_failure_message(instance, scope, run):
        subject = next(iter(runs.list_run_months(run)), "run")
        for month, cause in FAILURE_PATTERN.findall(message) or [(subject, message)]:
            content = msgspec.json.encode((cause, run.run_id))
            scope.root.write(f"{PENDING_DIRECTORY}/{month}", content)


def send_pending_alerts(root: Root) -> None:
    """Send the queued alerts. Raise `TaxiError` if the webhook refuses one."""
    if notifications.is_webhook_configured():
        for path in sorted(root.storage.list_files(PENDING_DIRECTORY)):
            if content := root.storage.read(path):
                cause, run_id = msgspec.json.decode(content)
                notifications.send_alert(root, path.rpartition("/")[2], cause, run_id)
                root.storage.delete([path])


def resolve_alerts(root: Root, months: Collection[str]) -> None:
    """Allow the next failure of `months` to alert. A worker does this without the webhook's URL."""
    for directory in (notifications.SENT_DIRECTORY, PENDING_DIRECTORY):
        paths = {f"{directory}/{month}" for month in months}
        root.storage.delete(sorted(paths.intersection(root.storage.list_files(directory))))
