"""A framework's agent runs inside a gateway that is installed in the framework's environment."""

import pytest

from openclaw_a2a.models import Agent, Task
from tests.support.doc_examples import read_example
from tests.support.gateway import build_message, get_reply_text, get_state, get_status_text, wait_until
from tests.support.model_server import HANG

from .models import INPUT_TOKENS, OUTPUT_TOKENS, answer_order_question
from .packages import install_framework

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize(
    ("framework", "heading"),
    [("langgraph", "LangGraph"), ("pydantic-ai", "Pydantic AI"), ("openai-agents", "OpenAI Agents")],
)
def test_recipe_publishes_agent(
    make_gateway, model_server, process_environment, tmp_path, framework, heading
):
    interpreter = install_framework(framework)
    (tmp_path / "orders.py").write_text(read_example("frameworks.md", heading, "python"))
    gateway = make_gateway(
        start=False, migrated=True, A2A_PYTHON_AGENTS="orders.reply", **process_environment
    )
    gateway.environment["PYTHONPATH"] += f":{tmp_path}"
    gateway.start([interpreter, *gateway.build_command("serve", "--port", gateway.port)[1:]])
    # Commands run in the tests' environment, where the system check could not import the recipe.
    del gateway.environment["A2A_PYTHON_AGENTS"]
    gateway.run_function(
        lambda: Agent(
            id="orders", backend="python", config={"target": "orders.reply"}, is_default=True
        ).save()
    )
    model_server.build_response = answer_order_question

    with gateway.add_peer() as peer:
        task = assert_streams_tool_result(gateway, peer)
        assert_records_usage(gateway, task["id"])
        assert_passes_history(peer, model_server, task["contextId"])
        assert_cancel_closes_model_request(peer, model_server)


def assert_streams_tool_result(gateway, peer):
    params = {"message": build_message("Where is order 42?")}
    stream = peer.stream_events("SendStreamingMessage", params, headers={"A2A-Stream-Mode": "deltas"})
    events = [event for _, event in stream]
    task = peer.get_task(events[0]["task"]["id"])
    assert (get_state(task), get_reply_text(task)) == ("completed", "Order 42 has shipped."), gateway.log

    updates = [event["statusUpdate"] for event in events if "statusUpdate" in event]
    notices = [get_status_text(update) for update in updates if "message" in update["status"]]
    assert notices == ["Calling get_order_status"]
    artifacts = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
    chunks = [artifact["parts"][0]["text"] for artifact in artifacts]
    assert [chunk for chunk in chunks if chunk] == ["Let me ", "check.", "Order ", "42 ", "has ", "shipped."]
    return task


def assert_records_usage(gateway, task_id):
    usage = gateway.run_function(
        lambda: Task.objects.values_list("input_tokens", "output_tokens").get(pk=task_id)
    )
    model_call_count = 2
    assert usage == (model_call_count * INPUT_TOKENS, model_call_count * OUTPUT_TOKENS)


def assert_passes_history(peer, model_server, context_id):
    task = peer.send_message("What did I ask?", contextId=context_id)
    assert get_reply_text(task) == "You asked: Where is order 42?"
    assert [(each["role"], each["content"]) for each in model_server.requests[-1].body["messages"]] == [
        ("user", "Where is order 42?"),
        ("assistant", "Order 42 has shipped."),
        ("user", "What did I ask?"),
    ]


def assert_cancel_closes_model_request(peer, model_server):
    model_server.requests.clear()
    model_server.set_response([HANG])
    task = peer.send_message("Where is order 43?", wait=False)
    (request,) = wait_until(lambda: model_server.requests)
    assert get_state(peer.call_method("CancelTask", {"id": task["id"]})) == "canceled"
    wait_until(lambda: request.abandoned)
