"""An HTTP(S) source, such as TLC's site, with rate limiting, retries and resumable downloads."""

import math
import re
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import requests
import tenacity
import urllib3
from pyrate_limiter import Limiter, Rate

from taxi_assets.core.redaction import redact_from_logs
from taxi_assets.errors import UnreachableError, prefix_file_errors
from taxi_assets.readers import limits
from taxi_assets.sources.base import ProgressCallback, Source, SourceFileInfo
from taxi_assets.store.settings import TLC_URL

TIMEOUT_SECONDS = (10, 30)  # connect timeout, read timeout
MAX_ATTEMPTS = 5  # an attempt that advances a resumable download is not counted
INITIAL_BACKOFF_SECONDS = 0.5  # doubles after each attempt
MAX_TOTAL_WAIT_SECONDS = 360  # per file; TLC blocks a client for 300 seconds
COOLDOWN_SECONDS = 60  # how long the circuit breaker stays open
RATE_LIMIT = Rate(400, 240_000)  # TLC blocks a client at about 500 requests in 4 minutes
CHUNK_BYTES = 1 << 16
MAX_ERROR_BODY_BYTES = 4_096


class RetryableError(Exception):
    """A transient failure. `reason` must not quote a library's message, which contains the URL."""

    def __init__(self, reason: str, retry_after_seconds: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_seconds = retry_after_seconds


class RateLimitError(RetryableError):
    """The server rejects every request from this client."""


class IncompleteDownloadError(RetryableError):
    """The server responded, but the body was truncated or belongs to another version."""


class HttpSource(Source):
    """The files under a base URL, which may contain basic credentials and a query string."""

    missing_file_hint = "TLC publishes a month 25 to 85 days after it ends."

    def __init__(self, location: str, retry_timeout_seconds: float = math.inf) -> None:
        """No retry is scheduled later than `retry_timeout_seconds` after this call."""
        self._retry_deadline = time.monotonic() + retry_timeout_seconds
        url = urlsplit(location)
        # Messages show the base URL, so it excludes the credentials and the query string.
        self._base_url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/"
        self._query = url.query
        self._session = requests.Session()
        self._session.headers["Accept-Encoding"] = "identity"  # gzip would lose Content-Length
        if url.username is not None:
            credentials = unquote_to_bytes(url.username), unquote_to_bytes(url.password or "")
            self._session.auth = requests.auth.HTTPBasicAuth(*credentials)
        redact_from_logs(url.query)  # also redacts the signature in a redirect's query string
        self._is_head_usable = True
        self._limiter = Limiter(RATE_LIMIT)
        weakref.finalize(self, self._limiter.close)  # stops the limiter's thread
        self._consecutive_failures = 0
        self._cooldown_deadline, self._cooldown_message = 0.0, ""
        if self._base_url == f"{TLC_URL}/":
            self.suffixes = (".parquet",)

    def __str__(self) -> str:
        return self._base_url

    def find_lookup_file(self, name: str) -> SourceFileInfo | None:
        has_tlc_layout = self._base_url.endswith("/trip-data/")
        return (has_tlc_layout and self.find_file(f"../misc/{name}")) or self.find_file(name)

    def find_file(self, name: str) -> SourceFileInfo | None:
        return self._call_with_retries(name, lambda: self._request_file_info(name))

    def fetch_file(
        self, file_info: SourceFileInfo, target: Path, progress: ProgressCallback, max_bytes: int
    ) -> SourceFileInfo:
        with prefix_file_errors(file_info.name), target.open("wb") as file:
            limits.enforce_limit(file_info.size or 0, max_bytes, "bytes")
            download = _Download(file_info, file, progress, max_bytes)
            return self._call_with_retries(file_info.name, lambda: self._run_download(download))

    def _request_file_info(self, name: str) -> SourceFileInfo | None:
        """Send HEAD or, once a response to HEAD was inconclusive, a GET whose body is not read."""
        if self._is_head_usable:
            response = self._send_request("HEAD", name, {})
            self._is_head_usable = _is_head_conclusive(response)
        if not self._is_head_usable:
            response = self._send_request("GET", name, {})
        with response:
            return _parse_file_info(name, response) if self._check_status(name, response) else None

    def _run_download(self, download: _Download) -> SourceFileInfo:
        """Request the remaining bytes, and resume immediately while each response adds some."""
        name = download.file_info.name
        while True:
            previous_offset = download.max_offset
            if not (headers := download.get_resume_headers()) and download.is_size_inherited:
                download.file_info = self._request_file_info(name) or download.file_info
            response = self._send_request("GET", name, headers)
            if not self._check_status(name, response):
                raise UnreachableError(f"{name} was removed from {self}. Run the command again.")
            try:
                with response:
                    return download.write_response(response)
            except RetryableError:
                if not download.strong_etag or download.max_offset == previous_offset:
                    raise

    def _check_status(self, name: str, response: requests.Response) -> bool:
        """Return whether the file exists, and raise an error if `response` does not tell."""
        status = response.status_code
        if status in (200, 206) or (status == 416 and "Range" in response.request.headers):
            return True
        with response:
            if status in (404, 410) or (status == 403 and _is_missing_s3_key(response)):
                return False
        if status in (403, 429):
            reason = f"HTTP {status}, a rate limit (TLC's lasts five minutes) or denied access"
            raise RateLimitError(reason, _parse_retry_after(response))
        if status >= 500 or status == 408:
            raise RetryableError(f"HTTP {status}", _parse_retry_after(response))
        hint = " Check the user name and password in the source URL." if status == 401 else ""
        raise UnreachableError(f"{self} returned HTTP {status} for {name}.{hint}")

    def _send_request(self, method: str, name: str, headers: dict[str, str]) -> requests.Response:
        self._limiter.try_acquire()
        try:
            return self._session.request(
                method,
                urljoin(self._base_url, name),
                params=self._query,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                stream=method == "GET",
            )
        except requests.Timeout:
            reason = "the request timed out"
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            reason = f"the connection failed ({type(error).__name__})"
        # Raised outside the handlers, so that __context__ holds no error that quotes the URL.
        raise RetryableError(reason)

    def _call_with_retries[T](self, name: str, operation: Callable[[], T]) -> T:
        """Call `operation` for the file `name`, with exponential backoff and a circuit breaker.

        The breaker opens after a rate limit, which further requests would prolong, or after two
        consecutive files fail. While it is open, calls fail without sending a request.
        """
        if time.monotonic() < self._cooldown_deadline:
            raise UnreachableError(self._cooldown_message)
        try:
            result = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(RetryableError),
                wait=_compute_retry_delay,
                stop=self._should_stop_retrying,
                reraise=True,
            )(operation)
        except IncompleteDownloadError as error:
            raise UnreachableError(f"{name} {error}. Run the command again.") from None
        except RetryableError as error:
            message = f"{self} cannot be read: {error}. Run the command again later."
            self._consecutive_failures += 1
            if isinstance(error, RateLimitError) or self._consecutive_failures > 1:
                self._cooldown_deadline = time.monotonic() + COOLDOWN_SECONDS
                self._cooldown_message = message
            raise UnreachableError(message) from None
        self._consecutive_failures = 0
        return result

    def _should_stop_retrying(self, state: tenacity.RetryCallState) -> bool:
        delay = _compute_retry_delay(state)
        return (
            state.attempt_number >= MAX_ATTEMPTS
            or state.idle_for + delay > MAX_TOTAL_WAIT_SECONDS
            or time.monotonic() + delay > self._retry_deadline
        )


