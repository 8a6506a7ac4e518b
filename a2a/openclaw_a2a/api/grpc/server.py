"""Starts and stops grpcio's asyncio server, on the event loop of a serving process."""

import asyncio
import multiprocessing
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import grpc
from django.core.exceptions import ImproperlyConfigured
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from ...conf import get_settings
from ...protocol import limits
from ...services.container import Services
from ..addresses import join_host_and_port
from .service import SERVICE, build_service_handler

_HEALTH_INTERVAL_S = 0.5
# The time after the drain for clients to read their last response.
_STOP_GRACE_PERIOD_S = 2
_MAX_PENDING_CALLS = 10_000
_IDLE_CONNECTION_TIMEOUT_S = 300
_PING_INTERVAL_S = 60
_MIN_CLIENT_PING_INTERVAL_S = 5


async def start_grpc_server(services: Services) -> Callable[[], Awaitable[None]]:
    """Return the function that stops the server."""
    server = grpc.aio.server(handlers=[build_service_handler(services)], options=_build_options())
    health_servicer = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    _bind_port(server)
    await _update_health(health_servicer, services)
    await server.start()
    health_task = asyncio.create_task(_update_health_periodically(health_servicer, services))

    async def stop_server() -> None:
        health_task.cancel()
        await health_servicer.enter_graceful_shutdown()
        await server.stop(_STOP_GRACE_PERIOD_S)

    return stop_server


def _build_options() -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", int(_has_supervisor())),
        # No channelz service is registered, so its counters would never be read.
        ("grpc.enable_channelz", 0),
        ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
        # grpcio cancels calls that wait for the event loop past this. The gateway's own limits apply instead.
        ("grpc.server.max_pending_requests", _MAX_PENDING_CALLS),
        ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING_CALLS),
        ("grpc.max_connection_idle_ms", _IDLE_CONNECTION_TIMEOUT_S * 1000),
        ("grpc.keepalive_time_ms", _PING_INTERVAL_S * 1000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", _MIN_CLIENT_PING_INTERVAL_S * 1000),
    ]


def _has_supervisor() -> bool:
    """Only the workers of one server share the port. Two installations must not split each other's calls."""
    is_gunicorn_worker = os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn")
    return is_gunicorn_worker or multiprocessing.parent_process() is not None


def _bind_port(server: grpc.aio.Server) -> None:
    settings = get_settings()
    address = join_host_and_port(settings.grpc_host, settings.grpc_port)
    try:
        if settings.grpc_tls_certificate:
            pair = Path(settings.grpc_tls_key).read_bytes(), Path(settings.grpc_tls_certificate).read_bytes()
            server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise ImproperlyConfigured(
            f"Cannot listen for gRPC on {address}: GRPC_PORT is in use, or GRPC_HOST is not a local address."
        ) from None


async def _update_health_periodically(servicer: health.aio.HealthServicer, services: Services) -> None:
    while True:
        await asyncio.sleep(_HEALTH_INTERVAL_S)
        await _update_health(servicer, services)


async def _update_health(servicer: health.aio.HealthServicer, services: Services) -> None:
    """The same condition as `/readyz`."""
    is_ready = False
    with suppress(Exception):
        await services.health.require_ready()
        is_ready = True
    statuses = health_pb2.HealthCheckResponse
    status = statuses.SERVING if is_ready else statuses.NOT_SERVING
    for service_name in (health.OVERALL_HEALTH, SERVICE.full_name):
        await servicer.set(service_name, status)
