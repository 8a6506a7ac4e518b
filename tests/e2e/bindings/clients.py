"""One client for each binding. Each takes and returns ProtoJSON values, and raises `CallError`."""

from contextlib import contextmanager

import grpc
import httpx
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message_factory import GetMessageClass
from grpc_status import rpc_status

METHODS = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name


class CallError(Exception):
    def __init__(self, reason, retry_after=None):
        super().__init__(reason)
        self.reason, self.retry_after = reason, retry_after


def get_grpc_address(gateway):
    return f"127.0.0.1:{gateway.environment['A2A_GRPC_PORT']}"


class HttpClient(httpx.Client):
    def __init__(self, gateway, token):
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
        super().__init__(base_url=gateway.url, headers=headers, timeout=60, verify=False)

    def call_jsonrpc(self, path, method, params):
        response = self.post(path, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        if error := response.json().get("error"):
            raise CallError(error["data"][0]["reason"], response.headers.get("retry-after"))
        return response.json()["result"]


class JsonRpcClient(HttpClient):
    def call_method(self, operation, params):
        return self.call_jsonrpc("/a2a/v1", operation, params)


class RestClient(HttpClient):
    def call_method(self, operation, params):
        prefix = f"/a2a/v1/{params['tenant']}" if "tenant" in params else "/a2a/v1"
        if operation == "GetTask":
            response = self.get(f"{prefix}/tasks/{params['id']}")
        else:
            path = "message:send" if operation == "SendMessage" else f"tasks/{params['id']}:cancel"
            response = self.post(f"{prefix}/{path}", json=params)
        if error := response.json().get("error"):
            raise CallError(error["details"][0]["reason"], response.headers.get("retry-after"))
        return response.json()


class McpClient(HttpClient):
    """Returns only the parts of a task that a tool result has."""

    def call_method(self, operation, params):
        result = self.call_jsonrpc("/a2a/mcp", "tools/call", build_tool_params(operation, params, "scripted"))
        if error := result.get("_meta", {}).get("openclaw-gateway/error"):
            raise CallError(error["reason"], error.get("retryAfter"))
        task = convert_task_summary(result["structuredContent"])
        return {"task": task} if operation == "SendMessage" else task


def build_tool_params(operation, params, default_agent_id):
    """Return the parameters of the `tools/call` that is nearest to an A2A operation."""
    if not (message := params.get("message")):
        name = "cancel_task" if operation == "CancelTask" else "get_task"
        wait = {"wait_seconds": 50} if operation == "SubscribeToTask" else {}
        return {"name": name, "arguments": {"task_id": params["id"], **wait}, "_meta": {}}
    arguments = {
        "message": message["parts"][0]["text"],
        "context_id": message.get("contextId"),
        "task_id": message.get("taskId"),
    }
    meta = {"openclaw-gateway/messageId": message["messageId"]}
    return {"name": f"ask_{params.get('tenant') or default_agent_id}", "arguments": arguments, "_meta": meta}


def build_mcp_request(version, method, params):
    """Return the headers and the body."""
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": version}
    if version >= "2026-07-28":
        headers |= {"Mcp-Method": method} | ({"Mcp-Name": params["name"]} if "name" in params else {})
        meta = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = params | {"_meta": params.get("_meta", {}) | meta}
    return headers, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def convert_task_summary(summary):
    status = {"state": f"TASK_STATE_{summary['state'].upper()}"}
    if text := summary.get("status_message"):
        status["message"] = {"parts": [{"text": text}]}
    return {
        "id": summary["task_id"],
        "contextId": summary["context_id"],
        "status": status,
        "artifacts": [{"artifactId": "text-delta", "parts": [{"text": summary["reply"]}]}],
    }


def build_grpc_request(operation, params):
    return ParseDict(params, GetMessageClass(METHODS[operation].input_type)())


class GrpcClient:
    def __init__(self, gateway, token, channel=None):
        # Without the option, all channels of a process to one address share a connection.
        options = [("grpc.use_local_subchannel_pool", 1)]
        self.channel = channel or grpc.insecure_channel(get_grpc_address(gateway), options)
        self.stub = a2a_pb2_grpc.A2AServiceStub(self.channel)
        self.metadata = [("authorization", f"Bearer {token}")]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def start_call(self, operation, params, metadata=()):
        request = build_grpc_request(operation, params)
        return getattr(self.stub, operation)(request, metadata=[*self.metadata, *metadata], timeout=60)

    def call_method(self, operation, params, metadata=()):
        with convert_grpc_errors():
            return MessageToDict(self.start_call(operation, params, metadata))

    def stream(self, operation, params, metadata=()):
        with convert_grpc_errors():
            yield from map(MessageToDict, self.start_call(operation, params, metadata))


@contextmanager
def convert_grpc_errors():
    try:
        yield
    except grpc.RpcError as error:
        if not (status := rpc_status.from_call(error)):
            # grpcio refuses an oversized message itself, before the gateway sees it.
            is_too_large = error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
            raise CallError("BODY_TOO_LARGE" if is_too_large else error.details()) from error
        details = MessageToDict(status)["details"]
        raise CallError(details[0]["reason"], details[-1].get("retryDelay", "").removesuffix("s")) from error


CLIENT_CLASSES = {"jsonrpc": JsonRpcClient, "rest": RestClient, "grpc": GrpcClient, "mcp": McpClient}
