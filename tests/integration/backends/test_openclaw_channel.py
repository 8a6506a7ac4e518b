"""The decisions of the channel transport that need no OpenClaw. `tests/openclaw` runs the real one."""

import msgspec
import pytest
from django.core.exceptions import ValidationError

from openclaw_a2a.agents import AgentError, Part, Reject
from openclaw_a2a.backends.openclaw.channel.approvals import describe_approval
from openclaw_a2a.backends.openclaw.channel.check import check_advertised_url, check_bind_address
from openclaw_a2a.backends.openclaw.channel.entries import select_peer_entry
from openclaw_a2a.backends.openclaw.channel.handshake import load_device_key
from openclaw_a2a.backends.openclaw.channel.payloads import Approval
from openclaw_a2a.backends.openclaw.channel.routing import AgentList, InstanceConfig, Router
from openclaw_a2a.backends.openclaw.config import OpenClawConfig
from openclaw_a2a.models import Agent, Installation, Peer
from openclaw_a2a.services.agents import check_agent, configure_agent
from openclaw_a2a.services.peers import add_peer, remove_peer
from tests.support.gateway import find_free_port
from tests.support.model_server import PlainResponse

from .running import collect_outputs

ENTRY_TOKEN = "hermes-token-0123456789"
REQUIRED_OPTIONS = {"target": "http://127.0.0.1:1", "model": "main"}


def build_config(**options):
    return OpenClawConfig(**REQUIRED_OPTIONS | {"peer_tokens": {"hermes": ENTRY_TOKEN}} | options)


def build_binding(agent_id, peer_id=None, **match):
    peer = {"peer": {"kind": "direct", "id": peer_id}} if peer_id else {}
    return {"agentId": agent_id, "match": {"channel": "a2a", **peer, **match}}


def build_router(*bindings, selection_required=False, **sections):
    document = {"bindings": bindings, "channels": {"a2a": {"peers": {"hermes": {}}}}, **sections}
    agent_list = AgentList(agents=[], default_id="main", selection_required=selection_required)
    return Router(msgspec.convert(document, InstanceConfig), agent_list)


def test_most_specific_binding_wins():
    bindings = [
        build_binding("any-account", accountId="*"),
        build_binding("account"),
        build_binding("wildcard", "*"),
        build_binding("peer", "hermes"),
        build_binding("context", "hermes:Ctx"),
    ]
    agent_ids = [
        build_router(*bindings[:count]).resolve_route("hermes", "Ctx").agent_id for count in range(6)
    ]
    assert agent_ids == ["main", "any-account", "account", "wildcard", "peer", "context"]


@pytest.mark.parametrize(
    "binding",
    [
        build_binding("other", "hermes:ctx"),
        build_binding("other", "crew"),
        build_binding("other", channel="telegram"),
        build_binding("other", accountId="second"),
        build_binding("other", teamId="T1"),
        build_binding("other", peer={"kind": "group", "id": "hermes"}),
        build_binding("other", "hermes") | {"type": "acp"},
    ],
)
def test_binding_that_does_not_match(binding):
    route = build_router(binding).require_route("hermes", "Ctx", "main")
    assert route.session_key == "agent:main:a2a:default:direct:hermes:ctx"


@pytest.mark.parametrize(
    ("router", "expected_text"),
    [
        (build_router(build_binding("other", "hermes")), '"agentId": "main"'),
        (build_router(selection_required=True), "to no agent"),
        (build_router(channels={}), 'peers: { "hermes"'),
        (build_router(build_binding("main") | {"session": {"dmScope": "main"}}), "Remove session.dmScope"),
    ],
)
def test_unusable_route_is_refused_with_advice(router, expected_text):
    with pytest.raises(AgentError) as caught:
        router.require_route("hermes", "", "main")
    assert expected_text in str(caught.value)


