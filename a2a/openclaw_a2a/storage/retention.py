"""Deletes what is past retention."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.timezone import now

from ..conf import get_settings
from ..db.batches import BATCH_SIZE, delete_in_batches, run_in_batches
from ..domain.snapshots import get_retention_period
from ..models import (
    AuditEntry,
    Delivery,
    HourlyErrorCount,
    HourlyTaskStats,
    Job,
    Peer,
    PrunedMessage,
    RemoteConversation,
    Task,
    Worker,
)
from ..protocol.states import INTERRUPTED, TERMINAL, State
from .task_lists import count_within_limit
from .task_queries import load_tasks
from .transaction import begin_operator_transaction

_BATCH_BYTES = 16 * 1024 * 1024
_CANCEL_BATCH_SIZE = 20
_INSERT_PRUNED_MESSAGES_STATEMENT = """
    INSERT INTO {prunedmessage} (peer_id, message_id, expires_at)
    SELECT m.peer_id, m.message_id, %s FROM {task} t JOIN {message} m ON m.task_id = t.id
    WHERE t.id IN {list} AND t.updated_at >= %s AND m.message_id IS NOT NULL
    ON CONFLICT (message_id, peer_id) DO UPDATE SET expires_at = excluded.expires_at
"""


@dataclass
class PruneResult:
    deleted_tasks: int = 0
    canceled_tasks: int = 0
    other_rows: int = 0


def prune_store(
    *,
    hours: float | None = None,
    max_tasks: int | None = None,
    dry_run: bool = False,
    report_progress: Callable[[PruneResult], None] = lambda _: None,
) -> PruneResult:
    """`hours` and `max_tasks` override the settings, and each peer's own retention."""
    result = PruneResult()
    max_tasks = get_settings().retention_max_tasks if max_tasks is None else max_tasks
    other_rows = _select_other_expired_rows()
    for peer_id, peer_hours in Peer.objects.values_list("pk", "retention_hours"):
        cutoff = now() - (get_retention_period(peer_hours) if hours is None else timedelta(hours=hours))
        unanswered = Task.objects.filter(peer=peer_id, state__in=INTERRUPTED, updated_at__lt=cutoff)
        if unanswered_count := unanswered.count():
            cancel_batch = partial(_cancel_batch, unanswered)
            result.canceled_tasks += unanswered_count if dry_run else sum(run_in_batches(cancel_batch))
        expired = _select_expired_tasks(peer_id, cutoff, max_tasks)
        delete_batch = partial(delete_task_batch, expired, get_retention_period(peer_hours))
        for row_count in [expired.count()] if dry_run else run_in_batches(delete_batch):
            result.deleted_tasks += row_count
            report_progress(result)
        other_rows.append(Delivery.objects.filter(peer=peer_id, finished_at__lt=cutoff))
    for rows in other_rows:
        result.other_rows += rows.count() if dry_run else delete_in_batches(rows)
    return result


def delete_task_batch(tasks: QuerySet[Task], retention: timedelta) -> int:
    """Delete the oldest of `tasks`, and keep the `messageId`s that are still within `retention`."""
    rows = list(tasks.order_by("updated_at").values_list("id", "history_bytes", "output_bytes")[:BATCH_SIZE])
    # Output is stored twice: in the event log and as artifacts.
    task_ids = [
        row[0] for row in rows[: count_within_limit((row[1] + 2 * row[2] for row in rows), _BATCH_BYTES)]
    ]
    if task_ids:
        # Table by table, because the ORM's cascade would hold the lock several times as long.
        with begin_operator_transaction() as transaction:
            # In id order, so that two processes that prune at once cannot deadlock.
            transaction.sql.execute_statement(
                "SELECT 1 FROM {task} WHERE id IN {list} ORDER BY id {for_update}", task_ids
            )
            transaction.sql.execute_statement(
                _INSERT_PRUNED_MESSAGES_STATEMENT, now() + retention, task_ids, now() - retention
            )
            for relation in Task._meta.related_objects:
                table = relation.field.model._meta.db_table
                transaction.sql.execute_statement(f"DELETE FROM {table} WHERE task_id IN {{list}}", task_ids)
            transaction.sql.execute_statement("DELETE FROM {task} WHERE id IN {list}", task_ids)
    return len(task_ids)


def _select_expired_tasks(peer_id: int, cutoff: datetime, max_tasks: int) -> QuerySet[Task]:
    # Excluding the other states, instead of naming these, keeps the planner on the peer's index.
    finished = Task.objects.filter(peer=peer_id).exclude(state__in=set(State) - TERMINAL)
    newest_first = finished.order_by("-updated_at", "-id").values_list("updated_at", "id")
    if max_tasks and (first_excess := newest_first[max_tasks:].first()) and first_excess[0] >= cutoff:
        updated_at, task_id = first_excess
        return finished.filter(Q(updated_at__lt=updated_at) | Q(id__lte=task_id), updated_at__lte=updated_at)
    return finished.filter(updated_at__lt=cutoff)


def _select_other_expired_rows() -> list[QuerySet[Any]]:
    audit_cutoff = now() - timedelta(days=get_settings().audit_retention_days)
    return [
        RemoteConversation.objects.filter(used_at__lt=audit_cutoff),
        PrunedMessage.objects.filter(expires_at__lt=now()),
        AuditEntry.objects.filter(created_at__lt=audit_cutoff),
        HourlyTaskStats.objects.filter(hour__lt=audit_cutoff),
        HourlyErrorCount.objects.filter(hour__lt=audit_cutoff),
        Worker.objects.filter(lease_expires_at__lt=audit_cutoff).exclude(
            id__in=Job.objects.filter_running().values("worker")
        ),
    ]


def _cancel_batch(unanswered: QuerySet[Task]) -> int:
    with begin_operator_transaction() as transaction:
        task_ids = list(unanswered.values_list("id", flat=True)[:_CANCEL_BATCH_SIZE])
        transaction.lock_tasks(task_ids)
        tasks = load_tasks(unanswered.filter(pk__in=task_ids).values_list("id", flat=True)).values()
        updates = [task.build_status_update(State.CANCELED, "No input came in time.") for task in tasks]
        return len(transaction.apply_updates(updates))
