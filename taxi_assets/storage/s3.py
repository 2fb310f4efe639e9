"""Storage on S3 or a compatible object store."""

import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from platformdirs import user_state_path

from taxi_assets.errors import TaxiError, UnreachableError
from taxi_assets.storage.base import FileStat, compute_digest, compute_file_digest
from taxi_assets.storage.local import LocalStorage

try:
    from aiohttp import ClientError as TransferError
    from botocore.exceptions import (
        BotoCoreError,
        ClientError,
        NoCredentialsError,
        PartialCredentialsError,
    )
    from s3fs import S3FileSystem
except ImportError:
    raise TaxiError('s3:// needs the s3 extra. Run `pip install ".[s3]"`.') from None


DIGEST_METADATA_KEY = "taxi-assets-digest"
POOL_SIZE = 16  # threads and connections
PART_BYTES, MAX_CONCURRENT_PARTS = 16 << 20, 4
CREDENTIAL_VARIABLES = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class S3Storage:
    """`Storage` under an S3 prefix. Links are server-side copies; the change token is the ETag."""

    def __init__(self, location: str) -> None:
        if not (match := re.fullmatch(r"s3://([\w.-]+)((?:/[^?]*)?)", location, re.ASCII)):
            raise TaxiError(  # omits the location, which may contain a secret
                f"Expected s3://bucket/prefix, without credentials. Set {CREDENTIAL_VARIABLES}."
            )
        self._bucket = match[1]
        self._prefix = "".join(f"{part}/" for part in match[2].split("/") if part)
        self.location = f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    @cached_property
    def _client(self) -> Any:
        """A client that signs its requests, or an anonymous one if there are no credentials."""
        client = _create_client(is_anonymous=False)
        try:
            client.url(self._get_url("key"))  # signs a URL without sending a request
        except NoCredentialsError:
            return _create_client(is_anonymous=True)
        return client

    @cached_property
    def local_directory(self) -> Path:
        with self._translate_errors(""):
            endpoint = self._client.s3.meta.endpoint_url  # bucket names are per endpoint
        suffix = compute_digest(f"{endpoint} {self.location}".encode())[:12]
        return user_state_path("taxi-assets") / f"{self._bucket}-{suffix}"

    def exists(self) -> bool:
        """Return whether any object has this prefix, since S3 has no empty directories."""
        return bool(self._list_page("", MaxKeys=1).get("Contents"))

    def list_files(self, directory: str) -> dict[str, FileStat]:
        return self._parse_files(self._list_pages(f"{directory}/"))

    def list_entries(self, prefix: str) -> dict[str, FileStat | None]:
        pages = self._list_pages(prefix, Delimiter="/")
        keys = (entry["Prefix"] for page in pages for entry in page.get("CommonPrefixes", []))
        directories = (key.removeprefix(self._prefix).removesuffix("/") for key in keys)
        return self._parse_files(pages) | dict.fromkeys(directories)

    def stat_file(self, path: str) -> FileStat | None:
        head = self._head_object(path)
        return FileStat(head["ContentLength"], _get_etag(head)) if head else None

    def read(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError), self._translate_errors(path):
            return bytes(self._client.cat_file(self._get_url(path)))
        return None

    def read_many(self, paths: list[str]) -> list[bytes | None]:
        return _map_concurrently(self.read, paths)

    def compute_digest(self, path: str) -> str | None:
        """Download and hash the object, because an edit can preserve the digest in its metadata."""
        with suppress(FileNotFoundError), TemporaryDirectory() as directory:
            return compute_file_digest(self.get_local_path(path, Path(directory)))
        return None

    def copy_to(self, path: str, target: Path) -> None:
        with self._translate_errors(path):
            self._client.get_file(self._get_url(path), str(target))

    def get_local_path(self, path: str, staging: Path) -> Path:
        self.copy_to(path, target := staging / f"stored-{path.replace('/', '-')}")
        return target

    def write(self, path: str, content: bytes, staging: Path, private: bool = False) -> None:
        if private:
            raise TaxiError(
                f"{self._get_url(path)} would expose a URL's password or token to every reader of "
                "the bucket. Use a URL without one, or copy the files to S3 and read them there."
            )
        self._call_api("put_object", path, Body=content)

    def flush(self, staged_file: Path, evict: bool = False) -> None:
        """Do nothing, because the file is uploaded and then deleted."""

    def put(self, staged_file: Path, path: str, digest: str) -> str:
        with self._translate_errors(path):
            self._client.put_file(
                str(staged_file),
                self._get_url(path),
                chunksize=PART_BYTES,
                max_concurrency=MAX_CONCURRENT_PARTS,
                Metadata={DIGEST_METADATA_KEY: digest},
            )
        return self._get_verified_etag(path, digest)

    def link(self, origin: str, change_token: str, path: str, digest: str, staging: Path) -> str:
        # Compare ETags to skip the copy: a corrupted object can keep the digest in its metadata.
        if (existing := self.stat_file(path)) and existing.change_token == change_token:
            return change_token
        source = {"Bucket": self._bucket, "Key": self._prefix + origin}
        try:
            response = self._call_api("copy_object", path, CopySource=source)
        except UnreachableError:
            # SeaweedFS reports a missing origin as an invalid argument. HEAD distinguishes it.
            self._call_api("head_object", origin)
            raise
        if _get_etag(response["CopyObjectResult"]) == change_token:
            return change_token
        # A copy of a multipart or KMS-encrypted object has a new ETag.
        return self._get_verified_etag(path, digest)

    def sync_directories(self, paths: Iterable[str]) -> None:
        """Do nothing, because S3 acknowledges only durable writes."""

    def delete(self, paths: list[str]) -> None:
        _map_concurrently(lambda path: self._call_api("delete_object", path), paths)

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Return a lock that excludes only processes on this machine."""
        return LocalStorage(str(self.local_directory)).lock(name)

    def _get_verified_etag(self, path: str, digest: str) -> str:
        """Return the ETag of `path` if its metadata has `digest`, and "" otherwise.

        Both values come from one HEAD response, so they describe the same upload.
        """
        head = self._head_object(path)
        metadata = {key.lower(): value for key, value in head.get("Metadata", {}).items()}
        return _get_etag(head) if metadata.get(DIGEST_METADATA_KEY) == digest else ""

    def _head_object(self, path: str) -> Any:
        with suppress(FileNotFoundError):
            return self._call_api("head_object", path)
        return {}

    def _parse_files(self, pages: list[Any]) -> dict[str, FileStat]:
        return {
            entry["Key"].removeprefix(self._prefix): FileStat(entry["Size"], _get_etag(entry))
            for page in pages
            for entry in page.get("Contents", [])
            if not entry["Key"].endswith("/")  # a directory marker, as the AWS console creates
        }

    def _list_pages(self, prefix: str, **options: Any) -> list[Any]:
        pages = [self._list_page(prefix, **options)]
        while token := pages[-1].get("NextContinuationToken"):
            pages.append(self._list_page(prefix, ContinuationToken=token, **options))
        return pages

    def _list_page(self, directory: str, **options: Any) -> Any:
        with self._translate_errors(directory):
            page = self._client.call_s3(
                "list_objects_v2", Bucket=self._bucket, Prefix=self._prefix + directory, **options
            )
        if "IsTruncated" not in page:  # botocore parses any HTML page as an empty listing
            raise UnreachableError(f"{self.location} returned no listing. Check AWS_ENDPOINT_URL.")
        return page

    def _call_api(self, method: str, path: str, **options: Any) -> Any:
        with self._translate_errors(path):
            key = self._prefix + path
            return self._client.call_s3(method, Bucket=self._bucket, Key=key, **options)

    def _get_url(self, path: str) -> str:
        return f"{self.location}/{path}"

    @contextmanager
    def _translate_errors(self, path: str) -> Iterator[None]:
        """Raise FileNotFoundError for a missing key, and UnreachableError for other S3 errors."""
        try:
            yield
        except (OSError, ValueError, BotoCoreError, ClientError, TransferError) as error:
            cause: Any = error.__cause__ if isinstance(error.__cause__, ClientError) else error
            code = cause.response["Error"].get("Code") if isinstance(cause, ClientError) else ""
            # A HEAD response has no body, so its error code is the HTTP status.
            if code == "NoSuchKey" or (code == "404" and cause.operation_name == "HeadObject"):
                raise FileNotFoundError(errno.ENOENT, "No such file", self._get_url(path)) from None
            if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
                raise  # a local file system error
            raise UnreachableError(self._format_error(error, code)) from None

    def _format_error(self, error: Exception, code: str) -> str:
        """Describe `error` by its code or type only, because its message may quote credentials."""
        if code == "NoSuchBucket":
            return f"The bucket {self._bucket} does not exist. Check its spelling, or create it."
        is_denied = isinstance(error, PermissionError) and bool(code)
        if isinstance(error, PartialCredentialsError) or (is_denied and self._client.anon):
            return f"Found no credentials for {self.location}. Set {CREDENTIAL_VARIABLES}."
        if is_denied:
            return (
                f"Access to {self.location} was denied ({code}). Check {CREDENTIAL_VARIABLES}, "
                "and that the bucket policy allows the request and s3:ListBucket."
            )
        return (
            f"{self.location} cannot be reached ({code or type(error).__name__}). Check "
            "AWS_ENDPOINT_URL, AWS_PROFILE and the network, and run the command again."
        )


def _create_client(is_anonymous: bool) -> Any:
    config = {"max_pool_connections": POOL_SIZE, "retries": {"mode": "standard"}}
    # Many S3-compatible stores reject the checksums that botocore sends by default.
    for option in ("request_checksum_calculation", "response_checksum_validation"):
        config[option] = os.environ.get(f"AWS_{option.upper()}", "when_required")
    client = S3FileSystem(
        anon=is_anonymous,
        use_listings_cache=False,
        max_concurrency=1,  # concurrent range requests could mix two versions
        config_kwargs=config,
    )
    client.retries = 2  # multiplies botocore's attempts (AWS_MAX_ATTEMPTS)
    return client


def _get_etag(response: Any) -> str:
    return str(response["ETag"]).strip('"')


def _map_concurrently[T](function: Callable[[str], T], paths: list[str]) -> list[T]:
    with ThreadPoolExecutor(POOL_SIZE) as pool:
        return list(pool.map(function, paths))
