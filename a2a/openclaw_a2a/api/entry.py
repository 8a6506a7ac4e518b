"""The ASGI entry. It awaits the views itself, because Django's handler would hold a thread for each."""

import io
from collections.abc import Awaitable, Callable
from functools import lru_cache

from django.core.exceptions import BadRequest, ImproperlyConfigured
from django.core.handlers.asgi import ASGIRequest
from django.urls import Resolver404, ResolverMatch, get_resolver

from ..conf import get_settings
from ..protocol.errors import A2AError, ErrorCode
from ..runtime import Runtime
from . import lifecycle
from .asgi_types import Receive, Scope, Send
from .checks import check_bindings
from .request_body import ClientDisconnectedError
from .responses import build_error_response

_MAX_PATH_LENGTH = 2048


class GatewayApplication:
    def __init__(self, host_application: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        self._host_application = host_application
        if get_settings().enabled:
            # ASGI servers run no system checks.
            if errors := [message for message in check_bindings() if message.is_serious()]:
                raise ImproperlyConfigured("\n".join(map(str, errors)))
            lifecycle.register_reactor_hooks()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_enabled = get_settings().enabled
        if is_enabled and scope["type"] == "lifespan":
            return await lifecycle.handle_lifespan(receive, send)
        if not (is_enabled and scope["type"] == "http" and (match := _resolve_path(_get_path(scope)))):
            return await self._host_application(scope, receive, send)
        try:
            # Daphne lets any client set root_path, so it may select a route but never reaches a URL.
            request = ASGIRequest({**scope, "root_path": ""}, io.BytesIO())
        except ValueError, LookupError, BadRequest:
            error = A2AError(ErrorCode.INVALID_REQUEST, "The query or the Content-Type cannot be decoded")
            return await build_error_response(error)(scope, receive, send)
        try:
            response = await match.func(request, Runtime.get_current().services, receive, **match.kwargs)
        except ClientDisconnectedError:
            return None
        await response(scope, receive, send)
        return None


def _get_path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
    return path if len(path) < _MAX_PATH_LENGTH else ""


@lru_cache(maxsize=256)
def _resolve_path(path: str) -> ResolverMatch | None:
    try:
        return get_resolver("openclaw_a2a.api.urls").resolve(path)
    except Resolver404:
        return None
