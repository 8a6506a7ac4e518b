"""Fine-grained locks for PostgreSQL. SQLite needs none: a write transaction excludes all others."""

import hashlib
from collections.abc import Iterable, Mapping

from .batch_sql import BatchSql

_LOCK_STATEMENT = (
    "SELECT count(pg_advisory_xact_lock(value::bigint)) FROM jsonb_array_elements_text(%s::jsonb)"
)
# A reservation is a shared lock on the pair (resource, amount), so it blocks nobody.
_RESERVE_STATEMENT = """
    SELECT count(pg_advisory_xact_lock_shared((value ->> 0)::int, (value ->> 1)::int))
    FROM jsonb_array_elements(%s::jsonb)
"""
_OTHER_RESERVATIONS_QUERY = """
    SELECT classid::bigint, objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 2 AND pid <> pg_backend_pid()
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class Reservations:
    """What other open transactions had reserved. Read it after the next query."""

    def __init__(self, rows: list[tuple[int, int]]) -> None:
        self._rows = rows

    def get_reserved_amount(self, resource: str) -> int:
        return sum(amount for key, amount in self._rows if key == _hash_resource(resource))


class TransactionLocks:
    """All are released when the transaction ends."""

    def __init__(self, sql: BatchSql) -> None:
        self._sql = sql
        self._is_needed = sql.has_concurrent_writers
        self._held_names: set[str] = set()

    def acquire_locks(self, names: Iterable[str]) -> None:
        """Take exclusive locks, in a fixed order so that two callers cannot deadlock."""
        if self._is_needed and (new_names := set(names) - self._held_names):
            self._held_names |= new_names
            self._sql.execute_statement(_LOCK_STATEMENT, sorted(map(_hash_name, new_names)))

    def reserve_capacity(self, amounts: Mapping[str, int]) -> Reservations:
        """Announce how much of each limited resource this transaction may use, and read the others' amounts.

        This enforces a limit with no exclusive lock. Count the committed use *after* this call: a
        transaction's locks outlive its commit, so it is seen in the reservations, in that count, or in both.
        """
        if not self._is_needed:
            return Reservations([])
        self._sql.execute_statement(
            _RESERVE_STATEMENT, [(_hash_resource(name), amount) for name, amount in amounts.items()]
        )
        return Reservations(self._sql.fetch_rows_deferred(_OTHER_RESERVATIONS_QUERY))


def _hash_name(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


def _hash_resource(name: str) -> int:
    """31 bits. A collision only overstates a reservation."""
    return _hash_name(name) & 0x7FFFFFFF
