"""A minimal client for each binding. All take A2A 1.0 parameters, and return replies in one form.

A reply is a `StreamResponse` in ProtoJSON, a page of tasks, or `{"error": {"reason": ..., "message": ...}}`.
A lost connection raises one of `CONNECTION_ERRORS`.
"""

import asyncio
import json
from contextlib import aclosing
from typing import NamedTuple

import aiohttp
import grpc
from a2a.types import a2a_pb2_grpc
from google.protobuf.json_format import MessageToDict
from grpc_status import rpc_status

from tests.e2e.bindings.clients import (
    build_grpc_request,
    build_mcp_request,
    build_tool_params,
    convert_task_summary,
)

from .agent import PYTHON_AGENT_ID

# A paused replica accepts connections and never responds.
READ_TIMEOUT_S = 3
CONNECTION_ERRORS = (aiohttp.ClientError, ConnectionError, TimeoutError)


class UnexpectedResponse(Exception):
    """A response that the docs do not allow."""


class Connection(NamedTuple):
    """To one replica, as one peer."""

    url: str
    session: aiohttp.ClientSession
    channel: grpc.aio.Channel
    token: str


class Binding:
    supports_batches = False
    # If False, a stream is resumed from a snapshot.
    has_event_ids = True

    async def call_operations(self, connection, calls):
        """Return a reply for each (operation, params). Without `supports_batches` there is one."""
        [(operation, params)] = calls
        async with aclosing(self.iter_replies(connection, operation, params)) as replies:
            return [reply async for _, reply in replies]

    def iter_replies(self, connection, operation, params, last_event_id=0):
        """Yield (event id or None, reply): once, or for each event of a stream."""
        raise NotImplementedError


class JsonRpcBinding(Binding):
    version = "1.0"

    def __init__(self, path):
        self.path, self.supports_batches = path, "{agent}" not in path

    async def call_operations(self, connection, calls):
        if len(calls) == 1:
            return await super().call_operations(connection, calls)
        body = [self.build_request(*call) for call in calls]
        [(_, responses)] = [each async for each in self._post_request(connection, self.path, body)]
        # An error for the whole request applies to each entry.
        responses = responses if isinstance(responses, list) else [responses] * len(calls)
        return [self.parse_response(each) for each in responses]

    async def iter_replies(self, connection, operation, params, last_event_id=0):
        path, params = _select_path(self.path, params)
        body = self.build_request(operation, params)
        async with aclosing(self._post_request(connection, path, body, last_event_id)) as responses:
            async for event_id, response in responses:
                yield event_id, self.parse_response(response)

    def build_request(self, operation, params):
        return {"jsonrpc": "2.0", "id": 1, "method": operation, "params": params}

    def parse_response(self, response):
        return _parse_error(response["error"]) if "error" in response else _wrap_task(response["result"])

    def _post_request(self, connection, path, body, last_event_id=0):
        headers = {"A2A-Version": self.version, "Last-Event-ID": str(last_event_id)}
        return _iter_documents(connection, "POST", path, headers, body)


class LegacyBinding(JsonRpcBinding):
    version = "0.3"
    _METHODS = {
        "SendMessage": "message/send",
        "SendStreamingMessage": "message/stream",
        "SubscribeToTask": "tasks/resubscribe",
        "GetTask": "tasks/get",
        "CancelTask": "tasks/cancel",
    }
    _KINDS = {"task": "task", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}

    def build_request(self, operation, params):
        if message := params.get("message"):
            parts = [{"kind": "text", **part} for part in message["parts"]]
            params = params | {
                "message": message | {"kind": "message", "role": "user", "parts": parts},
                "configuration": {"blocking": not params["configuration"]["returnImmediately"]},
            }
        return super().build_request(self._METHODS[operation], params)

    def parse_response(self, response):
        if "error" in response:
            return _parse_error(response["error"])
        if status := (result := response["result"]).get("status"):
            status["state"] = f"TASK_STATE_{status['state'].upper()}"
        return {self._KINDS[result["kind"]]: result}


class RestBinding(Binding):
    _ROUTES = {
        "SendMessage": ("POST", "message:send"),
        "SendStreamingMessage": ("POST", "message:stream"),
        "SubscribeToTask": ("POST", "tasks/{id}:subscribe"),
        "GetTask": ("GET", "tasks/{id}"),
        "CancelTask": ("POST", "tasks/{id}:cancel"),
    }

    def __init__(self, path):
        self.path = path

    async def iter_replies(self, connection, operation, params, last_event_id=0):
        (path, params), (method, route) = _select_path(self.path, params), self._ROUTES[operation]
        path = "/".join(filter(None, [path, params["tenant"], route.format_map(params)]))
        headers, body = {"Last-Event-ID": str(last_event_id)}, params if method == "POST" else None
        async with aclosing(_iter_documents(connection, method, path, headers, body)) as documents:
            async for event_id, each in documents:
                yield event_id, _parse_error(each["error"]) if "error" in each else _wrap_task(each)


