"""A loopback server that responds as TLC's site does, with fault injection."""

import hashlib
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from werkzeug import Response

ACCESS_DENIED_XML = b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>"
RATE_LIMIT_HTML = b"<!DOCTYPE HTML><html><h1>403 ERROR</h1>Request blocked.</html>"


@dataclass
class Fault:
    """A modification of one response."""

    status: int | None = None  # respond with CloudFront's error page and this status
    headers: dict = field(default_factory=dict)  # a value of None removes the header
    body: bytes = RATE_LIMIT_HTML  # replaces the error page, if `status` is set
    truncate_at: int | None = None  # the number of body bytes to send
    stall: bool = False  # block at `truncate_at`, or before the headers if that is None
    before_response: Callable | None = None


class LoggedRequest(NamedTuple):
    method: str
    name: str
    query: str
    headers: dict
    arrival_time: float  # from time.monotonic


class TlcServer:
    """Serves the trip files in `directory` under /trip-data, and its lookup under /misc.

    `httpserver` must be threaded, so that a stalled response does not block the retry.
    """

    def __init__(self, httpserver, directory):
        self.directory = directory
        self.url = httpserver.url_for("/trip-data")
        self.requests = []
        self.rate_limit = 500  # requests beyond this count receive CloudFront's 403
        self.supports_if_range = False
        self.headers = {}  # for every response; a value of None removes the header
        self._faults = defaultdict(list)
        self._closed = threading.Event()
        httpserver.expect_request(re.compile(".*")).respond_with_handler(self._handle_request)

    def close(self):
        """Release the stalled responses."""
        self._closed.set()

    def inject_faults(self, method, name, *faults):
        """Apply `faults` to the next matching requests, one per request."""
        self._faults[method, name] += faults

    def get_requests(self, method, name=None):
        return [r for r in self.requests if r.method == method and name in (None, r.name)]

    def _handle_request(self, request):
        prefix, _, name = request.path.rpartition("/")
        query = request.query_string.decode()
        self.requests.append(
            LoggedRequest(request.method, name, query, dict(request.headers), time.monotonic())
        )
        pending_faults = self._faults[request.method, name]
        fault = pending_faults.pop(0) if pending_faults else Fault()
        if fault.before_response:
            fault.before_response()
        if fault.stall and fault.truncate_at is None:
            self._closed.wait()

        file = self.directory / name
        if fault.status or len(self.requests) > self.rate_limit:
            status, headers, body = fault.status or 403, {"Server": "CloudFront"}, fault.body
        elif prefix == ("/trip-data" if "tripdata" in name else "/misc") and file.is_file():
            status, headers, body = self._select_range(request, file.read_bytes())
        else:
            status, headers, body = 403, {"Content-Type": "application/xml"}, ACCESS_DENIED_XML
        defaults = {"Server": "AmazonS3", "Content-Length": len(body)}
        headers = defaults | headers | self.headers | fault.headers
        headers = {key: value for key, value in headers.items() if value is not None}
        return Response(self._stream_body(body, fault), status, headers)

    def _stream_body(self, body, fault):
        yield body[: fault.truncate_at]
        if fault.stall:
            self._closed.wait()

    def _select_range(self, request, content):
        etag = f'"{hashlib.md5(content).hexdigest()}"'
        headers = {"ETag": etag, "Content-Type": "application/x-www-form-urlencoded"}
        match = re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", ""))
        is_outdated = self.supports_if_range and request.headers.get("If-Range", etag) != etag
        if not match or is_outdated:
            return 200, headers, content
        if (start := int(match[1])) >= len(content):
            return 416, {}, b""
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return 206, headers, content[start:]
