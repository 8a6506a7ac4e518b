"""Starts and stops the runtime with whichever ASGI server is in use."""

import asyncio
import logging
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

from ..conf import get_settings
from ..runtime import Runtime
lazy from .grpc.server import start_grpc_server

logger = logging.getLogger(__name__)


async def start_runtime() -> Runtime:
    """Start the optional bindings too. Raises `ImproperlyConfigured` if `GRPC_PORT` cannot be bound."""
    settings = get_settings()
    if settings.mcp:
        # The import is slow, and in the first request it would block every run and stream.
        import_module(".mcp.view", __package__)
    runtime = Runtime.get_current()
    if settings.grpc_port:
        try:
            runtime.shutdown_callbacks.append(await start_grpc_server(runtime.services))
        except Exception:
            await runtime.shut_down()
            raise
    return runtime


async def handle_lifespan(
    receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
) -> None:
    await receive()
    try:
        runtime = await start_runtime()
    except Exception:
        # A server would take an exception for a lack of lifespan support, and serve.
        logger.exception("The runtime did not start")
        return await send({"type": "lifespan.startup.failed"})
    loop = asyncio.get_running_loop()
    # Servers send `lifespan.shutdown` only after the last stream has closed, and draining closes them.
    add_stop_listener(lambda: loop.is_closed() or loop.call_soon_threadsafe(runtime.shut_down))
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await runtime.shut_down()
    return await send({"type": "lifespan.shutdown.complete"})


def register_reactor_hooks() -> None:
    """Daphne sends no lifespan events, but its reactor has its own."""
    reactor: Any = sys.modules.get("twisted.internet.reactor")
    if reactor is None:
        return
    from twisted.internet.defer import Deferred

    def stop_reactor(failure: Any) -> None:
        logger.error("The runtime did not start", exc_info=failure.value)
        reactor.stop()

    # Through the loop, because the reactor reports its start before the loop runs.
    reactor.callLater(
        0, lambda: Deferred.fromFuture(asyncio.ensure_future(start_runtime())).addErrback(stop_reactor)
    )
    reactor.addSystemEventTrigger(
        "before", "shutdown", lambda: Deferred.fromFuture(Runtime.get_current().shut_down())
    )


def add_stop_listener(listener: Callable[[], object]) -> None:
    """Call `listener` on SIGINT and SIGTERM, from the signal handler, before the server's own handler."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        if callable(server_handler := signal.getsignal(number)):

            def handle_signal(number: int, frame: Any, server_handler: Any = server_handler) -> None:
                listener()
                server_handler(number, frame)

            signal.signal(number, handle_signal)
