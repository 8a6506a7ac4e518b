import pytest

from openclaw_a2a.models import Agent, Binding, Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.gateway import SCRIPTED_AGENT, Client, Gateway, run_gateways

from .servers import SDK_ROUTES, Stub, serve_sdk_agent

PYTHON_AGENTS = {
    "scripted": SCRIPTED_AGENT,
    "consult": "tests.e2e.outbound.agents.consult_peer",
    "consult-in-thread": "tests.e2e.outbound.agents.consult_peer_in_thread",
}
OUTBOUND_TOKEN = "token-of-the-front-gateway"


def populate_gateway(gateway, remotes, callers, webhook_prefixes=""):
    """`remotes` maps names to URLs, and `callers` names to agents. A name has one token in every gateway.

    For every caller, each agent is bound to the context that has the agent's name.
    """

    def create_rows():
        for name, target in PYTHON_AGENTS.items():
            Agent.objects.create(
                id=name, backend="python", config={"target": target}, is_default=name == "scripted"
            )
        for name, url in remotes.items():
            remote = Peer(name=name, url=url)
            remote.outbound_token = f"{OUTBOUND_TOKEN}-{name}"
            remote.save()
            Agent.objects.create(id=name, backend="a2a", config={"target": name})
        Agent.objects.filter(id__startswith="ring").update(max_concurrency=1)
        for name, agent_id in callers.items():
            caller = Peer(name=name, webhook_prefixes=webhook_prefixes)
            agent = Agent.objects.filter(id=agent_id).first()
            add_peer(caller, actor="test", token=f"{OUTBOUND_TOKEN}-{name}", agent=agent)
            for agent in Agent.objects.all():
                Binding.objects.create(peer=caller, context_id=agent.id, agent=agent)

    gateway.run_function(create_rows)


def create_client(gateway, name):
    return Client(gateway.url, f"{OUTBOUND_TOKEN}-{name}", name)


@pytest.fixture(scope="package")
def sdk():
    with serve_sdk_agent() as agent:
        yield agent


@pytest.fixture(scope="package")
def stub():
    with Stub() as server:
        yield server


@pytest.fixture(scope="package")
def gateways(create_installation, sdk, stub):
    """Two gateways. The front one has the back one, the SDK server and the stub as its remote agents."""
    settings = {
        "A2A_PUSH_NOTIFICATIONS": "true",
        "A2A_PYTHON_AGENTS": ",".join(PYTHON_AGENTS.values()),
        "A2A_APPROVAL_WEBHOOK_URL": f"{stub.url}/chat/secret-path",
        "A2A_PUBLIC_URL": "https://gateway.example",
    }
    installations = create_installation(), create_installation()
    with run_gateways(Gateway(path, **shared | settings) for path, shared in installations) as (front, back):
        remotes = {f"sdk-{route}": f"{sdk.url}/{route}" for route in SDK_ROUTES}
        remotes |= {name: f"{stub.url}/{name}" for name in ("stub", "repeater", "send-only", "slow")}
        remotes |= dict.fromkeys(("back", "ring"), f"{back.url}/a2a/v1")
        callers = {"alice": None, "bob": None, "carol": None, "ring-back": "ring"}
        populate_gateway(front, remotes, callers, f"{stub.url}/hooks")
        populate_gateway(back, {"ring-back": f"{front.url}/a2a/v1"}, {"back": None, "ring": "ring-back"})
        yield front, back


@pytest.fixture(scope="package")
def front(gateways):
    return gateways[0]


@pytest.fixture(scope="package")
def back(gateways):
    return gateways[1]


@pytest.fixture(scope="package")
def alice(front):
    with create_client(front, "alice") as client:
        yield client


@pytest.fixture(scope="package")
def bob(front):
    with create_client(front, "bob") as client:
        yield client
