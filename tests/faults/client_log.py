"""The requests that the clients sent, and the responses that they received."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tests.support.gateway import get_reply_text

TERMINAL = {"TASK_STATE_COMPLETED", "TASK_STATE_FAILED", "TASK_STATE_CANCELED", "TASK_STATE_REJECTED"}


class TaskView(NamedTuple):
    """A task as one response showed it. A field is None if that binding does not show it."""

    message_id: str | None
    state: str
    timestamp: datetime | None
    reason: str | None
    text: str | None

    @classmethod
    def from_task(cls, task):
        status = task["status"]
        reason = status["message"]["parts"][0]["text"] if "message" in status else ""
        message_id = task["history"][0]["messageId"] if "history" in task else None
        timestamp = datetime.fromisoformat(status["timestamp"]) if "timestamp" in status else None
        return cls(message_id, status["state"], timestamp, reason, get_reply_text(task))

    @classmethod
    def from_message(cls, message):
        state = message["metadata"]["state"]
        text = message["parts"][0]["text"] if state == "TASK_STATE_COMPLETED" else None
        return cls(None, state, None, None, text)

    def agrees_with(self, full_view):
        return all(value in (None, expected) for value, expected in zip(self, full_view, strict=True))


class StreamEvent(NamedTuple):
    # None for a snapshot, a chunk that the stream mode adds, and any event of gRPC or MCP.
    id: int | None
    state: str | None = None
    text: str = ""
    append: bool = True


@dataclass(slots=True)
class SentMessage:
    peer: str
    context_id: str
    message_id: str
    text: str
    # Its order among its caller's messages. A conversation's next message waits for this one's response.
    index: int
    # The agent that `tenant` names. Empty for the default agent.
    tenant: str
    # The name of the binding that carries it.
    binding: str
    task_ids: set = field(default_factory=set)
    # The events of every connection of its stream, concatenated.
    events: list = field(default_factory=list)
    canceled_at: float | None = None


@dataclass
class ClientLog:
    messages: list = field(default_factory=list)
    # By (peer, task id): each distinct terminal view, and the view after the last fault.
    terminal_views: dict = field(default_factory=lambda: defaultdict(set))
    final_views: dict = field(default_factory=dict)
    # Responses other than "Task not found" to requests for another peer's task.
    leaks: list = field(default_factory=list)
    unexpected_responses: list = field(default_factory=list)
    # The (replica URL, time, message) of each UNAVAILABLE error.
    unavailable_errors: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)

    def record_reply(self, sent, reply):
        if message := reply.get("message"):
            task_id, view = message["taskId"], TaskView.from_message(message)
        else:
            task_id, view = reply["task"]["id"], TaskView.from_task(reply["task"])
        sent.task_ids.add(task_id)
        if view.state in TERMINAL:
            self.terminal_views[sent.peer, task_id].add(view)

    def record_event(self, sent, event_id, event):
        if task := event.get("task"):
            self.record_reply(sent, event)
            sent.events.append(StreamEvent(None, task["status"]["state"], get_reply_text(task), append=False))
        elif update := event.get("statusUpdate"):
            sent.task_ids.add(update["taskId"])
            sent.events.append(StreamEvent(event_id, update["status"]["state"]))
        else:
            chunk = event["artifactUpdate"]
            text = chunk["artifact"]["parts"][0]["text"]
            sent.events.append(StreamEvent(event_id, None, text, chunk.get("append", False)))
