"""Decisions that tasks wait for."""

from datetime import timedelta

from django.utils.timezone import now

from ..conf import get_settings
from ..domain.jobs import JobEvent
from ..domain.text import sanitize_text
from ..models import Approval, AuditEntry, Job
from ..models.approvals import ApprovalQuerySet
from ..protocol.states import State
from .approval_notifications import enqueue_approval_notification
from .jobs import FROM_ORPHANED_JOBS, transition_jobs
from .task_queries import load_task
from .transaction import TaskTransaction

_MAX_DESCRIPTION_LENGTH = 10_000
_BATCH_SIZE = 100


def create_approval(
    transaction: TaskTransaction,
    task_id: str,
    kind: Approval.Kind,
    description: str,
    timeout_s: float | None = None,
) -> Approval:
    max_timeout_s = get_settings().approval_timeout_s
    approval = Approval.objects.create(
        task_id=task_id,
        kind=kind,
        description=sanitize_text(description, _MAX_DESCRIPTION_LENGTH),
        expires_at=now()
        + timedelta(seconds=max_timeout_s if timeout_s is None else min(timeout_s, max_timeout_s)),
    )
    transaction.new_approvals.append(approval)
    enqueue_approval_notification(approval)
    return approval


def create_run_approval(
    transaction: TaskTransaction, task_id: str, worker_id: str, description: str, timeout_s: float | None
) -> int | None:
    """Return the new approval's id, or None if `worker_id` no longer runs the task."""
    transaction.lock_tasks([task_id])
    if not Job.objects.filter(task=task_id, worker=worker_id).exists():
        return None
    return create_approval(transaction, task_id, Approval.Kind.REQUEST, description, timeout_s).pk


def decide_approval(transaction: TaskTransaction, approval_id: int, approved: bool, actor: str) -> bool:
    """Return False if nothing waits for the approval any more."""
    if not (
        locked := _lock_approvals(transaction, Approval.objects.filter(pk=approval_id, expires_at__gt=now()))
    ):
        return False
    [approval] = locked
    if transaction.sql.fetch_rows(f"SELECT 1 {FROM_ORPHANED_JOBS} AND j.task_id = %s", approval.task_id):
        return False
    _close_approval(
        transaction, approval, Approval.Status.APPROVED if approved else Approval.Status.DENIED, actor
    )
    return True


def withdraw_approval(transaction: TaskTransaction, approval_id: int) -> None:
    Approval.objects.filter_pending().filter(pk=approval_id).update(status=Approval.Status.WITHDRAWN)


def expire_approvals(transaction: TaskTransaction) -> None:
    for approval in _lock_approvals(transaction, Approval.objects.filter(expires_at__lte=now())):
        _close_approval(transaction, approval, Approval.Status.EXPIRED, "gateway")


def load_decisions(approval_ids: list[int]) -> dict[int, bool]:
    """Return whether each approval that is no longer pending was approved."""
    closed = Approval.objects.filter(pk__in=approval_ids).exclude(status=Approval.Status.PENDING)
    return {pk: status == Approval.Status.APPROVED for pk, status in closed.values_list("pk", "status")}


def _lock_approvals(transaction: TaskTransaction, approvals: ApprovalQuerySet) -> list[Approval]:
    """Return a batch of those that are still pending once their tasks are locked."""
    task_ids = list(approvals.filter_pending().values_list("task", flat=True)[:_BATCH_SIZE])
    transaction.lock_tasks(task_ids)
    return list(approvals.filter_pending().filter(task__in=task_ids).select_for_update())


def _close_approval(
    transaction: TaskTransaction, approval: Approval, status: Approval.Status, actor: str
) -> None:
    actor = sanitize_text(actor, 200)
    Approval.objects.filter(pk=approval.pk).update(status=status, decided_at=now(), decided_by=actor)
    # The prefix lets `peer erase` find the entry after its task has been pruned.
    detail = f"[{approval.task.peer.name}] {approval.description[:200]}"
    AuditEntry.create_entry(actor, f"approval {status.value}", approval.task_id, detail)
    if approval.kind != Approval.Kind.HOLD:
        return
    if status is Approval.Status.APPROVED:
        transition_jobs(transaction, [approval.task_id], JobEvent.APPROVE)
    elif task := load_task(approval.task_id):
        transaction.apply_updates(
            [task.build_status_update(State.REJECTED, "The operator did not approve this task.")]
        )
