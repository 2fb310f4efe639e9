import base64
import gzip
import logging
import math
import random
import time
from email.utils import formatdate
from itertools import pairwise

import pytest
from pyrate_limiter import Rate

from taxi_assets.core import months
from taxi_assets.errors import InvalidFileError, TaxiError, UnreachableError
from taxi_assets.pipeline.backfill import Backfill
from taxi_assets.pipeline.listing import list_update_candidates
from taxi_assets.pipeline.planner import create_plan, list_runnable_months
from taxi_assets.readers import limits
from taxi_assets.sources import http, ignore_progress, import_zones, open_source
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.tlc_server import RATE_LIMIT_HTML, Fault

FILE_NAME = "yellow_tripdata_2024-01.parquet"
CONTENT, NEW_CONTENT = (random.Random(seed).randbytes(300_000) for seed in (1, 2))


@pytest.fixture
def download(server, tmp_path):
    (server.directory / FILE_NAME).write_bytes(CONTENT)

    def download(progress=ignore_progress, max_bytes=limits.MAX_FILE_BYTES, url=server.url):
        source = open_source(url)
        fetched = source.fetch_file(
            source.find_file(FILE_NAME), tmp_path / "file", progress, max_bytes
        )
        assert fetched.version == source.find_file(FILE_NAME).version
        return (tmp_path / "file").read_bytes()

    return download


@pytest.fixture
def http_root(server, tmp_path):
    return roots.write_settings(tmp_path / "web", source=server.url)


def get_range_headers(server):
    return [request.headers.get("Range") for request in server.get_requests("GET", FILE_NAME)]


def get_request_intervals(server, method):
    """Return the seconds between consecutive requests, for assertions on lower bounds only."""
    return [
        b.arrival_time - a.arrival_time for a, b in pairwise(server.get_requests(method, FILE_NAME))
    ]


def list_due_months(root):
    state = BuildState(Root(root))
    listing = list_update_candidates(state, open_source(state.root.source_location))
    return list_runnable_months(create_plan(state, listing))


def test_download_streams_and_reports_progress(server, download):
    progress_calls = []
    assert download(lambda *arguments: progress_calls.append(arguments)) == CONTENT
    assert len(progress_calls) > 3
    assert progress_calls[-1] == (FILE_NAME, 300_000, 300_000)
    assert {request.headers["Accept-Encoding"] for request in server.requests} == {"identity"}


def test_download_resumes_while_each_attempt_advances(server, download, monkeypatch):
    # Any backoff would exceed the total wait, and so fail the download.
    monkeypatch.setattr(http, "INITIAL_BACKOFF_SECONDS", 3_600)
    server.inject_faults("GET", FILE_NAME, *[Fault(truncate_at=30_000)] * 9)
    assert download() == CONTENT
    assert get_range_headers(server) == [None, *(f"bytes={30_000 * n}-" for n in range(1, 10))]


@pytest.mark.parametrize("supports_if_range", [True, False])
@pytest.mark.parametrize(
    "replacement",
    [NEW_CONTENT, NEW_CONTENT[:1_000], NEW_CONTENT + NEW_CONTENT],
    ids=["same size", "short", "long"],
)
def test_download_restarts_when_file_is_replaced(server, download, supports_if_range, replacement):
    server.supports_if_range = supports_if_range
    replace_file = Fault(
        before_response=lambda: (server.directory / FILE_NAME).write_bytes(replacement)
    )
    server.inject_faults("GET", FILE_NAME, Fault(truncate_at=100_000), replace_file)
    assert download() == replacement


@pytest.mark.parametrize("etag", [None, 'W/"weak"'])
def test_download_restarts_without_strong_etag(server, download, etag):
    server.headers["ETag"] = etag
    server.inject_faults("GET", FILE_NAME, Fault(truncate_at=100_000))
    assert download() == CONTENT
    assert get_range_headers(server) == [None, None]


VALIDATORS = {
    "etag": {},
    "last_modified": {"ETag": None, "Last-Modified": formatdate(0, usegmt=True)},
    "none": {"ETag": None},
}


