"""Exports a peer's stored tasks."""

import json
from collections.abc import Iterator
from itertools import batched

import msgspec

from ..domain.snapshots import TaskSnapshot
from ..models import AuditEntry, Peer
from ..storage.task_queries import load_tasks

# Bounds memory: one task may hold several megabytes.
_BATCH_SIZE = 20


def export_tasks(peer: Peer, *, actor: str) -> Iterator[str]:
    """Return one line of ASCII JSON for each task, oldest first. Tasks are read as the lines are consumed."""
    task_ids = list(peer.tasks.order_by("created_at", "id").values_list("id", flat=True))
    AuditEntry.create_entry(actor, "peer exported", peer, f"{len(task_ids)} tasks")
    return _generate_lines(task_ids)


def _generate_lines(task_ids: list[str]) -> Iterator[str]:
    for batch in batched(task_ids, _BATCH_SIZE, strict=False):
        tasks = load_tasks(batch)
        yield from (_format_line(tasks[task_id]) for task_id in batch if task_id in tasks)


def _format_line(task: TaskSnapshot) -> str:
    record = msgspec.to_builtins(task.to_task()) | {
        # `to_task` drops old messages to fit a response.
        "history": task.history,
        "agentId": task.agent_id,
        "createdAt": task.created_at,
        "inputTokens": task.input_tokens or None,
        "outputTokens": task.output_tokens or None,
    }
    return json.dumps(msgspec.json.decode(msgspec.json.encode(record))) + "\n"
