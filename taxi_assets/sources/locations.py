"""Validation of source locations. No error quotes a location, which may contain a secret."""

import math
import re
from pathlib import Path
from urllib.parse import urlsplit

from taxi_assets.errors import TaxiError
from taxi_assets.sources.base import Source
from taxi_assets.sources.deadline import DeadlineSource
from taxi_assets.sources.directory import DirectorySource

HTTP_PREFIXES = ("http://", "https://")


def open_source(location: str, timeout_seconds: float | None = None) -> Source:
    """Return the source at `location`: a directory, an s3:// prefix or an HTTP(S) base URL.

    Once `timeout_seconds` have elapsed since this call, the source raises `UnreachableError`.

    Raises:
        TaxiError: If `location` is malformed or has an unsupported scheme.
    """
    validate_location(location)
    if location.lower().startswith(HTTP_PREFIXES):
        from taxi_assets.sources.http import HttpSource  # requests is slow to import

        source: Source = HttpSource(location, timeout_seconds or math.inf)
    else:
        source = DirectorySource(location)
    return source if timeout_seconds is None else DeadlineSource(source, timeout_seconds)


def validate_location(location: str) -> None:
    """Raise TaxiError for a malformed URL, or for an s3:// URL with credentials."""
    if location.lower().startswith(HTTP_PREFIXES) and not _is_valid_url(location):
        raise TaxiError(
            "A URL in the settings is malformed. Use http(s)://host/directory, with any / ? # "
            "or @ in a password percent-encoded."
        )
    if re.match(r"s3://([^/]*:.*@|.*\?)", location):
        raise TaxiError("An s3:// URL must not contain a password or token. Use AWS's settings.")
    # Without "://", a URL is parsed as a path. Later errors would quote it, with its secret.
    secret_prefix = "://" not in location and re.match(r".*[@?][^/\\]*", location, re.DOTALL)
    if secret_prefix and not Path(secret_prefix[0]).expanduser().exists():
        raise TaxiError(
            "The source or zones location is neither an existing path nor a URL, and is not shown "
            "because it may contain a secret. A URL starts with https://, http:// or s3://."
        )


def _is_valid_url(location: str) -> bool:
    try:
        url = urlsplit(location)
        # An "@" after the host means that part of a password was parsed as the host.
        has_split_password = "@" in (url.path or url.query) + url.fragment
        return bool(url.hostname) and url.port != 0 and not has_split_password
    except ValueError:  # its message quotes the URL
        return False
