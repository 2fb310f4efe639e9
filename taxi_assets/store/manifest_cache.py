"""Reads all manifests of a root on S3 in a constant number of requests.

One object holds a copy of every manifest with its ETag. A copy is used only while a listing shows
that ETag, so an absent, damaged or outdated cache costs requests and never gives a wrong result.
"""

from contextlib import suppress

import msgspec

from taxi_assets.storage import FileStat, Storage, compute_digest

CACHE_PATH = "records/cache.msgpack"

type _Entries = dict[str, tuple[str, str, bytes]]  # the ETag, digest and content, by path


class ManifestCache:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._entries: _Entries | None = None

    def read_many(self, listing: dict[str, FileStat]) -> list[bytes | None]:
        """Return the content of each listed file, in order."""
        known = self._entries if self._entries is not None else self._load()
        contents: dict[str, bytes | None] = {
            path: known[path][2]
            for path, stat in listing.items()
            if path in known and known[path][0] == stat.change_token
        }
        missing = [path for path in listing if path not in contents]
        contents.update(zip(missing, self._storage.read_many(missing), strict=True))
        self._entries = {
            path: (listing[path].change_token, compute_digest(content), content)
            for path, content in contents.items()
            if content and len(content) == listing[path].size  # else it changed since the listing
        }
        return [contents[path] for path in listing]

    def encode(self) -> bytes:
        """Return the content for CACHE_PATH, as of the latest read."""
        return msgspec.msgpack.encode(self._entries or {})

    def _load(self) -> _Entries:
        with suppress(msgspec.DecodeError, UnicodeError):
            entries = msgspec.msgpack.decode(self._storage.read(CACHE_PATH) or b"", type=_Entries)
            return {path: e for path, e in entries.items() if compute_digest(e[2]) == e[1]}
        return {}
