"""Frameworks call the gateway with their default options, as a peer that has the default stream mode."""

from pathlib import Path

import pytest

from tests.support.doc_examples import read_example
from tests.support.environments import run_program
from tests.support.gateway import Gateway

from .models import delegate_to_remote_agent
from .packages import install_framework

pytestmark = pytest.mark.timeout(900)

AGENT_TARGETS = {
    "morning": "tests.frameworks.agents.greet_morning",
    "evening": "tests.frameworks.agents.greet_evening",
    "preamble": "tests.frameworks.agents.greet_after_preamble",
}
EXPECTED_REPLIES = {
    "/a2a/v1": "Good morning",
    "/a2a/agents/evening": "Good evening",
    "/a2a/agents/preamble": "Good night",
}


@pytest.fixture(scope="module")
def gateway(create_installation):
    data_directory, environment = create_installation()
    python_agents = ",".join(AGENT_TARGETS.values())
    with Gateway(data_directory, **environment, A2A_PYTHON_AGENTS=python_agents) as gateway:
        for agent_id, target in AGENT_TARGETS.items():
            gateway.run_command("agent", "add", agent_id, "--backend", "python", "--target", target)
        gateway.run_command("agent", "set", "morning", "--default")
        yield gateway


@pytest.fixture
def token(gateway):
    with gateway.add_peer() as peer:
        for agent_id in ("evening", "preamble"):
            gateway.run_command("peer", "grant", peer.name, agent_id)
        return peer.token


@pytest.mark.parametrize(
    ("framework", "heading", "call_count"),
    [
        ("adk", "Google ADK", 1),
        ("microsoft", "Microsoft Agent Framework", 2),
        ("strands", "Strands", 1),
        ("crewai", "CrewAI", 1),
        ("litellm", "LiteLLM", 2),
    ],
)
def test_framework_gets_exact_text_from_shared_and_agent_endpoints(
    gateway, token, model_server, process_environment, tmp_path, framework, heading, call_count
):
    interpreter = install_framework(framework)
    model_server.build_response = delegate_to_remote_agent
    recipe_path = tmp_path / "recipe.py"
    recipe_path.write_text(read_example("frameworks.md", heading, "python"))
    urls = [gateway.url + path for path in EXPECTED_REPLIES]

    output = run_program(
        [interpreter, "-P", Path(__file__).with_name("run_recipe.py"), recipe_path, *urls],
        env=process_environment | {"TOKEN": token},
        cwd=tmp_path,
        input="",
    )

    assert output == "".join(f"{reply}\n" * call_count for reply in EXPECTED_REPLIES.values())
