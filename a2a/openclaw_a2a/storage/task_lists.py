"""Reads a page of a peer's tasks, in bounded memory."""

import base64
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

from ..db.batch_sql import BatchSql
from ..domain.snapshots import TaskSnapshot, get_retention_cutoff
from ..protocol import limits
from ..protocol.errors import build_invalid_params_error
from ..protocol.ids import CONTEXT_ID, TASK_ID
from ..protocol.states import State
from ..protocol.types import ListTasksRequest
from .jobs import IS_UNFINISHED
from .task_counts import TaskCounter
from .task_queries import load_tasks

_TASK_OVERHEAD_BYTES = 512


class SnapshotPage(NamedTuple):
    tasks: list[TaskSnapshot]
    next_page_token: str
    total_size: int


def load_task_page(
    counter: TaskCounter,
    peer_id: int,
    agent_id: str,
    request: ListTasksRequest,
    retention_hours: float | None = None,
) -> SnapshotPage:
    """Newest status first. An empty `agent_id` selects the tasks of every agent."""
    if request.context_id and not CONTEXT_ID.match(request.context_id):
        return SnapshotPage([], "", 0)
    sql, cutoff = BatchSql(), get_retention_cutoff(retention_hours)
    conditions: dict[str, tuple[object, ...]] = {
        "peer_id = %s": (peer_id,),
        f"(updated_at >= %s OR {IS_UNFINISHED})": (cutoff,),
    }
    if agent_id:
        # As an expression, so that the planner stays on the peer's index, which is already sorted.
        conditions["agent_id || '' = %s"] = (agent_id,)
    if request.context_id:
        conditions["context_id = %s"] = (request.context_id,)
    if request.status is not State.UNSPECIFIED:
        conditions["state = %s"] = (request.status.value,)
    if request.status_timestamp_after:
        conditions["updated_at >= %s"] = (_to_utc(request.status_timestamp_after),)

    def select_rows(columns: str, suffix: str = "") -> list[Any]:
        params = (param for group in conditions.values() for param in group)
        return sql.fetch_rows(
            f"SELECT {columns} FROM {{task}} WHERE {' AND '.join(conditions)} {suffix}", *params
        )

    is_filtered = len(conditions) > 2
    total_size = (
        int(select_rows("count(*)")[0][0]) if is_filtered else counter.count_retained_tasks(peer_id, cutoff)
    )
    if request.page_token:
        conditions["(updated_at, id) < (%s, %s)"] = _decode_page_token(request.page_token)
    rows = select_rows(
        "id, updated_at, history_bytes, output_bytes, 4 * length(status_message || metadata)",
        f"ORDER BY updated_at DESC, id DESC LIMIT {request.page_size + 1}",
    )
    history, artifacts = request.history_length != 0, request.include_artifacts
    sizes = (_TASK_OVERHEAD_BYTES + row[2] * history + row[3] * artifacts + row[4] for row in rows)
    page = rows[: min(request.page_size, count_within_limit(sizes, limits.TASK_BYTES))]
    tasks = load_tasks((row[0] for row in page), history=history, artifacts=artifacts)
    token = _encode_page_token(sql.from_db_time(page[-1][1]), page[-1][0]) if len(page) < len(rows) else ""
    return SnapshotPage([tasks[row[0]] for row in page if row[0] in tasks], token, total_size)


def count_within_limit(sizes: Iterable[int], max_bytes: int) -> int:
    """How many leading items fit in `max_bytes`, and at least one."""
    return max(1, sum(1 for _ in takewhile(lambda total: total <= max_bytes, accumulate(sizes))))


def _to_utc(timestamp: datetime) -> datetime:
    try:
        return timestamp.astimezone(UTC)
    except OverflowError:
        raise build_invalid_params_error("statusTimestampAfter is out of range") from None


def _encode_page_token(updated_at: datetime, task_id: str) -> str:
    return base64.urlsafe_b64encode(f"{updated_at:%Y-%m-%dT%H:%M:%S.%f} {task_id}".encode()).decode()


def _decode_page_token(token: str) -> tuple[datetime, str]:
    try:
        updated_at, task_id = base64.urlsafe_b64decode(token).decode().split(" ")
        if TASK_ID.match(task_id):
            return datetime.fromisoformat(updated_at).replace(tzinfo=UTC), task_id
    except ValueError:
        pass
    raise build_invalid_params_error("pageToken is not one that this gateway issued")
