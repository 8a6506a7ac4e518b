"""Every change to a delivery. A claim is a conditional update, so any number of processes may dispatch.

Of the pending deliveries with one ordering key, only the first is sent. The others are blocked (`due_at` is
NULL) when they are first found due, so that they cost nothing while they wait.
"""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
from django.db import transaction
from django.db.models import F, Min, QuerySet
from django.utils import timezone

from ..conf import get_settings
from ..models import Attempt, AuditEntry, Delivery
from ..protocol.replies import get_reply_state
from ..protocol.types import StreamResponse
from . import poll_budget
from .errors import SendError
from .wakeups import wake_dispatchers

Kind, Status = Delivery.Kind, Delivery.Status

LIFETIMES = {
    Kind.MESSAGE: timedelta(hours=24),
    Kind.CANCEL: timedelta(hours=24),
    Kind.NOTIFICATION: timedelta(hours=1),
    Kind.APPROVAL: timedelta(hours=1),
}
MAX_BACKOFF_S = 60
_INTERRUPTED_ERROR = "An attempt ended without an acknowledgement, so the peer may have received the message."


@dataclass(frozen=True)
class Outcome:
    """The result of one attempt."""

    summary: str
    error: SendError | None = None
    reply: StreamResponse | None = None
    # Set while the peer's task is unfinished.
    poll_delay_s: float | None = None


def enqueue_deliveries(deliveries: list[Delivery]) -> None:
    for delivery in deliveries:
        delivery.expires_at = _compute_expiry(delivery)
    Delivery.objects.bulk_create(deliveries)
    transaction.on_commit(wake_dispatchers)


def retry(delivery: Delivery, *, actor: str) -> bool:
    """`retry_deliveries` for one delivery."""
    return bool(retry_deliveries([delivery], actor=actor))


@transaction.atomic
def retry_deliveries(deliveries: Iterable[Delivery], *, actor: str) -> int:
    """Retry those that `can_retry`, in their original order, and return their number.

    One that has not been delivered is sent again unchanged. For a delivered one, only the answer is polled.
    """
    retried = [each for each in _lock_deliveries(deliveries) if each.can_retry]
    for delivery in retried:
        Delivery.objects.filter(pk=delivery.pk).update(
            **({} if delivery.delivered_at else {"status": Status.PENDING, "result": "", "result_state": ""}),
            error="",
            failure_count=0,
            may_be_accepted=delivery.may_be_accepted and delivery.status == Status.PENDING,
            due_at=timezone.now(),
            expires_at=_compute_expiry(delivery),
            finished_at=None,
        )
        AuditEntry.create_entry(actor, "delivery retried", delivery)
    transaction.on_commit(wake_dispatchers)
    return len(retried)


@transaction.atomic
def withdraw_deliveries(deliveries: Iterable[Delivery], *, actor: str) -> int:
    """End those that `can_withdraw` without another attempt, and return their number."""
    withdrawn = [each for each in _lock_deliveries(deliveries) if each.can_withdraw]
    for delivery in withdrawn:
        Delivery.objects.filter(pk=delivery.pk).update(
            status=Status.WITHDRAWN, claim_count=F("claim_count") + 1, due_at=None, finished_at=timezone.now()
        )
        AuditEntry.create_entry(actor, "delivery withdrawn", delivery)
    for ordering_key in {each.ordering_key for each in withdrawn}:
        _unblock_queue_head(ordering_key)
    transaction.on_commit(wake_dispatchers)
    return len(withdrawn)


