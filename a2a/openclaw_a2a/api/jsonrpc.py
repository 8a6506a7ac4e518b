"""The JSON-RPC 2.0 binding, for A2A 1.0 and 0.3."""

import asyncio
from functools import partial
from typing import Any

import msgspec

from ..conf import get_settings
from ..domain.calls import CallContext
from ..protocol import legacy, limits
from ..protocol.errors import A2AError, ErrorCode, build_invalid_params_error
from ..protocol.types import JsonObject, ProtocolVersion
from . import sse
from .base import AnyResponse, PeerView
from .calls import OPERATIONS, STREAMING_OPERATIONS, Call
from .frames import encode_frame
from .responses import Response, build_error_headers, encode_within_limit

_MAX_ID_LENGTH = 1024
_SEND_OPERATIONS = ("SendMessage", "SendStreamingMessage")


class JsonRpcView(PeerView):
    async def post(self, agent_id: str = "") -> AnyResponse:
        body = self.parse_body()
        return await (self._handle_batch(body) if isinstance(body, list) else self._handle_single(body))

    def build_error_response(self, error: A2AError) -> Response:
        return build_jsonrpc_error_response(error)

    async def _handle_single(self, entry: Any) -> AnyResponse:
        request_id = _get_request_id(entry)
        try:
            operation, call = self._parse_entry(entry, self.context)
            if operation in STREAMING_OPERATIONS and "id" in entry:
                return await self._open_stream(operation, call, request_id)
            response = Response(encode_within_limit(await _call_operation(operation, call, request_id)))
        except Exception as error:
            response = build_jsonrpc_error_response(await self.handle_error(error), request_id)
        if _is_notification(entry):
            return Response(
                status=204 if response.status == 200 else response.status, headers=response.headers
            )
        return response

    async def _handle_batch(self, entries: list[Any]) -> Response:
        _validate_batch(entries)
        response = Response()

        async def handle_entry(entry: Any, context: CallContext) -> JsonObject:
            try:
                return await _call_operation(*self._parse_entry(entry, context), _get_request_id(entry))
            except Exception as error:
                public_error = await self.handle_error(context.rate_limit_error or error, context)
                response.headers |= build_error_headers(public_error)
                return _build_failure(_get_request_id(entry), public_error)

        # Counted first, one by one, so that the entries reach their conversations in order.
        contexts = [self.context, *(self.create_context(None) for _ in entries[1:])]
        for context in contexts:
            error = await self.services.rate_limiter.count_call(context)
            if error and error.error_code is ErrorCode.ADDRESS_LIMIT:
                for each in contexts:
                    each.is_counted, each.rate_limit_error = True, error
                break
        results = await asyncio.gather(*map(handle_entry, entries, contexts, strict=True))
        if expected := [
            each for each, entry in zip(results, entries, strict=True) if not _is_notification(entry)
        ]:
            response.body = _encode_batch(expected)
        else:
            response.status = 204
        return response

    def _parse_entry(self, entry: Any, context: CallContext) -> tuple[str, Call]:
        if problem := _find_envelope_problem(entry):
            raise A2AError(ErrorCode.INVALID_REQUEST, f"Invalid request: {problem}")
        explicit_version = self.get_explicit_version(allows_legacy=True)
        method, params = entry["method"], entry.get("params") or {}
        operation = legacy.METHODS.get(method, method)
        serves_legacy = get_settings().legacy_clients
        if operation not in OPERATIONS and operation not in STREAMING_OPERATIONS:
            raise A2AError(ErrorCode.METHOD_NOT_FOUND, "Method not found")
        if method != operation and not serves_legacy and method not in legacy.ALIASES:
            raise A2AError(
                ErrorCode.UNSUPPORTED_OPERATION, "A2A 0.3 is switched off; use the 1.0 method names"
            )
        if not isinstance(params, dict):
            raise build_invalid_params_error("params must be an object")

        is_send = operation in _SEND_OPERATIONS
        has_legacy_shape = legacy.is_legacy_message(params.get("message")) if is_send else method != operation
        if has_legacy_shape:
            params = legacy.upgrade_params(operation, params) | {"tenant": params.get("tenant")}
        if explicit_version:
            context.protocol_version = explicit_version
        elif has_legacy_shape and serves_legacy:
            context.protocol_version, context.follows_task_version = ProtocolVersion.LEGACY, not is_send
        return operation, self.create_call(context, params)

    async def _open_stream(self, operation: str, call: Call, request_id: Any) -> AnyResponse:
        def encode_error_frame(error: A2AError) -> bytes:
            return encode_frame(_build_failure(request_id, error))

        try:
            stream = await STREAMING_OPERATIONS[operation](call)
        except A2AError as error:
            if call.context.protocol_version is ProtocolVersion.V1:
                raise
            # The 0.3 client loses the code of an error that does not come as an event.
            public_error = await self.handle_error(error)
            status, headers = public_error.error_code.jsonrpc_http_status, build_error_headers(public_error)
            return Response(encode_error_frame(public_error), status, sse.CONTENT_TYPE, headers)
        return sse.EventStream(
            stream, call, partial(_build_success, request_id, call.context), encode_error_frame
        )


