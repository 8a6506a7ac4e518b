"""Selects the jobs that start: one run per conversation, within each agent's limit, fairly among peers.

It looks only at the agents whose jobs a transaction changed, and reads their queues through partial indexes.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from itertools import count, takewhile
from typing import NamedTuple

import msgspec
from django.utils.timezone import now

from ..db.batch_sql import BatchSql
from ..domain.jobs import Claim, JobEvent, JobState
from ..domain.snapshots import RequestContext, TaskSnapshot
from ..models import Agent, Job
from ..protocol import limits
from .jobs import IS_READY, transition_jobs
from .task_queries import load_tasks
from .transaction import TaskTransaction

_MAX_COLLECTED_JOBS = 256

_RUN_COUNT = "SELECT count(*) FROM {job} WHERE agent_id = a.id AND worker IS NOT NULL AND NOT collected"
# PostgreSQL may turn EXISTS into a join that reads every ready job. `min` is always one index probe.
_AGENT_LOAD_QUERY = f"""
    SELECT a.id, a.max_concurrency, a.queue_mode, j.peer_id, count(j.id)
    FROM {{agent}} a LEFT JOIN {{job}} j ON j.agent_id = a.id AND j.worker IS NOT NULL AND NOT j.collected
    WHERE a.id IN {{list}}
        AND (SELECT min(peer_id) FROM {{job}} WHERE agent_id = a.id AND {IS_READY}) IS NOT NULL
    GROUP BY 1, 2, 3, 4
"""
_FREE_SLOTS_QUERY = f"SELECT a.id, a.max_concurrency - ({_RUN_COUNT}) FROM {{agent}} a WHERE a.id IN {{list}}"
# The recursive queries step from one distinct index key to the next, instead of reading every queued job.
# With `=` instead of BETWEEN, PostgreSQL may take the order from the primary key, and filter all jobs.
_READY_JOBS_QUERY = f"""
    WITH RECURSIVE waiting (peer_id) AS (
        SELECT (SELECT peer_id FROM {{job}} WHERE agent_id = %s AND {IS_READY} ORDER BY peer_id LIMIT 1)
        UNION ALL
        SELECT (
            SELECT peer_id FROM {{job}} WHERE agent_id = %s AND {IS_READY} AND peer_id > w.peer_id
            ORDER BY peer_id LIMIT 1
        )
        FROM waiting w WHERE w.peer_id IS NOT NULL
    )
    SELECT {{join}}((
        SELECT {{join}}(id || ' ' || peer_id || ' ' || task_id || ' ' || request_context, %s) FROM (
            SELECT id, peer_id, task_id, request_context FROM {{job}}
            WHERE agent_id = %s AND peer_id BETWEEN w.peer_id AND w.peer_id AND {IS_READY}
            ORDER BY peer_id, id LIMIT %s
        ) oldest
    ), %s) FROM waiting w WHERE (SELECT enabled FROM {{peer}} WHERE id = w.peer_id)
"""
_SCHEDULABLE_AGENTS_QUERY = f"""
    WITH RECURSIVE waiting (agent_id) AS (
        SELECT min(agent_id) FROM {{job}} WHERE {IS_READY}
        UNION ALL
        SELECT (SELECT min(agent_id) FROM {{job}} WHERE {IS_READY} AND agent_id > w.agent_id)
        FROM waiting w WHERE w.agent_id IS NOT NULL
    )
    SELECT a.id FROM waiting w JOIN {{agent}} a ON a.id = w.agent_id
    WHERE CASE WHEN a.max_concurrency > ({_RUN_COUNT}) THEN EXISTS (
        SELECT 1 FROM {{peer}} p WHERE p.enabled
            AND p.id = (
                SELECT min(peer_id) FROM {{job}} WHERE agent_id = a.id AND peer_id >= p.id AND {IS_READY}
            )
    ) END
