"""File access for roots and sources, on a local file system or on S3."""

import re

from taxi_assets.errors import TaxiError
from taxi_assets.storage.base import FileStat, Storage, compute_digest, compute_file_digest
from taxi_assets.storage.local import LocalStorage

__all__ = ["FileStat", "Storage", "compute_digest", "compute_file_digest", "open_storage"]


def open_storage(location: str) -> Storage:
    """Return the storage at `location`, which is a directory or `s3://bucket/prefix`.

    Raises:
        TaxiError: If `location` is malformed or unsupported, or needs the missing s3 extra.
    """
    if location.startswith("s3://"):
        from taxi_assets.storage.s3 import S3Storage  # requires the s3 extra

        return S3Storage(location)
    if "://" in location:
        match = re.match(r"[\w+]+://", location)  # other text before "://" may be a secret
        scheme = match[0] if match else "The URL's scheme"
        raise TaxiError(f"{scheme} is not supported. Use a directory or s3://bucket/prefix.")
    return LocalStorage(location)
