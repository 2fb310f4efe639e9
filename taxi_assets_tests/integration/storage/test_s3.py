import re
import socket
import subprocess
import sys

import pytest
from werkzeug import Response

from taxi_assets.errors import InvalidFileError, TaxiError, UnreachableError
from taxi_assets.sources import ignore_progress, open_source
from taxi_assets.storage import compute_digest, open_storage
from taxi_assets_tests.support import servers
from taxi_assets_tests.support.servers import s3_server  # noqa: F401

pytestmark = [pytest.mark.usefixtures("s3_server"), pytest.mark.xdist_group("s3_storage")]

OPERATIONS = {
    "exists": lambda storage, staging: storage.exists(),
    "list_files": lambda storage, staging: storage.list_files("a"),
    "list_entries": lambda storage, staging: storage.list_entries("a"),
    "stat_file": lambda storage, staging: storage.stat_file("a/b"),
    "read": lambda storage, staging: storage.read("a/b"),
    "read_many": lambda storage, staging: storage.read_many(["a/b", "a/c"]),
    "compute_digest": lambda storage, staging: storage.compute_digest("a/b"),
    "get_local_path": lambda storage, staging: storage.get_local_path("a/b", staging),
    "write": lambda storage, staging: storage.write("a/b", b"x", staging),
    "put": lambda storage, staging: put_bytes(storage, "a/b", b"x", staging),
    "link": lambda storage, staging: storage.link("a/b", "change_token", "a/c", "digest", staging),
    "delete": lambda storage, staging: storage.delete(["a/b"]),
}


def put_bytes(storage, path, content, staging):
    (staging / "staged").write_bytes(content)
    return storage.put(staging / "staged", path, compute_digest(content))


@pytest.fixture
def storage():
    return open_storage(servers.create_prefix())


@pytest.fixture(params=["local", "s3"])
def any_storage(request, tmp_path):
    location = servers.create_prefix() if request.param == "s3" else str(tmp_path / "root")
    return open_storage(location)


@pytest.fixture
def set_aws_variables(monkeypatch):
    """A function that sets AWS variables ("" unsets one), and clears s3fs's client cache."""

    def set_variables(**variables):
        for name, value in {"AWS_MAX_ATTEMPTS": "1", **variables}.items():
            if value:
                monkeypatch.setenv(name, value)
            else:
                monkeypatch.delenv(name)
        servers.create_s3_client().clear_instance_cache()

    yield set_variables
    servers.create_s3_client().clear_instance_cache()


@pytest.fixture
def stub_endpoint(set_aws_variables, httpserver):
    """Point S3 clients at `httpserver`, and return a function that sets its only response."""
    set_aws_variables(AWS_ENDPOINT_URL=httpserver.url_for("").rstrip("/"))

    def set_response(status, body, content_length=None):
        headers = {"Content-Length": content_length or len(body)}
        httpserver.expect_request(re.compile(".*")).respond_with_handler(
            lambda request: Response(iter([body]), status, headers)
        )

    return set_response


def test_missing_file_is_reported_as_missing(any_storage, tmp_path):
    assert not any_storage.exists()
    any_storage.write("a/b/c", b"x", tmp_path)

    assert any_storage.exists()
    for path in ("missing", "a/missing"):
        assert (
            any_storage.read(path),
            any_storage.stat_file(path),
            any_storage.compute_digest(path),
        ) == (None,) * 3
        assert any_storage.list_files(path) == {}
        any_storage.delete([path])
        with pytest.raises(FileNotFoundError):
            any_storage.copy_to(path, tmp_path / "copy")
        with pytest.raises(FileNotFoundError):
            any_storage.link(path, "change_token", "other", "digest", tmp_path)


def test_published_file_can_be_listed_read_and_deleted(any_storage, tmp_path):
    change_token = put_bytes(any_storage, "a/deep/one", b"one", tmp_path)
    any_storage.write("a/empty", b"", tmp_path)
    any_storage.write("ab/beside", b"other", tmp_path)

    assert any_storage.list_files("a").keys() == {"a/deep/one", "a/empty"}
    assert any_storage.list_files("a")["a/deep/one"] == (3, change_token)
    assert any_storage.read_many(["a/empty", "none", "a/deep/one"]) == [b"", None, b"one"]
    assert any_storage.get_local_path("a/deep/one", tmp_path).read_bytes() == b"one"
    assert any_storage.compute_digest("a/deep/one") == compute_digest(b"one")
    any_storage.delete(["a/deep/one", "a/empty"])
    assert (any_storage.list_files("a"), any_storage.read("ab/beside")) == ({}, b"other")