@transaction.atomic
def claim_delivery(delivery_id: int) -> Delivery | None:
    """Return None if the delivery is no longer due, or must not be attempted now."""
    row = Delivery.objects.filter(pk=delivery_id)
    delivery = row.filter_due().select_related("peer").first()
    if delivery is None or (delivery.status == Status.PENDING and _block_non_head_delivery(delivery)):
        return None
    row = row.filter(claim_count=delivery.claim_count, due_at=delivery.due_at)
    if delivery.delivered_at:
        if delay_s := poll_budget.acquire_poll(delivery.peer_id):
            row.update(due_at=timezone.now() + timedelta(seconds=delay_s))
            return None
    elif delivery.kind == Kind.MESSAGE:
        delivery.may_be_accepted |= delivery.is_claimed
        if delivery.may_be_accepted and not delivery.peer.deduplicates:
            _mark_outcome_unknown(row, delivery)
            return None
    if not delivery.delivered_at and delivery.kind in (Kind.MESSAGE, Kind.CANCEL):
        delivery.url = delivery.peer.url
    delivery.claim_count += 1
    is_claimed = row.update(
        claim_count=delivery.claim_count,
        is_claimed=True,
        may_be_accepted=delivery.may_be_accepted,
        url=F("url") if delivery.kind == Kind.NOTIFICATION else delivery.url,
        due_at=_compute_lease_end(),
        error="",
    )
    return delivery if is_claimed else None


def renew_lease(delivery: Delivery) -> bool:
    return bool(_select_claimed(delivery).filter(is_claimed=True).update(due_at=_compute_lease_end()))


def release_claim(delivery: Delivery, *, was_attempted: bool) -> None:
    """End the lease at once. After an attempt, the next claim treats it as it does an expired lease."""
    _select_claimed(delivery).filter(is_claimed=True).update(
        due_at=timezone.now(), claim_count=F("claim_count") + 1, is_claimed=was_attempted
    )


@transaction.atomic
def record_outcome(delivery: Delivery, outcome: Outcome, started_at: datetime) -> None:
    """Store the outcome and end the claim. Nothing happens if a later claim exists, or this one has ended."""
    now, error = timezone.now(), outcome.error
    may_be_accepted = delivery.may_be_accepted or bool(
        error and error.may_be_accepted and delivery.kind == Kind.MESSAGE and not delivery.delivered_at
    )
    delay_s = _compute_delay(delivery, outcome, may_be_accepted)
    if delay_s is not None and now >= delivery.expires_at:
        delay_s, error = None, SendError(f"Expired: {outcome.summary}")
    if outcome.error and outcome.reply:
        status = Status.FAILED  # The peer rejected the task.
    elif delivery.delivered_at or not outcome.error:
        status = Status.DELIVERED
    elif delay_s is not None:
        status = Status.PENDING
    else:
        status = Status.UNKNOWN if may_be_accepted else Status.FAILED
    if not _select_claimed(delivery).update(
        claim_count=F("claim_count") + 1,
        is_claimed=False,
        may_be_accepted=may_be_accepted,
        status=status,
        error=str(error or ""),
        failure_count=delivery.failure_count + 1 if error else 0,
        result=msgspec.json.encode(outcome.reply).decode() if outcome.reply else delivery.result,
        result_state=(get_reply_state(outcome.reply) or "") if outcome.reply else delivery.result_state,
        due_at=None if delay_s is None else now + timedelta(seconds=delay_s),
        delivered_at=(delivery.delivered_at or now) if status == Status.DELIVERED else None,
        finished_at=now if delay_s is None else None,
    ):
        return
    if status == Status.FAILED and delivery.kind in (Kind.NOTIFICATION, Kind.APPROVAL):
        _fail_expired_notifications(delivery.ordering_key)
    if not delivery.delivered_at and status != Status.PENDING:
        _unblock_queue_head(delivery.ordering_key)
    if outcome.error and outcome.error.is_rate_limited and delivery.kind == Kind.MESSAGE:
        poll_budget.suspend_polls(delivery.peer_id, outcome.error.retry_after_s)
    if delivery.delivered_at and outcome.reply and delay_s is None:
        poll_budget.refund_poll(delivery.peer_id)
    # A poll that finds the task still working is not worth a row.
    if error or delay_s is None or not delivery.delivered_at:
        duration_s, summary = (now - started_at).total_seconds(), str(error or outcome.summary)
        Attempt.objects.create(
            delivery=delivery,
            started_at=started_at,
            duration_s=duration_s,
            is_successful=not error,
            outcome=summary,
        )