def test_peer_that_reuses_a_name_inherits_neither_the_entry_nor_its_conversations(db):
    first = Peer.objects.create(name="hermes")
    assert select_peer_entry(build_config(), "hermes").owns_conversations
    remove_peer(first, actor="test")
    Peer.objects.create(name="hermes")
    with pytest.raises(AgentError, match="removed peer"):
        select_peer_entry(build_config(), "hermes")
    entry = select_peer_entry(build_config(peer_tokens={"hermes": "a-new-token"}), "hermes")
    assert (entry.name, entry.owns_conversations) == ("hermes", False)


def test_shared_entry_gives_no_access_to_its_conversations(db):
    Peer.objects.create(name="crew")
    entry = select_peer_entry(build_config(shared_entry="hermes"), "crew")
    assert (entry.name, entry.owns_conversations) == ("hermes", False)


def test_device_key_is_stable_and_encrypted(db, settings):
    key = load_device_key().private_bytes_raw()
    assert load_device_key().private_bytes_raw() == key
    assert key.hex() not in Installation.objects.get().encrypted_device_key
    settings.SECRET_KEY = "another key"
    assert load_device_key().private_bytes_raw() != key


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"system_prompt": "Be brief"}, "needs the chat transport"),
        ({"shared_entry": "absent"}, "no token for the shared entry"),
        ({"peer_tokens": '["secret"]'}, "JSON object"),
        ({"peer_tokens": {"a": "secret", "b": "secret"}}, "different token"),
    ],
)
def test_invalid_options(options, expected_text):
    with pytest.raises(ValidationError, match=expected_text) as caught:
        configure_agent(Agent(id="main", backend="openclaw"), REQUIRED_OPTIONS | options)
    assert "secret" not in str(caught.value)


async def test_file_is_rejected_instead_of_dropped():
    agent = Agent(id="main", backend="openclaw", config=REQUIRED_OPTIONS)
    outputs = await collect_outputs(agent, parts=[Part(raw=b"x", media_type="image/png")])
    assert outputs == [Reject("This agent cannot receive files.")]


def test_check_reports_an_unreachable_or_foreign_server(server):
    for target, expected_text in [
        (f"http://127.0.0.1:{find_free_port()}", "Cannot connect"),
        (server.url, "HTTP 200"),
    ]:
        [step] = check_agent(Agent(id="a", backend="openclaw", config={"target": target, "model": "a"})).steps
        assert not step.ok and expected_text in step.result and "Start OpenClaw" in step.advice


@pytest.mark.parametrize(
    ("gateway", "target", "token_holders", "expected_ok", "expects_advice"),
    [
        ({}, "http://127.0.0.1:1", ["hermes"], True, False),
        ({"bind": "lan"}, "http://127.0.0.1:1", ["hermes"], False, True),
        ({"bind": "lan"}, "http://127.0.0.1:1", [], True, False),
        ({"bind": "lan"}, "http://openclaw.invalid", ["hermes"], True, True),
        ({"tailscale": {"mode": "funnel"}}, "http://openclaw.invalid", ["hermes"], False, True),
    ],
)
def test_bind_address_check(db, gateway, target, token_holders, expected_ok, expects_advice):
    for name in token_holders:
        add_peer(Peer(name=name), actor="test", token=ENTRY_TOKEN)
    step = check_bind_address(build_config(target=target), build_router(gateway=gateway))
    assert (step.ok, "hermes" in step.advice) == (expected_ok, expects_advice)


@pytest.mark.parametrize(
    ("description", "expected_ok"),
    [("OpenClaw agent gateway using the Agent2Agent protocol.", False), ("Another card", True)],
)
async def test_advertised_url_check(server, client_session, description, expected_ok):
    server.models = PlainResponse(200, {"description": description})
    [step] = await check_advertised_url(build_router(channels={"a2a": {"advertisedUrl": server.url}}))
    assert step.ok == expected_ok


def test_long_command_is_marked_as_truncated():
    presentation = Approval.Presentation(kind="exec", command_text="x" * 20_000)
    description = describe_approval(
        Approval(id="1", status="pending", expires_at_ms=0, presentation=presentation)
    )
    assert description.startswith("This request is truncated") and len(description) < 10_000