def test_list_entries_returns_one_level(any_storage, tmp_path):
    for path in ("a/one", "a/deep/two", "ab", "b"):
        any_storage.write(path, b"x", tmp_path)

    assert any_storage.list_entries("").keys() == {"a", "ab", "b"}
    assert any_storage.list_entries("a") == {"a": None, "ab": any_storage.stat_file("ab")}
    assert any_storage.list_entries("a/") == {
        "a/deep": None,
        "a/one": any_storage.stat_file("a/one"),
    }
    assert any_storage.list_entries("missing/") == any_storage.list_entries("b/") == {}


def test_link_keeps_content_when_origin_is_replaced(any_storage, tmp_path):
    change_token = put_bytes(any_storage, "a/origin", b"old", tmp_path)
    link_token = any_storage.link(
        "a/origin", change_token, "b/link", compute_digest(b"old"), tmp_path
    )
    put_bytes(any_storage, "a/origin", b"new", tmp_path)

    assert any_storage.read("b/link") == b"old"
    assert any_storage.list_files("b") == {"b/link": (3, link_token)}


def test_link_to_changed_origin_returns_empty_token(storage, tmp_path):
    change_token = put_bytes(storage, "origin", b"old", tmp_path)
    put_bytes(storage, "origin", b"new", tmp_path)
    assert storage.link("origin", change_token, "link", compute_digest(b"old"), tmp_path) == ""


def test_link_skips_copy_when_target_is_current(storage, tmp_path):
    change_token = put_bytes(storage, "origin", b"one", tmp_path)
    storage.link("origin", change_token, "link", compute_digest(b"one"), tmp_path)
    storage.delete(["origin"])  # so a copy would fail
    assert (
        storage.link("origin", change_token, "link", compute_digest(b"one"), tmp_path)
        == change_token
    )


def test_corruption_with_unchanged_metadata_is_detected_and_repaired(storage, tmp_path):
    change_token, digest = put_bytes(storage, "origin", b"good", tmp_path), compute_digest(b"good")
    (tmp_path / "edited").write_bytes(b"edit")
    storage.put(tmp_path / "edited", "link", digest)

    assert storage.compute_digest("link") == compute_digest(b"edit")
    storage.link("origin", change_token, "link", digest, tmp_path)
    assert storage.read("link") == b"good"


def test_put_returns_empty_token_after_concurrent_write(storage, tmp_path, monkeypatch):
    upload = storage._client.put_file

    def upload_then_overwrite(staged, url, **options):
        upload(staged, url, **options)
        servers.create_s3_client().pipe(url, b"theirs")

    monkeypatch.setattr(storage._client, "put_file", upload_then_overwrite)
    assert put_bytes(storage, "file", b"ours", tmp_path) == ""


def test_multipart_upload_preserves_content_and_change_tokens(storage, tmp_path):
    content = bytes(range(251)) * 140_000  # 35 MB
    change_token = put_bytes(storage, "a/big", content, tmp_path)
    link_token = storage.link("a/big", change_token, "a/link", compute_digest(content), tmp_path)

    assert change_token.endswith("-3")
    assert storage.list_files("a") == {
        "a/big": (35_140_000, change_token),
        "a/link": (35_140_000, link_token),
    }
    assert storage.compute_digest("a/link") == compute_digest(content)


def test_list_files_follows_pagination(storage):
    paths = [f"many/{number}" for number in range(1_005)]
    servers.create_s3_client().pipe(
        {f"{storage.location}/{path}": b"" for path in paths}, batch_size=16
    )
    assert sorted(storage.list_files("many")) == sorted(paths)


