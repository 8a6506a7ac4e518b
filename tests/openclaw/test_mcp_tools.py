"""OpenClaw asks a remote a2a-sdk agent, through the gateway's MCP endpoint and its `a2a` backend."""

import pytest

from tests.e2e.outbound.servers import serve_sdk_agent
from tests.support.gateway import Client
from tests.support.model_server import build_stream

from .instance import get_entry_token
from .model import call_tool, get_tool_results


@pytest.mark.timeout(900)
def test_openclaw_asks_a_remote_agent(create_openclaw, model, make_gateway):
    def ask_remote_agent(request):
        if results := get_tool_results(request):
            return build_stream(f"The tool returned: {results[-1]}")
        # By default, OpenClaw's model reaches MCP tools through this one.
        return call_tool("tool_call", id="a2a__ask_research", args={"message": "Which city?"})

    gateway, openclaw = make_gateway(A2A_MCP="on"), create_openclaw(["alice"])
    with serve_sdk_agent() as remote_agent:
        gateway.run_command("peer", "add", "research", "--url", f"{remote_agent.url}/streaming")
        gateway.run_command("agent", "add", "research", "--backend", "a2a", "--target", "research")
        token = gateway.add_peer("openclaw", "--agent", "research").token
        server = {"url": f"{gateway.url}/a2a/mcp", "transport": "streamable-http"}
        server["headers"] = {"Authorization": f"Bearer {token}"}
        openclaw.config["mcp"] = {"servers": {"a2a": server}}

        with openclaw, Client(openclaw.url, get_entry_token("alice")) as client:
            client.timeout = 150
            task = client.send_message(model.add_script(ask_remote_agent))

    assert remote_agent.started == ["Which city?"]
    assert "You said: Which city?" in str(task["artifacts"])
