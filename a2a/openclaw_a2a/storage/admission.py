"""Turns a message into a new task, the continuation of a task, or the task that it already created."""

from collections import Counter

import msgspec
from django.utils.timezone import now
from msgspec.structs import replace

from ..conf import get_settings
from ..domain.call_paths import compute_agent_fingerprint, parse_call_path
from ..domain.calls import AgentRoute, CallContext, Principal
from ..domain.snapshots import (
    RequestContext,
    TaskSnapshot,
    TaskUpdate,
    get_conversation_lock_name,
    get_encoded_size,
    require_task_owner,
)
from ..models import Agent, Approval, Installation, Task
from ..protocol import limits
from ..protocol.content import get_media_type, is_command, is_text_truncated, is_usable
from ..protocol.errors import (
    A2AError,
    ErrorCode,
    WriteConflictError,
    build_agent_not_available_error,
    build_invalid_params_error,
)
from ..protocol.ids import TASK_ID, generate_id
from ..protocol.log import Entry
from ..protocol.states import INTERRUPTED, State
from ..protocol.types import JsonObject, Message, Part, Role, SendRequest
from ..telemetry.tracing import is_sampled
from .approvals import create_approval
from .jobs import UNFINISHED_COUNT
from .push_configs import save_push_config
from .task_queries import load_tasks
from .transaction import TaskTransaction
from .usage import find_budget_error

_COMMAND_REJECTION = "Text that starts with / is a command, and peers send tasks, not commands."
_LOOP_REJECTION = "The message has already passed through this agent: the agents call each other in a loop."
_MAX_LISTED_PARTS = 100
# A NULL task id marks a message whose task was pruned early.
_KNOWN_MESSAGES_QUERY = """
    SELECT peer_id, message_id, NULL FROM {prunedmessage} WHERE message_id IN {list} AND expires_at >= %s
    UNION ALL SELECT peer_id, message_id, task_id FROM {message} WHERE message_id IN {list}
"""
_UNFINISHED_COUNTS_QUERY = f"SELECT p.id, {UNFINISHED_COUNT} FROM {{peer}} p WHERE p.id IN {{integer_list}}"


class Submission(msgspec.Struct):
    context: CallContext
    request: SendRequest
    trace: dict[str, str] = {}

    @property
    def peer_id(self) -> int:
        return self.context.principal.peer_id

    @property
    def lock_names(self) -> list[str]:
        """These serialize duplicates of the message, and the arrivals in its conversation."""
        message = self.request.message
        names = [f"message/{self.peer_id}/{message.message_id}"] if message.message_id else []
        return (
            [*names, get_conversation_lock_name(self.peer_id, message.context_id)]
            if message.context_id
            else names
        )


class Admission(msgspec.Struct):
    task: TaskSnapshot
    # None if the message was a duplicate.
    update: TaskUpdate | None


def admit_messages(transaction: TaskTransaction, submissions: list[Submission]) -> list[Admission | A2AError]:
    batch = _AdmissionBatch(transaction, submissions)
    results: list[Admission | A2AError] = []
    for submission in submissions:
        try:
            results.append(batch.admit_message(submission))
        except A2AError as error:
            if isinstance(error, WriteConflictError):
                batch.postponed_peer_ids.add(submission.peer_id)
            results.append(error)
    transaction.apply_updates(batch.updates)
    for update in batch.updates:
        if update.awaiting_approval:
            task = update.after
            create_approval(transaction, task.id, Approval.Kind.HOLD, f"Run this task from {task.peer_name}")
    return results


