"""Atomic writes of the files that a user names, outside a root."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from taxi_assets.errors import TaxiError


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".") as directory:
            staged_file = Path(directory, path.name)
            yield staged_file
            staged_file.replace(path)
    except OSError as error:
        raise TaxiError(f"Cannot write {path}: {error.strerror or error}.") from None