class GrpcBinding(Binding):
    has_event_ids = False

    def __init__(self):
        self._stubs = {}

    async def iter_replies(self, connection, operation, params, last_event_id=0):
        if connection.channel not in self._stubs:
            self._stubs[connection.channel] = a2a_pb2_grpc.A2AServiceStub(connection.channel)
        call = getattr(self._stubs[connection.channel], operation)(
            build_grpc_request(operation, params), metadata=[("authorization", f"Bearer {connection.token}")]
        )
        try:
            if isinstance(call, grpc.aio.UnaryUnaryCall):
                yield None, _wrap_task(MessageToDict(await asyncio.wait_for(call, READ_TIMEOUT_S)))
                return
            while (event := await asyncio.wait_for(call.read(), READ_TIMEOUT_S)) is not grpc.aio.EOF:
                yield None, MessageToDict(event)
        except grpc.aio.AioRpcError as error:
            if status := rpc_status.from_call(error):
                yield None, _parse_error(MessageToDict(status))
            elif error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise ConnectionError(error.details()) from None
            else:
                raise UnexpectedResponse(error) from None
        finally:
            call.cancel()


class McpBinding(Binding):
    """A stream is a call with a progress token. Its first notification names the task."""

    has_event_ids = False

    def __init__(self, version):
        self.version = version

    async def iter_replies(self, connection, operation, params, last_event_id=0):
        returns_immediately = params.get("configuration", {}).get("returnImmediately")
        tool_params = build_tool_params(operation, params, PYTHON_AGENT_ID)
        if returns_immediately or operation in ("SendStreamingMessage", "SubscribeToTask"):
            tool_params["_meta"]["progressToken"] = 1
        headers, body = build_mcp_request(self.version, "tools/call", tool_params)
        async with aclosing(_iter_documents(connection, "POST", "/a2a/mcp", headers, body)) as documents:
            async for _, document in documents:
                yield None, self._parse_document(document)
                if returns_immediately or "method" not in document:
                    return
        raise ConnectionError("The response ended before its result")

    def _parse_document(self, document):
        if "error" in document:
            return _parse_error(document["error"])
        if document.get("method") == "notifications/progress":
            task_id = document["params"]["message"].split()[1]
            return {"task": {"id": task_id, "status": {"state": "TASK_STATE_SUBMITTED"}}}
        result = document["result"]
        if error := result.get("_meta", {}).get("openclaw-gateway/error"):
            return {"error": {"reason": error["reason"], "message": result["content"][0]["text"]}}
        return {"task": convert_task_summary(result["structuredContent"])}


DEFAULT_BINDING, LEGACY_BINDING = "JSON-RPC", "JSON-RPC 0.3"
BINDINGS = {
    DEFAULT_BINDING: JsonRpcBinding("/a2a/v1"),
    "JSON-RPC, message replies": JsonRpcBinding("/a2a/rpc"),
    "JSON-RPC, per agent": JsonRpcBinding("/a2a/agents/{agent}"),
    LEGACY_BINDING: LegacyBinding("/a2a/v1"),
    "HTTP+JSON": RestBinding("/a2a/v1"),
    "HTTP+JSON, message replies": RestBinding("/a2a"),
    "HTTP+JSON, per agent": RestBinding("/a2a/agents/{agent}"),
    "gRPC": GrpcBinding(),
    "MCP 2025-11-25": McpBinding("2025-11-25"),
    "MCP 2026-07-28": McpBinding("2026-07-28"),
}


async def _iter_documents(connection, method, path, headers, body):
    """Yield (event id or None, JSON value) for the response's body, or for each of its events."""
    headers = {"Authorization": f"Bearer {connection.token}", **headers}
    async with connection.session.request(
        method, connection.url + path, json=body, headers=headers
    ) as response:
        if response.content_type == "application/json":
            yield None, await response.json()
            return
        if response.content_type != "text/event-stream":
            raise UnexpectedResponse(response.status, await response.text())
        event_id = None
        async for line in response.content:
            if line.startswith(b"id: "):
                event_id = int(line[4:])
            elif line.startswith(b"data: ") and line.endswith(b"\n"):
                yield event_id, json.loads(line[6:])
                event_id = None


def _select_path(path, params):
    """On a per-agent endpoint, only the URL names the agent."""
    if "{agent}" not in path:
        return path, params
    return path.format(agent=params["tenant"] or PYTHON_AGENT_ID), params | {"tenant": ""}


def _wrap_task(result):
    return {"task": result} if "status" in result else result


def _parse_error(error):
    if not (details := error.get("data") or error.get("details")):
        raise UnexpectedResponse(error)
    return {"error": {"reason": details[0]["reason"], "message": error["message"]}}