@pytest.mark.parametrize("validators", VALIDATORS.values(), ids=VALIDATORS)
@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_truncation_without_content_length_is_detected_from_head_size(
    server, download, validators, encoding
):
    server.headers |= validators | {"Content-Encoding": encoding}
    if encoding:
        (server.directory / FILE_NAME).write_bytes(gzip.compress(CONTENT))
    no_length = {"Content-Length": None}
    server.inject_faults(
        "GET", FILE_NAME, Fault(truncate_at=100_000, headers=no_length), Fault(headers=no_length)
    )
    assert download() == CONTENT
    assert len(get_range_headers(server)) == 2


@pytest.mark.parametrize("etag", [None, '"differs from HEAD"'])
def test_body_that_is_always_shorter_than_head_size_is_rejected(server, download, etag):
    fault = Fault(truncate_at=1_000, headers={"Content-Length": None, "ETag": etag})
    server.supports_if_range = True
    server.inject_faults("GET", FILE_NAME, *[fault] * 99)
    with pytest.raises(UnreachableError, match="truncated after 1,000 of 300,000 bytes"):
        download()


@pytest.mark.parametrize("validators", VALIDATORS.values(), ids=VALIDATORS)
@pytest.mark.parametrize("size", [1_000, 400_000])
def test_file_replaced_after_head_is_downloaded_without_content_length(
    server, download, validators, size
):
    server.headers |= validators
    replacement = random.Random(3).randbytes(size)
    fault = Fault(
        headers={"Content-Length": None},
        before_response=lambda: (server.directory / FILE_NAME).write_bytes(replacement),
    )
    server.inject_faults("GET", FILE_NAME, *[fault] * 99)
    assert download() == replacement


def test_download_resumes_from_range_with_unknown_total(server, download):
    server.inject_faults(
        "GET",
        FILE_NAME,
        Fault(truncate_at=100_000),
        Fault(truncate_at=50_000, headers={"Content-Range": "bytes 100000-299999/*"}),
        Fault(headers={"Content-Range": "bytes 150000-299999/*"}),
    )
    assert download() == CONTENT
    assert get_range_headers(server) == [None, "bytes=100000-", "bytes=150000-"]


def test_download_restarts_when_range_starts_at_other_offset(server, download):
    wrong_range = Fault(headers={"Content-Range": "bytes 0-199999/*"})
    server.inject_faults("GET", FILE_NAME, Fault(truncate_at=100_000), wrong_range)
    assert download() == CONTENT
    assert get_range_headers(server) == [None, "bytes=100000-", None]


@pytest.mark.parametrize(
    "fault",
    [Fault(405), Fault(501), Fault(403, {"Server": "nginx"})],
    ids=lambda fault: str(fault.status),
)
def test_mirror_that_refuses_head_is_queried_with_get(server, download, fault):
    server.inject_faults("HEAD", FILE_NAME, *[fault] * 99)
    source = open_source(server.url)
    assert source.find_file(FILE_NAME).size == 300_000
    assert source.find_trip_file("yellow", "2024-05") is None
    assert len(server.get_requests("HEAD")) == 1
    assert download() == CONTENT


def create_s3_error(code, message=""):
    body = f"<?xml version='1.0'?>\n<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Fault(403, {"Server": "AmazonS3", "Content-Type": "application/xml"}, body.encode())


def test_redirect_to_url_signed_for_get_is_downloaded(server, download, caplog):
    caplog.set_level(logging.DEBUG, "urllib3")
    redirect = Fault(302, {"Location": f"{FILE_NAME}?X-Amz-Signature=t0ken"})
    server.inject_faults("HEAD", FILE_NAME, redirect, create_s3_error("SignatureDoesNotMatch"))
    server.inject_faults("GET", FILE_NAME, *[redirect, Fault()] * 3)
    assert download() == CONTENT
    assert not any("t0ken" in r.getMessage() for r in caplog.records if r.name != "werkzeug")