"""
_LOCK_JOBS_QUERY = (
    f"SELECT task_id FROM {{job}} WHERE task_id IN {{list}} AND state = '{JobState.QUEUED}' {{skip_locked}}"
)


class ReadyJob(NamedTuple):
    id: int
    peer_id: int
    task_id: str
    request_context: str


class Scheduler:
    def __init__(self, worker_id: str) -> None:
        self._worker_id = worker_id
        self._selection_counter = count(1)
        self._last_selected: dict[int, int] = {}

    def claim_jobs(self, transaction: TaskTransaction) -> None:
        """Add the jobs that can start now to `transaction.claims`."""
        selected: dict[str, list[ReadyJob]] = {}
        collecting_agent_ids = set()
        for (agent_id, limit, queue_mode), run_counts in _load_run_counts(transaction).items():
            free_slots = limit - run_counts.total()
            if free_slots > 0 and (ready_jobs := _load_ready_jobs(transaction, agent_id, free_slots)):
                selected[agent_id] = self.select_jobs(ready_jobs, run_counts, free_slots)
                if queue_mode == Agent.QueueMode.COLLECT:
                    collecting_agent_ids.add(agent_id)
        if selected and transaction.sql.has_concurrent_writers:
            selected = _confirm_selection(transaction, selected)
        if jobs := [job for agent_jobs in selected.values() for job in agent_jobs]:
            self._add_claims(transaction, jobs, collecting_agent_ids)

    def select_jobs(
        self, ready_jobs: list[ReadyJob], run_counts: Counter[int], free_slots: int
    ) -> list[ReadyJob]:
        """Give each slot to the peer with the fewest runs, and then to the one least recently selected."""
        queues: dict[int, deque[ReadyJob]] = defaultdict(deque)
        for job in ready_jobs:
            queues[job.peer_id].append(job)
        heap = [
            (run_counts[peer_id], self._last_selected.get(peer_id, 0), index, peer_id)
            for index, peer_id in enumerate(queues)
        ]
        heapq.heapify(heap)
        selected: list[ReadyJob] = []
        while heap and len(selected) < free_slots:
            run_count, _, index, peer_id = heapq.heappop(heap)
            selected.append(queues[peer_id].popleft())
            self._last_selected[peer_id] = next(self._selection_counter)
            if queues[peer_id]:
                heapq.heappush(heap, (run_count + 1, self._last_selected[peer_id], index, peer_id))
        return selected

    def _add_claims(
        self, transaction: TaskTransaction, jobs: list[ReadyJob], collecting_agent_ids: set[str]
    ) -> None:
        started_at = now()
        task_ids = [job.task_id for job in jobs]
        # Most were admitted by this transaction, and need not be read back.
        tasks = {update.after.id: update.after for update in transaction.updates}
        tasks |= load_tasks(task_id for task_id in task_ids if task_id not in tasks)
        transition_jobs(transaction, task_ids, JobEvent.CLAIM, worker=self._worker_id, started_at=started_at)
        for job in jobs:
            task = tasks[job.task_id]
            if (
                collected := _lock_collectable_jobs(transaction, task)
                if task.agent_id in collecting_agent_ids
                else {}
            ):
                columns = {"worker": self._worker_id, "started_at": started_at, "collected": True}
                transition_jobs(
                    transaction, [each.id for each in collected.values()], JobEvent.CLAIM, **columns
                )
            claim = Claim(
                tasks=[task, *collected.values()],
                job_ids=[job.id, *collected],
                started_at=started_at,
                request_context=decode_request_context(job.request_context),
            )
            transaction.claims.append(claim)


def find_schedulable_agents() -> list[str]:
    """The agents that have a free slot, and a ready job of an enabled peer."""
    return [row[0] for row in BatchSql().fetch_rows(_SCHEDULABLE_AGENTS_QUERY)]


def request_scheduling(agent_ids: Collection[str], transaction: TaskTransaction) -> None:
    transaction.changed_agent_ids.update(agent_ids)


def decode_request_context(text: str) -> RequestContext:
    return msgspec.json.decode(text, type=RequestContext) if text else RequestContext()


def _load_run_counts(transaction: TaskTransaction) -> dict[tuple[str, int, str], Counter[int]]:
    """By (agent id, limit, queue mode), and then by peer, for the changed agents that have ready jobs."""
    rows = transaction.sql.fetch_rows(_AGENT_LOAD_QUERY, [*transaction.changed_agent_ids])
    # A conversation's next job may be for another agent. These rows arrived with the query above.
    promoted_ids = {row[0] for promoted in transaction.promoted_jobs for row in promoted}
    if other_ids := promoted_ids - transaction.changed_agent_ids:
        rows += transaction.sql.fetch_rows(_AGENT_LOAD_QUERY, [*other_ids])
    run_counts: dict[tuple[str, int, str], Counter[int]] = defaultdict(Counter)
    for agent_id, limit, queue_mode, peer_id, run_count in rows:
        run_counts[agent_id, limit, queue_mode][peer_id] = run_count
    return run_counts


def _load_ready_jobs(transaction: TaskTransaction, agent_id: str, max_per_peer: int) -> list[ReadyJob]:
    """Oldest first. They are read as the lines of one row, which is faster than many rows."""
    [(text,)] = transaction.sql.fetch_rows(
        _READY_JOBS_QUERY, agent_id, agent_id, "\n", agent_id, max_per_peer, "\n"
    )
    rows = (line.split(" ", 3) for line in text.split("\n")) if text else ()
    return sorted(
        ReadyJob(int(pk), int(peer_id), task_id, metadata) for pk, peer_id, task_id, metadata in rows
    )


def _confirm_selection(
    transaction: TaskTransaction, selected: dict[str, list[ReadyJob]]
) -> dict[str, list[ReadyJob]]:
    """Drop the jobs, and leave the slots, that a concurrent transaction has taken. It never waits for one."""
    locked_rows = transaction.sql.fetch_rows_deferred(
        _LOCK_JOBS_QUERY, [job.task_id for jobs in selected.values() for job in jobs]
    )
    reservations = transaction.locks.reserve_capacity(
        {f"agent/{key}": len(jobs) for key, jobs in selected.items()}
    )
    free_slots = transaction.sql.fetch_rows(_FREE_SLOTS_QUERY, [*selected])
    locked_ids = {row[0] for row in locked_rows}
    confirmed = {}
    for agent_id, slot_count in free_slots:
        available = max(0, slot_count - reservations.get_reserved_amount(f"agent/{agent_id}"))
        confirmed[agent_id] = [job for job in selected[agent_id] if job.task_id in locked_ids][:available]
        if len(confirmed[agent_id]) < len(selected[agent_id]):
            transaction.contended_agent_ids.add(agent_id)
    return confirmed


def _lock_collectable_jobs(transaction: TaskTransaction, first_task: TaskSnapshot) -> dict[int, TaskSnapshot]:
    """The tasks directly behind `first_task` whose text fits in its run, by job id.

    The answer to a question always runs alone, because it needs its own task's id and checkpoint.
    """
    if first_task.is_continuation:
        return {}
    jobs = Job.objects.filter(peer=first_task.peer_id, context_id=first_task.context_id).order_by("id")
    rows = list(jobs.values_list("id", "task_id", "agent_id", "task__history_bytes")[1:_MAX_COLLECTED_JOBS])
    locked_ids = (
        {row[0] for row in transaction.sql.fetch_rows(_LOCK_JOBS_QUERY, [row[1] for row in rows])}
        if rows
        else ()
    )
    task_ids, remaining_bytes = {}, limits.AGENT_TEXT_BYTES - first_task.history_bytes
    for job_id, task_id, agent_id, size in rows:
        remaining_bytes -= size
        if task_id not in locked_ids or agent_id != first_task.agent_id or remaining_bytes < 0:
            break
        task_ids[job_id] = task_id
    tasks = load_tasks(task_ids.values())
    candidates = ((job_id, tasks[task_id]) for job_id, task_id in task_ids.items())
    return dict(takewhile(lambda candidate: _can_share_run(first_task, candidate[1]), candidates))


def _can_share_run(first_task: TaskSnapshot, task: TaskSnapshot) -> bool:
    """A run's grant is checked once, for all of its tasks."""
    return not task.is_continuation and task.needs_grant == first_task.needs_grant
