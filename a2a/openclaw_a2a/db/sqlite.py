"""How SQLite is used. It is not left to the settings, so that a host project's file is as safe as ours."""

import re
import sqlite3
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from django.db import DEFAULT_DB_ALIAS, OperationalError
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from .worker_group import get_group_directory

_LOCKING_STATEMENT = re.compile(r"\s*(BEGIN|INSERT|UPDATE|DELETE)\b", re.IGNORECASE)
_RETRY_INTERVAL_S = 0.001
# After a checkpoint the WAL is truncated to this size. By default it never shrinks.
WAL_SIZE_LIMIT_BYTES = 32 * 1024 * 1024

# Set in the batch writer's thread. The other threads poll for the lock between its transactions.
is_main_writer = ContextVar("is_main_writer", default=False)


def is_busy(error: BaseException | None) -> bool:
    return _get_error_code(error) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def _get_error_code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _poll_for_write_lock(
    execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]
) -> Any:
    """Retry until `busy_timeout`. SQLite's own 100 ms interval starves a writer beside a busy server."""
    driver = context["connection"].connection
    if many or driver.in_transaction or not _LOCKING_STATEMENT.match(sql):
        return execute(sql, params, many, context)
    [timeout_ms] = driver.execute("PRAGMA busy_timeout").fetchone()
    deadline = time.monotonic() + timeout_ms / 1000
    driver.execute("PRAGMA busy_timeout=0")
    try:
        while True:
            try:
                return execute(sql, params, many, context)
            except OperationalError as error:
                # Extended codes, such as SQLITE_BUSY_SNAPSHOT, do not clear with a retry.
                if _get_error_code(error.__cause__) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_INTERVAL_S)
    finally:
        driver.execute(f"PRAGMA busy_timeout={timeout_ms}")


@receiver(connection_created)
def _configure_connection(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "sqlite" and connection.alias == DEFAULT_DB_ALIAS:
        connection.connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        connection.connection.execute(f"PRAGMA journal_size_limit={WAL_SIZE_LIMIT_BYTES}")
        connection.transaction_mode = connection.transaction_mode or "IMMEDIATE"  # type: ignore[attr-defined]
        if is_main_writer.get():
            # Statement journals would go to a temporary file. Crash recovery does not read them.
            connection.connection.execute("PRAGMA temp_store=MEMORY")
        is_only_writer = is_main_writer.get() and not get_group_directory()
        if not is_only_writer and _poll_for_write_lock not in connection.execute_wrappers:
            connection.execute_wrappers.insert(0, _poll_for_write_lock)
