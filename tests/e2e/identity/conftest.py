"""Two gateways with OIDC and tracing. The front one calls the back one with client credentials."""

import json

import pytest

from openclaw_a2a.models import Agent, Binding, Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.doc_examples import read_example
from tests.support.gateway import ROOT, SCRIPTED_AGENT, Client, Gateway, run_gateways
from tests.support.model_server import ModelServer
from tests.support.oidc_provider import CLIENT_SECRET, DEFAULT_STATE, run_provider
from tests.support.otlp_receiver import OtlpReceiver

PYTHON_AGENTS = {
    "scripted": SCRIPTED_AGENT,
    "claims": "tests.e2e.identity.agents.report_claims",
    "consult": "tests.e2e.identity.agents.consult_peer",
    "spans": "tests.e2e.identity.agents.record_spans",
}
GATEWAY_TOKEN = "a-token-that-the-gateway-issued"
PROXY_SECRET = "the-secret-of-the-proxy"
MIN_KEY_FETCH_INTERVAL_S = 0.5


def populate_gateway(gateway, provider, back_url, model_url):
    """For the peers `alice` and `front`, each agent is bound to the context that has the agent's name."""
    token_url = provider.token_url

    def create_rows():
        for name, target in PYTHON_AGENTS.items():
            Agent.objects.create(
                id=name, backend="python", config={"target": target}, is_default=name == "scripted"
            )
        model = {"target": f"{model_url}/v1?key=secret-query", "model": "tiny", "max_retries": 0}
        Agent.objects.create(id="model", backend="openai", config=model)
        for name, tenant in {
            "back": "",
            "back-model": "model",
            "back-claims": "claims",
        }.items():
            remote = Peer(name=name, url=f"{back_url}/a2a/v1", outbound_tenant=tenant, outbound_scope="tasks")
            remote.outbound_token_url, remote.outbound_client_id = token_url, "front"
            remote.outbound_token = CLIENT_SECRET
            remote.save()
            Agent.objects.create(id=name, backend="a2a", config={"target": name})
        for name, token in {"alice": GATEWAY_TOKEN, "front": None}.items():
            caller = Peer(name=name, oidc_subject=name, webhook_prefixes=model_url)
            add_peer(caller, actor="test", token=token)
            for agent in Agent.objects.all():
                Binding.objects.create(peer=caller, context_id=agent.id, agent=agent)

    gateway.run_function(create_rows)


@pytest.fixture(scope="package")
def shared_provider(tmp_path_factory):
    with run_provider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    yield shared_provider
    shared_provider.update_state(**DEFAULT_STATE)


@pytest.fixture(scope="package")
def receiver():
    with OtlpReceiver() as server:
        yield server


@pytest.fixture(scope="package")
def model():
    """It also serves as the webhook."""
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="package")
def gateways(create_installation, tmp_path_factory, shared_provider, receiver, model):
    host_directory = tmp_path_factory.mktemp("host")
    example = read_example("authentication.md", "Writing an authenticator", "python")
    (host_directory / "proxy_auth.py").write_text(example)
    settings = shared_provider.gateway_settings | {
        "A2A_AUTHENTICATORS": "proxy_auth.ProxyAuthenticator",
        "A2A_LOG_FORMAT": "json",
        "A2A_PUSH_NOTIFICATIONS": "on",
        "A2A_PYTHON_AGENTS": ",".join(PYTHON_AGENTS.values()),
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "PROXY_SECRET": PROXY_SECRET,
        "PYTHONPATH": f"{ROOT}:{host_directory}",
        "TEST_TIMERS": json.dumps({"min_key_fetch_interval_s": MIN_KEY_FETCH_INTERVAL_S}),
    }
    installations = {"front": create_installation(), "back": create_installation()}
    with run_gateways(
        Gateway(path, **shared | settings, OTEL_SERVICE_NAME=name)
        for name, (path, shared) in installations.items()
    ) as (front, back):
        for gateway in (front, back):
            populate_gateway(gateway, shared_provider, back.url, model.url)
        yield front, back


@pytest.fixture(scope="package")
def front(gateways):
    return gateways[0]


@pytest.fixture(scope="package")
def alice(front):
    with Client(front.url, GATEWAY_TOKEN) as client:
        yield client
