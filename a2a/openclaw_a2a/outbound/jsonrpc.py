"""Builds a peer's requests and judges its replies, in both protocol versions. No I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ..domain.text import redact_secret
from ..models import Peer
from ..models.encryption import DecryptionError
from ..protocol import legacy, limits, protojson
from ..protocol.errors import A2AError, ErrorCode
from ..protocol.replies import parse_result
from ..protocol.types import JsonObject, ProtocolVersion, SendRequest, StreamResponse, TaskRequest
from .errors import SendError, build_http_error, parse_retry_after
from .oauth import ClientCredentials

# Other servers escape more of their JSON than the gateway does.
MAX_REPLY_BYTES = 4 * limits.RESPONSE_BYTES
SSE_MEDIA_TYPE = "text/event-stream"
STREAMING_OPERATIONS = frozenset({"SendStreamingMessage", "SubscribeToTask"})
TASK_NOT_FOUND_CODE = ErrorCode.TASK_NOT_FOUND.jsonrpc_code
# How a server of the other protocol version refuses a call.
VERSION_MISMATCH_CODES = frozenset(
    each.jsonrpc_code
    for each in (ErrorCode.METHOD_NOT_FOUND, ErrorCode.VERSION_NOT_SUPPORTED, ErrorCode.INVALID_REQUEST)
)
UNSUPPORTED_CODES = VERSION_MISMATCH_CODES | {ErrorCode.UNSUPPORTED_OPERATION.jsonrpc_code}
ENDPOINT_ADVICE = (
    "Set the peer's URL to its JSON-RPC endpoint, as its Agent Card gives it (often ending in /a2a/v1), "
    "and check that A2A is enabled there."
)

type Params = SendRequest | TaskRequest

# The errors that a server gives before its agent starts. After any other, the agent may have acted.
_REFUSAL_CODES = UNSUPPORTED_CODES | {-32700, -32602, -32001, -32002, -32003, -32005, -32007, -32008}
_LEGACY_METHODS = {operation: method for method, operation in legacy.METHODS.items()}
# OpenClaw's rate limit has no Retry-After, and its code is that of any server error.
_RATE_LIMITED = re.compile(r"rate.?limit|too many", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    """A URL, and the credentials that may be sent only to it."""

    url: str
    token: str = field(repr=False)
    header: str = ""
    scheme: str = ""
    tenant: str = ""
    # If set, `token` is empty until the caller replaces it with an access token.
    client_credentials: ClientCredentials | None = None

    @classmethod
    def from_peer(cls, peer: Peer) -> Endpoint:
        if not peer.url:
            raise SendError(f"Peer {peer.name} has no URL, so nothing can be sent to it.")
        if not peer.enabled:
            raise SendError(f"Peer {peer.name} is disabled.")
        try:
            token = peer.outbound_token
        except DecryptionError as error:
            raise SendError(str(error)) from None
        options = peer.outbound_header, peer.outbound_scheme, peer.outbound_tenant
        if not peer.outbound_token_url:
            return cls(peer.url, token, *options)
        if not (peer.outbound_client_id and token):
            raise SendError(f"Peer {peer.name} has a token URL, but no client ID or no client secret.")
        credentials = ClientCredentials(
            peer.outbound_token_url, peer.outbound_client_id, token, peer.outbound_scope
        )
        return cls(peer.url, "", *options, credentials)

    def build_request(
        self, operation: str, params: Params, protocol_version: ProtocolVersion
    ) -> tuple[dict[str, str], bytes]:
        """Return the headers and the body."""
        is_stream = operation in STREAMING_OPERATIONS
        headers = {
            "Content-Type": "application/json",
            "Accept": f"{SSE_MEDIA_TYPE}, application/json" if is_stream else "application/json",
            "A2A-Version": protocol_version.value,
        }
        if self.token:
            scheme = self.scheme or ("" if self.header else "Bearer")
            headers[self.header or "Authorization"] = f"{scheme} {self.token}".lstrip()
        call: JsonObject = {"jsonrpc": "2.0", "id": 1, "method": operation, "params": params}
        if protocol_version is ProtocolVersion.LEGACY:
            call["method"] = _LEGACY_METHODS[operation]
            if isinstance(params, SendRequest):
                configuration = {"blocking": not params.configuration.return_immediately}
                call["params"] = {
                    "message": legacy.downgrade_value(params.message),
                    "configuration": configuration,
                }
        elif self.tenant:
            fields = msgspec.json.decode(msgspec.json.encode(params), type=dict[str, msgspec.Raw])
            call["params"] = {"tenant": self.tenant, **fields}
        return headers, msgspec.json.encode(call)

    def parse_reply(self, status: int, headers: Mapping[str, str], body: bytes) -> StreamResponse:
        """Parse one response, or one event of a stream. Raises `SendError` for anything but a result."""
        if len(body) > MAX_REPLY_BYTES:
            raise SendError(f"The reply is larger than {MAX_REPLY_BYTES} bytes", may_be_accepted=True)
        try:
            document = protojson.loads(body)
        except A2AError:
            document = None
        match document:
            case {"error": error} if error is not None:
                raise self._convert_error(status, headers, error)
            case _ if not 200 <= status < 300:
                raise self._convert_status(status, headers, body=body)
            case {"result": result}:
                return self._parse_result(result)
        raise SendError("The reply is not a JSON-RPC response", advice=ENDPOINT_ADVICE, may_be_accepted=True)

    def _parse_result(self, result: Any) -> StreamResponse:
        try:
            return parse_result(result)
        except A2AError as error:
            detail = redact_secret(error.message.removeprefix("Invalid parameters: "), self.token)
            raise SendError(f"The reply is not valid A2A: {detail}", may_be_accepted=True) from None

    def _convert_status(
        self,
        status: int,
        headers: Mapping[str, str],
        text: str = "",
        body: bytes = b"",
        is_jsonrpc: bool = False,
    ) -> SendError:
        is_wrong_path = not is_jsonrpc and (status in (404, 405) or (status == 403 and b"CSRF" in body))
        if is_wrong_path:
            text = f"the URL is not a JSON-RPC endpoint. {text}"
        elif status in (401, 403) and not urlsplit(self.url).path.strip("/"):
            text = f"either the token is refused, or the URL lacks the endpoint's path. {text}"
        failure = build_http_error(status, headers, text, body)
        failure.advice = ENDPOINT_ADVICE if is_wrong_path else ""
        return failure

    def _convert_error(self, status: int, headers: Mapping[str, str], error: Any) -> SendError:
        fields = error if isinstance(error, dict) else {"message": error}
        # In an HTTP+JSON error, the code only repeats the status.
        code = fields["code"] if isinstance(fields.get("code"), int) and fields["code"] != status else None
        text = redact_secret(str(fields.get("message", "")), self.token)
        if not 200 <= status < 300:
            failure = self._convert_status(status, headers, text, is_jsonrpc=code is not None)
            failure.code = code
            if code in _REFUSAL_CODES:
                failure.may_be_accepted = failure.is_transient = False
            elif code == ErrorCode.INTERNAL_ERROR.jsonrpc_code and not failure.is_transient:
                failure.may_be_accepted = True
            return failure
        retry_after_s = parse_retry_after(headers)
        is_rate_limited = code == ErrorCode.PEER_LIMIT.jsonrpc_code and bool(
            retry_after_s or _RATE_LIMITED.search(text)
        )
        return SendError(
            f"Error {code}: {text}",
            is_transient=code == ErrorCode.INTERNAL_ERROR.jsonrpc_code,
            is_rate_limited=is_rate_limited,
            may_be_accepted=not is_rate_limited and code not in _REFUSAL_CODES,
            code=code,
            retry_after_s=retry_after_s,
        )


def require_send_result(reply: StreamResponse) -> StreamResponse:
    if not (reply.task or reply.message):
        raise SendError("The reply holds neither a task nor a message", may_be_accepted=True)
    return reply
