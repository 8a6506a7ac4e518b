"""The only code that changes tasks.

On PostgreSQL transactions overlap. Code that reads a task, decides and then writes must call `lock_tasks`
before it reads. `docs/architecture.md` lists what protects each invariant.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter

from django.db import transaction as django_transaction
from django.utils import timezone

from .. import models
from ..conf import get_settings
from ..db.batch_sql import BatchSql, Row, to_json
from ..db.locks import TransactionLocks
from ..domain.jobs import Claim, JobState
from ..domain.snapshots import TaskSnapshot, TaskUpdate, get_conversation_lock_name
from ..protocol.states import TERMINAL, TERMINAL_OR_INTERRUPTED, State
from ..protocol.types import Role
from ..telemetry import task_events
from .abandoned_work import notify_backends
from .notifications import enqueue_notifications
from .statistics import count_finished_tasks
from .usage import record_usage

_OPERATOR_LOCK_TIMEOUT_MS = 5000
# A process that is paused in a transaction loses its session after 3 s, which releases its locks.
_CONFIGURE_SESSION_STATEMENT = """
    SELECT set_config('idle_in_transaction_session_timeout', '3s', true),
        set_config('tcp_user_timeout', '3s', true), set_config('lock_timeout', %s, true),
        set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)
"""
_FORBID_SCANNING_JOINS_STATEMENT = """
    SELECT set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true)
"""
# BETWEEN keeps PostgreSQL on the conversation's index, as in `scheduler`.
_PROMOTE_HEADS_STATEMENT = """
    UPDATE {job} SET is_head = true WHERE NOT is_head AND id {in_subquery} (
        SELECT (
            SELECT id FROM {job}
            WHERE peer_id = c.peer_id AND context_id BETWEEN c.context_id AND c.context_id
            ORDER BY context_id, id LIMIT 1
        ) FROM {conversations} c
    ){end_subquery} RETURNING agent_id
