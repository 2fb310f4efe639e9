"""The CLI and Dataset, with the root and the source on S3."""

import json
import random
from contextlib import nullcontext

import pandas as pd
import pytest
from aiobotocore.endpoint import AioEndpoint

from taxi_assets import Dataset
from taxi_assets.errors import TaxiError
from taxi_assets.pipeline.builder import PartitionBuilder
from taxi_assets.pipeline.planner import PartitionPlan
from taxi_assets.storage.s3 import S3Storage
from taxi_assets.store.manifest_cache import CACHE_PATH
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots, servers, synthetic
from taxi_assets_tests.support.servers import s3_server  # noqa: F401

pytestmark = [pytest.mark.usefixtures("s3_server"), pytest.mark.xdist_group("s3_commands")]

FIRST, LAST = "2024-01", "2024-03"
READY = dict.fromkeys(["2024-01", "2024-02", "2024-03"], "ready")


@pytest.fixture
def s3_source(source):
    return servers.upload_directory(source, servers.create_prefix())


@pytest.fixture
def s3_root(s3_source):
    location = servers.create_prefix()
    servers.create_s3_client().pipe(f"{location}/settings.toml", f'source = "{s3_source}"'.encode())
    return location


def test_commands_produce_identical_tables_on_s3_and_locally(built_root, s3_source):
    root_flags = ["--root", location := servers.create_prefix()]
    roots.run_cli("backfill", FIRST, LAST, "--source", s3_source, *root_flags)
    assert servers.get_table_digests(location) == roots.get_table_digests(built_root)
    assert "3 already current" in roots.run_cli("backfill", FIRST, LAST, *root_flags).stdout
    roots.run_cli("check", *root_flags)
    scores = [
        json.loads(roots.run_cli("backtest", "--plain", "--json", "--root", root).stdout)
        for root in (location, built_root)
    ]
    assert scores[0] == scores[1] != []

    for command in (["update"], ["remove", "2024-02", "--yes"]):
        roots.run_cli(*command, *root_flags)
        roots.run_cli(*command, "--root", built_root)
    assert servers.get_table_digests(location) == roots.get_table_digests(built_root)
    rows = json.loads(roots.run_cli("status", "--json", *root_flags).stdout)
    assert {row["month"]: row["state"] for row in rows} == dict.fromkeys(
        ["2024-01", "2024-03", "2024-04"], "ready"
    )
    assert (Root(location).storage.local_directory / ".dagster").is_dir()
    hidden_paths = [path for path in servers.read_objects(location) if path.startswith(".")]
    assert hidden_paths == [".watch/removed/2024-02"]  # history, locks and staging stay local


def test_demo_builds_on_s3():
    roots.run_cli("demo", "--root", location := servers.create_prefix())
    assert roots.get_states(location) == READY
    assert Root(location).is_synthetic


def test_dataset_reads_identical_frames_from_s3_and_locally(built_root, s3_root):
    roots.run_backfill(s3_root, FIRST, LAST)
    entities = pd.DataFrame(
        {"pickup_location_id": [3], "event_timestamp": [pd.Timestamp("2024-02-05 14:37")]}
    )
    for read in (
        lambda data: data.split("train"),
        lambda data: data.xy("train", "val")[0],
        lambda data: data.counts(FIRST, LAST),
        lambda data: data.as_of(entities),
        lambda data: data.serving_rows(),
    ):
        expected = read(Dataset(built_root))
        assert len(expected)
        pd.testing.assert_frame_equal(read(Dataset(s3_root)), expected)
    actual = pd.read_parquet(f"{s3_root}/splits/{LAST}/train")
    pd.testing.assert_frame_equal(actual, pd.read_parquet(built_root / "splits" / LAST / "train"))


def test_replaced_source_file_is_rebuilt(built_root, source, s3_root, s3_source):
    roots.run_backfill(s3_root, FIRST, LAST)
    synthetic.write_month(source, FIRST, synthetic.generate_trips(FIRST, 70))
    servers.upload_directory(source, s3_source)
    for root in (s3_root, built_root):
        assert "raw_trips" in roots.run_backfill(root, FIRST)[FIRST]
    assert servers.get_table_digests(s3_root) == roots.get_table_digests(built_root)


def test_corrupted_object_is_detected_and_rebuilt(built_root, s3_root):
    roots.run_backfill(s3_root, FIRST, LAST)
    url = f"{s3_root}/splits/{LAST}/train/2024-02.parquet"
    servers.create_s3_client().pipe(url, servers.create_s3_client().cat_file(url)[::-1])

    assert roots.get_states(s3_root) == READY | {LAST: "incomplete"}
    with pytest.raises(TaxiError, match="damaged"):
        Dataset(s3_root).split("train")
    assert roots.run_backfill(s3_root) == {LAST: ["splits"]}
    assert servers.get_table_digests(s3_root) == roots.get_table_digests(built_root)


