"""Counts a peer's retained tasks, for `totalSize`, without reading all of them on every call.

Finished tasks never change, and pruning deletes the oldest first. So the count of a past period holds for as
long as the oldest task of that period exists, and only the tasks around the period need counting.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils.timezone import now

from ..db.batch_sql import BatchSql
from .jobs import IS_UNFINISHED, UNFINISHED_COUNT

_MIN_CACHED_COUNT = 2_000
# A task's `updated_at` precedes its commit, so the cached period ends this long ago.
_COMMIT_MARGIN = timedelta(seconds=10)
_MAX_CACHE_AGE = timedelta(seconds=60)

_FINISHED = f"FROM {{task}} WHERE peer_id = %s AND NOT {IS_UNFINISHED} AND updated_at >= %s"
_PERIOD_QUERY = f"""
    SELECT (SELECT count(*) {_FINISHED} AND updated_at < %s), id {_FINISHED} ORDER BY updated_at, id LIMIT 1
"""
_TOTAL_QUERY = f"""
    SELECT (SELECT count(*) {_FINISHED}) - (SELECT count(*) {_FINISHED} AND updated_at < %s)
        + {UNFINISHED_COUNT}
    FROM {{peer}} p WHERE p.id = %s AND (%s = '' OR EXISTS (SELECT 1 FROM {{task}} WHERE id = %s))
"""


class _Period(NamedTuple):
    start: datetime
    end: datetime
    finished_count: int
    oldest_task_id: str


class TaskCounter:
    def __init__(self) -> None:
        self._periods: dict[int, _Period] = {}

    def count_retained_tasks(self, peer_id: int, cutoff: datetime) -> int:
        sql = BatchSql()
        period = self._periods.pop(peer_id, None)
        is_usable = period and period.start <= cutoff <= period.end and now() - period.end < _MAX_CACHE_AGE
        if period and is_usable and (total := _count_around_period(sql, peer_id, period, cutoff)) is not None:
            self._periods[peer_id] = period
            return total
        total = _count_around_period(sql, peer_id, _Period(cutoff, cutoff, 0, ""), cutoff) or 0
        if total >= _MIN_CACHED_COUNT:
            end = now() - _COMMIT_MARGIN
            for row in sql.fetch_rows(_PERIOD_QUERY, peer_id, cutoff, end, peer_id, cutoff):
                self._periods[peer_id] = _Period(cutoff, end, *row)
        return total


def _count_around_period(sql: BatchSql, peer_id: int, period: _Period, cutoff: datetime) -> int | None:
    """Return None if pruning has reached the period."""
    params = (peer_id, period.end, peer_id, period.start, cutoff, peer_id, *[period.oldest_task_id] * 2)
    rows = sql.fetch_rows(_TOTAL_QUERY, *params)
    return period.finished_count + int(rows[0][0]) if rows else None