@pytest.mark.parametrize(
    "error", [("SignatureDoesNotMatch",), ("AccessDenied", "Request has expired")], ids=str
)
def test_invalid_presigned_url_is_not_treated_as_missing(server, error):
    redirect = Fault(302, {"Location": f"{FILE_NAME}?X-Amz-Signature=t0ken"})
    for method in ("HEAD", "GET"):
        server.inject_faults(method, FILE_NAME, *[redirect, create_s3_error(*error)] * 9)
    with pytest.raises(UnreachableError, match="denied access"):
        open_source(server.url).find_file(FILE_NAME)


@pytest.mark.parametrize("server_header", ["nginx", "cloudflare", "CloudFront", None])
def test_s3_403_is_distinguished_from_rate_limit_behind_proxy(server, server_header):
    server.headers["Server"] = server_header
    assert open_source(server.url).find_trip_file("yellow", "2024-05") is None
    server.rate_limit = 0
    with pytest.raises(UnreachableError, match="rate limit"):
        open_source(server.url).find_trip_file("yellow", "2024-05")


def test_zipped_csv_is_found(server):
    (server.directory / "yellow_tripdata_2024-05.csv.zip").write_bytes(CONTENT)
    assert open_source(server.url).find_trip_file("yellow", "2024-05").suffix == ".csv.zip"


def test_absent_month_costs_one_request_on_tlc_site(server, monkeypatch):
    monkeypatch.setattr(http, "TLC_URL", server.url)
    assert open_source(server.url).find_trip_file("yellow", "2024-05") is None
    assert [(r.method, r.name) for r in server.requests] == [
        ("HEAD", "yellow_tripdata_2024-05.parquet")
    ]


def test_retry_after_deadline_is_skipped_and_cause_is_reported(server):
    server.inject_faults("HEAD", FILE_NAME, Fault(502), Fault(503, {"Retry-After": 60}))
    with pytest.raises(UnreachableError, match="HTTP 503"):
        open_source(server.url, timeout_seconds=30).find_trip_file("yellow", "2024-01")
    assert len(server.requests) == 2


def test_deadline_interrupts_stalled_request_and_fails_later_calls(server):
    server.inject_faults("GET", FILE_NAME, Fault(stall=True))
    server.inject_faults("HEAD", FILE_NAME, Fault(405))
    source = open_source(add_secrets(server.url), timeout_seconds=0.5)
    for name in (FILE_NAME, "yellow_tripdata_2024-02.parquet"):
        with pytest.raises(UnreachableError, match=r"timed out after 0\.5 seconds") as raised:
            source.find_file(name)
        assert not any(secret in str(raised.value) for secret in SECRETS)
    assert {request.name for request in server.requests} <= {FILE_NAME}


def test_source_with_unexpired_deadline_builds_month(server, http_root):
    source = open_source(server.url, timeout_seconds=300)
    april, may = Backfill(Root(http_root), ["2024-04", "2024-05"], source=source).run()
    assert not april.failure
    assert "25 to 85 days" in may.failure
    assert len(Root(http_root).zones) == synthetic.ZONE_COUNT


def test_download_decodes_gzip_content_encoding(server, download):
    server.headers["Content-Encoding"] = "gzip"
    (server.directory / FILE_NAME).write_bytes(gzip.compress(CONTENT))
    server.inject_faults("GET", FILE_NAME, Fault(truncate_at=100_000))
    assert download() == CONTENT
    assert get_range_headers(server) == [None, None]


def test_truncated_download_reports_received_bytes(server, download):
    server.inject_faults("GET", FILE_NAME, Fault(truncate_at=1_000), *[Fault(truncate_at=0)] * 9)
    with pytest.raises(
        UnreachableError, match=f"{FILE_NAME} was truncated after 1,000 of 300,000 bytes"
    ):
        download()


