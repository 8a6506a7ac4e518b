"""The WebSocket to an OpenClaw instance. All runs of a process share it, and it reconnects on demand."""

import asyncio
import itertools
import json
import shlex
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec

from ....agents import AgentError
from ....db.executor import retry_until_available, run_query
from ....domain.text import redact_secret, to_single_line
from ....outbound.errors import SendError
from ....outbound.network import get_proxy_url
from ....outbound.session import get_session
from ....outbound.transport import convert_client_error
from ..config import OpenClawConfig
from .handshake import SCOPES, build_connect_params, load_device_key
from .payloads import Challenge, ErrorPayload, Frame, Hello, convert_payload

# None means that the connection was lost, and with it the subscription.
type EventQueue = asyncio.Queue[Frame | None]

_REQUEST_TIMEOUT_S = 30
_UNREACHABLE_ADVICE = "Start OpenClaw, or correct the host and port in the agent's target."
_PING_INTERVAL_S = 40
_MAX_FRAME_BYTES = 32 * 1024 * 1024
_AUTH_ADVICE = (
    "Give the agent OpenClaw's gateway.auth token or password. For trusted-proxy auth, give it "
    "gateway.auth.password or set its proxy user header."
)

_decode_frame = msgspec.json.Decoder(Frame).decode
_connections: dict[tuple[asyncio.AbstractEventLoop, str, str, str], Connection] = {}


class UnavailableError(AgentError):
    """OpenClaw did not answer, or is starting. The same request may succeed later."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, _UNREACHABLE_ADVICE, public_reason="The agent is unavailable.")


class Connection:
    def __init__(self, config: OpenClawConfig) -> None:
        self.server = Hello.Server()
        # By session key.
        self.event_queues: dict[str, EventQueue] = {}
        self._config = config
        self._opening: asyncio.Task[aiohttp.ClientWebSocketResponse] | None = None
        self._request_ids = map(str, itertools.count(1))
        self._responses: dict[str, asyncio.Future[Frame | None]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def connect(self) -> aiohttp.ClientWebSocketResponse:
        """Concurrent callers share one attempt."""
        if self._opening is None:
            self._opening = self.spawn_task(self._open_socket())
        return await asyncio.shield(self._opening)

    async def call[T](self, method: str, result_type: type[T], **params: object) -> T:
        socket = await self.connect()
        request_id = next(self._request_ids)
        response = self._responses[request_id] = asyncio.Future()
        try:
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                await socket.send_json({"type": "req", "id": request_id, "method": method, "params": params})
                frame = await response
        except TimeoutError:
            raise UnavailableError(f"OpenClaw did not answer {method} in {_REQUEST_TIMEOUT_S} s") from None
        except aiohttp.ClientError, OSError:
            frame = None
        finally:
            del self._responses[request_id]
        if frame is None:
            raise UnavailableError(f"The connection to OpenClaw was lost during {method}")
        if frame.error:
            raise self._build_error(method, frame.error, "See OpenClaw's log.")
        return convert_payload(frame.payload, result_type)

    def spawn_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """The task outlives its caller, until `close`."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _open_socket(self) -> aiohttp.ClientWebSocketResponse:
        socket, url = None, self._config.base_url
        try:
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                socket = await get_session().ws_connect(
                    url,
                    headers=self._config.build_proxy_headers(),
                    proxy=get_proxy_url(url),
                    heartbeat=_PING_INTERVAL_S,
                    max_msg_size=_MAX_FRAME_BYTES,
                )
                await self._authenticate(socket)
        except BaseException as error:
            self._opening = None
            if socket is not None:
                await socket.close()
            if isinstance(error, aiohttp.ClientError | OSError | ValueError | SendError):
                reason = _describe_error(error)
                raise UnavailableError(f"Cannot open OpenClaw's WebSocket at {url}: {reason}") from None
            raise
        self.spawn_task(self._dispatch_frames(socket))
        return socket

    async def _authenticate(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        challenge = convert_payload((await _receive_frame(socket)).payload, Challenge)
        key = await retry_until_available(lambda: run_query(load_device_key))
        params = build_connect_params(key, challenge, self._config.token)
        await socket.send_json({"type": "req", "id": "connect", "method": "connect", "params": params})
        while (frame := await _receive_frame(socket)).type != "res":
            pass
        if frame.error:
            raise self._build_error("the connection", frame.error, _AUTH_ADVICE)
        hello = convert_payload(frame.payload, Hello)
        if missing_scopes := ", ".join(scope for scope in SCOPES if scope not in hello.auth.scopes):
            raise AgentError(f"OpenClaw did not grant {missing_scopes}", "See `openclaw devices list`.")
        self.server = hello.server

    async def _dispatch_frames(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        try:
            with suppress(aiohttp.ClientError, OSError, ValueError):
                while True:
                    self._dispatch_frame(await _receive_frame(socket))
        finally:
            self._opening = None
            for response in self._responses.values():
                if not response.done():
                    response.set_result(None)
            for queue in self.event_queues.values():
                queue.put_nowait(None)
            await socket.close()

    def _dispatch_frame(self, frame: Frame) -> None:
        match frame:
            case Frame(type="res") if (response := self._responses.get(frame.id)) and not response.done():
                response.set_result(frame)
            case Frame(type="event", payload={"sessionKey": str(key)}) if key in self.event_queues:
                self.event_queues[key].put_nowait(frame)

    def _build_error(self, subject: str, error: ErrorPayload, advice: str) -> AgentError:
        match error.details:
            case {"code": "PAIRING_REQUIRED", "requestId": str(request_id)}:
                command = f"openclaw devices approve {shlex.quote(self._sanitize_text(request_id))}"
                return AgentError(
                    "OpenClaw has not paired this gateway", f"On OpenClaw's host, run: {command}"
                )
        problem = f"OpenClaw refused {subject}: {self._sanitize_text(error.message)}"
        return UnavailableError(problem) if error.retryable else AgentError(problem, advice)

    def _sanitize_text(self, text: str) -> str:
        return to_single_line(redact_secret(text, self._config.token))


def get_connection(config: OpenClawConfig) -> Connection:
    key = (asyncio.get_running_loop(), config.base_url, config.token, config.proxy_user_header)
    if key not in _connections:
        _connections[key] = Connection(config)
    return _connections[key]


async def close_connections() -> None:
    for key in [*_connections]:
        if key[0] is asyncio.get_running_loop():
            await _connections.pop(key).close()


def _describe_error(error: Exception) -> str:
    if isinstance(error, aiohttp.WSServerHandshakeError):
        return f"HTTP {error.status}"
    return str(error if isinstance(error, SendError) else convert_client_error(error))


async def _receive_frame(socket: aiohttp.ClientWebSocketResponse) -> Frame:
    message = await socket.receive()
    if message.type is not aiohttp.WSMsgType.TEXT:
        raise ConnectionResetError(f"closed with code {socket.close_code}")
    try:
        return _decode_frame(message.data)
    except msgspec.DecodeError:
        # JavaScript can emit half of a surrogate pair, which is not valid Unicode.
        return _decode_frame(
            json.dumps(json.loads(message.data), ensure_ascii=False).encode(errors="replace")
        )
