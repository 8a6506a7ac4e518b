"""Mutated requests never cause an internal error, and what is accepted reads back unchanged.

`FUZZ_SEEDS` is the number of seeds for each test of mutated requests.
"""

import copy
import http.client
import json
import math
import os
import random
from collections import Counter

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_status import rpc_status
from hypothesis import given
from hypothesis import strategies as st

from tests.e2e.bindings.clients import METHODS, GrpcClient, build_grpc_request, build_mcp_request
from tests.support.gateway import build_message, find_free_port, find_gateway_tracebacks
from tests.support.strategies import build_hypothesis_settings, json_objects, wire_parts

from .conftest import PopulatedGateway
from .endpoints import ENDPOINTS, Endpoint

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 2)))
REQUESTS_PER_SEED = 300
EDGE_VALUES = [
    *(None, True, False, 0, -1, 1, 3, 2**31, 2**64, -(10**40), 1.5, 1e308, [], {}, [[]], [None], [{}]),
    *("", " ", "\0", "a\0b", "\ud800", "é😀", "%s", "{task}", "' OR 1=1", "/x", "1", "-", "=", "x" * 3000),
    *("user", "agent", "ROLE_AGENT", "file", "TASK_STATE_WORKING", "9999-12-31T23:59:59-23:59", "0" * 36),
    *({"kind": "file"}, {"file": {}}, {"text": None}, {"data": None}, {"schemes": []}, {"url": "urn:x"}),
]
KEYS = ["text", "data", "raw", "url", "file", "kind", "id", "taskId", "task_id", "role", "message", "params"]
KEYS += ["tenant", "_meta", "progressToken", "traceparent", "arguments", "cursor", "task", "result"]
EDGE_STRINGS = [each for each in EDGE_VALUES if isinstance(each, str) and each != "\ud800"]
PROTOBUF_EDGE_VALUES = {
    FieldDescriptor.TYPE_BOOL: [True, False],
    FieldDescriptor.TYPE_BYTES: [b"", b"\0\xff"],
    FieldDescriptor.TYPE_DOUBLE: [-0.0, 1.5, 2.0**53, 1e308, math.inf, math.nan],
    FieldDescriptor.TYPE_ENUM: [-1, 0, 1, 2, 8, 99],
    FieldDescriptor.TYPE_INT32: [-(2**31), -1, 0, 1, 2**31 - 1],
    FieldDescriptor.TYPE_INT64: [-(2**63), -62135596800, -1, 253402300799, 2**63 - 1],
    FieldDescriptor.TYPE_STRING: EDGE_STRINGS,
}
HEADER_VALUES = ["", "x", "0", "-1", "1.0", "0.3", "whole", "9" * 500, "a,b", "=?base64?/w==?="]
MCP_VERSIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", *["2026-07-28"] * 3]


@pytest.fixture(scope="module")
def gateway(create_installation):
    settings = {"A2A_GRPC_PORT": find_free_port(), "A2A_MCP": "on", "A2A_PUSH_NOTIFICATIONS": "on"}
    with PopulatedGateway(create_installation, **settings) as running:
        yield running
        assert find_gateway_tracebacks(running) == []


@pytest.fixture(scope="module")
def peer(gateway):
    """Its agent is `echo`, which no text can make fail. It has no webhook prefix, so nothing is delivered."""
    with gateway.get_peer("bound") as client:
        yield client


