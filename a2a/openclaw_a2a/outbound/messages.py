"""Sends messages to peers, through the outbox."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from django.db import Error, IntegrityError, connection, connections, transaction
from django.db.models import Q

from ..agents import Turn
from ..agents.turn import current_turn
from ..conf import get_settings
from ..db.executor import drop_connection, run_query
from ..models import AuditEntry, Delivery, Peer
from ..protocol import limits
from ..protocol.errors import A2AError
from ..protocol.ids import generate_id
from ..protocol.types import Message, Part, Role
from ..telemetry import tracing
from . import conversations, dispatcher, outbox
from .errors import SendError
from .hops import build_hop_metadata
from .jsonrpc import Endpoint
lazy from .session import close_session

# The rest of a request is reserved for the envelope.
MAX_MESSAGE_BYTES = limits.REQUEST_BYTES - 1024

# The last temporary dispatcher on an event loop closes the connections that they share.
_dispatcher_counts: Counter[asyncio.AbstractEventLoop] = Counter()


def send(
    to: str,
    text: str,
    *,
    context_id: str = "",
    task_id: str = "",
    message_id: str = "",
    turn: Turn | None = None,
    wait: bool = True,
    wait_s: float | None = None,
) -> Delivery:
    """Queue a message and wait for the answer. Return the delivery, whether or not it has finished.

    Raises `SendError` only if the message was not queued. A repeated `message_id` returns its first delivery.
    """
    if wait and connection.in_atomic_block:
        raise SendError("A message is sent when the transaction commits, so inside one use wait=False.")
    turn = turn or current_turn.get()
    delivery = _enqueue_message(to, _build_message(text, message_id, context_id, task_id, turn), turn)
    return wait_for_delivery(delivery, _is_finished, wait_s) if wait else delivery


async def asend(
    to: str,
    text: str,
    *,
    context_id: str = "",
    task_id: str = "",
    message_id: str = "",
    turn: Turn | None = None,
    wait: bool = True,
    wait_s: float | None = None,
) -> Delivery:
    """`send` for coroutines."""
    turn = turn or current_turn.get()
    enqueue = partial(_enqueue_message, to, _build_message(text, message_id, context_id, task_id, turn), turn)
    # No timeout: the thread would outlive it, and could queue a message that was reported as not queued.
    delivery = await asyncio.to_thread(_enqueue_in_thread, enqueue)
    return await _watch_delivery(delivery, _is_finished, wait_s) if wait else delivery


@transaction.atomic
def answer_question(delivery: Delivery, text: str, *, actor: str, message_id: str = "") -> Delivery:
    """Queue the answer to the question with which the peer's task for `delivery` paused."""
    question = Delivery.objects.select_for_update().get(pk=delivery.pk)
    if message_id and (earlier := question.answers.filter(message_id=message_id).first()):
        return earlier
    if not question.awaits_answer:
        raise SendError(f"{question} has no question that awaits an answer.")
    message = _build_message(text, message_id, "", question.remote_task_id, None)
    answer = _enqueue_message(question.peer.name, message, None, question)
    AuditEntry.create_entry(actor, "question answered", question, str(answer))
    return answer


def wait_for_delivery(
    delivery: Delivery, condition: Callable[[Delivery], bool], wait_s: float | None = None
) -> Delivery:
    """Refresh `delivery` until `condition`, which may use the ORM, is true of it, or `wait_s` has passed."""
    return asyncio.run(_watch_delivery(delivery, condition, wait_s))


def _is_finished(delivery: Delivery) -> bool:
    return delivery.finished_at is not None


def _build_message(text: str, message_id: str, context_id: str, task_id: str, turn: Turn | None) -> Message:
    if not text.strip():
        raise SendError("The message is empty.")
    if len(message_id) > limits.MESSAGE_ID_LENGTH or not message_id.isprintable():
        raise SendError(f"message_id must be at most {limits.MESSAGE_ID_LENGTH} printable characters.")
    return Message(
        message_id=message_id or generate_id(),
        context_id=context_id,
        task_id=task_id,
        role=Role.USER,
        parts=[Part(text)],
        metadata=build_hop_metadata(turn) if turn else None,
    )


def _enqueue_in_thread(enqueue: Callable[[], Delivery]) -> Delivery:
    try:
        with suppress(Error):
            return enqueue()
        # If the connection was lost during the commit, the repeat finds the first delivery.
        drop_connection()
        return enqueue()
    except Error as error:
        raise SendError("The database is unavailable.", is_transient=True) from error
    finally:
        connections.close_all()


