import os
import random
import zipfile

import pytest

from taxi_assets.errors import InvalidFileError, UnreachableError
from taxi_assets.sources import ignore_progress, open_source

STEM = "yellow_tripdata_2024-05"
IGNORED_NAMES = ["_SUCCESS", "_metadata", ".DS_Store", ".part-0.crc", "part-0.crc", ".hidden/a.csv"]


def write_files(directory, names):
    """Write each file with its name as content. A name that ends with "/" is a directory."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (directory / name).mkdir()
        else:
            (directory / name).write_text(name)
    return directory


def find_month(directory):
    return open_source(str(directory)).find_trip_file("yellow", "2024-05")


def fetch_month(directory, max_bytes=1_000):
    target = directory.with_suffix(".zip")
    source = open_source(str(directory))
    return source.fetch_file(find_month(directory), target, ignore_progress, max_bytes), target


@pytest.mark.parametrize(
    ("directory_suffix", "part_suffix", "expected_suffix"),
    [
        ("", ".snappy.parquet", ".parquet.zip"),
        (".parquet", ".PARQUET", ".parquet.zip"),
        (".parquet", "", ".parquet.zip"),
        ("", ".csv", ".csv.zip"),
        (".csv", ".csv.gz", ".csv.zip"),
        (".csv.gz", ".csv.gz", ".csv.zip"),
    ],
)
def test_parts_are_fetched_as_uncompressed_archive(
    source, directory_suffix, part_suffix, expected_suffix
):
    parts = [f"part-{index}{part_suffix}" for index in range(3)]
    write_files(source / f"{STEM}{directory_suffix}", [*parts, *IGNORED_NAMES])
    file_info, target = fetch_month(source)

    assert (file_info, file_info.suffix) == (find_month(source), expected_suffix)
    with zipfile.ZipFile(target) as archive:
        assert [archive.read(name).decode() for name in archive.namelist()] == parts
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}


def test_archive_is_independent_of_write_order_and_file_metadata(tmp_path):
    parts, archives = [f"part-{index}.csv" for index in range(9)], set()
    for seed in range(3):
        rng = random.Random(seed)
        directory = write_files(tmp_path / str(seed) / STEM, rng.sample(parts, len(parts)))
        for path in directory.iterdir():
            os.utime(path, (0, rng.randrange(2**31)))
            path.chmod(rng.choice([0o400, 0o644]))
        archives.add(fetch_month(directory.parent)[1].read_bytes())
    assert len(archives) == 1


def test_version_changes_with_any_part_and_no_ignored_file(source):
    directory = write_files(source / STEM, ["a.csv", "b.csv"])
    versions = [find_month(source).version]
    write_files(directory, IGNORED_NAMES)
    assert find_month(source).version == versions[0]
    for change in (
        lambda: (directory / "b.csv").write_text("edited"),
        lambda: (directory / "c.csv").touch(),
        lambda: (directory / "a.csv").unlink(),
        lambda: (directory / "_temporary").mkdir(),
    ):
        change()
        versions.append(find_month(source).version)
    assert len(set(versions)) == 5


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.parquet", "_temporary/"], "contains _temporary"),
        (["_temporary/0/a.parquet"], "contains _temporary"),
        (["_SUCCESS"], "contains no part files"),
        (["a.parquet", "b.csv"], "contains both Parquet and CSV"),
        (["a.parquet", "b.parquet.crdownload"], "contains b.parquet.crdownload, which is not"),
        (["a.parquet", "_delta_log/0.json"], "contains _delta_log, which is not"),
        (["VendorID=1/a.parquet"], "contains VendorID=1, which is not"),
        ([f"{index:0200}.csv" for index in range(5)], "is too large: 1,020 bytes"),
    ],
)
def test_invalid_directory_is_rejected(source, names, cause):
    write_files(source / STEM, names)
    with pytest.raises(InvalidFileError, match=f"^{STEM} {cause}"):
        fetch_month(source)


def test_part_added_during_copy_is_detected(source, tmp_path, monkeypatch):
    directory = write_files(source / STEM, ["a.csv"])
    directory_source = open_source(str(source))

    def add_part(path, staging):
        write_files(directory, ["b.csv"])
        return source / path

    monkeypatch.setattr(directory_source.storage, "get_local_path", add_part)
    with pytest.raises(UnreachableError, match="changed during the copy"):
        directory_source.fetch_file(find_month(source), tmp_path / "zip", ignore_progress, 999)


def test_file_takes_precedence_over_directory(source):
    write_files(source, [f"{STEM}.parquet/a.parquet", f"{STEM}.csv.zip"])
    assert find_month(source).name == f"{STEM}.csv.zip"