@pytest.mark.parametrize("truncate_at", [None, 100_000])
def test_stalled_response_times_out_and_is_retried(server, download, monkeypatch, truncate_at):
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.3)
    server.inject_faults("GET", FILE_NAME, Fault(stall=True, truncate_at=truncate_at))
    assert download() == CONTENT
    assert len(get_range_headers(server)) > 1


def test_server_errors_are_retried_with_exponential_backoff(server, download, monkeypatch):
    monkeypatch.setattr(http, "INITIAL_BACKOFF_SECONDS", 0.05)
    server.inject_faults(
        "GET", FILE_NAME, Fault(500), Fault(502), Fault(503, {"Retry-After": "soon"})
    )
    assert download() == CONTENT
    first, second, third = get_request_intervals(server, "GET")
    assert first >= 0.05
    assert second >= 0.1
    assert third >= 0.2


@pytest.mark.parametrize("status", [403, 429, 503])
def test_retry_waits_for_retry_after_date_and_seconds(server, download, status):
    retry_time = math.ceil(time.time() + 0.2)
    retried_at = []
    server.inject_faults(
        "HEAD",
        FILE_NAME,
        Fault(status, {"Retry-After": formatdate(retry_time, usegmt=True)}),
        Fault(status, {"Retry-After": 1}, before_response=lambda: retried_at.append(time.time())),
    )
    assert download() == CONTENT
    assert retried_at[0] >= retry_time
    assert get_request_intervals(server, "HEAD")[1] >= 1


def test_retries_stop_when_total_wait_would_exceed_six_minutes(server, download):
    assert http.MAX_TOTAL_WAIT_SECONDS > 300  # the duration of TLC's block
    server.inject_faults(
        "HEAD", FILE_NAME, *(Fault(429, {"Retry-After": seconds}) for seconds in (1, 360))
    )
    with pytest.raises(UnreachableError, match="rate limit"):
        download()
    assert len(server.requests) == 2


@pytest.mark.parametrize("length", [300_000, None])
def test_oversized_file_is_rejected_with_or_without_content_length(server, download, length):
    server.headers["Content-Length"] = length
    with pytest.raises(
        InvalidFileError, match=rf"{FILE_NAME} is too large: .* the limit is 100,000"
    ):
        download(max_bytes=100_000)
    assert len(get_range_headers(server)) == (0 if length else 1)


def test_requests_beyond_rate_limit_are_delayed(server, monkeypatch):
    assert (http.RATE_LIMIT.limit, http.RATE_LIMIT.interval) == (400, 4 * 60 * 1000)
    monkeypatch.setattr(http, "RATE_LIMIT", Rate(2, 400))
    source = open_source(server.url)
    start_time = time.monotonic()
    for _ in range(3):
        source.find_file(FILE_NAME)
    assert server.requests[2].arrival_time - start_time >= 0.39  # the limiter rounds to 1 ms


def test_http_and_directory_sources_build_identical_tables(server, http_root, root):
    server.inject_faults("GET", FILE_NAME, Fault(truncate_at=5_000), Fault(503))
    for location in (http_root, root):
        roots.run_backfill(location, "2024-01", "2024-02")
    assert roots.get_table_digests(http_root) == roots.get_table_digests(root)
    assert len(Root(http_root).zones) == synthetic.ZONE_COUNT


def test_s3_403_means_month_is_not_published(server, http_root):
    april, may = roots.try_backfill(http_root, "2024-04", "2024-05")
    assert not april.failure
    assert "yellow_tripdata_2024-05.parquet" in may.failure
    assert "25 to 85 days" in may.failure
    assert len(server.get_requests("HEAD", "yellow_tripdata_2024-05.parquet")) == 1  # not retried


def test_cloudfront_403_opens_circuit_breaker(server, http_root):
    roots.run_backfill(http_root, "2024-01")
    server.requests, server.rate_limit = [], 0
    results = roots.try_backfill(http_root, "2024-02", "2024-12")
    assert ["rate limit" in result.failure for result in results] == [True] * 11
    assert len(server.requests) == http.MAX_ATTEMPTS
    with pytest.raises(UnreachableError, match="rate limit"):
        list_due_months(http_root)

    server.rate_limit = 500
    assert list_due_months(http_root) == ["2024-02", "2024-03", "2024-04"]


