import pytest
from django.db import transaction

from openclaw_a2a.models import Agent, Binding, Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.gateway import SCRIPTED_AGENT, Gateway, build_token, find_gateway_tracebacks

from .endpoints import ENDPOINTS, Endpoint

MIRROR = "tests.e2e.protocol.agents.mirror_turn"
UNSTOPPABLE = "tests.e2e.protocol.agents.block_until_file_exists"
PEER_COUNT = 60


@transaction.atomic
def create_agents_and_peers():
    for agent_id, target, fields in [
        ("scripted", SCRIPTED_AGENT, {"is_default": True}),
        ("mirror", MIRROR, {"file_types": "image/*"}),
        ("secret-agent", UNSTOPPABLE, {"exposed": False}),
    ]:
        Agent.objects.create(id=agent_id, backend="python", config={"target": target}, **fields)

    def create_peer(name, bindings, **fields):
        peer = Peer(name=name, stream_mode="deltas", **fields)
        add_peer(peer, actor="test", token=build_token(name))
        for context_id, agent_id in bindings.items():
            Binding.objects.create(peer=peer, context_id=context_id, agent_id=agent_id)

    for index in range(PEER_COUNT):
        create_peer(f"peer-{index}", {"mirror": "mirror", "Mirror": "mirror", "unstoppable": "secret-agent"})
    create_peer("bound", {"": "echo", "mirror": "mirror"})
    create_peer("unlimited", {}, rate_limit_per_minute=0)


class PopulatedGateway(Gateway):
    """The default agent is `scripted`. Numbered peers have bindings for `mirror` and `unstoppable`."""

    def __init__(self, create_installation, **settings):
        data_directory, environment = create_installation()
        agents = f"{SCRIPTED_AGENT},{MIRROR},{UNSTOPPABLE}"
        super().__init__(data_directory, **environment, A2A_PYTHON_AGENTS=agents, **settings)
        self._unused = iter(range(PEER_COUNT))

    def __enter__(self):
        try:
            self.start().run_function(create_agents_and_peers)
        except BaseException:
            self.kill()
            raise
        return self

    def get_peer(self, name=None):
        """Without `name`, return a peer that no other test has used."""
        return super().get_peer(name or f"peer-{next(self._unused)}")


@pytest.fixture(scope="package")
def gateway(create_installation):
    with PopulatedGateway(create_installation) as running:
        yield running
        assert find_gateway_tracebacks(running) == []


@pytest.fixture(scope="package")
def restricted_gateway(create_installation):
    """The optional features are off, and every name is changed."""
    settings = {
        "A2A_STREAMING": "off",
        "A2A_LEGACY_CLIENTS": "off",
        "A2A_PATH_PREFIX": "/agents/api",
        "A2A_AGENT_NAME": "Front Desk",
        "A2A_PUBLIC_URL": "https://agents.example.com/openclaw/",
        "A2A_REPLY_TIMEOUT_MS": 5000,
    }
    with PopulatedGateway(create_installation, **settings) as running:
        yield running


@pytest.fixture(scope="package")
def limited_gateway(create_installation):
    """It trusts the tests as its proxy, so that each can come from an address of its own."""
    settings = {
        "A2A_RATE_LIMIT_PER_MINUTE": 8,
        "A2A_IP_RATE_LIMIT_PER_MINUTE": 40,
        "A2A_MAX_OPEN_PER_PEER": 2,
        "A2A_TRUSTED_PROXIES": "127.0.0.1",
    }
    with PopulatedGateway(create_installation, **settings) as running:
        yield running


@pytest.fixture(scope="module")
def peer(gateway):
    with gateway.get_peer() as client:
        yield client


@pytest.fixture
def new_peer(gateway):
    """A peer with no tasks yet."""
    with gateway.get_peer() as client:
        yield client


@pytest.fixture(params=ENDPOINTS)
def endpoint(request, peer):
    return Endpoint(peer, request.param)


@pytest.fixture(params=ENDPOINTS[:2])
def binding(request, peer):
    """The endpoints that reply with tasks."""
    return Endpoint(peer, request.param)
