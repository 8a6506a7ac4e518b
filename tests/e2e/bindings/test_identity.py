"""OIDC access tokens and trace propagation over gRPC and MCP."""

import json
import secrets
import time

import pytest

from tests.e2e.identity.conftest import (  # noqa: F401
    GATEWAY_TOKEN,
    PYTHON_AGENTS,
    populate_gateway,
    provider,
    receiver,
    shared_provider,
)
from tests.e2e.identity.test_oidc import REFUSED_TOKENS
from tests.e2e.identity.test_tracing import CALLER_SPAN_ID, wait_for_span
from tests.support.agents import build_script
from tests.support.gateway import (
    Gateway,
    build_message,
    find_free_port,
    find_gateway_tracebacks,
    get_reply_text,
    wait_until,
)

from .clients import CallError, GrpcClient, McpClient, build_mcp_request, build_tool_params

# ruff: noqa: F811

MCP_VERSIONS = ["2025-11-25", "2026-07-28"]
# The agent `back` relays to the same gateway, with an access token of its own.
RELAY_SPANS = [
    "front: SendMessage",
    "front: invoke_agent back",
    "front: POST",
    "front: SendMessage",
    "front: invoke_agent scripted",
]


@pytest.fixture(scope="module")
def gateway(create_installation, shared_provider, receiver):
    data_directory, environment = create_installation()
    settings = shared_provider.gateway_settings | {
        "A2A_GRPC_PORT": find_free_port(),
        "A2A_MCP": "on",
        "A2A_PYTHON_AGENTS": ",".join(PYTHON_AGENTS.values()),
        "OTEL_BSP_SCHEDULE_DELAY": 100,
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_SERVICE_NAME": "front",
        "TEST_TIMERS": json.dumps({"min_key_fetch_interval_s": 0.1}),
    }
    with Gateway(data_directory, **environment, **settings) as running:
        populate_gateway(running, shared_provider, running.url, running.url)
        yield running
        assert find_gateway_tracebacks(running) == []


@pytest.fixture(params=[GrpcClient, McpClient], ids=["grpc", "mcp"])
def send_message(request, gateway):
    def send_message(token, text="Hi", agent_id="scripted"):
        with request.param(gateway, token) as client:
            params = {"message": build_message(text), "tenant": agent_id}
            return client.call_method("SendMessage", params)["task"]

    return send_message


def build_trace_context():
    """Return a new trace id, and the headers that carry it."""
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{CALLER_SPAN_ID}-01", "tracestate": "vendor=value"}


def call_ask_tool(gateway, version, agent_id, meta=(), headers=()):
    params = build_tool_params("SendMessage", {"message": build_message("secret-prompt")}, agent_id)
    params["_meta"].update(meta)
    mcp_headers, body = build_mcp_request(version, "tools/call", params)
    with McpClient(gateway, GATEWAY_TOKEN) as client:
        response = client.post("/a2a/mcp", json=body, headers=mcp_headers | dict(headers))
    assert '"state":"completed"' in response.text


def test_an_access_token_authenticates_its_peer_and_the_agent_sees_its_claims(send_message, provider):
    seen = json.loads(get_reply_text(send_message(provider.fetch_token(), agent_id="claims")))
    assert (seen["peer"], seen["claims"]["sub"], seen["claims"]["iss"]) == ("alice", "alice", provider.issuer)


@pytest.mark.parametrize(
    "kind", ["wrong audience", "expired", "unsigned", "wrong key", "unknown subject", "malformed"]
)
def test_an_invalid_token_is_refused(gateway, send_message, provider, kind):
    token = REFUSED_TOKENS[kind](provider)
    with pytest.raises(CallError, match="UNAUTHENTICATED"):
        send_message(token)
    assert token not in gateway.log


def test_a_provider_outage_is_a_retryable_error(send_message, provider):
    provider.update_state(rotate_key=True)
    token = provider.fetch_token()
    provider.update_state(is_down=True)
    with pytest.raises(CallError, match="UNAVAILABLE") as refusal:
        send_message(token)
    assert refusal.value.retry_after == "5"
    provider.update_state(is_down=False)

    def is_accepted():
        try:
            return send_message(token)
        except CallError:
            return False

    wait_until(is_accepted, interval=0.1)


def test_expiry_ends_a_call_that_is_waiting(send_message, provider):
    send_message(token := provider.sign_token(exp=int(time.time()) + 3))
    with pytest.raises(CallError, match="UNAUTHENTICATED"):
        send_message(token, build_script("block"))


def test_expiry_ends_a_grpc_stream(gateway, provider):
    with GrpcClient(gateway, provider.sign_token(exp=int(time.time()) + 3)) as client:
        events = client.stream("SendStreamingMessage", {"message": build_message(build_script("block"))})
        assert "task" in next(events)
        with pytest.raises(CallError, match="UNAUTHENTICATED"):
            list(events)


@pytest.mark.parametrize("operation", ["SendMessage", "SendStreamingMessage"])
def test_grpc_metadata_continues_the_trace(gateway, receiver, operation):
    trace_id, headers = build_trace_context()
    with GrpcClient(gateway, GATEWAY_TOKEN) as client:
        call = operation, {"message": build_message("Hi"), "tenant": "back"}, headers.items()
        assert client.call_method(*call) if operation == "SendMessage" else [*client.stream(*call)]
    assert wait_for_span(receiver, trace_id, "invoke_agent scripted")[1] == RELAY_SPANS


@pytest.mark.parametrize("version", MCP_VERSIONS)
@pytest.mark.parametrize("carrier", ["headers", "meta", "meta with progress", "meta and headers"])
def test_an_mcp_call_continues_the_trace(gateway, receiver, version, carrier):
    trace_id, context = build_trace_context()
    options = {
        "headers": {"headers": context},
        "meta": {"meta": context},
        "meta with progress": {"meta": context | {"progressToken": 1}},
        "meta and headers": {"meta": context, "headers": build_trace_context()[1]},
    }
    call_ask_tool(gateway, version, "back", **options[carrier])
    assert wait_for_span(receiver, trace_id, "invoke_agent scripted")[1] == RELAY_SPANS
    assert b"secret-prompt" not in b"".join(receiver.bodies)


@pytest.mark.parametrize("version", MCP_VERSIONS)
@pytest.mark.parametrize("invalid", [{"traceparent": "\0é"}, {"traceparent": 1}, {"tracestate": {"a": "\0"}}])
def test_an_invalid_trace_context_in_meta_does_not_fail_the_call(gateway, version, invalid):
    call_ask_tool(gateway, version, "scripted", meta=build_trace_context()[1] | invalid)