def _enqueue_message(
    to: str, message: Message, turn: Turn | None, question: Delivery | None = None
) -> Delivery:
    name = to.removeprefix("a2a:")
    if not name.isprintable() or not (peer := Peer.objects.filter(name=name).first()):
        raise SendError(f"There is no peer named {name!r}.")
    Endpoint.from_peer(peer)
    body = _encode_message(message)
    if message.task_id and (question := question or _find_question(peer, message.task_id)):
        # Some servers find a task only together with its context.
        context_id = message.context_id or (task.context_id if (task := question.reply.task) else "")
        body = _encode_message(msgspec.structs.replace(message, context_id=context_id))
    conversation_key = turn.session_key if turn else conversations.DEFAULT_KEY
    delivery = Delivery(
        kind=Delivery.Kind.MESSAGE,
        peer=peer,
        ordering_key=f"peer:{peer.pk}",
        body=body,
        message_id=message.message_id,
        conversation_key="" if message.context_id or message.task_id else conversation_key,
        in_reply_to=question,
        task_id=turn.task_id if turn else "",
        trace_context=tracing.get_trace_context() or None,
    )
    try:
        with transaction.atomic():
            outbox.enqueue_deliveries([delivery])
    except IntegrityError:
        earlier = peer.deliveries.filter(message_id=message.message_id, message_id__gt="").first()
        if earlier is None:
            raise
        if earlier.message.parts != message.parts:
            raise SendError(f"message_id {message.message_id!r} was used for another text.") from None
        return earlier
    return delivery


def _encode_message(message: Message) -> str:
    try:
        body = msgspec.json.encode(message)
    except UnicodeEncodeError:
        raise SendError("The message is not valid Unicode.") from None
    if len(body) > MAX_MESSAGE_BYTES:
        raise SendError(f"The message is larger than {MAX_MESSAGE_BYTES} bytes.")
    return body.decode()


def _find_question(peer: Peer, remote_task_id: str) -> Delivery | None:
    """Return the latest delivered message whose stored reply is the remote task."""
    prefix = '{"task":{"id":' + msgspec.json.encode(remote_task_id).decode()
    delivered = peer.deliveries.filter(kind=Delivery.Kind.MESSAGE, delivered_at__isnull=False)
    candidates = delivered.filter(result__startswith=prefix).order_by("-pk").iterator(1)
    # SQLite's LIKE ignores case.
    return next((each for each in candidates if each.remote_task_id == remote_task_id), None)


async def _watch_delivery(
    delivery: Delivery, condition: Callable[[Delivery], bool], wait_s: float | None
) -> Delivery:
    def poll_delivery() -> bool:
        delivery.refresh_from_db(from_queryset=Delivery.objects.select_related("peer"))
        return condition(delivery)

    started_at = time.monotonic()
    wait_s = get_settings().reply_timeout_ms / 1000 if wait_s is None else wait_s
    dispatch = None if dispatcher.is_serving() else asyncio.create_task(_dispatch_until_cancelled(delivery))
    try:
        # Another process may be the one that delivers, so only the database can tell.
        while True:
            with suppress(A2AError):
                if await run_query(poll_delivery):
                    break
            if (elapsed_s := time.monotonic() - started_at) >= wait_s:
                break
            await asyncio.sleep(min(0.02 + elapsed_s / 10, 1, wait_s - elapsed_s))
    finally:
        if dispatch:
            dispatch.cancel()
            await asyncio.wait([dispatch])
    if dispatch and not _is_finished(delivery):
        # Stopping the dispatcher may have ended an attempt.
        with suppress(A2AError):
            await run_query(poll_delivery)
    return delivery


async def _dispatch_until_cancelled(delivery: Delivery) -> None:
    """In a process that does not serve, dispatch `delivery` and those that must be sent before it."""
    earlier = Q(ordering_key=delivery.ordering_key, pk__lt=delivery.pk, status=Delivery.Status.PENDING)
    loop = asyncio.get_running_loop()
    _dispatcher_counts[loop] += 1
    try:
        await dispatcher.Dispatcher(earlier | Q(pk=delivery.pk)).run_forever()
    finally:
        _dispatcher_counts[loop] -= 1
        if not _dispatcher_counts[loop]:
            del _dispatcher_counts[loop]
            await close_session()
