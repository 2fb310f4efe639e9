"""A total deadline for all calls to a source."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread

from taxi_assets.errors import UnreachableError
from taxi_assets.sources.base import ProgressCallback, Source, SourceFileInfo


class DeadlineSource(Source):
    """Delegates to `source`, and raises `UnreachableError` once `timeout_seconds` have elapsed.

    Each call runs on a daemon thread, because no socket timeout bounds a DNS lookup, a chain of
    redirects or a stalled network mount.
    """

    def __init__(self, source: Source, timeout_seconds: float) -> None:
        self._source, self._timeout_seconds = source, timeout_seconds
        self._deadline = time.monotonic() + timeout_seconds

    def __str__(self) -> str:
        return str(self._source)

    def find_file(self, name: str) -> SourceFileInfo | None:
        return self._call_until_deadline(lambda: self._source.find_file(name))

    def find_lookup_file(self, name: str) -> SourceFileInfo | None:
        return self._call_until_deadline(lambda: self._source.find_lookup_file(name))

    def find_trip_file(self, service: str, month: str) -> SourceFileInfo | None:
        return self._call_until_deadline(lambda: self._source.find_trip_file(service, month))

    def get_absence_message(self, service: str, month: str) -> str:
        return self._call_until_deadline(lambda: self._source.get_absence_message(service, month))

    def fetch_file(
        self, file_info: SourceFileInfo, target: Path, progress: ProgressCallback, max_bytes: int
    ) -> SourceFileInfo:
        def report_progress(name: str, completed_bytes: int, total_bytes: int | None) -> None:
            self._enforce_deadline()  # stops a download that the caller has abandoned
            progress(name, completed_bytes, total_bytes)

        return self._call_until_deadline(
            lambda: self._source.fetch_file(file_info, target, report_progress, max_bytes)
        )

    def _call_until_deadline[T](self, operation: Callable[[], T]) -> T:
        future: Future[T] = Future()

        def run_operation() -> None:
            try:
                future.set_result(operation())
            except Exception as error:
                future.set_exception(error)

        self._enforce_deadline()
        Thread(target=run_operation, daemon=True).start()
        while not wait([future], self._deadline - time.monotonic()).done:
            self._enforce_deadline()
        return future.result()

    def _enforce_deadline(self) -> None:
        if time.monotonic() >= self._deadline:
            raise UnreachableError(
                f"{self} cannot be read: timed out after {self._timeout_seconds:g} seconds. "
                "Check the network and the server."
            )
