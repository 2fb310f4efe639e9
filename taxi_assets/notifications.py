"""Posts each failure to a webhook once. The webhook's URL is a secret."""

import os

from taxi_assets.core.escaping import escape_control_characters, escape_slack
from taxi_assets.core.redaction import redact_from_logs
from taxi_assets.errors import TaxiError
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets.store.status import find_absent_months

WEBHOOK_VARIABLE = "TAXI_ASSETS_ALERT_WEBHOOK"
UI_URL_VARIABLE = "TAXI_ASSETS_UI_URL"
UI_URL_FILE = ".ui_url"  # where `taxi-assets ui` last listened, in the root's local directory
SENT_DIRECTORY = ".alerts"  # the last cause that was sent, in a file for each subject
UPDATE_SUBJECT = "update"  # for a tick that fails before it has a month
MAX_MESSAGE_LENGTH = 2_000
TIMEOUT_SECONDS = 10


def is_webhook_configured() -> bool:
    return bool(os.environ.get(WEBHOOK_VARIABLE))


def send_alert(root: Root, subject: str, cause: str, run_id: str | None = None) -> None:
    """Post `cause`, unless it is the last one that was posted for `subject`, such as a month."""
    if not is_webhook_configured():
        return
    import requests

    redact_from_logs(url := os.environ[WEBHOOK_VARIABLE])
    with root.storage.lock("alerts"):
        if root.storage.read(f"{SENT_DIRECTORY}/{subject}") == cause.encode():
            return
        message = f"taxi-assets, {root.service.name} {subject}: {cause}"
        payload = _create_payload(message, run_id and f"{_get_ui_url(root)}/runs/{run_id}")
        try:
            # Slack redirects a mistyped webhook to a page that returns 200.
            response = requests.post(
                url, json=payload, timeout=TIMEOUT_SECONDS, allow_redirects=False
            )
        except (requests.RequestException, ValueError) as error:
            kind = type(error).__name__  # its message quotes the URL
            raise TaxiError(f"No alert was sent: {WEBHOOK_VARIABLE} gave {kind}.") from None
        if not 200 <= response.status_code < 300:
            raise TaxiError(
                f"No alert was sent: {WEBHOOK_VARIABLE} returned HTTP {response.status_code}."
            )
        root.write(f"{SENT_DIRECTORY}/{subject}", cause.encode())


def resolve_alerts(root: Root, subjects: set[str]) -> None:
    """Allow the next failure of each subject to be posted, even if its cause is the same."""
    if is_webhook_configured():
        paths = {f"{SENT_DIRECTORY}/{subject}" for subject in subjects}
        root.storage.delete(sorted(paths.intersection(root.storage.list_files(SENT_DIRECTORY))))


def send_gap_alert(state: BuildState) -> None:
    """Report absent months between the first and the last, for which no run fails."""
    if gaps := find_absent_months(state):
        causes = (f"{gap.months} is absent. {gap.cause} Run `{gap.fix}`." for gap in gaps)
        send_alert(state.root, "months", " ".join(causes))
    else:
        resolve_alerts(state.root, {"months"})


def _create_payload(message: str, link: str | None) -> dict[str, object]:
    """Slack displays the block, whose text is never markup, and uses `text` for notifications."""
    message = escape_control_characters(message[:MAX_MESSAGE_LENGTH])
    elements = [{"type": "text", "text": f"{message} "}]
    elements += [{"type": "link", "url": link, "text": "Open the run"}] if link else []
    section = {"type": "rich_text_section", "elements": elements}
    return {
        "text": escape_slack(message) + (f"\n{link}" if link else ""),
        "mrkdwn": False,
        "blocks": [{"type": "rich_text", "elements": [section]}],
    }


def _get_ui_url(root: Root) -> str:
    path = root.storage.local_directory / UI_URL_FILE
    default = path.read_text() if path.exists() else "http://127.0.0.1:3000"
    return os.environ.get(UI_URL_VARIABLE, default).rstrip("/")