class _AdmissionBatch:
    """The messages of one transaction. Each sees the effects of those before it."""

    def __init__(self, transaction: TaskTransaction, submissions: list[Submission]) -> None:
        self.updates: list[TaskUpdate] = []
        self._sql = transaction.sql
        self._budget_errors: dict[int, A2AError | None] = {}
        # Peers with a message that must be retried. Their later messages follow it, to keep their order.
        self.postponed_peer_ids: set[int] = set()
        messages = [submission.request.message for submission in submissions]
        transaction.locks.acquire_locks(name for each in submissions for name in each.lock_names)
        transaction.lock_tasks([each.task_id for each in messages if TASK_ID.match(each.task_id)])
        self._max_unfinished = get_settings().max_open_per_peer
        self._reservations, unfinished_rows = None, []
        if self._max_unfinished:
            message_counts = Counter(each.peer_id for each in submissions)
            amounts = {f"peer/{peer_id}": count for peer_id, count in message_counts.items()}
            self._reservations = transaction.locks.reserve_capacity(amounts)
            unfinished_rows = transaction.sql.fetch_rows_deferred(_UNFINISHED_COUNTS_QUERY, [*message_counts])
        message_ids = [message.message_id for message in messages]
        rows = transaction.sql.fetch_rows(_KNOWN_MESSAGES_QUERY, message_ids, now(), message_ids)
        self._unfinished_counts = Counter(dict(unfinished_rows))
        self._task_ids: dict[tuple[int, str], str | None] = {(row[0], row[1]): row[2] for row in rows}
        keys = ((each.peer_id, each.request.message.message_id) for each in submissions)
        task_ids = {*map(self._task_ids.get, keys), *(message.task_id for message in messages)}
        self._tasks = load_tasks(filter(None, task_ids))

    def admit_message(self, submission: Submission) -> Admission:
        context, request = submission.context, submission.request
        if submission.peer_id in self.postponed_peer_ids:
            raise WriteConflictError
        if duplicate := self._find_duplicate(context, request.message.message_id):
            return Admission(duplicate, None)
        prepare_task = self._continue_task if request.message.task_id else self._create_task
        task, route = prepare_task(context, request.message)
        if context.principal.budgets:
            self._require_budget(context.principal)
        update = _build_admission_update(task, route, submission)
        if push_config := request.configuration.task_push_notification_config:
            save_push_config(task.id, push_config, context.protocol_version)
        self.updates.append(update)
        self._unfinished_counts[task.peer_id] += not request.message.task_id
        self._task_ids[task.peer_id, update.after.history[-1].message_id] = task.id
        self._tasks[task.id] = update.after
        return Admission(update.after, update)

    def _require_budget(self, principal: Principal) -> None:
        if principal.peer_id not in self._budget_errors:
            self._budget_errors[principal.peer_id] = find_budget_error(self._sql, principal)
        if error := self._budget_errors[principal.peer_id]:
            raise error

    def _find_duplicate(self, context: CallContext, message_id: str) -> TaskSnapshot | None:
        if (task_id := self._task_ids.get((context.principal.peer_id, message_id), "")) is None:
            raise A2AError(
                ErrorCode.TASK_PRUNED,
                "This messageId has already run, and the operator has pruned its task. It was not run again",
            )
        if not task_id:
            return None
        if not (task := self._tasks.get(task_id)):  # It has just been pruned.
            raise WriteConflictError
        if task.is_expired:
            Task.objects.filter(pk=task.id).delete()
            return None
        if context.agent_id not in ("", task.agent_id):
            raise build_invalid_params_error(
                "This messageId was already sent to another agent; use a new one"
            )
        return task

    def _create_task(self, context: CallContext, message: Message) -> tuple[TaskSnapshot, AgentRoute]:
        principal, context_id = context.principal, message.context_id or generate_id()
        if not (route := context.select_route(context_id)):
            raise A2AError(ErrorCode.UNSUPPORTED_OPERATION, "The operator has not given this peer an agent")
        if self._max_unfinished and self._unfinished_counts[principal.peer_id] >= self._max_unfinished:
            reason = f"Too many unfinished tasks: MAX_OPEN_PER_PEER is {self._max_unfinished}"
            raise A2AError(ErrorCode.PEER_LIMIT, reason, retry_after=1)
        reserved = self._reservations and self._reservations.get_reserved_amount(f"peer/{principal.peer_id}")
        if reserved and self._unfinished_counts[principal.peer_id] + reserved >= self._max_unfinished:
            # Whether the limit is reached depends on transactions that are still open.
            raise WriteConflictError
        created_at = now()
        task = TaskSnapshot(
            id=generate_id(),
            peer_id=principal.peer_id,
            peer_name=principal.peer_name,
            session_identity=principal.session_identity,
            retention_hours=principal.retention_hours,
            agent_id=route.agent_id,
            context_id=context_id,
            protocol_version=context.protocol_version,
            needs_grant=bool(context.agent_id),
            created_at=created_at,
            updated_at=created_at,
            opens_conversation=not message.context_id,
        )
        return task, route

    def _continue_task(self, context: CallContext, message: Message) -> tuple[TaskSnapshot, AgentRoute]:
        task = require_task_owner(self._tasks.get(message.task_id), context)
        if message.context_id not in ("", task.context_id):
            raise build_invalid_params_error("contextId is not that of the task")
        if task.state not in INTERRUPTED:
            raise A2AError(
                ErrorCode.UNSUPPORTED_OPERATION, f"The task is {task.state.label}, not waiting for input"
            )
        # A paused task continues after a change of routing, but not after its grant is removed.
        if task.needs_grant and task.agent_id not in context.principal.permitted_agents:
            raise build_agent_not_available_error()
        if task.history_bytes + get_encoded_size(message) > limits.HISTORY_BYTES:
            reason = (
                f"The task's history would pass the limit of {limits.HISTORY_BYTES} bytes; start a new task"
            )
            raise A2AError(ErrorCode.SIZE_LIMIT, reason)
        route = AgentRoute(task.agent_id, Agent.objects.get(pk=task.agent_id).accepted_file_types)
        # Until its next run starts, the task holds a message that must not appear in an agent's history.
        return replace(task, started_at=None, run_sequence=None), route


