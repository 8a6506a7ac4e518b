"""The peers, agents and grants of a fault run."""

from tests.support.gateway import build_token
lazy from openclaw_a2a.models import Agent, Grant, Peer
lazy from openclaw_a2a.services.peers import add_peer

from .agent import PYTHON_AGENT_ID, PYTHON_TARGET, ResumableBackend

STREAM_MODES = {"alice": "deltas", "bob": "auto", "carol": "whole"}
PEERS = list(STREAM_MODES)
LIMITED_AGENT_ID, LIMITED_AGENT_CONCURRENCY = "limited", 3
MAX_OPEN_PER_PEER = 60
# The default agent, one that all peers may use, and one that is granted to this peer alone.
PERMITTED_AGENTS = {peer: [PYTHON_AGENT_ID, "shared", f"for-{peer}"] for peer in PEERS}


def create_agents_and_peers():
    def create_agent(agent_id, backend=ResumableBackend.name, max_concurrency=200, **fields):
        return Agent.objects.create(id=agent_id, backend=backend, max_concurrency=max_concurrency, **fields)

    create_agent(PYTHON_AGENT_ID, "python", config={"target": PYTHON_TARGET}, is_default=True)
    create_agent("shared", all_peers=True)
    create_agent(LIMITED_AGENT_ID, max_concurrency=LIMITED_AGENT_CONCURRENCY, all_peers=True)
    for name, stream_mode in STREAM_MODES.items():
        peer = Peer(name=name, stream_mode=stream_mode)
        add_peer(peer, actor="fault run", token=build_token(name))
        Grant.objects.create(peer=peer, agent=create_agent(f"for-{name}"))
