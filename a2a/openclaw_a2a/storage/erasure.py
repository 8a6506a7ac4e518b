"""Deletes what the database holds about one peer. A new table with peer data needs a line here."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.db.models import CharField, Max, Q, QuerySet, Value
from django.db.models.functions import Cast, Concat

from ..db.batches import delete_in_batches, run_in_batches
from ..models import (
    AuditEntry,
    Delivery,
    HourlyTaskStats,
    Peer,
    PrunedMessage,
    RemoteConversation,
)
from .retention import delete_task_batch
from .statistics import PEER_COUNTER_MODELS

# The actions whose subject is a peer's name. An agent or a user may have the same name.
_PEER_ACTIONS = r"^(peer|token|grant|binding) "
# Migration 0003 writes this in place of a name that it cannot determine.
_UNKNOWN_PEER = "unknown peer"


def delete_content(peer: Peer) -> int:
    """Delete the peer's tasks and what refers to them, in batches. Return the number of tasks.

    A row goes before the rows that identify it as the peer's, so an interrupted call can be repeated.
    """
    task_ids = peer.tasks.values("pk")
    # Messages that agents sent to other peers. The conversation identifies those of pruned tasks.
    conversation_keys = peer.remote_conversations.values("key")
    caused_deliveries = Q(task_id__in=task_ids) | Q(conversation_key__in=conversation_keys)
    # A pending cancel holds only the remote task's id, and must still stop that task.
    caused_deliveries &= ~Q(kind=Delivery.Kind.CANCEL, status=Delivery.Status.PENDING)
    deliveries = Delivery.objects.filter(Q(peer=peer) | caused_deliveries)
    delivery_labels = deliveries.annotate(label=Concat(Value("Delivery "), Cast("pk", CharField())))
    for rows in (
        AuditEntry.objects.filter(subject__in=task_ids),
        AuditEntry.objects.filter(subject__in=delivery_labels.values("label")),
        *_select_admin_log_entries(peer, deliveries),
        deliveries,
    ):
        delete_in_batches(rows)
    task_count = sum(run_in_batches(lambda: delete_task_batch(peer.tasks.all(), timedelta(0))))
    for rows in (
        PrunedMessage.objects.filter(peer=peer),
        RemoteConversation.objects.filter(Q(remote_peer=peer) | Q(calling_peer=peer)),
        *(each.objects.filter(peer_name=peer.name) for each in PEER_COUNTER_MODELS),
    ):
        delete_in_batches(rows)
    return task_count


def select_unattributed_decisions(peer: Peer) -> QuerySet[AuditEntry]:
    """Return the approval decisions of 0.1.0 whose peer is unknown, and may be `peer`.

    The owner existed at the time of the decision, and finished a task in that hour or later.
    """
    statistics = HourlyTaskStats.objects.filter(peer_name=peer.name)
    if not (last_hour := statistics.aggregate(last_hour=Max("hour"))["last_hour"]):
        return AuditEntry.objects.none()
    return _select_decisions(peer, _UNKNOWN_PEER).filter(created_at__lt=last_hour + timedelta(hours=1))


def delete_audit_entries(peer: Peer) -> None:
    """Delete the entries about the peer, and its lines in the entries that cover several peers."""
    entries = _select_entries_since_creation(peer)
    _select_decisions(peer, peer.name).delete()
    entries.filter(subject__regex=_build_label_pattern(peer.name), action__regex=_PEER_ACTIONS).delete()
    peer_line = re.compile(rf"(peer|binding|grant) {re.escape(peer.name)}[: ]")
    for entry in entries.filter(action__startswith="configuration ", detail__contains=peer.name):
        entry.detail = "\n".join(line for line in entry.detail.splitlines() if not peer_line.match(line))
        entry.save(update_fields=["detail"])


def _build_label_pattern(peer_name: str) -> str:
    """Match `str()` of the peer, and of its bindings."""
    return rf"^{re.escape(peer_name)}($|[: ])"


def _select_entries_since_creation(peer: Peer) -> QuerySet[AuditEntry]:
    """An earlier entry with the peer's name is about a removed peer."""
    return AuditEntry.objects.filter(created_at__gte=peer.created_at)


def _select_decisions(peer: Peer, label: str) -> QuerySet[AuditEntry]:
    return _select_entries_since_creation(peer).filter(
        action__startswith="approval ", detail__startswith=f"[{label}] "
    )


def _select_admin_log_entries(peer: Peer, deliveries: QuerySet[Delivery]) -> Iterator[QuerySet[Any]]:
    if not apps.is_installed("django.contrib.admin"):
        return
    entries = apps.get_model("admin", "LogEntry").objects.filter(content_type__app_label=Peer._meta.app_label)
    yield entries.filter(
        content_type__model__in=["peer", "binding"],
        object_repr__regex=_build_label_pattern(peer.name),
        action_time__gte=peer.created_at,
    )
    for rows in (Peer.objects.filter(pk=peer.pk), peer.tasks.all(), deliveries):
        object_ids = rows.annotate(text_id=Cast("pk", CharField())).values("text_id")
        yield entries.filter(content_type__model=rows.model._meta.model_name, object_id__in=object_ids)