def test_status_downloads_no_table(s3_root, monkeypatch):
    roots.run_backfill(s3_root, FIRST, LAST)
    monkeypatch.delattr(S3Storage, "copy_to")
    assert roots.get_states(s3_root) == READY


@pytest.mark.parametrize("seed", range(4))
def test_concurrent_publishes_never_report_mixed_partition_as_ready(
    seed, built_root, source, s3_root, s3_source, monkeypatch
):
    """While one builder publishes the old source file, a second one publishes a new version."""
    roots.run_backfill(s3_root, FIRST, "2024-02")
    monkeypatch.setattr(S3Storage, "lock", lambda *_: nullcontext())
    put, remaining_puts = S3Storage.put, random.Random(seed).randrange(1, 8)

    def put_then_run_second_builder(*arguments):
        nonlocal remaining_puts
        change_token = put(*arguments)
        remaining_puts -= 1
        if remaining_puts == 0:
            synthetic.write_month(source, LAST, synthetic.generate_trips(LAST, 70))
            servers.upload_directory(source, s3_source)
            assert not PartitionBuilder(Root(s3_root)).build(PartitionPlan(LAST)).failure
        return change_token

    monkeypatch.setattr(S3Storage, "put", put_then_run_second_builder)
    assert not PartitionBuilder(Root(s3_root)).build(PartitionPlan(LAST)).failure

    assert remaining_puts < 0
    assert roots.get_states(s3_root)[LAST] != "ready"
    for root in (s3_root, built_root):
        roots.run_backfill(root, LAST)
    assert servers.get_table_digests(s3_root) == roots.get_table_digests(built_root)


def test_invalid_source_is_rejected_before_settings_are_saved(tmp_path):
    for location in (servers.create_prefix(), "s3://mistyped/trips", "s3://KEY:hunter2@taxi/trips"):
        flags = ["--source", location, "--root", tmp_path]
        output = roots.run_cli("backfill", FIRST, *flags, code=1).stdout
        assert output.count("\n") == 1
        assert "hunter2" not in output
        assert not (tmp_path / "settings.toml").exists()


def test_fold_is_reproduced_from_the_archive_on_s3(source, s3_root, s3_source, tmp_path):
    roots.run_backfill(s3_root, FIRST)
    expected = Dataset(s3_root).split("train")
    (manifest := tmp_path / "manifest.json").write_text(json.dumps(Dataset(s3_root).get_manifest()))
    synthetic.write_month(source, FIRST, synthetic.generate_trips(FIRST, 65))
    servers.upload_directory(source, s3_source)
    roots.run_backfill(s3_root, FIRST)

    output_root = servers.create_prefix()
    roots.run_cli("reproduce", manifest, "--root", s3_root, "--output-root", output_root)
    pd.testing.assert_frame_equal(Dataset(output_root).split("train"), expected)
    assert "Deleted 1 file" in roots.run_cli("prune", "--yes", "--root", s3_root).stdout


def test_requests_of_referenced_fold_do_not_grow_with_history(
    source, s3_root, s3_source, monkeypatch
):
    all_months = [f"2024-{number:02}" for number in range(1, 7)]
    servers.upload_directory(synthetic.write_source(source, all_months[4:]), s3_source)
    settings = f'source = "{s3_source}"\nfold_files = "referenced"\n'
    Root(s3_root).write("settings.toml", settings.encode())
    roots.run_backfill(s3_root, "2024-01", "2024-02")

    requests, send = [], AioEndpoint._send
    monkeypatch.setattr(AioEndpoint, "_send", lambda *a: requests.append(a) or send(*a))

    def count_requests(month):
        requests.clear()
        roots.run_backfill(s3_root, month)
        return len(requests)

    counts = [count_requests(month) for month in all_months[2:]]
    assert 0 < counts[-1] <= counts[0]
    Root(s3_root).write(CACHE_PATH, b"damaged")
    assert roots.get_states(s3_root) == dict.fromkeys(all_months, "ready")


def test_covariate_on_s3_is_stored_and_tracked(s3_root, s3_source):
    client, path = servers.create_s3_client(), f"{s3_source}/areas.csv"
    entry = 'name = "zone", kind = "static", zone_column = "id", columns = ["area"]'
    settings = f'source = "{s3_source}"\ncovariates = [{{ {entry}, path = "{path}" }}]'
    client.pipe(f"{s3_root}/settings.toml", settings.encode())
    for area, previous_states in ((1, {}), (2, {FIRST: "stale"})):
        content = "id,area\n" + "".join(f"{zone},{area}\n" for zone in range(1, 13))
        client.pipe(path, content.encode())
        assert roots.get_states(s3_root) == previous_states
        roots.run_backfill(s3_root, FIRST)
        assert set(Dataset(s3_root).xy("val")[0]["zone_area"]) == {area}
        assert servers.read_objects(s3_root)["covariates/zone.csv"] == content.encode()