def _build_admission_update(task: TaskSnapshot, route: AgentRoute, submission: Submission) -> TaskUpdate:
    request = submission.request
    # Whatever role it claims, a peer's message is stored as the user's.
    message = replace(
        request.message,
        message_id=request.message.message_id or generate_id(),
        context_id=task.context_id,
        task_id=task.id,
        role=Role.USER,
    )
    entries: list[Entry] = [task.build_status(State.WORKING)]
    if rejection := _find_rejection(message, route):
        entries.append(task.build_status(State.REJECTED, [Part(rejection)]))
    traceparent = submission.trace.get("traceparent", "")
    update = task.build_update(
        entries,
        message,
        metadata=_build_task_metadata(task, message, route),
        traceparent=traceparent if is_sampled(traceparent) else "",
    )
    update.awaiting_approval = submission.context.principal.require_approval and not rejection
    claims = submission.context.principal.claims
    if request.metadata or claims or submission.trace:
        update.request_context = RequestContext(request.metadata or {}, claims, submission.trace)
    return update


def _find_rejection(message: Message, route: AgentRoute) -> str | None:
    if is_command(message.parts):
        return _COMMAND_REJECTION
    # Checked before queueing, because the earlier pass may hold the agent's last concurrency slot.
    call_path = parse_call_path(message.metadata)
    if call_path and compute_agent_fingerprint(Installation.get_key(), route.agent_id) in call_path:
        return _LOOP_REJECTION
    return None


def _build_task_metadata(task: TaskSnapshot, message: Message, route: AgentRoute) -> JsonObject | None:
    """Tell the peer about input that the agent will not receive."""
    metadata = task.metadata
    if is_text_truncated(message.parts):
        metadata = (metadata or {}) | {"inputTruncated": True}
    ignored = [
        (index, part) for index, part in enumerate(message.parts) if not is_usable(part, route.file_types)
    ]
    if not ignored:
        return metadata
    if len(ignored) == len(message.parts):
        reason = f"The agent does not take files of type {get_media_type(ignored[0][1])[:100]}"
        raise A2AError(ErrorCode.CONTENT_TYPE_NOT_SUPPORTED, reason)
    listed = (metadata or {}).get("ignoredParts", []) + [
        {"index": index, "filename": (part.filename or "")[:200], "mediaType": get_media_type(part)[:100]}
        for index, part in ignored[:_MAX_LISTED_PARTS]
    ]
    with_ignored_parts = (metadata or {}) | {"ignoredParts": listed[:_MAX_LISTED_PARTS]}
    return with_ignored_parts if get_encoded_size(with_ignored_parts) <= task.remaining_bytes else metadata
