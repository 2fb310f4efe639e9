"""Console output. Progress bars are shown only on a terminal."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from taxi_assets.core.escaping import escape_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

STATE_COLORS = {"ready": "green", "stale": "yellow", "incomplete": "yellow", "failed": "red"}


def print_line(line: str = "", color: str | None = None, err: bool = False) -> None:
    # An explicit stream lets a live progress bar redirect the line above itself.
    click.secho(escape_control_characters(line), sys.stderr if err else sys.stdout, fg=color)


class ProgressBars:
    """One bar for the months, and one for a download. Without a terminal they show nothing."""

    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._tasks: dict[str, TaskID] = {}

    @contextmanager
    def show(self) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return
        from rich import console, progress

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[count]}"),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        ) as self._progress:
            yield

    def update_months(self, completed: int, total: int) -> None:
        self._update_task("months", completed, total, f"{completed} of {total}")

    def update_download(self, name: str, completed: int, total: int | None) -> None:
        self._update_task(
            escape_control_characters(name), completed, total, f"{completed / 1e6:,.0f} MB"
        )

    def _update_task(self, name: str, completed: int, total: int | None, count: str) -> None:
        if self._progress:
            if name not in self._tasks:
                self._tasks[name] = self._progress.add_task(name, total=total, count=count)
            self._progress.update(
                self._tasks[name],
                completed=completed,
                total=total,
                count=count,
                visible=completed != total,
            )


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print Python warnings as plain lines, without their source location."""

    def print_warning(message: Warning | str, *_: object) -> None:
        for line in str(message).splitlines():
            print_line(f"warning: {line}", "yellow", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = print_warning  # type: ignore[assignment]
        yield
