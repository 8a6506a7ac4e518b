"""Finds out whether a peer accepts the gateway's messages."""

from contextlib import suppress
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from ..domain.checks import CheckReport, CheckStep
from ..models import Peer
from ..protocol.ids import generate_id
from ..protocol.replies import extract_answer, get_reply_state
from ..protocol.states import INTERRUPTED, TERMINAL_OR_INTERRUPTED, State
from ..protocol.types import Message, Part, ProtocolVersion, Role, SendRequest, StreamResponse
from .blocking_transport import fetch_response
from .cards import fetch_card
from .errors import SendError
from .jsonrpc import (
    ENDPOINT_ADVICE,
    TASK_NOT_FOUND_CODE,
    VERSION_MISMATCH_CODES,
    Endpoint,
    require_send_result,
)
from .oauth import TOKEN_TIMEOUT_S, ClientCredentials, convert_token_errors

TIMEOUT_S = 60

_PROMPT = "This is a connection check. Reply with the word OK, and use no tools."
_NO_WORK_NOTE = "The peer's agent was not run. To test it too, send it a message."


def check_peer(peer: Peer) -> CheckReport:
    """If the peer has a pinned key and its card does not verify, the outbound token is not sent."""
    steps = [_verify_pinned_card(peer)] if peer.pinned_card_key else []
    return CheckReport([*steps, *_check_endpoint(peer).steps] if CheckReport(steps).ok else steps)


def _verify_pinned_card(peer: Peer) -> CheckStep:
    card_url = peer.pinned_card_url or peer.url
    action = f"Verify the Agent Card of {card_url} with the pinned key"
    try:
        interfaces = fetch_card(card_url, peer.pinned_card_key).jsonrpc_interfaces
    except SendError as error:
        advice = "If the peer has rotated its key, get the new one from its operator and pin it."
        return CheckStep(action, str(error), False, advice)
    is_listed = any(each.url == peer.url for each in interfaces)
    advice = "" if is_listed else "The signed card does not list the peer's URL. Check that it is intended."
    return CheckStep(action, "The signature is valid", True, advice)


def _check_endpoint(peer: Peer) -> CheckReport:
    try:
        endpoint = Endpoint.from_peer(peer)
    except SendError as error:
        advice = "The peer must be enabled, and have a URL and a readable outbound token."
        return CheckReport([CheckStep("Read the peer's settings", str(error), False, advice)])
    if not (credentials := endpoint.client_credentials):
        return CheckReport([_check_send(endpoint)])
    action = f"Request an access token from {credentials.token_url.partition('?')[0]}"
    try:
        endpoint = replace(endpoint, token=_fetch_access_token(credentials))
    except SendError as error:
        return CheckReport([CheckStep(action, str(error), False, error.advice)])
    return CheckReport([CheckStep(action, "The token was issued", True), _check_send(endpoint)])


def _fetch_access_token(credentials: ClientCredentials) -> str:
    """It bypasses the cache, so that a check always tests the client secret."""
    with convert_token_errors():
        headers, body = credentials.build_request()
        response = fetch_response("POST", credentials.token_url, headers, body, timeout_s=TOKEN_TIMEOUT_S)
        return credentials.parse_response(*response).value


def _check_send(endpoint: Endpoint) -> CheckStep:
    """Send a message to a task that cannot exist.

    "Not found" shows that the peer accepts the URL, token, tenant and version for sends, and starts no work.
    """
    refusals = []
    for protocol_version in ProtocolVersion:
        action = f"Send a check message to {endpoint.url}, in A2A {protocol_version.value}"
        try:
            return _classify_reply(action, _probe_endpoint(endpoint, protocol_version))
        except SendError as error:
            refusals.append((action, error))
            if error.code not in VERSION_MISMATCH_CODES:
                break
    action, refusal = refusals[-1]
    return CheckStep(action, str(refusal), False, _build_advice(endpoint, refusal))


def _probe_endpoint(endpoint: Endpoint, protocol_version: ProtocolVersion) -> StreamResponse | None:
    """Return None if the peer reports the task as not found, and otherwise its reply to the message."""
    try:
        return _send_prompt(endpoint, protocol_version, task_id=generate_id())
    except SendError as error:
        if error.code == TASK_NOT_FOUND_CODE:
            return None
        if error.code is None or error.code in VERSION_MISMATCH_CODES or error.is_rate_limited:
            raise
    # The error may be this server's way to refuse an unknown task. Only a real message can tell.
    return _send_prompt(endpoint, protocol_version)


def _send_prompt(endpoint: Endpoint, protocol_version: ProtocolVersion, task_id: str = "") -> StreamResponse:
    message = Message(message_id=generate_id(), task_id=task_id, role=Role.USER, parts=[Part(_PROMPT)])
    headers, body = endpoint.build_request("SendMessage", SendRequest(message), protocol_version)
    response = fetch_response("POST", endpoint.url, headers, body, timeout_s=TIMEOUT_S)
    return require_send_result(endpoint.parse_reply(*response))


def _classify_reply(action: str, reply: StreamResponse | None) -> CheckStep:
    if reply is None:
        result = "The peer accepted the call and, as expected, did not find the task that it named"
        return CheckStep(action, result, True, _NO_WORK_NOTE)
    state = get_reply_state(reply) or State.UNSPECIFIED
    result = f"The peer's task: {state.label}. {extract_answer(reply)[:200]}"
    if state in (State.SUBMITTED, State.WORKING):
        return CheckStep(action, result, True, "The peer accepted the message. Its answer was not awaited.")
    is_ok = state is State.COMPLETED or state in INTERRUPTED
    advice = "See the peer's log." if state in TERMINAL_OR_INTERRUPTED else ENDPOINT_ADVICE
    return CheckStep(action, result, is_ok, "" if is_ok else advice)


def _build_advice(endpoint: Endpoint, error: SendError) -> str:
    is_unauthorized = error.http_status in (401, 403)
    # Many servers authenticate before they route, so a wrong path can look like a wrong token.
    if (is_unauthorized or error.advice == ENDPOINT_ADVICE) and (url := _find_advertised_url(endpoint.url)):
        return f"The URL lacks the path of the JSON-RPC endpoint. The peer's Agent Card gives {url!r}."
    if error.advice:
        return error.advice
    if is_unauthorized and endpoint.client_credentials:
        return "The peer refused the access token. Check the scope, the audience and the subject."
    if is_unauthorized:
        problem = "The peer refused the outbound token" if endpoint.token else "No outbound token is set"
        return f"{problem}. Enter the token that the peer issued, and check the outbound header and scheme."
    if error.is_rate_limited:
        return "The peer is limiting the gateway's requests. Try again in a minute."
    if error.code in VERSION_MISMATCH_CODES:
        return f"The gateway speaks A2A 1.0 and 0.3, over JSON-RPC. {ENDPOINT_ADVICE}"
    if error.is_transient:
        return "The peer, or a proxy in front of it, has failed. See its log."
    return "Check the outbound tenant, and see the peer's log." if error.code else ENDPOINT_ADVICE


def _find_advertised_url(url: str) -> str | None:
    """Return an endpoint on the peer's card whose path extends that of `url`, unless `url` is on it."""
    path = urlsplit(url).path.rstrip("/")
    for base_url in dict.fromkeys([url, urljoin(url, "/")]):
        with suppress(SendError):
            interfaces = fetch_card(base_url).jsonrpc_interfaces
            urls = {urlsplit(each.url).path.rstrip("/"): each.url for each in interfaces}
            if path in urls:
                return None
            return next((urls[each] for each in urls if each.startswith(f"{path}/")), None)
    return None
