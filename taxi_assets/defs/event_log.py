"""Dagster's one-file SQLite event log, with its connections kept open.

Dagster's own class builds an engine and syncs the file for every event, which costs more than
the month's trips do. The file is the same, so either class opens it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import sqlalchemy

from taxi_assets.defs.internals import ConsolidatedSqliteEventLogStorage


class EventLog(ConsolidatedSqliteEventLogStorage):
    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._tables: list[str] = []
        super().__init__(base_dir, inst_data)
        # Dagster skips initialization if the file exists, even after an interrupted creation.
        if not self.has_table("alembic_version"):
            self._init_db()  # type: ignore[no-untyped-call]

    @cached_property
    def _engine(self) -> sqlalchemy.Engine:
        url = sqlalchemy.URL.create("sqlite", database=self.get_db_path())  # type: ignore[no-untyped-call]
        engine = sqlalchemy.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)
        # With a write-ahead log a power cut may lose the last events, but corrupts nothing.
        sqlalchemy.event.listen(
            engine, "connect", lambda db, _: db.execute("PRAGMA synchronous=NORMAL")
        )
        return engine

    @contextmanager
    def index_connection(self) -> Iterator[sqlalchemy.Connection]:
        with self._engine.begin() as connection:
            yield connection

    @contextmanager
    def run_connection(self, run_id: str | None) -> Iterator[sqlalchemy.Connection]:
        with self.index_connection() as connection:
            yield connection

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._tables:
            self._tables = sqlalchemy.inspect(self._engine).get_table_names()
        return table_name in self._tables

    def dispose(self) -> None:
        self._engine.dispose()
        super().dispose()  # type: ignore[no-untyped-call]
