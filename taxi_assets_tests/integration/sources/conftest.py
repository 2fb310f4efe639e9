from contextlib import closing

import pytest
from pytest_httpserver import HTTPServer

from taxi_assets.sources import http
from taxi_assets_tests.support.tlc_server import TlcServer


@pytest.fixture(scope="session")
def threaded_httpserver():
    with HTTPServer("127.0.0.1", threaded=True) as httpserver:
        yield httpserver


@pytest.fixture
def server(threaded_httpserver, source, monkeypatch):
    """A TlcServer over `source`. Retries have no backoff, unless the test sets one."""
    monkeypatch.setattr(http, "INITIAL_BACKOFF_SECONDS", 0)
    threaded_httpserver.clear()
    with closing(TlcServer(threaded_httpserver, source)) as server:
        yield server
