"""Keeps deleted text out of SQLite's free space."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import OperationalError, connection

# VACUUM blocks all writers, for about a second at this size.
MAX_VACUUM_BYTES = 128 * 1024 * 1024


@contextmanager
def overwrite_deleted_rows() -> Iterator[None]:
    """On SQLite, fill the space that this connection frees with zeros."""
    if connection.vendor != "sqlite":
        yield
        return
    [previous_mode] = _run_pragma("secure_delete")
    _run_pragma("secure_delete=ON")
    try:
        yield
    finally:
        _run_pragma(f"secure_delete={('OFF', 'ON', 'FAST')[previous_mode]}")


def purge_free_space() -> bool:
    """Remove earlier versions of rows from SQLite's file and WAL. Return whether none can remain."""
    if connection.vendor != "sqlite" or connection.in_atomic_block:
        return False
    is_small = _run_pragma("page_count")[0] * _run_pragma("page_size")[0] <= MAX_VACUUM_BYTES
    # The rows are already deleted, so a full disk or a busy database only makes the result False.
    with suppress(OperationalError), connection.cursor() as cursor:
        if is_small:
            cursor.execute("VACUUM")
        is_blocked, *_ = _run_pragma("wal_checkpoint(TRUNCATE)")
        return is_small and not is_blocked
    return False


def _run_pragma(pragma: str) -> tuple[int, ...]:
    with connection.cursor() as cursor:
        return tuple(cursor.execute(f"PRAGMA {pragma}").fetchone())
