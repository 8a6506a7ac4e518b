import json

import pytest

from openclaw_a2a.models import Agent, Grant, Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.gateway import SCRIPTED_AGENT, Gateway, build_token

ORIGIN = "https://app.example.com"
PEER_FIELDS = {
    "granted": {},
    "plain": {},
    "deltas": {"stream_mode": "deltas"},
    "flooding": {},
    "neighbour": {},
    "newcomer": {},
    "limited": {"rate_limit_per_minute": 3},
}


def populate_store():
    def create_agent(agent_id, **fields):
        return Agent.objects.create(
            id=agent_id, backend="python", config={"target": SCRIPTED_AGENT}, **fields
        )

    create_agent("front", is_default=True)
    create_agent("open", all_peers=True)
    skills = [{"id": "track", "name": "Track", "tags": ["orders"], "examples": ["Where is 42?"]}]
    provider = {"provider_name": "Acme", "provider_url": "https://acme.example"}
    granted = [
        create_agent("orders", version="2.1", skills=skills, **provider),
        create_agent("vault", exposed=False),
    ]
    for name, fields in PEER_FIELDS.items():
        add_peer(Peer(name=name, **fields), actor="test", token=build_token(name))
    Grant.objects.bulk_create(Grant(peer=Peer.objects.get(name="granted"), agent=agent) for agent in granted)


@pytest.fixture(scope="package")
def gateway(create_installation):
    """It trusts the tests as its proxy, so that a test can choose its address."""
    data_directory, environment = create_installation()
    settings = {
        "A2A_CORS_ALLOWED_ORIGINS": ORIGIN,
        "A2A_TRUSTED_PROXIES": "127.0.0.1",
        "A2A_IP_RATE_LIMIT_PER_MINUTE": 300,
        "TEST_TIMERS": json.dumps({"body_timeout_s": 2}),
    }
    with Gateway(data_directory, **environment, **settings) as running:
        running.run_function(populate_store)
        yield running


@pytest.fixture(scope="package")
def peers(gateway):
    return {name: gateway.get_peer(name) for name in PEER_FIELDS}
