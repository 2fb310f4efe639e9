import errno
import os
import re
from pathlib import Path

import pytest

from taxi_assets.errors import TaxiError
from taxi_assets.storage import open_storage
from taxi_assets.storage.staging import StagingDirectory


@pytest.fixture
def storage(tmp_path):
    return open_storage(str(tmp_path / "root"))


@pytest.fixture
def events(monkeypatch):
    """Each fsync and rename, in order, with the inode that it applies to."""
    events, fsync, replace = [], os.fsync, os.replace

    def record_fsync(descriptor):
        events.append(("fsync", os.fstat(descriptor).st_ino))
        fsync(descriptor)

    def record_replace(origin, target):
        replace(origin, target)
        events.append(("rename", Path(target).stat().st_ino))

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(os, "replace", record_replace)
    return events


def create_failing_function(code):
    def raise_error(*_):
        raise OSError(code, os.strerror(code))

    return raise_error


def test_write_syncs_file_before_rename_and_directories_after(storage, events, tmp_path):
    storage.write("a/b/file", b"x", tmp_path)
    file, *directories = (
        (storage.local_directory / path).stat().st_ino for path in ("a/b/file", "a/b", "a", ".")
    )
    assert events[:2] == [("fsync", file), ("rename", file)]
    assert sorted(events[2:]) == [("fsync", inode) for inode in sorted(directories)]


def test_link_syncs_copy_when_hard_links_are_unsupported(storage, events, tmp_path, monkeypatch):
    storage.write("origin", b"x", tmp_path)
    monkeypatch.setattr(os, "link", create_failing_function(errno.EPERM))
    storage.link("origin", "", "copy", "", tmp_path)
    inode = (storage.local_directory / "copy").stat().st_ino
    assert events[-2:] == [("fsync", inode), ("rename", inode)]


def test_failed_sync_publishes_nothing_and_unsupported_sync_is_skipped(
    storage, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "fsync", create_failing_function(errno.EIO))
    with pytest.raises(OSError, match=re.escape(str(tmp_path))):
        storage.write("file", b"x", tmp_path)
    assert storage.read("file") is None

    monkeypatch.setattr(os, "fsync", create_failing_function(errno.EINVAL))
    storage.write("file", b"x", tmp_path)
    assert storage.read("file") == b"x"


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_file_system_without_locks_is_reported_with_path_and_cause(storage, monkeypatch, code):
    monkeypatch.setattr("fcntl.flock", create_failing_function(code))
    message = f"Cannot lock {re.escape(storage.location)}/.*{os.strerror(code)}"
    with pytest.raises(TaxiError, match=message), storage.lock("2024-01"):
        pass
    with pytest.raises(TaxiError, match=message):
        _ = StagingDirectory(storage.local_directory).path
