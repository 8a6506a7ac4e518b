"""`A2AService`, dispatched to the table of operations."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from a2a.types import a2a_pb2
from django.http import HttpRequest
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from ...auth.authenticators import Credentials
from ...auth.proxies import get_client_address, is_trusted_proxy
from ...conf import get_settings
from ...domain.calls import CallContext
from ...protocol.errors import A2AError, ErrorCode, build_unavailable_error
from ...protocol.log import ends_stream, to_event
from ...protocol.types import STREAM_MODE_EXTENSION, StreamResponse
from ...services.container import Services
from ...services.task_stream import TaskStream
from ..calls import OPERATIONS, STREAMING_OPERATIONS, Call
from ..failures import build_unauthenticated_error, record_failure
from ..request_body import build_body_timeout_error
from ..versions import select_version
from .batching import SendBatcher
from .errors import abort_call
from .messages import decode_request, encode_response

type Rpc = grpc.aio.ServicerContext[bytes, bytes]

SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]


def build_service_handler(services: Services) -> grpc.GenericRpcHandler:
    """Every method is registered as client-streaming, which on the wire is the same as unary.

    grpcio then calls the handler before it reads the request, so that authentication comes first.
    """
    handlers: dict[str, grpc.RpcMethodHandler[bytes, Any]] = {
        method.name: (
            grpc.stream_stream_rpc_method_handler
            if method.server_streaming
            else grpc.stream_unary_rpc_method_handler
        )(_Method(services, method).handle_call)
        for method in SERVICE.methods
    }
    return grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)


class _Method:
    def __init__(self, services: Services, method: MethodDescriptor) -> None:
        self._services = services
        self._name = method.name
        self._unary_operation = OPERATIONS.get(method.name)
        if method.name == "SendMessage":
            self._unary_operation = SendBatcher(OPERATIONS[method.name]).send_message
        self._decode_request = partial(decode_request, GetMessageClass(method.input_type))
        self._encode_response = partial(encode_response, GetMessageClass(method.output_type))

    async def handle_call(self, _: Any, rpc: Rpc) -> bytes | None:
        services, principal, context = self._services, None, None
        try:
            credentials = _get_credentials(rpc)
            if not (principal := await services.authentication.authenticate(credentials)):
                raise build_unauthenticated_error()
            context = CallContext(principal, credentials.address, get_header=credentials.get_header)
            select_version(credentials.get_header("a2a-version").strip(), allows_legacy=False)
            params = self._decode_request(await _read_request(rpc, services.timers.body_timeout_s))
            call = Call(services, context, params, _get_base_url)
            if self._unary_operation:
                return self._encode_response(await self._unary_operation(call))
            stream = await STREAMING_OPERATIONS[self._name](call)
            try:
                if context.stream_mode:
                    await rpc.send_initial_metadata((("a2a-extensions", STREAM_MODE_EXTENSION),))
                await self._write_events(stream, rpc)
            finally:
                stream.close()
        except grpc.aio.BaseError:  # The client has disconnected.
            pass
        except Exception as error:
            await abort_call(rpc, await record_failure(services, error, principal, context))
        return None

    async def _write_events(self, stream: TaskStream, rpc: Rpc) -> None:
        """`write` waits for HTTP/2 flow control, so a client that stops reading only falls behind."""
        if stream.snapshot:
            await rpc.write(self._encode_response(StreamResponse(task=stream.snapshot)))
            stream.snapshot = None
        task, entry = stream.task, None
        async with aclosing(stream.read_pages()) as pages:
            async for page in pages:
                for _, entry in page:
                    await rpc.write(self._encode_response(to_event(entry, task.id, task.context_id)))
        # Status OK would tell the client that it has the whole task.
        if stream.topics.is_closed and not (entry and ends_stream(entry)):
            raise build_unavailable_error("The gateway is shutting down")


async def _read_request(rpc: Rpc, timeout_s: float) -> bytes:
    try:
        async with asyncio.timeout(timeout_s):
            payload = await rpc.read()
    except TimeoutError:
        raise build_body_timeout_error(timeout_s) from None
    if not isinstance(payload, bytes):
        raise A2AError(ErrorCode.INVALID_REQUEST, "The call has no request message")
    return payload


def _get_credentials(rpc: Rpc) -> Credentials:
    headers: dict[str, str] = {}
    for name, value in rpc.invocation_metadata() or ():
        if isinstance(value, str):
            headers[name] = f"{headers[name]},{value}" if name in headers else value

    def get_header(name: str) -> str:
        return headers.get(name, "")

    return Credentials(_get_client_address(rpc, get_header), get_header)


def _get_client_address(rpc: Rpc, get_header: Callable[[str], str]) -> str:
    # For example "ipv4:127.0.0.1:50000" or "ipv6:%5B::1%5D:50000".
    address = unquote(rpc.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
    if not is_trusted_proxy(address):
        return address
    request = HttpRequest()
    request.META = {"REMOTE_ADDR": address, "HTTP_X_FORWARDED_FOR": get_header("x-forwarded-for")}
    return get_client_address(request)


def _get_base_url() -> str:
    """Empty without `PUBLIC_URL`, because a gRPC call does not reveal the HTTP address."""
    return get_settings().public_url.rstrip("/")