class _Download:
    """A partial download. All bytes in `file` belong to the version in `file_info`."""

    def __init__(
        self, file_info: SourceFileInfo, file: BinaryIO, progress: ProgressCallback, max_bytes: int
    ) -> None:
        self.file_info, self.file = file_info, file
        self.progress, self.max_bytes = progress, max_bytes
        self.strong_etag = ""  # without one, resuming could concatenate two versions
        self.max_offset = 0  # the highest offset that any attempt has reached
        self.is_size_inherited = False  # from an earlier response, so possibly outdated

    def get_resume_headers(self) -> dict[str, str]:
        if not self.strong_etag or not self.file.tell():
            return {}
        return {"Range": f"bytes={self.file.tell()}-", "If-Range": self.strong_etag}

    def write_response(self, response: requests.Response) -> SourceFileInfo:
        """Write a full or partial response to `file`, and return the completed file's metadata."""
        etag, is_encoded = response.headers.get("ETag", ""), "Content-Encoding" in response.headers
        name = self.file_info.name
        if response.status_code == 200:
            self.file.seek(0)
            self.file.truncate()
            latest = _parse_file_info(name, response)
            # Without Content-Length, only the size reported earlier can reveal a truncation.
            self.is_size_inherited = latest.size is None and self.file_info.size is not None
            if self.is_size_inherited:
                latest = self.file_info._replace(version=latest.version) if etag else self.file_info
            self.file_info = latest
            self.strong_etag = "" if etag.startswith("W/") or is_encoded else etag
        elif etag != self.strong_etag or not self._is_next_range(response):
            self.strong_etag = ""  # S3 ignores If-Range, and sends a range of the new version
            raise IncompleteDownloadError("changed during the download")

        size, is_interrupted = self.file_info.size, False
        limits.enforce_limit(size or 0, self.max_bytes, "bytes")
        try:
            # A mirror may serve a .csv.gz with Content-Encoding: gzip. It must stay compressed.
            while chunk := response.raw.read1(CHUNK_BYTES, decode_content=not name.endswith(".gz")):
                self.file.write(chunk)
                limits.enforce_limit(self.file.tell(), self.max_bytes, "bytes or more")
                self.progress(name, self.file.tell(), size)
        except urllib3.exceptions.HTTPError:
            is_interrupted = True
        offset = self.file.tell()
        self.max_offset = max(self.max_offset, offset)
        # The size of an encoded response can be that before or after decoding.
        has_expected_size = size == offset or (is_encoded and size == response.raw.tell())
        if is_interrupted or (size and not has_expected_size):
            received = f"{offset:,} of {size:,}" if size else f"{offset:,}"
            raise IncompleteDownloadError(f"was truncated after {received} bytes")
        return self.file_info

    def _is_next_range(self, response: requests.Response) -> bool:
        """Return whether `response` continues `file`. A total length of "*" means unknown."""
        pattern = rf"bytes {self.file.tell()}-\d+/({self.file_info.size}|\*)"
        content_range = response.headers.get("Content-Range", "")
        return self.file_info.size is not None and bool(re.fullmatch(pattern, content_range))


