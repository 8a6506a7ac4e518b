"""Start-up and drain of the optional bindings, under each supported server."""

import socket
import sys
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.agents import build_script
from tests.support.gateway import (
    build_message,
    find_free_port,
    find_gateway_tracebacks,
    get_state,
    iter_sse_events,
    wait_until,
)

from .clients import CallError, GrpcClient, McpClient

APPLICATION = "openclaw_gateway.asgi:application"
COMMANDS = {
    "serve": lambda gateway: gateway.build_command("serve", "--port", gateway.port),
    "workers": lambda gateway: gateway.build_command("serve", "--port", gateway.port, "--workers", 2),
    "uvicorn": lambda gateway: [sys.executable, "-m", "uvicorn", "--port", str(gateway.port), APPLICATION],
    "daphne": lambda gateway: [sys.executable, "-m", "daphne", "--port", str(gateway.port), APPLICATION],
}


@pytest.fixture
def make_stopped_gateway(make_gateway):
    return lambda **settings: make_gateway(
        start=False, migrated=True, **{"A2A_GRPC_PORT": find_free_port()} | settings
    )


def add_agent_and_peer(gateway):
    gateway.add_scripted_agent("--default")
    return gateway.add_peer()


def count_grpc_listeners(gateway):
    port = int(gateway.environment["A2A_GRPC_PORT"])
    return sum(
        any(each.status == "LISTEN" and each.laddr.port == port for each in process.net_connections())
        for process in gateway.get_processes()
    )


@pytest.mark.parametrize("server", ["workers", "uvicorn", "daphne"])
def test_bindings_serve_and_drain(make_stopped_gateway, server, tmp_path):
    gateway = make_stopped_gateway(A2A_MCP="on", A2A_DRAIN_S=20)
    peer = add_agent_and_peer(gateway)
    gateway.start(COMMANDS[server](gateway))
    wait_until(lambda: count_grpc_listeners(gateway) == (2 if server == "workers" else 1), timeout=90)
    text = build_script(("text", "Begun"), ("wait_for_file", str(tmp_path / "go")))
    tool_params = {"name": "ask_scripted", "arguments": {"message": text}, "_meta": {"progressToken": 1}}
    tool_request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool_params}

    with (
        GrpcClient(gateway, peer.token) as client,
        McpClient(gateway, peer.token) as mcp_client,
        mcp_client.stream("POST", "/a2a/mcp", json=tool_request) as tool_response,
    ):
        tool_events = iter_sse_events(tool_response)
        next(tool_events)
        statuses = health_pb2_grpc.HealthStub(client.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(statuses).status == health_pb2.HealthCheckResponse.SERVING
        events = client.stream("SendStreamingMessage", {"message": build_message(text)})
        next(event for event in events if "artifactUpdate" in event)
        question_id = client.call_method(
            "SendMessage", {"message": build_message(build_script(("ask", "?")))}
        )["task"]["id"]
        idle_events = client.stream("SubscribeToTask", {"id": question_id})
        next(idle_events)

        gateway.process.terminate()
        assert next(statuses).status == health_pb2.HealthCheckResponse.NOT_SERVING
        statuses.cancel()
        with pytest.raises(CallError, match="UNAVAILABLE"):
            client.call_method("SendMessage", {"message": build_message("Hi")})
        (tmp_path / "go").touch()

        assert get_state([*events][-1]["statusUpdate"]) == "completed"
        if server != "daphne":  # It closes every HTTP request on SIGTERM.
            assert [*tool_events][-1][1]["result"]["structuredContent"]["reply"] == "Begun"
        with pytest.raises(CallError, match="UNAVAILABLE"):
            list(idle_events)
    gateway.process.wait(60)
    assert find_gateway_tracebacks(gateway) == []


@pytest.mark.parametrize("server", ["serve", "uvicorn", "daphne"])
def test_port_in_use_stops_start_up(make_stopped_gateway, server):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        gateway = make_stopped_gateway(A2A_GRPC_PORT=listener.getsockname()[1])
        gateway.start(COMMANDS[server](gateway), wait=False)
        exit_status = gateway.process.wait(90)
    assert "GRPC_PORT is in use" in gateway.log
    assert exit_status or server == "daphne"


def test_tls_with_streaming_off(make_stopped_gateway, tmp_path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=a"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    certificate_pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    (certificate_path := tmp_path / "certificate.pem").write_bytes(certificate_pem)
    (key_path := tmp_path / "key.pem").write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    port = find_free_port()
    gateway = make_stopped_gateway(
        A2A_GRPC_PORT=port,
        A2A_GRPC_TLS_CERTIFICATE=certificate_path,
        A2A_GRPC_TLS_KEY=key_path,
        A2A_GRPC_PUBLIC_ADDRESS=f"localhost:{port}",
        A2A_PUBLIC_URL="https://agents.example",
        A2A_STREAMING="off",
    )
    peer = add_agent_and_peer(gateway)
    gateway.start()

    channel = grpc.secure_channel(f"localhost:{port}", grpc.ssl_channel_credentials(certificate_pem))
    with GrpcClient(gateway, peer.token, channel) as client:
        urls = {each["url"] for each in client.call_method("GetExtendedAgentCard", {})["supportedInterfaces"]}
        assert {f"localhost:{port}", "https://agents.example/a2a/v1"} <= urls
        with pytest.raises(CallError, match="UNSUPPORTED_OPERATION"):
            next(client.stream("SendStreamingMessage", {"message": build_message("Hi")}))
    with GrpcClient(gateway, peer.token) as client, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        client.start_call("GetExtendedAgentCard", {})


def test_nothing_is_imported_or_served_by_default(make_gateway):
    gateway = make_gateway(PYTHONPROFILEIMPORTTIME=1)
    peer = gateway.add_peer()
    card = peer.get("/.well-known/agent-card.json").json()

    assert "signatures" not in card
    assert "GRPC" not in str(card)
    assert [peer.get(path).status_code for path in ("/a2a/mcp", "/a2a/.well-known/jwks.json")] == [404, 404]
    imported_names = {line.rpartition("|")[2].strip().partition(".")[0] for line in gateway.log.splitlines()}
    assert "django" in imported_names
    assert imported_names.isdisjoint({"mcp", "grpc", "a2a", "jwt", "rfc8785", "pydantic"})
