"""Runs queries for the event loop, and classifies database errors."""

import asyncio
import logging
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, lru_cache

from django.db import Error, InterfaceError, OperationalError, connection, reset_queries

from ..protocol.errors import A2AError, ErrorCode, build_unavailable_error
from . import sqlite

logger = logging.getLogger(__name__)

# How long a request waits for a database that does not answer.
QUERY_TIMEOUT_S = 8
_THREAD_COUNT = 4
_RETRY_DELAY_S = 0.5
_LOG_INTERVAL_S = 10
# PostgreSQL: lost connections, deadlocks, shutdowns, lock and session timeouts, standbys, too many clients,
# and a prepared statement that other code has deallocated.
_TRANSIENT_SQLSTATES = ("08", "40", "57", "55P03", "25P03", "25006", "53300", "26000")


async def run_query[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a short ORM function, which must be safe to repeat, in the shared thread pool."""

    def call_function() -> T:
        try:
            return _retry_on_stale_connection(lambda: function(*args, **kwargs))
        except Error as error:
            raise report_error(error) from error

    try:
        async with asyncio.timeout(QUERY_TIMEOUT_S):
            return await asyncio.get_running_loop().run_in_executor(_get_thread_pool(), call_function)
    except TimeoutError:
        raise build_unavailable_error("The database did not answer") from None


async def retry_until_available[T](attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat `attempt` until the database answers. For work that has no caller who could retry."""
    while True:
        try:
            return await attempt()
        except A2AError as error:
            if error.error_code is not ErrorCode.UNAVAILABLE:
                raise
        await asyncio.sleep(_RETRY_DELAY_S)


def is_transient_error(error: Exception) -> bool:
    """Whether the database was unreachable or busy, as opposed to having refused the statement."""
    cause = error.__cause__
    if isinstance(cause, sqlite3.Error):
        return sqlite.is_busy(cause)
    if sqlstate := getattr(cause, "sqlstate", None):
        return bool(sqlstate.startswith(_TRANSIENT_SQLSTATES))
    return isinstance(error, OperationalError | InterfaceError)


def is_lock_conflict(error: Exception) -> bool:
    """Whether PostgreSQL ended the transaction for a lock timeout or a deadlock."""
    return getattr(error.__cause__, "sqlstate", None) in ("55P03", "40P01")


def report_error(error: Exception) -> A2AError:
    """Log a database error, and return the error that a peer may see."""
    # Only the first line, because PostgreSQL goes on to quote the row.
    _log_once(str(error).partition("\n")[0], int(time.monotonic() // _LOG_INTERVAL_S))
    if is_transient_error(error):
        return build_unavailable_error("The database is unavailable")
    return build_unavailable_error("The database refused the request (its disk may be full)")


def has_network_connection() -> bool:
    """Whether this thread holds a connection that may have been closed by the server since its last use."""
    return connection.vendor != "sqlite" and connection.connection is not None


def drop_connection() -> None:
    with suppress(Error):
        connection.close()


def close_pool_connections() -> None:
    """Close the connection of every pool thread. The barrier makes each thread take exactly one call."""
    barrier = threading.Barrier(_THREAD_COUNT)

    def close_connection() -> None:
        drop_connection()
        barrier.wait()

    wait([_get_thread_pool().submit(close_connection) for _ in range(_THREAD_COUNT)])


def _retry_on_stale_connection[T](function: Callable[[], T]) -> T:
    may_be_stale = has_network_connection()
    try:
        return function()
    except Error as error:
        drop_connection()
        if may_be_stale and is_transient_error(error):
            return _retry_on_stale_connection(function)
        raise
    finally:
        if connection.queries_logged:
            reset_queries()


@lru_cache(maxsize=1)
def _log_once(message: str, interval_index: int) -> None:
    logger.error("Database error: %s", message)


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREAD_COUNT, thread_name_prefix="a2a-reader")
