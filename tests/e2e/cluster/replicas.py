"""Several gateway processes of one installation."""

from contextlib import contextmanager

from openclaw_a2a.models import Agent, Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.gateway import (
    SCRIPTED_AGENT,
    Gateway,
    build_message,
    build_token,
    get_state,
    read_lines,
    run_gateways,
    wait_until,
)


def create_agents_and_peers():
    fields = {"backend": "python", "config": {"target": SCRIPTED_AGENT}}
    Agent.objects.create(id="scripted", is_default=True, **fields)
    for peer, agent in [
        (Peer(name="alice"), None),
        (Peer(name="two-slots"), Agent.objects.create(id="two-slots", max_concurrency=2, **fields)),
        (Peer(name="limited", rate_limit_per_minute=4), None),
        (Peer(name="held", require_approval=True), None),
        (Peer(name="revoked"), None),
    ]:
        peer.stream_mode = "deltas"
        add_peer(peer, actor="test", token=build_token(peer.name), agent=agent)


@contextmanager
def run_replicas(count, data_directory, environment):
    """Start `count` gateways concurrently, and create the peers for `get_client`."""
    with run_gateways(Gateway(data_directory, **environment) for _ in range(count)) as gateways:
        gateways[0].run_function(create_agents_and_peers)
        yield gateways


def get_client(gateway, name="alice"):
    return gateway.get_peer(name)


def get_clients(gateways, name="alice"):
    return [get_client(gateway, name) for gateway in gateways]


def build_send_request(text, **fields):
    return {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "SendMessage",
        "params": {"message": build_message(text, **fields)},
    }


def wait_for_lines(path, count=1):
    return wait_until(lambda: len(lines := read_lines(path)) >= count and lines)


def summarize_events(events):
    """Return the state that each event reports, or the text that it adds."""
    return [
        result["artifactUpdate"]["artifact"]["parts"][0]["text"]
        if "artifactUpdate" in result
        else get_state(result.get("task") or result["statusUpdate"])
        for _, result in events
    ]