def build_valid_calls(task_id):
    """Return a list of (JSON-RPC method, HTTP method and path, params)."""
    parts = [{"text": "Hi", "metadata": {"a": 1}}, {"data": {"b": [2]}}, {"raw": "AA==", "mediaType": "a/b"}]
    extras = {"contextId": "fuzz", "metadata": {}, "extensions": ["urn:e"], "referenceTaskIds": [task_id]}
    send = {
        "message": {"messageId": "", "role": "ROLE_USER", "parts": parts, **extras},
        "configuration": {"historyLength": 1, "returnImmediately": False},
        "metadata": {"c": None},
    }
    legacy_parts = [{"kind": "text", "text": "Hi"}, {"kind": "file", "file": {"bytes": "AA==", "name": "n"}}]
    legacy_send = {
        "message": {"kind": "message", "role": "user", "parts": legacy_parts, **extras},
        "configuration": {"blocking": True, "historyLength": 1},
    }
    task = {"id": task_id, "historyLength": 1}
    listing = {"contextId": "fuzz", "status": "TASK_STATE_COMPLETED", "pageSize": 2, "pageToken": ""}
    listing |= {"statusTimestampAfter": "2020-01-01T00:00:00Z", "includeArtifacts": True}
    webhook = {"url": "urn:x", "authentication": {"schemes": ["Bearer"]}}
    config_key, configs_path = {"taskId": task_id, "id": "one"}, f"tasks/{task_id}/pushNotificationConfigs"
    config = config_key | {"url": "urn:x", "token": "t", "authentication": {"scheme": "Bearer"}}
    return [
        ("CreateTaskPushNotificationConfig", f"POST {configs_path}", config),
        ("GetTaskPushNotificationConfig", f"GET {configs_path}/one", config_key),
        ("ListTaskPushNotificationConfigs", f"GET {configs_path}", {"taskId": task_id}),
        ("DeleteTaskPushNotificationConfig", f"DELETE {configs_path}/one", config_key),
        ("GetExtendedAgentCard", "GET extendedAgentCard", {"tenant": "echo"}),
        *[("SendMessage", "POST message:send", send)] * 3,
        *[("message/send", None, legacy_send)] * 2,
        ("SendStreamingMessage", "POST message:stream", send),
        ("message/stream", None, legacy_send),
        *[("ListTasks", "GET tasks", listing)] * 2,
        ("GetTask", f"GET tasks/{task_id}", task),
        ("CancelTask", f"POST tasks/{task_id}:cancel", {"id": task_id}),
        ("SubscribeToTask", f"GET tasks/{task_id}:subscribe", {"id": task_id}),
        ("tasks/get", None, task),
        ("tasks/resubscribe", None, task),
        ("tasks/pushNotificationConfig/set", None, {"taskId": task_id, "pushNotificationConfig": webhook}),
    ]


def build_valid_mcp_calls(task_id):
    """Return a list of (method, params)."""
    meta = {"openclaw-gateway/messageId": "", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    ask = {"name": "ask_echo", "arguments": {"message": "Hi", "context_id": "fuzz", "task_id": ""}}
    get_task = {"name": "get_task", "arguments": {"task_id": task_id, "wait_seconds": 1}}
    client = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"},
    }
    return [
        *[("tools/call", ask | {"_meta": meta}), ("tools/call", ask | {"_meta": {"progressToken": 1}})] * 2,
        ("tools/call", get_task | {"_meta": {"progressToken": "a"}}),
        ("tools/call", {"name": "cancel_task", "arguments": {"task_id": task_id}}),
        ("tools/list", {"cursor": ""}),
        ("initialize", client),
        ("server/discover", {}),
        ("ping", {}),
        ("notifications/cancelled", {"requestId": 1}),
    ]


def iter_slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iter_slots(value[key])


def mutate_value(value, rng):
    value = copy.deepcopy(value)
    for _ in range(rng.randint(1, 2)):
        container, key = rng.choice(list(iter_slots(value)))
        sample = rng.random()
        if sample < 0.15 and len(container) > 1:
            del container[key]
        else:
            key = rng.choice(KEYS) if sample < 0.3 and isinstance(container, dict) else key
            container[key] = copy.deepcopy(rng.choice(EDGE_VALUES))
    return value


