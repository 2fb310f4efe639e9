import logging

import pytest
import requests

from taxi_assets.core.redaction import redact_from_logs


@pytest.mark.parametrize("path", ["/hooks/s3cr3t", "/hooks/é s3cr3t", "/hooks?key=s3cr3t"])
def test_request_is_logged_without_its_secret_url(httpserver, caplog, path):
    caplog.set_level(logging.DEBUG, "urllib3")
    httpserver.expect_request(path.partition("?")[0]).respond_with_data("", 202)
    url = httpserver.url_for(path)
    redact_from_logs(url)
    requests.post(url, timeout=30)

    log = "\n".join(r.getMessage() for r in caplog.records if r.name.startswith("urllib3"))
    assert '"POST [redacted] HTTP/1.' in log
    assert "s3cr3t" not in log
