import pytest

from openclaw_a2a.backends import base
from openclaw_a2a.models import Agent, Peer
from openclaw_a2a.services.agents import check_agent
from tests.support.gateway import SCRIPTED_AGENT, find_free_port
from tests.support.model_server import DONE, HANG, PlainResponse, encode_delta, encode_finish

from .running import TOKEN


def yield_synchronously(turn):
    yield "text"


def run_check(backend, **config):
    report = check_agent(Agent(id="a", backend=backend, config=config))
    return report.ok, "\n".join(report.format_lines())


def test_echo():
    ok, text = run_check(backend="echo")
    assert ok and "connection check" in text


@pytest.mark.parametrize(
    ("target", "expected_ok", "expected_text"),
    [
        (SCRIPTED_AGENT, True, "takes a turn"),
        ("json.loads", False, "not listed"),
        ("no.such.module", False, "No module"),
        ("tests.support.gateway.find_free_port", False, "one argument"),
        (f"{__name__}.yield_synchronously", False, "async def"),
    ],
)
def test_python(settings, target, expected_ok, expected_text):
    settings.A2A = {"PYTHON_AGENTS": [] if expected_text == "not listed" else [target]}
    ok, text = run_check(backend="python", target=target)
    assert ok == expected_ok and expected_text in text


@pytest.mark.django_db(transaction=True)
def test_a2a_checks_the_remote_peer():
    url = f"http://127.0.0.1:{find_free_port()}/a2a/v1"
    Peer.objects.create(name="remote", url=url)
    ok, text = run_check(backend="a2a", target="remote")
    assert not ok and url in text


def test_openai_needs_no_model_list(server):
    server.models = PlainResponse(404, b"")
    ok, text = run_check(backend="openai", target=server.url, model="tiny")
    assert ok and "'Hello there'" in text


@pytest.mark.parametrize(
    ("answer", "expected_text"),
    [
        (PlainResponse(404, {"error": "no such model"}), "models: tiny"),
        (PlainResponse(401, {"error": TOKEN}), "Fix: Give the agent the token"),
        ([DONE], "no text"),
        ([encode_delta("OK"), encode_finish("content_filter"), DONE], "content_filter"),
        ([HANG], "No answer within"),
    ],
)
def test_openai_failures(server, monkeypatch, answer, expected_text):
    if answer == [HANG]:
        monkeypatch.setattr(base, "CHECK_TIMEOUT_S", 0.2)
    server.set_response(answer)
    ok, text = run_check(backend="openai", target=server.url, model="huge", token=TOKEN)
    assert not ok and expected_text in text
    assert "sk-secret" not in text