"""
_IDENTITY_COLUMNS = "id peer_id agent_id context_id protocol_version needs_grant created_at"
_PROGRESS_COLUMNS = "last_event output_bytes"
_STATUS_COLUMNS = (
    "state status_message updated_at started_at run_sequence metadata direct_reply error_summary cause "
    "checkpoint traceparent input_tokens output_tokens history_bytes"
)
_get_status_fields = attrgetter(*_STATUS_COLUMNS.split())


class TaskTransaction:
    def __init__(self) -> None:
        self.sql = BatchSql()
        self.locks = TransactionLocks(self.sql)
        self.updates: list[TaskUpdate] = []
        self.new_approvals: list[models.Approval] = []
        self.claims: list[Claim] = []
        # For the scheduler: the agents whose jobs changed, and the rows of `_PROMOTE_HEADS_STATEMENT`.
        self.changed_agent_ids: set[str] = set()
        self.promoted_jobs: list[list[Row]] = []
        # The agents to schedule again shortly, because a concurrent transaction held their jobs or slots.
        self.contended_agent_ids: set[str] = set()

    def forbid_scanning_joins(self) -> None:
        """Join by index probes. PostgreSQL would read a table of 10,000 rows whole, for one task."""
        if self.sql.has_concurrent_writers:
            self.sql.execute_statement(_FORBID_SCANNING_JOINS_STATEMENT)

    def lock_tasks(self, task_ids: list[str], *, fences_worker: bool = False) -> None:
        """Exclude claims and every change of state. With `fences_worker`, exclude a run's output too."""
        if not (self.sql.has_concurrent_writers and task_ids):
            return
        rows = self.sql.fetch_rows("SELECT peer_id, context_id FROM {task} WHERE id IN {list}", task_ids)
        self.locks.acquire_locks(get_conversation_lock_name(*row) for row in rows)
        if fences_worker:
            self.sql.execute_statement("SELECT 1 FROM {task} WHERE id IN {list} {for_update}", task_ids)
        self.sql.fetch_rows("SELECT 1 FROM {job} WHERE task_id IN {list} {for_update}", task_ids)

    def apply_updates(self, updates: list[TaskUpdate]) -> list[bool]:
        """Update each task only if `last_event == update.before.last_event`, and return whether it was.

        This also fences workers whose lease expired, because recovering a run appends an event.
        """
        self.locks.acquire_locks(name for update in updates for name in update.lock_names)
        stored_ids = self._write_tasks(updates)
        stored = [update for update in updates if update.after.id in stored_ids]
        self._write_content(stored)
        self._write_jobs(stored)
        record_usage(self.sql, stored)
        if finished := [update.after for update in stored if update.after.state in TERMINAL]:
            count_finished_tasks(self.sql, finished)
            notify_backends(finished)
        if stored and get_settings().push_notifications:
            enqueue_notifications(stored)
        self.updates += stored
        return [update.after.id in stored_ids for update in updates]

    def withdraw_approvals(self, task_ids: list[str]) -> None:
        self.sql.execute_statement(
            "UPDATE {approval} SET status = 'withdrawn' WHERE task_id IN {list} AND status = 'pending'",
            task_ids,
        )

    def emit_telemetry(self, dispatch: task_events.SignalDispatcher) -> None:
        """Call it once the transaction is known to have committed."""
        for update in self.updates:
            if update.after.state in TERMINAL:
                task_events.emit_task_finished(update, dispatch)
        for approval in self.new_approvals:
            task_events.emit_approval_requested(approval)

    def _write_tasks(self, updates: list[TaskUpdate]) -> set[str]:
        new_rows: list[Row] = []
        status_rows: list[Row] = []
        # Written separately, because assigning to an indexed column rewrites its index entries.
        progress_rows: list[Row] = []
        for update in updates:
            before, after = update.before, update.after
            progress = (after.last_event, after.output_bytes)
            if not before.last_event:
                identity = (after.id, after.peer_id, after.agent_id, after.context_id, after.protocol_version)
                created_at = self.sql.to_db_time(after.created_at)
                new_rows.append(
                    (*identity, after.needs_grant, created_at, *progress, *self._build_status_row(after))
                )
            elif _get_status_fields(before) == _get_status_fields(after):
                progress_rows.append((after.id, before.last_event, *progress))
            else:
                status_rows.append((after.id, before.last_event, *progress, *self._build_status_row(after)))
        self.sql.insert_rows(
            models.Task, f"{_IDENTITY_COLUMNS} {_PROGRESS_COLUMNS} {_STATUS_COLUMNS}", new_rows
        )
        return {
            *(row[0] for row in new_rows),
            *self.sql.update_rows_if(
                models.Task, "last_event", f"{_PROGRESS_COLUMNS} {_STATUS_COLUMNS}", status_rows
            ),
            *self.sql.update_rows_if(models.Task, "last_event", _PROGRESS_COLUMNS, progress_rows),
        }

    def _build_status_row(self, task: TaskSnapshot) -> Row:
        return (
            task.state,
            _to_json_or_blank(task.status_message),
            self.sql.to_db_time(task.updated_at),
            self.sql.to_db_time(task.started_at),
            task.run_sequence,
            _to_json_or_blank(task.metadata),
            task.direct_reply,
            task.error_summary,
            task.cause,
            task.checkpoint,
            task.traceparent,
            task.input_tokens,
            task.output_tokens,
            task.history_bytes,
        )

    def _write_content(self, updates: list[TaskUpdate]) -> None:
        events: list[Row] = []
        messages: list[Row] = []
        artifacts: list[Row] = []
        now = self.sql.to_db_time(timezone.now())
        for update in updates:
            task = update.after
            if update.entries:
                events.append((task.id, task.last_event, now, to_json(update.entries)))
            for message in task.history[len(update.before.history) :]:
                message_id = message.message_id if message.role is Role.USER else None
                messages.append((task.id, task.peer_id, message_id, to_json(message)))
            if task.state in TERMINAL_OR_INTERRUPTED:
                artifacts += [(task.id, index, to_json(each)) for index, each in enumerate(task.artifacts)]
        self.sql.insert_rows(models.Event, "task_id last_sequence created_at entries", events)
        self.sql.insert_rows(models.Message, "task_id peer_id message_id body", messages)
        on_conflict = "(task_id, position) DO UPDATE SET body = excluded.body"
        self.sql.insert_rows(models.Artifact, "task_id position body", artifacts, on_conflict)

    def _write_jobs(self, updates: list[TaskUpdate]) -> None:
        new_rows: list[Row] = []
        ended_ids: list[str] = []
        conversations: set[tuple[int, str]] = set()
        for update in updates:
            task, was_working = update.after, update.before.state is State.WORKING
            if was_working == (task.state is State.WORKING):
                continue
            self.changed_agent_ids.add(task.agent_id)
            is_head = not was_working and task.opens_conversation
            if not is_head:
                conversations.add((task.peer_id, task.context_id))
            if was_working:
                ended_ids.append(task.id)
            else:
                state = JobState.AWAITING_APPROVAL if update.awaiting_approval else JobState.QUEUED
                identity = (task.id, task.peer_id, task.agent_id, task.context_id)
                new_rows.append((*identity, _to_json_or_blank(update.request_context), state, is_head))
        self.sql.insert_rows(
            models.Job, "task_id peer_id agent_id context_id request_context state is_head", new_rows
        )
        if resumable_ids := [update.after.id for update in updates if update.resumable]:
            self.sql.execute_statement(
                "UPDATE {job} SET resumable = true WHERE task_id IN {list}", resumable_ids
            )
        if ended_ids:
            self.sql.execute_statement("DELETE FROM {job} WHERE task_id IN {list}", ended_ids)
            self.withdraw_approvals(ended_ids)
        if conversations:
            self.promoted_jobs.append(
                self.sql.fetch_rows_deferred(_PROMOTE_HEADS_STATEMENT, [*conversations])
            )


@contextmanager
def begin_transaction(lock_timeout_ms: int = _OPERATOR_LOCK_TIMEOUT_MS) -> Iterator[TaskTransaction]:
    """`lock_timeout_ms` applies to PostgreSQL. On SQLite, `BEGIN IMMEDIATE` takes the only write lock."""
    with django_transaction.atomic():
        transaction = TaskTransaction()
        if not transaction.sql.has_concurrent_writers:
            yield transaction
            return
        with transaction.sql.pipeline_statements():
            transaction.sql.execute_statement(_CONFIGURE_SESSION_STATEMENT, str(lock_timeout_ms))
            yield transaction


@contextmanager
def begin_operator_transaction() -> Iterator[TaskTransaction]:
    """For the admin and commands. Serving processes see these changes at their next poll."""
    with begin_transaction() as transaction:
        yield transaction
        django_transaction.on_commit(partial(transaction.emit_telemetry, task_events.dispatch_inline))


def _to_json_or_blank(value: object) -> str:
    return "" if value is None else to_json(value)
