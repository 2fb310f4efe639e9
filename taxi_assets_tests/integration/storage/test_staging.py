from pathlib import Path

from taxi_assets.storage.locks import is_lock_abandoned
from taxi_assets.storage.staging import StagingDirectory, remove_abandoned_staging


def test_cleanup_removes_only_abandoned_staging_entries(tmp_path):
    parent = tmp_path / ".staging"
    user_names = ["notes", "notes.lock", "f" * 31, "f" * 32 + ".txt", "F" * 32]
    with StagingDirectory(tmp_path) as staging:
        active_name = staging.path.name
        for name in [*user_names, "a" * 32, "b" * 32]:
            (parent / name).mkdir()
            (parent / name / "file").touch()
        for name in ("b" * 32, "c" * 32):
            (parent / f"{name}.lock").touch()

        remove_abandoned_staging(tmp_path)
        remaining_names = {path.name for path in parent.iterdir()}
        assert remaining_names == {*user_names, active_name, f"{active_name}.lock"}
    assert {path.name for path in parent.iterdir()} == set(user_names)


def test_lock_file_is_deleted_only_after_release(tmp_path, monkeypatch):
    unlink, was_released = Path.unlink, []

    def record_unlink(path, **options):
        was_released.append(is_lock_abandoned(path))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", record_unlink)
    with StagingDirectory(tmp_path) as staging:
        staging.path.with_name("a" * 32).mkdir()
    remove_abandoned_staging(tmp_path)
    assert was_released == [True, True]
    assert list((tmp_path / ".staging").iterdir()) == []
