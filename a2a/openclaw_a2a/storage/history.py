"""Reads the conversation history that an agent is shown."""

from itertools import groupby

from msgspec.structs import replace

from ..agents import HistoryItem
from ..db.batch_sql import BatchSql
from ..domain.snapshots import TaskSnapshot
from ..protocol import limits
from ..protocol.content import build_agent_text, extract_text
from ..protocol.states import State
from ..protocol.types import Role
from .task_lists import count_within_limit
from .task_queries import load_tasks

_EARLIER_TASKS_QUERY = f"""
    SELECT id, history_bytes + output_bytes FROM {{task}}
    WHERE context_id = %s AND peer_id = %s AND run_sequence IS NOT NULL AND agent_id || '' = %s
        AND state NOT IN ('{State.WORKING}', '{State.REJECTED}')
    ORDER BY run_sequence DESC LIMIT %s
"""


def load_history(current: TaskSnapshot, limit: int) -> list[HistoryItem]:
    """This agent's earlier inputs and answers, in run order. A message that never reached it is omitted."""
    rows = BatchSql().fetch_rows(
        _EARLIER_TASKS_QUERY, current.context_id, current.peer_id, current.agent_id, max(limit, 0)
    )
    task_ids = [row[0] for row in rows[: count_within_limit((row[1] for row in rows), limits.HISTORY_BYTES)]]
    tasks = sorted(load_tasks(task_ids).values(), key=lambda task: task.run_sequence or 0)
    items: list[HistoryItem] = []
    # The tasks of a collected run share `started_at`: the agent got one message, and gave one answer.
    for _, (*collected, last) in groupby(tasks, key=lambda task: task.started_at):
        first_message, *later_messages = last.history
        parts = [part for task in collected for part in task.history[0].parts] + first_message.parts
        items += _build_items(replace(last, history=[replace(first_message, parts=parts), *later_messages]))
    return items + _build_items(replace(current, history=current.history[:-1]))


def _build_items(task: TaskSnapshot) -> list[HistoryItem]:
    items = [
        HistoryItem(
            "agent" if each.role is Role.AGENT else "user", build_agent_text(each.parts), tuple(each.parts)
        )
        for each in task.history
    ]
    if items and (parts := tuple(part for artifact in task.artifacts for part in artifact.parts)):
        # Output precedes a question that ended the run.
        index = len(items) - (items[-1].role == "agent")
        items.insert(index, HistoryItem("agent", extract_text(parts), parts))
    return items
