import logging
import shutil

import pytest

from taxi_assets import notifications
from taxi_assets.errors import TaxiError
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots
from taxi_assets_tests.support.webhook import SECRET


def test_payload_escapes_cause_and_links_only_run(root, webhook, monkeypatch):
    monkeypatch.setenv(notifications.UI_URL_VARIABLE, "http://127.0.0.1:8/dagster/")
    notifications.send_alert(Root(root), "2024-01", "<!channel> *a* & b\n", "run-1")
    [body] = webhook.bodies
    link = "http://127.0.0.1:8/dagster/runs/run-1"
    assert body["text"] == f"taxi-assets, yellow 2024-01: &lt;!channel&gt; *a* &amp; b\\n\n{link}"
    assert body["mrkdwn"] is False
    assert body["blocks"][0]["elements"][0]["elements"] == [
        {"type": "text", "text": "taxi-assets, yellow 2024-01: <!channel> *a* & b\\n "},
        {"type": "link", "url": link, "text": "Open the run"},
    ]


def test_repeated_cause_is_sent_once_per_month(root, webhook):
    for month, cause in [("2024-01", "a"), ("2024-01", "a"), ("2024-02", "a"), ("2024-01", "b")]:
        notifications.send_alert(Root(root), month, cause)
    assert [text[-10:] for text in webhook.texts] == ["2024-01: a", "2024-02: a", "2024-01: b"]


@pytest.mark.parametrize("fault", ["http_error", "connection_refused", "malformed_url"])
def test_webhook_url_is_absent_from_errors_and_logs(root, webhook, monkeypatch, caplog, fault):
    caplog.set_level(logging.DEBUG)
    webhook.status = 404
    if fault == "connection_refused":
        webhook.__exit__()
    elif fault == "malformed_url":
        monkeypatch.setenv(notifications.WEBHOOK_VARIABLE, SECRET)
    with pytest.raises(TaxiError, match="No alert was sent") as raised:
        notifications.send_alert(Root(root), "2024-01", "cause")
    assert SECRET not in f"{raised.getrepr()}{caplog.text}"


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirected_alert_fails_and_is_sent_again(root, webhook, httpserver, monkeypatch, status):
    httpserver.expect_request("/mistyped").respond_with_data("", status, {"Location": "/help"})
    httpserver.expect_request("/help").respond_with_data("Help page")
    monkeypatch.setenv(notifications.WEBHOOK_VARIABLE, httpserver.url_for("/mistyped"))
    with pytest.raises(TaxiError, match=f"No alert was sent.* HTTP {status}"):
        notifications.send_alert(Root(root), "2024-01", "cause")

    monkeypatch.setenv(notifications.WEBHOOK_VARIABLE, webhook.url)
    notifications.send_alert(Root(root), "2024-01", "cause")
    assert webhook.texts == ["taxi-assets, yellow 2024-01: cause"]


def test_update_command_alerts_once_per_failure(root, source, webhook):
    (source / "yellow_tripdata_2024-04.parquet").write_bytes(b"not Parquet")
    output = roots.run_cli("update", "--root", root, "--verbose", code=1).stdout
    output += roots.run_cli("update", "--root", root, code=None).stdout
    [alert] = webhook.texts
    assert f"2024-04: {roots.get_statuses(root)['2024-04'].cause}" in alert
    assert "/runs/" in alert

    shutil.rmtree(source)
    for _ in range(2):
        output += roots.run_cli("update", "--root", root, code=1).stdout
    assert len(webhook.texts) == 2
    assert "does not exist" in webhook.texts[1]
    assert SECRET not in output
    assert not any(SECRET.encode() in p.read_bytes() for p in root.rglob("*") if p.is_file())
