"""An immutable version of a task, and the pure step from one version to the next."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from ..conf import get_settings
from ..protocol import limits
from ..protocol.errors import build_task_not_found_error
from ..protocol.ids import generate_id
from ..protocol.log import Entry, Status
from ..protocol.states import INTERRUPTED, TERMINAL, State, require_transition
from ..protocol.types import Artifact, JsonObject, Message, Part, ProtocolVersion, Role, Task, TaskStatus
from .calls import CallContext

# The most bytes that A2A 0.3 adds to a part.
_PART_OVERHEAD_BYTES = 32


class TaskSnapshot(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    peer_id: int
    peer_name: str
    session_identity: str = ""
    # The peer's own, if it has one.
    retention_hours: float | None = None
    agent_id: str
    context_id: str
    protocol_version: ProtocolVersion
    needs_grant: bool = False
    created_at: datetime
    updated_at: datetime
    started_at: datetime | None = None
    run_sequence: int | None = None
    state: State = State.SUBMITTED
    status_message: Message | None = None
    metadata: JsonObject | None = None
    direct_reply: bool = False
    error_summary: str = ""
    cause: str = ""
    checkpoint: str = ""
    traceparent: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    history_bytes: int = 0
    output_bytes: int = 0
    # The sequence number of the last log entry. It is also the version that writes are checked against.
    last_event: int = 0
    history: list[Message] = []
    artifacts: list[Artifact] = []
    # Not stored. True if no earlier task can exist in this conversation, which saves a history query.
    opens_conversation: bool = False

    @property
    def is_expired(self) -> bool:
        return self.state in TERMINAL and self.updated_at < get_retention_cutoff(self.retention_hours)

    @property
    def is_continuation(self) -> bool:
        """Whether its latest message answers a question."""
        return len(self.history) > 1

    @property
    def duration_s(self) -> float:
        return max(0.0, (self.updated_at - self.created_at).total_seconds())

    @property
    def remaining_bytes(self) -> int:
        """How many more bytes of output or history a response with this task can hold."""
        return limits.TASK_BYTES - self.output_bytes - get_encoded_size(self.metadata)

    def build_status(
        self, state: State, parts: Sequence[Part] = (), metadata: JsonObject | None = None
    ) -> Status:
        if not parts:
            return Status(state, datetime.now(UTC))
        message = Message(
            message_id=generate_id(),
            context_id=self.context_id,
            task_id=self.id,
            role=Role.AGENT,
            parts=list(parts),
            metadata=metadata,
        )
        return Status(state, datetime.now(UTC), message)

    def build_update(
        self, entries: list[Entry], peer_message: Message | None = None, **fields: Any
    ) -> TaskUpdate:
        """Append `entries` to the log and `peer_message` to the history, and set `fields`."""
        state, messages = self.state, [peer_message] if peer_message else []
        for entry in entries:
            if isinstance(entry, Status):
                require_transition(state, entry.state)
                state = entry.state
                fields.update(state=state, status_message=entry.message, updated_at=entry.at)
                if state in INTERRUPTED and entry.message:
                    messages.append(entry.message)
        if messages:
            fields["history"] = self.history + messages
            fields["history_bytes"] = self.history_bytes + sum(map(get_encoded_size, messages))
        return TaskUpdate(self, replace(self, last_event=self.last_event + len(entries), **fields), entries)

    def build_status_update(self, state: State, text: str = "", **fields: Any) -> TaskUpdate:
        return self.build_update([self.build_status(state, [Part(text)] if text else ())], **fields)

    def to_task(self, history_length: int | None = None) -> Task:
        history, remaining_bytes = self.history, self.remaining_bytes - get_encoded_size(self.status_message)
        if self.history_bytes > remaining_bytes:
            history = _select_newest_messages(history, remaining_bytes)
        # Some clients show the last history entry as the outcome of a failed task.
        if self.state is State.FAILED and self.status_message:
            history = [*history, self.status_message]
        return Task(
            id=self.id,
            context_id=self.context_id,
            status=TaskStatus(self.state, self.status_message, self.updated_at),
            artifacts=self.artifacts or None,
            history=history if history_length is None else history[max(0, len(history) - history_length) :],
            metadata=self.metadata,
        )


class RequestContext(msgspec.Struct, omit_defaults=True):
    """What a run needs from the request that queued it. It is stored with the job."""

    metadata: JsonObject = {}
    claims: JsonObject = {}
    trace: dict[str, str] = {}


class TaskUpdate(msgspec.Struct):
    before: TaskSnapshot
    after: TaskSnapshot
    entries: list[Entry]
    # For the job, if the update creates one.
    awaiting_approval: bool = False
    request_context: RequestContext | None = None
    # Set on the one update that accounts for the end of a run.
    run_reported_usage: bool | None = None
    # Marks the running job as one that another process can reattach to.
    resumable: bool = False
    # Not stored. For the receivers of `task_finished`.
    exception: BaseException | None = None

    @property
    def peer_id(self) -> int:
        return self.after.peer_id

    @property
    def lock_names(self) -> list[str]:
        """An existing task's job is created or deleted only under its conversation's lock."""
        changes_job = self.before.state is not self.after.state and not (
            self.before.opens_conversation and self.before.state is State.SUBMITTED
        )
        return [get_conversation_lock_name(self.peer_id, self.after.context_id)] if changes_job else []


def get_conversation_lock_name(peer_id: int, context_id: str) -> str:
    return f"conversation/{peer_id}/{context_id}"


def require_task_owner(task: TaskSnapshot | None, context: CallContext) -> TaskSnapshot:
    """An expired task, another peer's, and one of an agent other than the named one all look unknown."""
    if (
        task is None
        or task.peer_id != context.principal.peer_id
        or context.agent_id not in ("", task.agent_id)
        or task.is_expired
    ):
        raise build_task_not_found_error()
    return task


def get_encoded_size(content: Message | Artifact | JsonObject | None) -> int:
    """An upper bound on the serialized size of `content`, in either protocol version."""
    if content is None:
        return 0
    part_count = 0 if isinstance(content, dict) else len(content.parts)
    return len(msgspec.json.encode(content)) + _PART_OVERHEAD_BYTES * (part_count + 1)


def get_retention_period(peer_hours: float | None) -> timedelta:
    return timedelta(hours=peer_hours or get_settings().retention_hours)


def get_retention_cutoff(peer_hours: float | None = None) -> datetime:
    return datetime.now(UTC) - get_retention_period(peer_hours)


def _select_newest_messages(history: list[Message], remaining_bytes: int) -> list[Message]:
    selected: list[Message] = []
    for message in reversed(history):
        if (remaining_bytes := remaining_bytes - get_encoded_size(message)) < 0:
            break
        selected.append(message)
    return selected[::-1]
