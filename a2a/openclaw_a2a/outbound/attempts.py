"""Makes the one call that a delivery needs next."""

from collections.abc import Mapping

import msgspec
from django.utils import timezone
from msgspec.structs import replace
from yarl import URL

from ..conf import get_settings
from ..models import Delivery
from ..models.encryption import DecryptionError, decrypt_secret
from ..protocol.errors import ErrorCode
from ..protocol.replies import collect_parts, extract_answer, get_reply_state
from ..protocol.states import TERMINAL_OR_INTERRUPTED, State
from ..protocol.types import StreamResponse
from ..telemetry import tracing
from . import conversations, poll_budget, prefixes
from .errors import SendError, build_http_error
from .jsonrpc import TASK_NOT_FOUND_CODE, UNSUPPORTED_CODES, Endpoint
from .outbox import Outcome
from .remote import RemoteAgent
from .transport import open_request

WEBHOOK_TIMEOUT_S = 10
# A replica of the peer may lag behind the one that took the task.
_MAX_NOT_FOUND_POLLS = 5


async def attempt_delivery(delivery: Delivery) -> Outcome:
    operation = "poll" if delivery.delivered_at else "deliver"
    attributes = {"a2a.delivery.id": delivery.pk, "a2a.peer": delivery.peer.name}
    with (
        tracing.resume_trace(delivery.trace_context),
        tracing.start_child_span(f"{operation} {delivery.kind}", attributes) as span,
    ):
        outcome = await _make_next_call(delivery)
        if span and outcome.error:
            tracing.mark_span_failed(span, type(outcome.error).__name__)
        return outcome


async def _make_next_call(delivery: Delivery) -> Outcome:
    try:
        match delivery.kind:
            case Delivery.Kind.MESSAGE:
                return await (_poll_task(delivery) if delivery.delivered_at else _send_message(delivery))
            case Delivery.Kind.CANCEL:
                return await _cancel_task(delivery)
            case Delivery.Kind.APPROVAL:
                return await _post_approval_notification(delivery)
            case _:
                return await _post_push_notification(delivery)
    except SendError as error:
        return Outcome(str(error), error)


async def _send_message(delivery: Delivery) -> Outcome:
    remote, message = RemoteAgent(Endpoint.from_peer(delivery.peer)), delivery.message
    peer_id, key, task_id = delivery.peer_id, delivery.conversation_key, delivery.task_id
    if key:
        message.context_id = await conversations.load_context_id(peer_id, key, task_id)
    try:
        reply = await remote.send_message(message)
    except SendError as error:
        if key and message.context_id:
            await conversations.delete_if_refused(peer_id, key, error)
        raise
    poll_budget.record_accepted_message(peer_id)
    if key and not message.context_id:
        try:
            await conversations.save_context_id(peer_id, key, reply, task_id)
        except SendError as error:
            error.may_be_accepted = True
            raise
    return _classify_reply(reply, elapsed_s=0)


async def _poll_task(delivery: Delivery) -> Outcome:
    previous = delivery.reply.task
    try:
        task = await RemoteAgent(Endpoint.from_peer(delivery.peer)).get_task(delivery.remote_task_id)
    except SendError as error:
        # A poll is safe to repeat, and an error such as a refused token may be corrected.
        is_lost = error.code == TASK_NOT_FOUND_CODE and delivery.failure_count + 1 >= _MAX_NOT_FOUND_POLLS
        error.is_transient = not is_lost and error.code not in UNSUPPORTED_CODES
        raise
    # Some servers give their answer in a working status, and end with a bare one.
    if previous and task.status.state is State.COMPLETED and not collect_parts(StreamResponse(task=task)):
        task = replace(task, status=replace(task.status, message=previous.status.message))
    elapsed = timezone.now() - (delivery.delivered_at or delivery.created_at)
    return _classify_reply(StreamResponse(task=task), elapsed.total_seconds())


def _classify_reply(reply: StreamResponse, elapsed_s: float) -> Outcome:
    state = get_reply_state(reply) or State.UNSPECIFIED
    if state is State.REJECTED:
        error = SendError(f"The peer rejected the task. {extract_answer(reply)}")
        return Outcome(str(error), error, reply)
    delay_s = None if state in TERMINAL_OR_INTERRUPTED else poll_budget.compute_poll_interval(elapsed_s)
    return Outcome(f"The peer's task: {state.label}", reply=reply, poll_delay_s=delay_s)


async def _cancel_task(delivery: Delivery) -> Outcome:
    remote = RemoteAgent(Endpoint.from_peer(delivery.peer))
    try:
        task = await remote.cancel_task(msgspec.json.decode(delivery.body))
    except SendError as error:
        if error.code in (TASK_NOT_FOUND_CODE, ErrorCode.TASK_NOT_CANCELABLE.jsonrpc_code):
            return Outcome(f"There was nothing left to cancel. {error}")
        raise
    return Outcome(f"The peer's task: {task.status.state.label}", reply=StreamResponse(task=task))


async def _post_push_notification(delivery: Delivery) -> Outcome:
    if not get_settings().push_notifications:
        raise SendError("PUSH_NOTIFICATIONS is off.")
    if not delivery.peer.enabled:
        raise SendError(f"Peer {delivery.peer.name} is disabled.")
    if not prefixes.is_url_allowed(delivery.url, delivery.peer.webhook_prefixes):
        raise SendError("The URL is no longer under one of the peer's webhook prefixes.")
    try:
        headers = msgspec.json.decode(decrypt_secret(delivery.encrypted_headers), type=dict[str, str])
    except DecryptionError as error:
        raise SendError(str(error)) from None
    # `encoded` sends the URL exactly as it was checked.
    return await _post_webhook(URL(delivery.url, encoded=True), headers, delivery.body)


async def _post_approval_notification(delivery: Delivery) -> Outcome:
    """The URL is a secret, so it is read from the settings and never stored."""
    if not (url := get_settings().approval_webhook_url):
        raise SendError("APPROVAL_WEBHOOK_URL is no longer set.")
    try:
        return await _post_webhook(url, {"Content-Type": "application/json"}, delivery.body)
    except ValueError:
        raise SendError("APPROVAL_WEBHOOK_URL is not a valid URL.") from None
    except SendError as error:
        if error.http_status:  # The location of a redirect may repeat the secret.
            raise build_http_error(error.http_status, {"Retry-After": f"{error.retry_after_s:g}"}) from None
        raise


async def _post_webhook(url: str | URL, headers: Mapping[str, str], body: str) -> Outcome:
    async with open_request("POST", url, headers, body.encode(), timeout_s=WEBHOOK_TIMEOUT_S) as response:
        if not 200 <= response.status < 300:
            raise build_http_error(response.status, response.headers)
        return Outcome(f"HTTP {response.status}")
