"""Access to the parts of a raw file: the members of a ZIP archive, or else the file itself."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from taxi_assets.core.services import normalize_column_name
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers import limits

HIDDEN_PREFIXES = (".", "_")  # such as .DS_Store, __MACOSX and _SUCCESS
ENCRYPTED_FLAG = 0x1


class Part(NamedTuple):
    name: str  # of the archive member; empty if the file is not an archive
    size: int
    stream: IO[bytes]
    is_compressed: bool = False  # by the archive, so that seeking is slow


def iter_parts(path: Path) -> Iterator[Part]:
    """Yield the file, or its visible members by name. A stream is open until the next one."""
    if path.suffix != ".zip":
        # Arrow reads its own file type without the GIL.
        with pa.OSFile(str(path)) if path.suffix == ".parquet" else path.open("rb") as file:
            yield Part("", path.stat().st_size, file)
        return
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if _is_data_file(member)]
        limits.enforce_limit(len(members), limits.MAX_PARTS, "members")
        total_size = sum(member.file_size for member in members)
        limits.enforce_limit(total_size, limits.MAX_UNCOMPRESSED_BYTES, "uncompressed bytes")
        for member in sorted(members, key=lambda member: member.filename):
            with name_part_in_errors(member.filename):
                if member.header_offset < 0:  # zipfile would raise a system error
                    raise zipfile.BadZipFile("negative offset of a member")
                if member.flag_bits & ENCRYPTED_FLAG:
                    raise InvalidFileError("is encrypted. Extract it, and use the extracted file")
            with archive.open(member) as stream:
                is_compressed = member.compress_type != zipfile.ZIP_STORED
                yield Part(member.filename, member.file_size, stream, is_compressed)


@contextmanager
def name_part_in_errors(name: str) -> Iterator[None]:
    """Make the part `name` the subject of an InvalidFileError's predicate."""
    try:
        yield
    except InvalidFileError as error:
        if not name:
            raise
        raise InvalidFileError(f"has a part {name!r} that {error}") from None


def match_columns(names: Sequence[str], expected_names: Sequence[str]) -> list[int]:
    """Return the index in a part's `names` of each of the first part's `expected_names`."""
    actual, expected = (list(map(normalize_column_name, row)) for row in (names, expected_names))
    if actual == expected:
        return list(range(len(actual)))
    if sorted(actual) != sorted(set(expected)):
        difference = ", ".join(sorted(set(actual) ^ set(expected))) or "a repeated name"
        raise InvalidFileError(
            f"differs from the first part in its columns ({difference}). Export the month again"
        )
    return [actual.index(name) for name in expected]


def _is_data_file(member: zipfile.ZipInfo) -> bool:
    components = Path(member.filename).parts
    return not member.is_dir() and not any(name.startswith(HIDDEN_PREFIXES) for name in components)
