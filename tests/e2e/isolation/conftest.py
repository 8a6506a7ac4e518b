import json

import pytest

from openclaw_a2a.models import Agent, Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.gateway import Gateway, build_token

AGENT_PATH = "tests.e2e.isolation.agents.simulate_fault"
PEER_AGENTS = {
    "python": "python",
    "other": "python",
    "echo": "echo",
    "collect": "collect",
    "paused": "python",
}


def populate_store():
    for agent_id, queue_mode in [("python", "followup"), ("collect", "collect")]:
        Agent.objects.create(
            id=agent_id, backend="python", config={"target": AGENT_PATH}, queue_mode=queue_mode
        )
    for name, agent_id in PEER_AGENTS.items():
        add_peer(Peer(name=name), actor="test", agent=Agent.objects.get(pk=agent_id), token=build_token(name))


@pytest.fixture(scope="package")
def gateway(create_installation):
    data_directory, environment = create_installation()
    timers = json.dumps({"cancel_timeout_s": 1.5})
    with Gateway(data_directory, **environment, A2A_PYTHON_AGENTS=AGENT_PATH, TEST_TIMERS=timers) as running:
        running.run_function(populate_store)
        yield running


@pytest.fixture(scope="package")
def peers(gateway):
    return {name: gateway.get_peer(name) for name in PEER_AGENTS}


class Gate:
    """A file that agents wait for."""

    def __init__(self, path):
        self.path = path

    def __str__(self):
        return str(self.path)

    def count_waiters(self):
        started = self.path.with_suffix(".started")
        return len(started.read_text()) if started.exists() else 0

    def release_waiters(self):
        self.path.touch()


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path / "gate"))
    gate.release_waiters()
