"""The chat transport, against a server that answers as OpenClaw 2026.9.6 does."""

import pytest

from openclaw_a2a.agents import HistoryItem, Usage
from openclaw_a2a.models import Agent
from openclaw_a2a.services.agents import check_agent, configure_agent
from tests.support.model_server import PlainResponse, build_stream

from .running import collect_failure, collect_outputs

pytestmark = pytest.mark.usefixtures("client_session")


def build_openclaw_handler(enforces_scopes):
    def build_response(request):
        if enforces_scopes and request.headers["x-openclaw-scopes"] == "operator.read":
            return PlainResponse(
                403, {"error": {"type": "forbidden", "message": "missing scope: operator.write"}}
            )
        if not request.body["messages"]:
            return PlainResponse(400, {"error": {"message": "Missing user message in `messages`."}})
        return build_stream("Done")

    return build_response


@pytest.fixture
def agent(server):
    server.build_response = build_openclaw_handler(enforces_scopes=True)
    config = {"target": server.url, "model": "main", "transport": "chat"}
    return Agent(id="main", backend="openclaw", config=config)


def get_chat_requests(server):
    return [request for request in server.requests if request.body["messages"]]


async def test_only_the_new_message_is_sent_with_the_reduced_scope(server, agent):
    history = [HistoryItem("user", "One", ()), HistoryItem("agent", "Two", ())]
    outputs = await collect_outputs(agent, history=history)
    assert "Done" in outputs and Usage(11, 7) in outputs
    [chat] = get_chat_requests(server)
    assert chat.body["model"] == "openclaw/main"
    assert len(bytes.fromhex(chat.body["user"])) == 32
    assert chat.body["messages"] == [{"role": "user", "content": "Hi"}]
    assert chat.headers["x-openclaw-scopes"] == "operator.write"
    assert not any(
        name in chat.headers for name in ("x-openclaw-session-key", "authorization", "x-forwarded-for")
    )


async def test_trusted_proxy_headers(server, agent):
    agent.config["proxy_user_header"] = "x-user"
    await collect_outputs(agent)
    sent = [(request.headers["x-user"], request.headers["x-forwarded-for"]) for request in server.requests]
    assert sent == [("openclaw-gateway", "192.0.2.1")] * 2


async def test_nothing_runs_once_openclaw_ignores_scopes(server, agent):
    await collect_outputs(agent)
    server.build_response = build_openclaw_handler(enforces_scopes=False)
    _, error = await collect_failure(agent)
    assert "owner" in error.problem and "trusted-proxy" in error.advice
    assert len(get_chat_requests(server)) == 1


@pytest.mark.parametrize(
    ("answer", "expected_text"),
    [
        (PlainResponse(403, b"Forbidden by a proxy"), "trustedProxies"),
        (PlainResponse(401, {"error": {"type": "unauthorized"}}), "gateway.auth"),
        (PlainResponse(404, b"Not Found"), "chatCompletions.enabled"),
        (PlainResponse(503, b""), "HTTP 503"),
        (build_stream("anything"), "empty chat"),
    ],
)
async def test_unexpected_answer_to_the_probe_runs_nothing(server, agent, answer, expected_text):
    server.set_response(answer)
    assert expected_text in str((await collect_failure(agent))[1])
    assert not get_chat_requests(server)


async def test_model_providers_401_gets_its_own_advice(server, agent):
    agent.config["tools_restricted"] = True
    server.set_response(PlainResponse(401, {"error": {"type": "authentication_error"}}))
    assert "model provider" in (await collect_failure(agent))[1].advice


@pytest.mark.parametrize("model", ["default", "openclaw/Default", "openclaw/", "a b"])
async def test_agent_id_must_be_explicit(server, agent, model):
    agent.config["model"] = model
    assert "does not name one OpenClaw agent" in (await collect_failure(agent))[1].problem
    assert not server.requests


@pytest.mark.parametrize(
    ("enforces_scopes", "is_restricted", "expected_ok", "expected_text"),
    [
        (True, False, True, "do not get the owner's privileges"),
        (False, True, True, "tools restricted"),
        (False, False, False, "trusted-proxy"),
    ],
)
def test_check(server, agent, enforces_scopes, is_restricted, expected_ok, expected_text):
    server.build_response = build_openclaw_handler(enforces_scopes)
    agent.config["tools_restricted"] = is_restricted
    report = check_agent(agent)
    text = "\n".join(report.format_lines())
    assert report.ok == bool(get_chat_requests(server)) == expected_ok
    assert expected_text in text and "toolsBySender" in text and "exec approval" in text


@pytest.mark.parametrize(
    ("options", "expected_transport"),
    [
        ({}, None),
        ({"proxy_user_header": "x-user"}, "chat"),
        ({"tools_restricted": True}, "chat"),
        ({"proxy_user_header": "x-user", "transport": "channel"}, "channel"),
    ],
)
def test_chat_options_imply_the_chat_transport(options, expected_transport):
    agent = Agent(id="main", backend="openclaw")
    configure_agent(agent, {"target": "http://127.0.0.1:1", "model": "main", **options})
    assert agent.config.get("transport") == expected_transport