def mutate_protobuf(message, rng):
    """Set or clear one field at any depth. Fields that are present are more likely."""
    field = rng.choice([*message.DESCRIPTOR.fields, *[field for field, _ in message.ListFields()] * 3])
    value = getattr(message, field.name)
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif not field.message_type:
        edge_value = rng.choice(PROTOBUF_EDGE_VALUES[field.type])
        value.append(edge_value) if field.is_repeated else setattr(message, field.name, edge_value)
    elif field.message_type.GetOptions().map_entry:
        mutate_protobuf(value[rng.choice([*sorted(value), *EDGE_STRINGS])], rng)
    elif field.is_repeated:
        mutate_protobuf(rng.choice(value) if value and rng.random() < 0.8 else value.add(), rng)
    else:
        mutate_protobuf(value, rng)


def mutate_bytes(body, rng, probability=0.1):
    if not body or rng.random() >= probability:
        return body
    start = rng.randrange(len(body))
    return body[:start] + rng.randbytes(rng.randrange(3)) + body[start + rng.randrange(4) :]


def encode_body(value, rng):
    return mutate_bytes(json.dumps(value).encode(), rng)


def generate_headers(names, rng):
    return {name: rng.choice(HEADER_VALUES) for name in names if rng.random() < 0.03}


def assert_mixed_outcomes(outcomes):
    """The mutations must be neither all harmless nor all refused."""
    assert min(outcomes["accepted"], outcomes["refused"]) > REQUESTS_PER_SEED / 20, outcomes


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_http_requests(peer, seed):
    rng, calls, outcomes = random.Random(seed), build_valid_calls(peer.send_message("Hi")["id"]), Counter()
    for _ in range(REQUESTS_PER_SEED):
        method, route, params = rng.choice(calls)
        headers = generate_headers(["a2a-version", "a2a-stream-mode", "last-event-id"], rng)
        if route and rng.random() < 0.5:
            (verb, path), params = route.split(), mutate_value(params, rng)
            url = f"{rng.choice(['/a2a', '/a2a/v1', '/a2a/v1/echo', '/a2a/agents/echo'])}/{path}"
            query = {key: str(value).encode(errors="replace").decode() for key, value in params.items()}
            options = {"content": encode_body(params, rng)} if verb == "POST" else {"params": query}
            response = peer.request(verb, url, headers=headers, **options)
        else:
            entry = mutate_value({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, rng)
            body = encode_body([entry, entry] if rng.random() < 0.1 else entry, rng)
            url = rng.choice(["/a2a/v1", "/a2a/rpc", "/a2a/agents/echo"])
            response = peer.post(url, content=body, headers=headers)
        sent = response.request.url, headers, response.request.content
        assert response.status_code in (200, 204, 400, 404) and "INTERNAL" not in response.text, sent
        assert "TASK_STATE_FAILED" not in response.text, sent
        outcomes["refused" if '"error"' in response.text else "accepted"] += 1
    assert_mixed_outcomes(outcomes)


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_grpc_requests(gateway, peer, seed):
    rng, outcomes = random.Random(seed), Counter()
    calls = [call for call in build_valid_calls(peer.send_message("Hi")["id"]) if call[0] in METHODS]
    with GrpcClient(gateway, peer.token) as client:
        for _ in range(REQUESTS_PER_SEED):
            operation, _, params = rng.choice(calls)
            request, method = build_grpc_request(operation, params), METHODS[operation]
            for _ in range(rng.randint(1, 2)):
                mutate_protobuf(request, rng)
            payload = mutate_bytes(request.SerializeToString(deterministic=True), rng, probability=0.3)
            headers = generate_headers(["a2a-version", "a2a-stream-mode", "last-event-id"], rng)
            # On the wire, a unary response is a stream of one message.
            call = client.channel.unary_stream(f"/{method.containing_service.full_name}/{operation}")(
                payload, metadata=[*client.metadata, *headers.items()], timeout=60
            )
            sent = operation, headers, payload
            try:
                responses = [*map(GetMessageClass(method.output_type).FromString, call)]
            except grpc.RpcError as error:
                assert rpc_status.from_call(error), (error, sent)
                assert error.code() not in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNAVAILABLE), sent
                outcomes["refused"] += 1
            else:
                assert "state: TASK_STATE_FAILED" not in str(responses), sent
                outcomes["accepted"] += 1
    assert_mixed_outcomes(outcomes)


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_mcp_requests(peer, seed):
    rng, outcomes = random.Random(seed), Counter()
    calls = build_valid_mcp_calls(peer.send_message("Hi")["id"])
    for _ in range(REQUESTS_PER_SEED):
        headers, entry = build_mcp_request(rng.choice(MCP_VERSIONS), *rng.choice(calls))
        headers |= generate_headers([*headers, "Mcp-Session-Id", "Last-Event-ID", "Content-Type"], rng)
        body = encode_body(mutate_value(entry, rng), rng)
        response = peer.post("/a2a/mcp", content=body, headers={"Content-Type": "application/json"} | headers)
        sent = headers, body, response.text
        assert response.status_code in (200, 202, 400, 404, 406, 415), sent
        assert not any(text in response.text for text in ("INTERNAL", "-32603", '"state":"failed"')), sent
        outcomes["refused" if '"error"' in response.text else "accepted"] += 1
    assert_mixed_outcomes(outcomes)


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        ("/a2a/tasks?" + "&".join(["a=1"] * 2000), {}),
        ("/a2a/tasks?contextId=%ff%00&pageToken=%ff", {}),
        ("/a2a/tasks/%00%ff%0a", {}),
        ("/a2a/tasks?a=%ff", {"Content-Type": "application/json; charset=undefined"}),
        ("/a2a/tasks?a=%ff", {"Content-Type": "application/json; charset=utf-16"}),
        ("/a2a/tasks?a=%ff", {"Content-Type": "application/json; charset=hex"}),
        ("/a2a/tasks?a=%ff", {"Content-Type": "application/json; charset=idna"}),
        ("/a2a/tasks", {"Content-Type": "application/json; name*=nonesuch''%ff"}),
        ("/a2a/tasks", {"Content-Type": ';;=\xff"'}),
        ("/a2a/tasks", {"Authorization": "Bearer \xff\xfe"}),
        ("/a2a/tasks", {"A2A-Version": "\xff." * 500}),
        ("/a2a/tasks", {"Host": "\xff:["}),
        ("/a2a/tasks/x:subscribe", {"Last-Event-ID": "9" * 5000}),
        ("/.well-known/agent.json", {"If-None-Match": '"\xff, W/'}),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_malformed_targets_and_headers(gateway, peer, target, headers):
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)
    connection.request("GET", target, headers={"Authorization": f"Bearer {peer.token}"} | headers)
    response = connection.getresponse()
    assert response.status in (200, 400, 401, 404) and json.load(response)
    connection.close()