def test_rate_limited_lookup_is_not_treated_as_missing(server, http_root):
    server.rate_limit = 0
    with pytest.raises(UnreachableError, match="rate limit"):
        roots.try_backfill(http_root, "2024-01")
    assert Root(http_root).zones is None


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_server_error_for_one_file_fails_only_its_month(server, http_root, method):
    server.inject_faults(method, FILE_NAME, *[Fault(500)] * 99)
    roots.try_backfill(http_root, "2024-01", "2024-02")
    assert roots.get_states(http_root) == {"2024-01": "failed", "2024-02": "ready"}


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda content: RATE_LIMIT_HTML, "contains an HTML page"),
        (lambda content: content[:-99], "is truncated"),
    ],
)
def test_invalid_downloaded_file_publishes_nothing(server, http_root, corrupt, cause):
    (server.directory / FILE_NAME).write_bytes(corrupt((server.directory / FILE_NAME).read_bytes()))
    [result] = roots.try_backfill(http_root, "2024-01")
    assert result.failure.startswith(FILE_NAME)
    assert cause in result.failure
    assert roots.get_table_digests(http_root) == {}


def test_replaced_file_is_detected_and_rebuilt(server, http_root):
    roots.run_backfill(http_root, "2024-03", "2024-04")
    replacement = synthetic.generate_trips("2024-03", 40)
    synthetic.write_month(server.directory, "2024-03", replacement)
    assert list_due_months(http_root) == ["2024-03"]
    assert list(roots.run_backfill(http_root, "2024-03")) == ["2024-03", "2024-04"]
    assert roots.get_statuses(http_root)["2024-03"].raw_rows == len(replacement)
    assert list_due_months(http_root) == []


def test_invalid_replacement_keeps_published_month(server, http_root):
    roots.run_backfill(http_root, "2024-04")
    expected_digests = roots.get_table_digests(http_root)
    synthetic.write_month(server.directory, "2024-04", synthetic.generate_trips("2024-02"))
    [result] = roots.try_backfill(http_root, "2024-04")
    assert "outside_month" in result.failure
    assert roots.get_table_digests(http_root) == expected_digests
    row = roots.get_statuses(http_root)["2024-04"]
    assert row.state == "ready"
    assert any("rejected" in warning for warning in row.warnings)

    server.requests = []
    assert list_due_months(http_root) == []
    roots.try_backfill(http_root, "2024-04")
    assert server.get_requests("GET") == []


def test_request_counts_for_ten_year_backfill_and_idle_tick(server, http_root, monkeypatch):
    # Three unpublished months, which is TLC's maximum delay.
    monkeypatch.setattr(months, "get_last_complete_month", lambda: "2024-07")
    # Generating all 263 zones would be wasted, since the source has only 12.
    monkeypatch.setattr("taxi_assets.sources.synthetic.ZONE_COUNT", synthetic.ZONE_COUNT)
    decade = months.list_range("2014-05", "2024-04")
    for month in decade:
        synthetic.write_month(server.directory, month, synthetic.generate_trips(month, 1))
    roots.write_settings(http_root, train_months=1)
    roots.run_backfill(http_root, decade[0], decade[-1])
    assert len(server.requests) == 2 * 120 + 2  # HEAD and GET per month, and for the lookup

    server.requests = []
    assert list_due_months(http_root) == []
    # The last 3 built months, and 3 unpublished months with 4 suffixes each.
    assert len(server.get_requests("HEAD")) == len(server.requests) == 3 + 3 * 4


def test_new_month_is_found_after_long_gap(server, http_root):
    synthetic.write_month(server.directory, "2025-06")
    roots.run_backfill(http_root, "2024-04")
    assert list_due_months(http_root) == ["2025-06"]


# Secrets

SECRETS = ("hunter2", "t0ken")


def add_secrets(url):
    return url.replace("://", "://reader:hunter2%40%E2%82%AC@") + "?key=t0ken"


