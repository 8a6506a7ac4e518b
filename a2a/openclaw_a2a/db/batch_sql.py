"""Set-wise SQL for the paths that every task takes.

The ORM spends more on building one statement than the whole of a send may cost. These statements have few
distinct texts, whatever the batch's size, so the database compiles each once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model

from . import statements
from .pipeline import Pipeline

Row = Sequence[Any]

# SQLite takes rows in chunks whose sizes are powers of two, so that all the texts fit its statement cache.
_MAX_CHUNK_ROWS = 64


class BatchSql:
    """This thread's connection. `statements` describes the placeholders."""

    def __init__(self) -> None:
        self.connection = connections[DEFAULT_DB_ALIAS]
        self.vendor = self.connection.vendor
        # SQLite has one writer at a time.
        self.has_concurrent_writers = self.vendor == "postgresql"
        self._pipeline: Pipeline | None = None
        # The driver's own cursor: Django's two wrappers cost more than SQLite takes for most statements.
        self.connection.close_if_health_check_failed()
        self.connection.ensure_connection()
        with self.connection.wrap_database_errors:
            self._cursor = self.connection.connection.cursor()

    def fetch_rows(self, statement: str, *params: Any) -> list[Any]:
        rows = self.fetch_rows_deferred(statement, *params)
        self._flush_pipeline()
        return rows

    def fetch_rows_deferred(self, statement: str, *params: Any) -> list[Any]:
        """The returned list is filled by the next query at the latest, which saves a round trip."""
        rows: list[Any] = []
        self._run_statement(statement, [*map(self._adapt_param, params)], rows)
        return rows

    def execute_statement(self, statement: str, *params: Any) -> None:
        self._run_statement(statement, [*map(self._adapt_param, params)], None)

    def insert_rows(
        self, model: type[Model], columns: str, rows: Sequence[Row], on_conflict: str = ""
    ) -> None:
        if rows:
            self._run_for_rows(partial(statements.build_insert, model, columns, on_conflict), rows)

    def add_to_counters(self, model: type[Model], keys: str, counters: str, rows: Sequence[Row]) -> None:
        """Add to the counters of the rows with these keys, and create those that are missing.

        Each PostgreSQL session has its own `shard` of a counter, so that it never waits for another's commit.
        """
        shard = self.connection.connection.info.backend_pid if self.has_concurrent_writers else 0
        upsert = statements.build_counter_upsert(model, f"shard {keys}", counters)
        self.insert_rows(model, f"shard {keys} {counters}", [(shard, *row) for row in rows], upsert)

    def update_rows_if(self, model: type[Model], guard: str, columns: str, rows: Sequence[Row]) -> list[Any]:
        """Each row is (id, expected value of `guard`, *new values). Return the ids that were updated."""
        if not rows:
            return []
        build_update = partial(statements.build_guarded_update, model, guard, columns)
        if self.has_concurrent_writers:
            return [row[0] for row in self.fetch_rows(f"{build_update(None)} RETURNING id", to_json(rows))]
        # Asking for the few that miss, not for the many that match: each row that SQLite returns makes
        # this thread wait for the GIL again. The write lock keeps the answer true.
        mismatches: list[Any] = []
        build_query = partial(statements.build_mismatch_query, model, guard)
        self._run_for_rows(build_query, [row[:2] for row in rows], mismatches)
        self._run_for_rows(build_update, rows)
        missed_ids = {row[0] for row in mismatches}
        return [row[0] for row in rows if row[0] not in missed_ids]

    @contextmanager
    def pipeline_statements(self) -> Iterator[None]:
        """On PostgreSQL, statements wait until an answer is needed, and then make one round trip together."""

        def flush_before_query(execute: Callable[..., Any], *query: Any) -> Any:
            self._flush_pipeline()
            return execute(*query)

        with self.connection.wrap_database_errors:
            self._pipeline = Pipeline(self.connection.connection)
        try:
            with self.connection.execute_wrapper(flush_before_query):
                yield
                self._flush_pipeline()
        finally:
            self._pipeline = None

    def to_db_time(self, timestamp: datetime | None) -> datetime | str | None:
        """As Django would store it."""
        if timestamp is None or self.has_concurrent_writers:
            return timestamp
        return timestamp.astimezone(self.connection.timezone).isoformat(" ")[: -len("+00:00")]

    def from_db_time(self, value: Any) -> datetime:
        """SQLite returns times without their zone."""
        aware: datetime = value if value.tzinfo else value.replace(tzinfo=self.connection.timezone)
        return aware.astimezone(UTC)

    def _run_for_rows(
        self, build_statement: Callable[[Any], str], rows: Sequence[Row], results: list[Any] | None = None
    ) -> None:
        """`build_statement` takes the number of rows, or None for one JSON parameter."""
        if self.has_concurrent_writers:
            self._run_statement(build_statement(None), [to_json(rows)], results)
            return
        start = 0
        while remaining_count := len(rows) - start:
            row_count = min(_MAX_CHUNK_ROWS, 1 << (remaining_count.bit_length() - 1))
            values = [*chain.from_iterable(rows[start : start + row_count])]
            self._run_statement(build_statement(row_count), values, results)
            start += row_count

    def _run_statement(self, statement: str, values: list[Any], rows: list[Any] | None) -> None:
        text = statements.expand_statement(statement, self.vendor)
        if self._pipeline:
            self._pipeline.add_statement(text, values, rows)
            return
        with self.connection.wrap_database_errors:
            self._cursor.execute(text, values)
            if rows is not None:
                rows += self._cursor.fetchall()

    def _flush_pipeline(self) -> None:
        if self._pipeline:
            with self.connection.wrap_database_errors:
                self._pipeline.flush_statements()

    def _adapt_param(self, param: Any) -> Any:
        if isinstance(param, datetime):
            return self.to_db_time(param)
        return to_json(param) if isinstance(param, list) else param


def to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
