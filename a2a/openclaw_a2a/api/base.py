"""What the views share."""

import io
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from django.http import HttpRequest
from rest_framework.views import APIView

from ..domain.calls import CallContext, Principal
from ..protocol.errors import A2AError, ErrorCode
from ..protocol.types import JsonObject, ProtocolVersion
from ..services.container import Services
from ..services.public_urls import get_base_url
from . import cors
from .asgi_types import Receive, Scope, Send
from .calls import Call
from .failures import build_unauthenticated_error, record_failure
from .guards import PeerAuthentication, ProtoJsonParser, get_credentials
from .hosts import require_allowed_host
from .request_body import ClientDisconnectedError, check_content_length, read_body
from .responses import Response, build_error_response
from .versions import select_version


class AnyResponse(Protocol):
    headers: dict[str, str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...


type Handler = Callable[..., Awaitable[AnyResponse]]

_METHODS = ("GET", "HEAD", "POST", "DELETE")


class GatewayView(APIView):
    """An `APIView` with an async dispatch. It names its classes, so a host's DRF settings cannot open it."""

    authentication_classes = (PeerAuthentication,)
    parser_classes = (ProtoJsonParser,)
    permission_classes = throttle_classes = ()
    allows_any_origin = False
    principal: Principal | None = None
    request: HttpRequest  # type: ignore[assignment]

    async def dispatch(  # type: ignore[override]
        self, request: HttpRequest, services: Services, receive: Receive, **path_params: str
    ) -> AnyResponse:
        self.services, self.receive = services, receive
        self.credentials = get_credentials(request)
        cors_headers = cors.build_cors_headers(request, allows_any_origin=self.allows_any_origin)
        if cors_headers and cors.is_preflight(request):
            return Response(
                status=204, headers=cors_headers | cors.build_preflight_headers(self._list_methods())
            )
        try:
            await self.check_request()
            response = await (self.get_handler(str(request.method)) or self.refuse_method)(**path_params)
        except ClientDisconnectedError:
            raise
        except Exception as error:
            public_error = await self.handle_error(error)
            response = self.build_error_response(public_error)
            if public_error.error_code is ErrorCode.HTTP_METHOD_NOT_ALLOWED:
                response.headers["allow"] = ", ".join(self._list_methods())
        response.headers |= cors_headers
        # `View.setup` may bind `head` to this view, and that cycle would keep the request body in memory.
        self.__dict__.clear()
        return response

    def get_handler(self, method: str) -> Handler | None:
        return getattr(self, method.lower(), None) if method in _METHODS else None

    async def check_request(self) -> None:
        """Runs before any of the body is read."""
        require_allowed_host(self.request)
        self.principal = await PeerAuthentication(self.services.authentication).authenticate(self.credentials)
        check_content_length(self.request.META.get("CONTENT_LENGTH", ""))

    async def refuse_method(self, **_: str) -> AnyResponse:
        raise A2AError(ErrorCode.HTTP_METHOD_NOT_ALLOWED, "This path does not take that HTTP method")

    def build_error_response(self, error: A2AError) -> Response:
        return build_error_response(error)

    async def handle_error(self, error: Exception) -> A2AError:
        """Record a failed request, and return what its sender may see."""
        return await record_failure(self.services, error, self.principal)

    def get_requested_version(self) -> str:
        meta = self.request.META
        if not (version := meta.get("HTTP_A2A_VERSION", "")) and meta["QUERY_STRING"]:
            query = self.request.GET.items()
            version = next((value for name, value in query if name.lower() == "a2a-version"), "")
        return str(version).strip()

    def _list_methods(self) -> list[str]:
        return [method for method in _METHODS if self.get_handler(method)]


class PublicView(GatewayView):
    """Needs no token. A request that has one counts against its own peer's address limit."""

    async def check_request(self) -> None:
        await super().check_request()
        if self.principal:
            await self.services.rate_limiter.count_request(self.credentials.address, self.principal)


class UnknownPathView(PublicView):
    async def check_request(self) -> None:
        await super().check_request()
        raise A2AError(
            ErrorCode.METHOD_NOT_FOUND, "No operation has this path; the Agent Card lists the endpoints"
        )


class PeerView(GatewayView):
    principal: Principal
    # Whether a blocking send answers with a Message.
    message_replies = False
    # That of the request or, in a batch, of its first entry.
    context: CallContext

    async def check_request(self) -> None:
        await super().check_request()
        if not self.principal:
            raise build_unauthenticated_error()
        self.context = self.create_context(self.credentials.address)
        self.body = await read_body(self.receive, self.services.timers.body_timeout_s)

    def create_context(self, address: str | None) -> CallContext:
        agent_id = self.kwargs.get("agent_id", "")
        return CallContext(
            self.principal,
            address,
            agent_id,
            message_replies=self.message_replies,
            get_header=self.credentials.get_header,
        )

    def create_call(self, context: CallContext, params: JsonObject) -> Call:
        return Call(self.services, context, params, partial(get_base_url, self.request))

    async def handle_error(self, error: Exception, context: CallContext | None = None) -> A2AError:
        context = context or getattr(self, "context", None)
        return await record_failure(self.services, error, self.principal, context)

    def parse_body(self) -> Any:
        return ProtoJsonParser().parse(io.BytesIO(self.body), self.request.content_type)

    def get_explicit_version(self, *, allows_legacy: bool) -> ProtocolVersion | None:
        return select_version(self.get_requested_version(), allows_legacy=allows_legacy)