def test_external_write_is_visible_immediately(storage, tmp_path):
    change_token = put_bytes(storage, "a/file", b"old", tmp_path)
    storage.list_files("a")
    servers.create_s3_client().pipe(f"{storage.location}/a/file", b"new")
    listed_token = storage.list_files("a")["a/file"].change_token
    assert listed_token == storage.stat_file("a/file").change_token != change_token


def test_prefix_may_contain_spaces_and_glob_characters(tmp_path):
    storage = open_storage(f"{servers.create_prefix()}/a b+[c]*é%20#")
    change_token = put_bytes(storage, "a/file", b"one", tmp_path)
    storage.link("a/file", change_token, "a/link", compute_digest(b"one"), tmp_path)

    assert storage.list_files("a").keys() == {"a/file", "a/link"}
    assert (
        storage.get_local_path("a/link", tmp_path).read_bytes() == storage.read("a/file") == b"one"
    )


def test_local_directory_is_unique_per_endpoint_and_prefix(s3_server, stub_endpoint):  # noqa: F811
    def get_directory(location):
        return open_storage(location).local_directory

    directory = get_directory("s3://taxi/a")
    assert directory == get_directory("s3://taxi//a/") != get_directory("s3://taxi/b")
    assert directory.is_relative_to(s3_server.directory / "state") or sys.platform != "linux"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", s3_server.get_shared_variables()["AWS_ENDPOINT_URL"])
        servers.create_s3_client().clear_instance_cache()
        assert get_directory("s3://taxi/a") != directory


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_refused_connection_raises_unreachable_error(operation, set_aws_variables, tmp_path):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        set_aws_variables(AWS_ENDPOINT_URL=f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        with pytest.raises(UnreachableError, match="s3://taxi/root cannot be reached"):
            operation(open_storage("s3://taxi/root"), tmp_path)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_server_error_raises_unreachable_error(operation, stub_endpoint, tmp_path):
    stub_endpoint(503, b"<html>Try later</html>")
    with pytest.raises(UnreachableError, match="cannot be reached"):
        operation(open_storage("s3://taxi/root"), tmp_path)


@pytest.mark.parametrize("method", ["read", "get_local_path", "compute_digest"])
def test_truncated_download_raises_unreachable_error(method, stub_endpoint, tmp_path):
    stub_endpoint(200, b"half", content_length=8)
    with pytest.raises(UnreachableError):
        OPERATIONS[method](open_storage("s3://taxi/root"), tmp_path)


@pytest.mark.parametrize(
    ("method", "status"),
    [
        ("exists", 200),
        ("list_files", 200),
        ("list_files", 404),
        ("read", 404),
        ("get_local_path", 404),
    ],
)
def test_non_s3_server_raises_unreachable_error(method, status, stub_endpoint, tmp_path):
    stub_endpoint(status, b"<html><body>Hello</body></html>")
    with pytest.raises(UnreachableError):
        OPERATIONS[method](open_storage("s3://taxi/root"), tmp_path)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_invalid_credentials_are_reported_without_leaking_them(
    operation, set_aws_variables, tmp_path
):
    set_aws_variables(AWS_SECRET_ACCESS_KEY="mistyped")
    with pytest.raises(UnreachableError, match=r"was denied.*AWS_ACCESS_KEY_ID") as raised:
        operation(open_storage("s3://taxi/root"), tmp_path)
    assert "mistyped" not in str(raised.value)


def test_missing_credentials_are_reported(set_aws_variables):
    set_aws_variables(AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    with pytest.raises(UnreachableError, match="no credentials for s3://taxi/root"):
        open_storage("s3://taxi/root").read("a")


def test_public_bucket_is_read_without_credentials(stub_endpoint, set_aws_variables, httpserver):
    set_aws_variables(AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    stub_endpoint(200, b"public")
    assert open_storage("s3://taxi/root").read("a") == b"public"
    assert ["Authorization" in request.headers for request, _ in httpserver.log] == [False]


@pytest.mark.parametrize("setting", [None, "when_supported"])
def test_checksum_is_sent_only_if_configured(
    setting, stub_endpoint, set_aws_variables, httpserver, tmp_path
):
    if setting:
        set_aws_variables(AWS_REQUEST_CHECKSUM_CALCULATION=setting)
    stub_endpoint(200, b"")
    storage = open_storage("s3://taxi/root")
    storage.write("a", b"x", tmp_path)
    storage.read("a")
    names = [name.lower() for request, _ in httpserver.log for name, _ in request.headers]
    assert "authorization" in names
    assert any("checksum" in name for name in names) == bool(setting)


def test_source_deadline_interrupts_unresponsive_endpoint(set_aws_variables):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        set_aws_variables(AWS_ENDPOINT_URL=f"http://127.0.0.1:{listener.getsockname()[1]}")
        # Create the cached client now, so that the abandoned thread can use no other endpoint.
        assert open_storage("s3://taxi/trips").local_directory
        source = open_source("s3://taxi/trips", timeout_seconds=0.5)
        with pytest.raises(UnreachableError, match="s3://taxi/trips cannot be read: timed out"):
            source.find_trip_file("yellow", "2024-01")


@pytest.mark.parametrize("name", ["yellow_tripdata_2024-01", "yellow_tripdata_2024-01.parquet"])
def test_parts_give_identical_archive_on_s3_and_locally(name, tmp_path):
    directory = tmp_path / "source" / name
    directory.mkdir(parents=True)
    for part in ("part-0.parquet", "part-1.parquet", "_SUCCESS"):
        (directory / part).write_text(part)
    prefix = servers.upload_directory(directory.parent, servers.create_prefix())

    def fetch_archive(location):
        source = open_source(location)
        file_info = source.find_trip_file("yellow", "2024-01")
        assert source.fetch_file(file_info, tmp_path / "zip", ignore_progress, 999) == file_info
        return file_info.suffix, (tmp_path / "zip").read_bytes()

    assert fetch_archive(prefix) == fetch_archive(str(directory.parent))
    servers.create_s3_client().pipe(f"{prefix}/{name}/_temporary/0/part-2.parquet", b"x")
    with pytest.raises(InvalidFileError, match="contains _temporary"):
        fetch_archive(prefix)


def test_absence_message_names_similar_object(storage, tmp_path):
    storage.write("Yellow_Tripdata_2024_02.parquet", b"x", tmp_path)
    message = open_source(storage.location).get_absence_message("yellow", "2024-02")
    assert '"Yellow_Tripdata_2024_02.parquet"' in message


@pytest.mark.parametrize("method", ["exists", "list_files", "read"])
def test_missing_bucket_raises_unreachable_error(method, tmp_path):
    with pytest.raises(UnreachableError, match="The bucket mistyped does not exist"):
        OPERATIONS[method](open_storage("s3://mistyped/root"), tmp_path)


def test_local_file_error_is_not_reported_as_s3_error(storage, tmp_path):
    put_bytes(storage, "file", b"one", tmp_path)
    with pytest.raises(FileNotFoundError, match="no-directory"):
        storage.copy_to("file", tmp_path / "no-directory" / "copy")


@pytest.mark.parametrize(
    "location",
    [
        "s3://KEY:SECRET@taxi/root",
        "s3://KEY:SEC/RET@taxi/root",
        "s3://SECRET@taxi",
        "s3://taxi/root?X-Amz-Signature=SECRET",
        "s3://",
    ],
)
def test_location_with_credentials_is_rejected_without_leaking_them(location):
    with pytest.raises(TaxiError, match="s3://bucket/prefix") as raised:
        open_storage(location)
    assert str(raised.value).replace("AWS_SECRET", "").count("SEC") == 0


def test_private_write_to_s3_is_rejected(storage, tmp_path):
    with pytest.raises(TaxiError, match="password or token"):
        storage.write("settings.toml", b"secret", tmp_path, private=True)
    assert not storage.exists()


def test_missing_s3_extra_affects_only_s3_roots(tmp_path):
    program = (
        "import sys; sys.modules.update(s3fs=None, botocore=None, fsspec=None, aiohttp=None); "
        "from taxi_assets.cli import main; main()"
    )

    def run_status(root):
        command = [sys.executable, "-c", program, "status", "--root", str(root)]
        return subprocess.run(command, capture_output=True, text=True)

    assert run_status(tmp_path).returncode == 0
    assert run_status("s3://taxi/root").stderr == (
        'Error: s3:// needs the s3 extra. Run `pip install ".[s3]"`.\n'
    )
