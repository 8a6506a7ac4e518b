import pytest

from openclaw_a2a.models import Agent, Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.gateway import SCRIPTED_AGENT, Gateway, build_token

from . import agents

METRICS_TOKEN = "m" * 20
# By agent id: the target and the other fields. Each agent has a bound peer of the same name.
_AGENTS = {
    **{name: (path, {}) for name, path in agents.PATHS.items()},
    "scripted": (SCRIPTED_AGENT, {}),
    "single": (SCRIPTED_AGENT, {"max_concurrency": 1}),
    "collect": (SCRIPTED_AGENT, {"queue_mode": "collect"}),
}
_OTHER_PEERS = {"single2": "single", "single3": "single", "held": "scripted", "describe2": "describe"}


def create_agents_and_peers():
    for agent_id, (target, fields) in _AGENTS.items():
        Agent.objects.create(id=agent_id, backend="python", config={"target": target}, **fields)
    for name, agent_id in ({each: each for each in _AGENTS} | _OTHER_PEERS).items():
        peer = Peer(name=name, require_approval=name == "held")
        add_peer(peer, actor="test", agent=Agent.objects.get(pk=agent_id), token=build_token(name))


@pytest.fixture(scope="package")
def shared_gateway(create_installation):
    data_directory, environment = create_installation()
    paths = ",".join([SCRIPTED_AGENT, *agents.PATHS.values()])
    with Gateway(
        data_directory, **environment, A2A_PYTHON_AGENTS=paths, A2A_METRICS_TOKEN=METRICS_TOKEN
    ) as gateway:
        gateway.run_function(create_agents_and_peers)
        yield gateway


@pytest.fixture
def get_peer(shared_gateway):
    return shared_gateway.get_peer


@pytest.fixture
def start_scripted_gateway(make_gateway):
    """A function that starts a gateway, and returns it with a peer that is bound to the scripted agent."""

    def start_gateway(**environment):
        gateway = make_gateway(**environment)
        gateway.add_scripted_agent()
        return gateway, gateway.add_peer("tester", "--agent", "scripted")

    return start_gateway
