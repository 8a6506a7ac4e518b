import json

import pytest

from openclaw_a2a.models import Agent, Grant, Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.environments import install_node_package
from tests.support.gateway import (
    SCRIPTED_AGENT,
    Gateway,
    build_token,
    find_free_port,
    find_gateway_tracebacks,
)

from .clients import GrpcClient

ORIGIN = "https://app.example.com"
ISSUER = "http://127.0.0.1:9/issuer"
WEBHOOK_URL = "http://127.0.0.1:9/hooks/"
BINDING_NAMES = ["jsonrpc", "rest", "grpc", "mcp"]
PEER_FIELDS = {
    "plain": {"webhook_prefixes": WEBHOOK_URL},
    "granted": {},
    "held": {"require_approval": True},
    "revoked": {},
    **{f"limited-{name}": {"rate_limit_per_minute": 2} for name in BINDING_NAMES},
}
NODE_PACKAGES = [
    "@a2a-js/sdk@1.3.0",
    "@bufbuild/protobuf@2",
    "@grpc/grpc-js@1.14.7",
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/sdk@1.32.3",
]


def populate_store():
    def create_agent(agent_id, **fields):
        return Agent.objects.create(
            id=agent_id, backend="python", config={"target": SCRIPTED_AGENT}, **fields
        )

    create_agent("scripted", is_default=True, file_types="*/*")
    skills = [
        {"id": "track", "name": "Track", "description": "Finds a parcel.", "examples": ["Where is 42?"]}
    ]
    orders = create_agent("orders", name="Orders", description="Gère les commandes 📦", skills=skills)
    for name, fields in PEER_FIELDS.items():
        add_peer(Peer(name=name, **fields), actor="test", token=build_token(name))
    Grant.objects.create(peer=Peer.objects.get(name="granted"), agent=orders)


@pytest.fixture(scope="package")
def gateway(create_installation):
    """It has every binding on. Nothing listens at `ISSUER`, and no test presents a token from it."""
    data_directory, environment = create_installation()
    settings = {
        "A2A_MCP": "on",
        "A2A_GRPC_PORT": find_free_port(),
        "A2A_SIGN_CARDS": "on",
        "A2A_PUSH_NOTIFICATIONS": "on",
        "A2A_CORS_ALLOWED_ORIGINS": ORIGIN,
        "A2A_OIDC_ISSUER": ISSUER,
        "A2A_OIDC_AUDIENCE": "gateway",
        "A2A_REPLY_TIMEOUT_MS": 5000,
        "TEST_TIMERS": json.dumps({"body_timeout_s": 3}),
    }
    with Gateway(data_directory, **environment, **settings) as running:
        running.run_function(populate_store)
        yield running
        assert find_gateway_tracebacks(running) == []


@pytest.fixture(scope="package")
def peers(gateway):
    return {name: gateway.get_peer(name) for name in PEER_FIELDS}


@pytest.fixture(scope="package")
def peer(peers):
    return peers["plain"]


@pytest.fixture
def grpc_client(gateway, peer):
    with GrpcClient(gateway, peer.token) as client:
        yield client


@pytest.fixture(params=["", "/a2a/agents/scripted"], ids=["shared", "per-agent"])
def base_url(request, gateway):
    """The URL under which a client finds the card."""
    return gateway.url + request.param


@pytest.fixture(scope="session")
def node_directory():
    """The working directory for a program, on standard input, that imports `NODE_PACKAGES`."""
    return [install_node_package("node-bindings", package) for package in NODE_PACKAGES][-1]