def iterate_exception_chain(error):
    while error:
        yield error
        error = error.__cause__ or error.__context__


def test_credentials_are_sent_but_not_logged(server, download, caplog):
    caplog.set_level(logging.DEBUG)
    assert download(url=add_secrets(server.url)) == CONTENT
    authorization = "Basic " + base64.b64encode("reader:hunter2@€".encode()).decode()
    assert {(r.query, r.headers["Authorization"]) for r in server.requests} == {
        ("key=t0ken", authorization)
    }
    client_log = "\n".join(r.getMessage() for r in caplog.records if r.name != "werkzeug")
    assert '"GET [redacted]' in client_log
    assert not any(secret in client_log for secret in SECRETS)


@pytest.mark.parametrize(
    "fault",
    [
        Fault(401),
        Fault(403),
        Fault(500),
        Fault(truncate_at=0),
        Fault(stall=True),
        Fault(302, {"Location": f"{FILE_NAME}?key=t0ken"}),
    ],
    ids=["401", "403", "500", "truncated", "stalled", "redirect loop"],
)
def test_exception_chain_contains_no_secret(server, download, monkeypatch, fault):
    monkeypatch.setattr(http, "MAX_ATTEMPTS", 1)
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.3 if fault.stall else 30)
    server.inject_faults("GET", FILE_NAME, *[fault] * 99)
    with pytest.raises(UnreachableError) as raised:
        download(url=add_secrets(server.url))
    assert not any(
        secret in repr(e) for e in iterate_exception_chain(raised.value) for secret in SECRETS
    )


@pytest.mark.parametrize("key", ["source", "zones"])
@pytest.mark.parametrize("password", ["hunter2/t0ken", "hunter2?t0ken", "hunter2#t0ken"])
def test_unescaped_password_is_rejected_without_leaking_it(server, http_root, key, password):
    roots.write_settings(http_root, **{key: server.url.replace("://", f"://127.0.0.1:{password}@")})
    with pytest.raises(TaxiError, match="percent-encoded") as raised:
        roots.try_backfill(http_root, "2024-01")
    assert not any(
        secret in repr(e) for e in iterate_exception_chain(raised.value) for secret in SECRETS
    )


def test_lookup_is_imported_from_separate_url(server, root):
    url = add_secrets(server.url.replace("trip-data", "misc/taxi_zone_lookup.csv"))
    roots.write_settings(root, zones=url)
    zones = import_zones(Root(root), open_source(Root(root).source_location))
    assert len(zones) == synthetic.ZONE_COUNT
    assert [request.query for request in server.requests] == ["key=t0ken"] * 2


def test_cli_writes_secrets_only_to_settings_file(server, tmp_path):
    root = tmp_path / "root"
    server.inject_faults("GET", FILE_NAME, Fault(truncate_at=5_000))
    server.inject_faults("GET", "yellow_tripdata_2024-02.parquet", Fault(401))
    redirect = Fault(302, {"Location": "?t0ken"})
    server.inject_faults("GET", "yellow_tripdata_2024-03.parquet", *[redirect] * 40)
    flags = ["--root", root, "--verbose", "--source", add_secrets(server.url)]
    # A subprocess, so that the output includes whatever any log handler writes.
    output = roots.run_cli_process("backfill", "2024-01", "2024-05", *flags, code=1).stdout
    assert "HTTP 401" in output
    server.headers["Retry-After"], server.rate_limit = 3_600, 0
    output += roots.run_cli_process("update", *flags, code=1).stdout
    assert "rate limit" in output
    output += roots.run_cli("status", "--json", "--root", root, code=None).stdout
    assert not any(secret in output for secret in SECRETS)

    files = [path for path in root.rglob("*") if path.is_file()]
    assert any(path.suffix == ".db" for path in files)
    files_with_secrets = [
        path for path in files if any(s.encode() in path.read_bytes() for s in SECRETS)
    ]
    assert files_with_secrets == [root / "settings.toml"]
