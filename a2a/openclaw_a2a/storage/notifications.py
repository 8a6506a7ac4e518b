"""Turns task updates into deliveries to the tasks' webhooks."""

from collections import defaultdict

import msgspec

from ..db.batch_sql import to_json
from ..domain.snapshots import TaskUpdate
from ..models import Delivery, Webhook
from ..outbound import outbox
from ..protocol import legacy
from ..protocol.log import Chunk, Entry, Status, to_event
from ..protocol.states import TERMINAL_OR_INTERRUPTED, State
from ..protocol.types import ProtocolVersion
from ..telemetry.tracing import build_trace_context


def enqueue_notifications(updates: list[TaskUpdate]) -> None:
    """Call it in the transaction that stores the updates, so that none is lost or sent before its commit."""
    if not (notable := [(update, entries) for update in updates if (entries := coalesce_entries(update))]):
        return
    webhooks_by_task: dict[str, list[Webhook]] = defaultdict(list)
    for webhook in Webhook.objects.filter(task__in={update.after.id for update, _ in notable}):
        webhooks_by_task[webhook.task_id].append(webhook)
    deliveries = [
        Delivery(
            kind=Delivery.Kind.NOTIFICATION,
            peer_id=update.after.peer_id,
            ordering_key=webhook.ordering_key,
            body=to_json(payload),
            task_id=update.after.id,
            url=webhook.url,
            encrypted_headers=webhook.encrypted_headers,
            trace_context=build_trace_context(update.after.traceparent),
        )
        for update, entries in notable
        for webhook in webhooks_by_task[update.after.id]
        for payload in _build_payloads(update, entries, ProtocolVersion(webhook.protocol_version))
    ]
    if deliveries:
        outbox.enqueue_deliveries(deliveries)


def coalesce_entries(update: TaskUpdate) -> list[Entry]:
    """Select each state change, at most one progress notice a second, and whole artifacts when a run ends."""
    before, after = update.before, update.after
    statuses = [entry for entry in update.entries if isinstance(entry, Status)]
    if not statuses or before.state is not State.WORKING:
        return [*statuses]
    if after.state in TERMINAL_OR_INTERRUPTED:
        return [*(Chunk(artifact, append=False, last=True) for artifact in after.artifacts), statuses[-1]]
    is_same_second = int(before.updated_at.timestamp()) == int(after.updated_at.timestamp())
    return [] if before.status_message and is_same_second else [statuses[-1]]


def _build_payloads(
    update: TaskUpdate, entries: list[Entry], protocol_version: ProtocolVersion
) -> list[object]:
    snapshot = update.after
    if protocol_version is ProtocolVersion.V1:
        return [to_event(entry, snapshot.id, snapshot.context_id) for entry in entries]
    # A 0.3 receiver expects the task itself. It gets history and artifacts only when the run has ended.
    task = snapshot.to_task()
    if snapshot.state not in TERMINAL_OR_INTERRUPTED:
        task = msgspec.structs.replace(task, artifacts=None, history=[])
    return [legacy.downgrade_value(task)]