def unblock_stalled_queues() -> None:
    """Restart each queue whose first delivery was deleted while others were blocked behind it."""
    first_ids = Delivery.objects.filter_pending().order_by().values("ordering_key").annotate(first=Min("id"))
    stalled = Delivery.objects.filter(id__in=first_ids.values("first"), due_at=None)
    for ordering_key in list(stalled.values_list("ordering_key", flat=True)):
        with transaction.atomic():
            _unblock_queue_head(ordering_key)


def _compute_delay(delivery: Delivery, outcome: Outcome, may_be_accepted: bool) -> float | None:
    """Return the seconds until the next attempt, or None if there is none to make."""
    if not outcome.error:
        return outcome.poll_delay_s
    risks_duplicate = may_be_accepted and not (delivery.delivered_at or delivery.peer.deduplicates)
    if risks_duplicate or not outcome.error.is_transient:
        return None
    backoff_s = min(2.0 ** min(delivery.failure_count, 10), MAX_BACKOFF_S) * random.uniform(0.75, 1)
    return max(backoff_s, outcome.error.retry_after_s)


def _mark_outcome_unknown(row: QuerySet[Delivery], delivery: Delivery) -> None:
    """`claim_count` is unchanged, so that a paused process can still record the real outcome."""
    now, error = timezone.now(), delivery.error or _INTERRUPTED_ERROR
    if row.update(
        status=Status.UNKNOWN,
        is_claimed=False,
        may_be_accepted=True,
        error=error,
        due_at=None,
        finished_at=now,
    ):
        if delivery.is_claimed:
            Attempt.objects.create(
                delivery=delivery, started_at=now, duration_s=0, is_successful=False, outcome=error
            )
        _unblock_queue_head(delivery.ordering_key)


def _fail_expired_notifications(ordering_key: str) -> None:
    """Otherwise each expired notification of a dead receiver would wait for a timeout of its own."""
    now = timezone.now()
    queue = _select_queue(ordering_key)
    if first_live_id := queue.filter(expires_at__gt=now).values_list("pk", flat=True).first():
        queue = queue.filter(pk__lt=first_live_id)
    queue.update(
        status=Status.FAILED, error="Expired behind an earlier notification", due_at=None, finished_at=now
    )


def _block_non_head_delivery(delivery: Delivery) -> bool:
    queue = _select_queue(delivery.ordering_key)
    # The lock orders this with the transaction that finishes that delivery and unblocks the next.
    if queue.filter(pk__lt=delivery.pk).select_for_update().values_list("pk").first() is None:
        return False
    queue.filter(pk__gte=delivery.pk, due_at__lte=timezone.now()).update(due_at=None)
    return True


def _unblock_queue_head(ordering_key: str) -> None:
    first = _select_queue(ordering_key).select_for_update().values_list("pk", "due_at").first()
    if first and first[1] is None:
        Delivery.objects.filter(pk=first[0]).update(due_at=timezone.now())


def _select_queue(ordering_key: str) -> QuerySet[Delivery]:
    return Delivery.objects.filter_pending().filter(ordering_key=ordering_key).order_by("pk")


def _select_claimed(delivery: Delivery) -> QuerySet[Delivery]:
    return Delivery.objects.filter(pk=delivery.pk, claim_count=delivery.claim_count)


def _lock_deliveries(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Reload `deliveries`, oldest first."""
    if isinstance(deliveries, QuerySet):
        delivery_ids = list(deliveries.prefetch_related(None).values_list("pk", flat=True))
    else:
        delivery_ids = [each.pk for each in deliveries]
    rows = Delivery.objects.select_for_update().defer("body", "result").order_by("pk")
    return sorted(rows.in_bulk(delivery_ids).values(), key=lambda each: each.pk)


def _compute_lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=get_settings().lease_s)


def _compute_expiry(delivery: Delivery) -> datetime:
    return timezone.now() + LIFETIMES[Kind(delivery.kind)]
