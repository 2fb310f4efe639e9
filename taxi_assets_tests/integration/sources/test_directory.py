import shutil

import pytest

from taxi_assets.errors import TaxiError, UnreachableError
from taxi_assets.readers import limits
from taxi_assets.sources import ignore_progress, open_source
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots

FILE_NAME = "yellow_tripdata_2024-01.parquet"


def test_missing_file_fails_only_its_month(root, source):
    (source / FILE_NAME).unlink()
    january, february = roots.try_backfill(root, "2024-01", "2024-02")
    assert january.failure == (
        f"{FILE_NAME} (or .csv or .csv.gz or .csv.zip) is not in {source}. "
        "Add the file, or choose another --source."
    )
    assert not february.failure
    assert not any("2024-01" in path for path in roots.get_table_digests(root))


def test_missing_directory_raises_unreachable_error(source):
    shutil.rmtree(source)
    with pytest.raises(UnreachableError, match="does not exist"):
        open_source(str(source)).find_trip_file("yellow", "2024-01")


def test_fetch_rejects_file_modified_during_copy(source, tmp_path, monkeypatch):
    directory_source = open_source(str(source))
    file_info = directory_source.find_file(FILE_NAME)
    copy_to = directory_source.storage.copy_to

    def copy_then_modify(name, target):
        copy_to(name, target)
        (source / name).write_bytes(b"modified")

    monkeypatch.setattr(directory_source.storage, "copy_to", copy_then_modify)
    with pytest.raises(UnreachableError, match="changed during the copy"):
        directory_source.fetch_file(
            file_info, tmp_path / "copy", ignore_progress, limits.MAX_FILE_BYTES
        )


def test_oversized_file_is_rejected_before_copy(root, source):
    with (source / FILE_NAME).open("wb") as sparse_file:
        sparse_file.truncate(8_000_000_001)
    [result] = roots.try_backfill(root, "2024-01")
    assert f"{FILE_NAME} is too large: 8,000,000,001 bytes" in result.failure
    (source / FILE_NAME).unlink()


def test_source_without_lookup_uses_263_default_zones(root, source):
    (source / "taxi_zone_lookup.csv").unlink()
    roots.run_backfill(root, "2024-01")
    assert Root(root).zones.ids.tolist() == list(range(1, 264))


def test_lookup_path_may_contain_question_mark(root, source):
    (source / "which?").mkdir()
    lookup = shutil.move(source / "taxi_zone_lookup.csv", source / "which?" / "zones.csv")
    roots.run_backfill(roots.write_settings(root, zones=lookup), "2024-01")
    assert len(Root(root).zones) == 12


def test_missing_configured_lookup_raises_error(root, source):
    roots.write_settings(root, zones=source / "zones.csv")
    with pytest.raises(TaxiError, match=r"zones\.csv is not in"):
        roots.try_backfill(root, "2024-01")


@pytest.mark.parametrize("scheme", ["s3", "ftp"])
def test_non_http_url_with_password_is_rejected_without_leaking_it(scheme):
    with pytest.raises(TaxiError, match=f"{scheme}://") as raised:
        open_source(f"{scheme}://reader:hunter2@bucket/trips")
    assert "hunter2" not in str(raised.value)


def test_missing_file_message_suggests_available_service(root):
    [result] = roots.try_backfill(roots.write_settings(root, service="green"), "2024-01")
    assert result.failure.endswith("For its yellow trips, use --service yellow.")


@pytest.mark.parametrize(
    ("name", "expected_suffix"),
    [
        ("yellow_tripdata_2024-05 (1).parquet", ".parquet"),
        ("Yellow_TripData_2024-05.PARQUET", ".parquet"),
        ("yellow_tripdata_2024_05.csv", ".csv"),
        ("yellow_tripdata_2024-5.csv.gz", ".csv.gz"),
        ("yellow_tripdata_2024-05.parquet.crdownload", ".parquet"),
        ("trips-202405.parquet", ".parquet"),
    ],
)
def test_missing_file_message_names_similar_file(source, name, expected_suffix):
    for other_name in (name, "green_2024-05.parquet", "fhv_2024-05.csv", "yellow_2024-050.csv"):
        (source / other_name).touch()
    directory_source = open_source(str(source))
    assert directory_source.find_trip_file("yellow", "2024-05") is None
    assert directory_source.get_absence_message("yellow", "2024-05").endswith(
        f'--source. If "{name}" is that file and is complete, rename it to '
        f"yellow_tripdata_2024-05{expected_suffix}."
    )


MISTYPED_URLS = [
    "bob:hunter2@host/x",
    "bob:a/hunter2@host/x",
    "hunter2@host/x",
    "host/x?token=hunter2",
    "host/x?token=hunter2/a",
    "host/x?token=hunter2&next=https://host",
    "https:/bob:hunter2@host",
    "https//bob:hunter2@host/x",
    "htps://bob:hunter2@host/x",
    "bob:hunter2@https://host/x",
]


@pytest.mark.parametrize("key", ["source", "zones"])
@pytest.mark.parametrize("url", MISTYPED_URLS)
def test_mistyped_url_is_neither_printed_nor_stored(root, key, url):
    def list_files_with_secret():
        return [p.name for p in root.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]

    output = roots.run_cli("backfill", "2024-01", "--root", root, f"--{key}", url, code=1).stdout
    assert list_files_with_secret() == []
    roots.write_settings(root, **{key: url})
    output += roots.run_cli("backfill", "2024-01", "--root", root, code=1).stdout
    output += roots.run_cli("status", "--json", "--root", root, code=None).stdout
    assert list_files_with_secret() == ["settings.toml"]
    assert "s3://" in output
    assert "hunter2" not in output


def test_directory_name_may_contain_at_sign(source, tmp_path):
    drive = source.rename(tmp_path / "Drive-bob@example.com")
    assert open_source(str(drive)).find_file(FILE_NAME)
    with pytest.raises(UnreachableError, match="mistyped does not exist"):
        open_source(str(drive / "mistyped")).find_file(FILE_NAME)
