"""Runs an iterator ahead of its consumer."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

PREFETCH_DEPTH = 2  # items


def prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, which are produced ahead of the consumer on another thread."""
    with ThreadPoolExecutor(1) as executor:
        futures = [executor.submit(next, items, None) for _ in range(PREFETCH_DEPTH)]
        while (item := futures.pop(0).result()) is not None:
            futures.append(executor.submit(next, items, None))
            yield item
