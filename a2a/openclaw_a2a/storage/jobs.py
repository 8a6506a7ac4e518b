"""State changes of jobs, and the queries that workers poll."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.utils.timezone import now

from ..db.batch_sql import BatchSql
from ..domain.jobs import JOB_TRANSITIONS, JobEvent, JobState
from ..protocol.states import State
from .transaction import TaskTransaction

# Uses the database's clock, so that the machines' clocks need not agree.
FROM_ORPHANED_JOBS = """
    FROM {job} j WHERE j.worker IS NOT NULL
        AND (SELECT lease_expires_at FROM {worker} WHERE id = j.worker) < {now}
"""

# SQLite uses a partial index only for a condition that is written like the index's own.
IS_READY = f"is_head = {{true}} AND state = '{JobState.QUEUED}'"
IS_INTERRUPTED = f"state IN ('{State.INPUT_REQUIRED}', '{State.AUTH_REQUIRED}')"
IS_UNFINISHED = f"state IN ('{State.WORKING}', '{State.INPUT_REQUIRED}', '{State.AUTH_REQUIRED}')"
# Of the peer `p`.
UNFINISHED_COUNT = f"""
    (SELECT count(*) FROM {{job}} WHERE peer_id = p.id)
    + (SELECT count(*) FROM {{task}} WHERE peer_id = p.id AND {IS_INTERRUPTED})
"""

_PENDING_WORK_QUERY = f"""
    SELECT (SELECT min(agent_id) FROM {{job}} WHERE {IS_READY}) IS NOT NULL,
        EXISTS (SELECT 1 {FROM_ORPHANED_JOBS}),
        EXISTS (SELECT 1 FROM {{approval}} WHERE status = 'pending' AND expires_at <= %s),
        {{join}}(CASE WHEN state = '{JobState.CANCEL_REQUESTED}' THEN task_id END, ' '),
        {{join}}(CASE WHEN has_remote_reader THEN task_id END, ' ')
    FROM {{job}} WHERE worker = %s
"""


class PendingWork(NamedTuple):
    has_ready_jobs: bool
    has_orphaned_jobs: bool
    has_expired_approvals: bool
    # The tasks of this worker that have been asked to cancel.
    cancel_requests: list[str]
    # The tasks of this worker that a stream in another process reads.
    remotely_read: Sequence[str] = ()


def transition_jobs(
    transaction: TaskTransaction, task_ids: list[str], event: JobEvent, **columns: Any
) -> None:
    """Apply `event`, and set `columns`, on those jobs whose state accepts it."""
    sources, target = JOB_TRANSITIONS[event]
    assignments = "".join(f", {name} = %s" for name in columns)
    source_list = ", ".join(f"'{state}'" for state in sources)
    transaction.sql.execute_statement(
        f"UPDATE {{job}} SET state = '{target}'{assignments} "
        f"WHERE task_id IN {{list}} AND state IN ({source_list})",
        *columns.values(),
        task_ids,
    )


def get_job_state(task_id: str) -> JobState | None:
    rows = BatchSql().fetch_rows("SELECT state FROM {job} WHERE task_id = %s", task_id)
    return JobState(rows[0][0]) if rows else None


def find_pending_work(worker_id: str) -> PendingWork:
    [(ready, orphaned, expired, canceled, read)] = BatchSql().fetch_rows(
        _PENDING_WORK_QUERY, now(), worker_id
    )
    return PendingWork(
        bool(ready), bool(orphaned), bool(expired), (canceled or "").split(), (read or "").split()
    )


def mark_remotely_read(task_ids: list[str], transaction: TaskTransaction) -> None:
    """Ask the tasks' workers to commit each delta promptly."""
    transaction.sql.execute_statement(
        "UPDATE {job} SET has_remote_reader = true "
        "WHERE id IN (SELECT id FROM {job} WHERE task_id IN {list} {skip_locked})",
        task_ids,
    )