@build_hypothesis_settings(40)
@given(st.sampled_from(ENDPOINTS), st.lists(wire_parts, max_size=4), json_objects)
def test_what_is_accepted_reads_back_unchanged(peer, name, parts, metadata):
    endpoint, sent = (
        Endpoint(peer, name),
        build_message("", parts=[{"text": "Hi"}, *parts], metadata=metadata),
    )
    (answer,) = endpoint.call_method("SendMessage", {"message": sent}).values()
    task = endpoint.call_method("GetTask", {"id": answer.get("taskId") or answer["id"]})
    expected = sent | {"taskId": task["id"], "contextId": task["contextId"]}
    assert json.dumps(task["history"], sort_keys=True) == json.dumps([expected], sort_keys=True)


@build_hypothesis_settings(20)
@given(st.text(), json_objects, json_objects)
def test_what_is_accepted_in_0_3_reads_back_unchanged(peer, text, data, metadata):
    parts = [{"kind": "data", "data": data, "metadata": metadata}, {"kind": "text", "text": text}]
    sent = build_message("", kind="message", role="user", parts=parts, metadata=metadata)
    task = peer.call_method("tasks/get", {"id": peer.call_method("message/send", {"message": sent})["id"]})
    expected = sent | {"taskId": task["id"], "contextId": task["contextId"]}
    assert json.dumps(task["history"], sort_keys=True) == json.dumps([expected], sort_keys=True)
