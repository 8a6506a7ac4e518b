"""Real framework servers answer through the `a2a` backend."""

import json
import shlex
import subprocess
from contextlib import contextmanager

import httpx
import psutil
import pytest

from tests.support.doc_examples import read_example
from tests.support.gateway import find_free_port, get_reply_text, get_state, wait_until

from .models import answer_order_question, answer_refund_request
from .packages import install_framework

pytestmark = pytest.mark.timeout(900)

DOCUMENTED_PORT = "9000"


@contextmanager
def serve_recipe(gateway, framework, heading, filenames, environment, directory):
    """Save the recipe's files (`filenames` is keyed by language), start its server and register it."""
    port = str(find_free_port())

    def read_block(language):
        return read_example("frameworks.md", heading, language).replace(DOCUMENTED_PORT, port)

    for language, filename in filenames.items():
        (directory / filename).write_text(read_block(language))
    (program, *arguments), *gateway_commands = map(shlex.split, read_block("sh").splitlines())
    command = [install_framework(framework).with_name(program), *arguments]
    log_path = directory / "server.log"
    with log_path.open("w") as log:
        server = psutil.Popen(command, env=environment, cwd=directory, stdout=log, stderr=subprocess.STDOUT)
    try:
        wait_until(lambda: server.poll() is not None or is_serving(port), timeout=300, interval=0.2)
        assert server.poll() is None, "The server exited before it listened"
        for _, *arguments in gateway_commands:
            result = gateway.run_command(*arguments, check=False)
            assert result.returncode == 0, result.stdout + result.stderr
        yield
    finally:
        print(log_path.read_text(), gateway.log)
        if server.poll() is None:
            for process in [*server.children(recursive=True), server]:
                process.kill()
        server.wait()


def is_serving(port):
    try:
        httpx.get(f"http://127.0.0.1:{port}/", verify=False)
    except httpx.TransportError:
        return False
    return True


def send_parts(peer, agent_id, parts, **fields):
    params = {"message": {"role": "ROLE_USER", "parts": parts, **fields}}
    return peer.call_method("SendMessage", params, path=f"/a2a/agents/{agent_id}")["task"]


def summarize_task(task):
    return get_state(task), get_reply_text(task)


def test_adk_server_confirms_tool_and_keeps_conversation(
    gateway, peer, model_server, process_environment, tmp_path
):
    model_server.build_response = answer_refund_request
    heading, environment = "Google ADK server", process_environment | {"MODEL": "gemini-scripted"}

    def request_refund(confirmed):
        task = send_parts(peer, "refunds", [{"text": "Refund order 42"}])
        assert summarize_task(task) == ("input_required", "")
        (call,) = [part for part in task["status"]["message"]["parts"] if "data" in part]
        assert call["metadata"]["adk_type"] == "function_call"
        assert call["data"]["name"] == "adk_request_confirmation"
        answer = json.loads(
            read_example("frameworks.md", heading, "json").replace("CALL_ID", call["data"]["id"])
        )
        answer["data"]["response"]["confirmed"] &= confirmed
        return send_parts(peer, "refunds", [answer], taskId=task["id"])

    with serve_recipe(gateway, "adk", heading, {"python": "refunds.py"}, environment, tmp_path):
        first_task = request_refund(confirmed=True)
        assert summarize_task(first_task) == ("completed", "Order 42 was refunded.")
        second_task = send_parts(peer, "refunds", [{"text": "What?"}], contextId=first_task["contextId"])
        assert summarize_task(second_task) == ("completed", "You asked: Refund order 42")
        assert summarize_task(request_refund(confirmed=False)) == ("completed", "This tool call is rejected.")


def test_langgraph_server_keeps_conversation_per_peer(
    gateway, peer, model_server, process_environment, tmp_path
):
    model_server.build_response = answer_order_question
    filenames = {"python": "orders.py", "json": "langgraph.json"}

    def ask_orders_agent(caller, text):
        # The server itself accepts only a UUID as `contextId`.
        return summarize_task(send_parts(caller, "orders", [{"text": text}], contextId="chat-1"))

    with (
        serve_recipe(
            gateway, "langgraph-server", "LangGraph server", filenames, process_environment, tmp_path
        ),
        gateway.add_peer() as other_peer,
    ):
        assert ask_orders_agent(peer, "Where is order 42?") == ("completed", "Order 42 has shipped.")
        assert ask_orders_agent(peer, "What did I ask?") == ("completed", "You asked: Where is order 42?")
        assert ask_orders_agent(other_peer, "What did I ask?") == ("completed", "Order 42 has shipped.")