def build_jsonrpc_error_response(error: A2AError, request_id: Any = None) -> Response:
    body = msgspec.json.encode(_build_failure(request_id, error))
    return Response(body, error.error_code.jsonrpc_http_status, headers=build_error_headers(error))


async def _call_operation(operation: str, call: Call, request_id: Any) -> JsonObject:
    if operation in STREAMING_OPERATIONS:
        raise A2AError(
            ErrorCode.UNSUPPORTED_OPERATION, "A streaming method needs a request of its own, with an id"
        )
    return _build_success(request_id, call.context, await OPERATIONS[operation](call))


def _build_success(request_id: Any, context: CallContext, result: Any) -> JsonObject:
    versioned = result if context.protocol_version is ProtocolVersion.V1 else legacy.downgrade_value(result)
    return {"jsonrpc": "2.0", "id": request_id, "result": versioned}


def _build_failure(request_id: Any, error: A2AError) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "error": error.to_jsonrpc()}


def _encode_batch(results: list[JsonObject]) -> bytes:
    """An entry that does not fit is answered with an error, so that the others still arrive."""
    reason = (
        f"The batch's response is over the limit of {limits.RESPONSE_BYTES} bytes; ask for this entry alone"
    )
    too_large = A2AError(ErrorCode.SIZE_LIMIT, reason)
    fallbacks = [msgspec.json.encode(_build_failure(each["id"], too_large)) for each in results]
    remaining_bytes = limits.RESPONSE_BYTES - sum(map(len, fallbacks)) - len(results) - 1
    encoded = []
    for result, fallback in zip(results, fallbacks, strict=True):
        body = msgspec.json.encode(result)
        encoded.append(body if len(body) - len(fallback) <= remaining_bytes else fallback)
        remaining_bytes -= len(encoded[-1]) - len(fallback)
    return b"[%b]" % b",".join(encoded)


def _validate_batch(entries: list[Any]) -> None:
    if not entries:
        raise A2AError(ErrorCode.INVALID_REQUEST, "Invalid request: the batch is empty")
    if len(entries) > limits.BATCH_ENTRIES:
        raise A2AError(ErrorCode.SIZE_LIMIT, f"The batch is over the limit of {limits.BATCH_ENTRIES} entries")


def _find_envelope_problem(entry: Any) -> str | None:
    if not isinstance(entry, dict):
        return "it must be an object"
    if entry.get("jsonrpc") != "2.0":
        return 'jsonrpc must be "2.0"'
    if not isinstance(entry.get("method"), str):
        return "method must be a string"
    if entry.get("id") is not None and _get_request_id(entry) is None:
        return f"id must be a number, or a string of at most {_MAX_ID_LENGTH} characters"
    if not isinstance(entry.get("params"), dict | list | None):
        return "params must be an object"
    return None


def _get_request_id(entry: Any) -> Any:
    value = entry.get("id") if isinstance(entry, dict) else None
    return (
        value
        if type(value) in (int, float) or (type(value) is str and len(value) <= _MAX_ID_LENGTH)
        else None
    )


def _is_notification(entry: Any) -> bool:
    return isinstance(entry, dict) and "id" not in entry and not _find_envelope_problem(entry)
