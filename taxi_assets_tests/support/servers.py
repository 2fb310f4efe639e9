"""Servers on loopback, started by deploy/stack.py."""

import hashlib
import os
import random
import shutil
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from deploy.stack import BUCKET, Stack
from taxi_assets.core.columns import STAGES
from taxi_assets.storage import open_storage


def require_programs(programs, modules):
    """Skip the test unless `programs` are on PATH and `modules` are importable."""
    for module in modules:
        pytest.importorskip(module, reason=f"needs {module}: install the extra that provides it")
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)} on PATH (see docs/development.md)")


@contextmanager
def create_stack():
    """Yield an unstarted stack, with its variables set and all other `AWS_*` variables unset."""
    import s3fs

    # Under root, Postgres runs as `nobody`, which cannot enter pytest's temporary directories.
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as monkeypatch:
        Path(directory).chmod(0o755)
        stack = _create_stack_on_free_ports(Path(directory))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        variables = stack.get_shared_variables() | {
            "XDG_STATE_HOME": f"{directory}/state",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name in variables.keys() - {"TAXI_ASSETS_ROOT"}:
            monkeypatch.setenv(name, variables[name])
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield stack
        finally:
            stack.stop(grace_seconds=0)
            s3fs.S3FileSystem.clear_instance_cache()


def _create_stack_on_free_ports(directory):
    while True:
        # SystemRandom, because pytest-randomly gives every xdist worker the same seed.
        stack = Stack(directory, random.SystemRandom().randrange(20_000, 32_000))
        if not stack.list_busy_ports():
            return stack


def create_prefix():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


def create_s3_client():
    """Return an S3 client that is independent of the package's storage layer."""
    import s3fs

    return s3fs.S3FileSystem(use_listings_cache=False)


def upload_directory(directory, prefix):
    for path in directory.rglob("*"):
        if path.is_file():
            create_s3_client().pipe(f"{prefix}/{path.relative_to(directory)}", path.read_bytes())
    return prefix


def read_objects(prefix):
    """Return the content of each object under `prefix`, by relative path."""
    client, prefix_length = create_s3_client(), len(open_storage(prefix).location) - len("s3:/")
    return {key[prefix_length:]: client.cat_file(key) for key in client.find(prefix)}


def get_table_digests(root):
    """Like `roots.get_table_digests`, for a root on S3."""
    return {
        path: hashlib.sha1(content).hexdigest()
        for path, content in read_objects(root).items()
        if path.partition("/")[0] in (*STAGES, "usable_rows")
    }


@pytest.fixture(scope="module")
def s3_server():
    """A stack with only its S3 store running."""
    require_programs(["weed"], ["s3fs"])
    with create_stack() as stack:
        stack.start_store()
        yield stack
