"""Workers' leases, and the recovery of runs that have lost their worker. A run never starts twice."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from ..db.batch_sql import Row
from ..domain.jobs import Claim
from ..domain.snapshots import TaskSnapshot
from ..protocol.states import State
from .jobs import FROM_ORPHANED_JOBS
from .scheduler import decode_request_context
from .task_queries import load_tasks
from .transaction import TaskTransaction

INTERRUPTED_REASON = "The run was interrupted: the gateway process that ran it stopped."

_RECOVERY_BATCH_SIZE = 500
_RENEW_LEASE_STATEMENT = """
    INSERT INTO {worker} (id, name, last_commit, lease_expires_at) VALUES (%s, %s, %s, {seconds_from_now})
    ON CONFLICT (id) DO UPDATE
    SET last_commit = excluded.last_commit, lease_expires_at = excluded.lease_expires_at
"""
# The jobs of one run share a conversation, so this selects whole runs.
_RUN_JOBS_QUERY = """
    SELECT j.id, j.task_id, j.started_at, j.resumable, j.request_context, w.name
    FROM {job} j JOIN {worker} w ON w.id = j.worker
    WHERE (j.peer_id, j.context_id) IN (SELECT peer_id, context_id FROM {job} WHERE task_id IN {list})
    ORDER BY j.id
"""


class _StartedJob(NamedTuple):
    id: int
    task_id: str
    started_at: datetime
    resumable: bool
    request_context: str
    worker_name: str


def renew_lease(
    transaction: TaskTransaction, worker_id: str, worker_name: str, commit_number: int, lease_s: float
) -> None:
    transaction.locks.acquire_locks([f"worker/{worker_id}"])
    transaction.sql.execute_statement(_RENEW_LEASE_STATEMENT, worker_id, worker_name, commit_number, lease_s)


def get_last_commit_number(transaction: TaskTransaction, worker_id: str) -> int:
    """Getting the worker's lock proves that its previous transaction has ended, either way."""
    transaction.locks.acquire_locks([f"worker/{worker_id}"])
    rows = transaction.sql.fetch_rows("SELECT last_commit FROM {worker} WHERE id = %s", worker_id)
    return int(rows[0][0]) if rows else 0


def get_claimed_task_ids(transaction: TaskTransaction, worker_id: str) -> set[str]:
    return {
        row[0] for row in transaction.sql.fetch_rows("SELECT task_id FROM {job} WHERE worker = %s", worker_id)
    }


def recover_orphaned_runs(transaction: TaskTransaction, worker_id: str) -> None:
    """Fail a batch of runs whose worker's lease has expired. `worker_id` claims those that are resumable."""
    query = f"SELECT j.task_id {FROM_ORPHANED_JOBS} LIMIT {_RECOVERY_BATCH_SIZE}"
    _recover_runs(
        transaction, worker_id, lambda: transaction.sql.fetch_rows(query), "The lease of worker {} expired."
    )


def recover_untracked_runs(
    transaction: TaskTransaction, worker_id: str, task_ids: list[str], claimed_before: datetime
) -> None:
    """For jobs that a live worker holds but no longer runs, as when a failover has lost its last commits."""
    query = "SELECT task_id FROM {job} WHERE worker = %s AND task_id IN {list} AND started_at < %s"
    select_task_ids = partial(transaction.sql.fetch_rows, query, worker_id, task_ids, claimed_before)
    _recover_runs(
        transaction, worker_id, select_task_ids, "The database lost what worker {} had stored of this run."
    )


def _recover_runs(
    transaction: TaskTransaction, worker_id: str, select_task_ids: Callable[[], list[Row]], cause: str
) -> None:
    def load_jobs() -> list[_StartedJob]:
        task_ids = [row[0] for row in select_task_ids()]
        return [_StartedJob(*row) for row in transaction.sql.fetch_rows(_RUN_JOBS_QUERY, task_ids)]

    locked_ids = {job.task_id for job in load_jobs()}
    transaction.lock_tasks([*locked_ids], fences_worker=True)
    # Read again, because another process may have recovered them first.
    jobs = [job for job in load_jobs() if job.task_id in locked_ids]
    tasks = load_tasks(job.task_id for job in jobs)
    runs: dict[tuple[int, str], list[tuple[_StartedJob, TaskSnapshot]]] = defaultdict(list)
    for job in jobs:
        task = tasks[job.task_id]
        runs[task.peer_id, task.context_id].append((job, task))
    for run in runs.values():
        # The tasks of a collected run commit separately. They can resume only from the same position.
        if (
            all(job.resumable for job, _ in run)
            and len({(task.output_bytes, task.checkpoint) for _, task in run}) == 1
        ):
            transaction.claims.append(_take_over_run(transaction, worker_id, run))
        else:
            _fail_run(transaction, run, cause)


def _take_over_run(
    transaction: TaskTransaction, worker_id: str, run: list[tuple[_StartedJob, TaskSnapshot]]
) -> Claim:
    # The new event fences the previous worker.
    updates = [task.build_status_update(State.WORKING) for _, task in run]
    transaction.apply_updates(updates)
    task_ids = [task.id for _, task in run]
    transaction.sql.execute_statement(
        "UPDATE {job} SET worker = %s WHERE task_id IN {list}", worker_id, task_ids
    )
    transaction.withdraw_approvals(task_ids)
    first_job = run[0][0]
    return Claim(
        tasks=[update.after for update in updates],
        job_ids=[job.id for job, _ in run],
        started_at=transaction.sql.from_db_time(first_job.started_at),
        request_context=decode_request_context(first_job.request_context),
        is_resumed=True,
    )


def _fail_run(transaction: TaskTransaction, run: list[tuple[_StartedJob, TaskSnapshot]], cause: str) -> None:
    updates = [
        task.build_status_update(
            State.FAILED,
            INTERRUPTED_REASON,
            error_summary=cause.format(job.worker_name),
            started_at=transaction.sql.from_db_time(job.started_at),
            run_sequence=job.id,
        )
        for job, task in run
    ]
    updates[0].run_reported_usage = bool(updates[0].after.input_tokens or updates[0].after.output_tokens)
    transaction.apply_updates(updates)
