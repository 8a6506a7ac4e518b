"""Sends a PostgreSQL transaction's statements in few round trips, as prepared statements.

Planning a statement costs several times as much as running it on a batch of tasks.
"""

import hashlib
import time
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

lazy from psycopg import ClientCursor, Connection

from .statements import count_parameters

_NAME_PREFIX = "openclaw_a2a_"
_NAMES_QUERY = f"SELECT name FROM pg_prepared_statements WHERE starts_with(name, '{_NAME_PREFIX}')"
# A plan that suited an almost empty table may scan all of it, so plans are not kept for long.
_MAX_PLAN_AGE_S = 5


@dataclass(slots=True)
class _Session:
    prepared_names: set[str] = field(default_factory=set)
    expires_at: float = field(default_factory=lambda: time.monotonic() + _MAX_PLAN_AGE_S)


_sessions: WeakKeyDictionary[Connection[Any], _Session] = WeakKeyDictionary()


class Pipeline:
    def __init__(self, connection: Connection[Any]) -> None:
        self._connection = connection
        # It puts values into statements, whatever the host's `server_side_binding`.
        self._cursor = ClientCursor(connection)
        # Each statement's text, with the list that receives its rows if they are needed.
        self._statements: list[tuple[str, list[Any] | None]] = []
        self._params: list[Any] = []

    def add_statement(self, text: str, params: list[Any], rows: list[Any] | None) -> None:
        self._statements.append((text, rows))
        self._params += params

    def flush_statements(self) -> None:
        if not self._statements:
            return
        statements, params, self._statements, self._params = self._statements, self._params, [], []
        commands: list[tuple[str, list[Any] | None]] = []
        # Stored again only on success, because after an error it is unknown which statements were prepared.
        session = _sessions.pop(self._connection, None)
        if not session or time.monotonic() >= session.expires_at:
            session = _Session()
            commands += [(f"DEALLOCATE {name}", None) for (name,) in self._cursor.execute(_NAMES_QUERY)]
        for text, rows in statements:
            name, prepare_command, execute_command = _build_commands(text)
            if name not in session.prepared_names:
                session.prepared_names.add(name)
                commands.append((prepare_command, None))
            commands.append((execute_command, rows))
        self._cursor.execute(";".join(command for command, _ in commands), params)
        _sessions[self._connection] = session
        for _, rows in commands:
            if rows is not None:
                rows += self._cursor.fetchall()
            self._cursor.nextset()


@cache
def _build_commands(text: str) -> tuple[str, str, str]:
    """Return the statement's name, and the commands that prepare it and execute it."""
    name = _NAME_PREFIX + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
    numbers = range(1, count_parameters(text) + 1)
    numbered_text = (text % tuple(f"${number}" for number in numbers)).replace("%", "%%")
    arguments = f"({', '.join('%s' for _ in numbers)})" if numbers else ""
    return name, f"PREPARE {name} AS {numbered_text}", f"EXECUTE {name}{arguments}"