def _is_head_conclusive(response: requests.Response) -> bool:
    """Return whether the response to a GET would give no more information than `response`."""
    status, server = response.status_code, response.headers.get("Server", "")
    if status in (405, 501) or (response.history and status in (400, 401, 403)):
        return False  # a redirect's target can be signed for GET only
    is_rate_limit = "CloudFront" in server and "xml" not in response.headers.get("Content-Type", "")
    return status != 403 or is_rate_limit or "AmazonS3" in server


def _is_missing_s3_key(response: requests.Response) -> bool:
    """Return whether a 403 is S3's response for a missing key, as opposed to a rate limit.

    The XML body takes precedence over the Server header, which a proxy can rewrite.
    """
    try:
        body = response.raw.read(MAX_ERROR_BODY_BYTES, decode_content=True)
    except urllib3.exceptions.HTTPError:
        body = b""
    if match := re.search(rb"<Error>\s*<Code>(\w+)</Code>", body):
        # S3 also reports an expired presigned URL as AccessDenied.
        return match[1] in (b"AccessDenied", b"NoSuchKey") and b"expired" not in body
    return "AmazonS3" in response.headers.get("Server", "")


def _parse_file_info(name: str, response: requests.Response) -> SourceFileInfo:
    length = response.headers.get("Content-Length", "")
    etag, modified = response.headers.get("ETag"), response.headers.get("Last-Modified")
    version = f"{name}/{etag}" if etag else f"{name}/{length}/{modified}" if modified else ""
    return SourceFileInfo(name, int(length) if length.isdigit() else None, version)


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    """Return the exponential backoff or the server's Retry-After, whichever is longer."""
    error = state.outcome and state.outcome.exception()
    retry_after = error.retry_after_seconds if isinstance(error, RetryableError) else 0
    return max(retry_after, tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS)(state))


def _parse_retry_after(response: requests.Response) -> float:
    try:
        return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0
