"""The `openai` backend behind a real `serve` process."""

import threading
from contextlib import closing

import pytest

from openclaw_a2a.models import Task
from tests.support.gateway import build_message, get_reply_text, wait_until
from tests.support.model_server import (
    DISCONNECT,
    DONE,
    HANG,
    ModelServer,
    PlainResponse,
    build_stream,
    encode_delta,
    encode_finish,
    encode_usage,
)


@pytest.fixture(scope="module")
def server():
    with ModelServer() as running:
        yield running


def add_agent(gateway, agent_id, *options):
    gateway.run_command(
        "agent", "add", agent_id, "--hidden", *options, "--token-env", "KEY", KEY="sk-secret-key"
    )
    return gateway.add_peer(None, "--agent", agent_id)


def load_task_fields(gateway, task_id, *names):
    return gateway.run_function(lambda: Task.objects.values_list(*names).get(id=task_id))


@pytest.fixture(scope="module")
def model_peer(gateway, server):
    options = ["--backend", "openai", "--target", server.url, "--model", "tiny", "--history-turns", 2]
    with add_agent(gateway, "scripted-model", *options) as peer:
        yield peer


def test_the_history_is_the_latest_stored_turns_of_one_conversation(gateway, server, model_peer):
    server.build_response = lambda request: build_stream("re: ", request.body["messages"][-1]["content"])
    for text, context in [("1", "a"), ("2", "a"), ("elsewhere", "b"), ("3", "a"), ("4", "a")]:
        task = model_peer.send_message(text, contextId=context)
    assert get_reply_text(task) == "re: 4"
    assert [each["content"] for each in server.requests[-1].body["messages"]] == [
        "2",
        "re: 2",
        "3",
        "re: 3",
        "4",
    ]
    assert load_task_fields(gateway, task["id"], "input_tokens", "output_tokens") == (11, 7)


def test_collected_messages_are_one_turn_of_the_history(gateway, server):
    release = threading.Event()
    server.build_response = lambda request: release.wait(60) and build_stream("ok")
    options = ["--backend", "openai", "--target", server.url, "--model", "tiny", "--queue-mode", "collect"]
    with add_agent(gateway, "collecting-model", *options) as peer:
        server.requests.clear()
        peer.send_message("1", wait=False, contextId="c")
        wait_until(lambda: server.requests)
        waiting = [peer.send_message(text, wait=False, contextId="c") for text in "23"]
        release.set()
        peer.wait_for_task(waiting[-1]["id"])
        peer.send_message("4", contextId="c")
    assert [each["content"] for each in server.requests[-1].body["messages"]] == [
        "1",
        "ok",
        "2\n3",
        "ok",
        "4",
    ]


def test_a_cut_stream_is_a_failed_task_that_keeps_its_text(server, model_peer):
    server.set_response([encode_delta("Half a"), DISCONNECT])
    task = model_peer.get_task(model_peer.send_message("Hi")["id"])
    assert (task["status"]["state"], get_reply_text(task)) == ("TASK_STATE_FAILED", "Half a")


def test_the_cause_goes_to_the_operator_alone_and_the_token_to_nobody(gateway, server, model_peer):
    server.set_response(PlainResponse(401, {"error": "Wrong key sk-secret-key"}))
    task = model_peer.send_message("Hi")
    assert task["status"]["message"]["parts"] == [{"text": "Agent run failed"}]
    assert "Wrong key" not in str(task)
    assert "Wrong key [token]" in load_task_fields(gateway, task["id"], "error_summary")[0]
    assert "sk-secret-key" not in gateway.log


def test_a_cancel_closes_the_connection_and_records_usage(gateway, server, model_peer):
    server.set_response([encode_usage(9, 1), encode_delta("Begun"), HANG])
    with closing(
        model_peer.stream_events("SendStreamingMessage", {"message": build_message("Hi")})
    ) as events:
        chunk = next(event["artifactUpdate"] for _, event in events if "artifactUpdate" in event)
    assert (
        model_peer.call_method("CancelTask", {"id": chunk["taskId"]})["status"]["state"]
        == "TASK_STATE_CANCELED"
    )
    wait_until(lambda: server.requests[-1].abandoned)
    assert load_task_fields(gateway, chunk["taskId"], "input_tokens", "output_tokens") == (9, 1)


def test_a_failed_task_is_not_shown_to_the_model_as_an_answer(server, model_peer):
    server.set_response(PlainResponse(400, {"error": "refused"}))
    model_peer.send_message("Refused", contextId="after-failure")
    server.set_response(build_stream("ok"))
    model_peer.send_message("Next", contextId="after-failure")
    assert server.requests[-1].body["messages"] == [{"role": "user", "content": "Next"}]


def test_a_truncated_reply_is_reported_to_the_peer(gateway, server, model_peer):
    server.set_response([encode_delta("Half a"), encode_finish("length"), encode_usage(3, 2), DONE])
    task = model_peer.send_message("Hi")
    assert (task["status"]["state"], get_reply_text(task)) == ("TASK_STATE_FAILED", "Half a")
    assert "cut off" in task["status"]["message"]["parts"][0]["text"]
    assert load_task_fields(gateway, task["id"], "input_tokens", "output_tokens") == (3, 2)
    options = ["--backend", "openai", "--target", server.url, "--model", "tiny", "--max-tokens", 2]
    with add_agent(gateway, "limited-model", *options) as peer:
        task = peer.send_message("Hi")
    assert (task["status"]["state"], task["metadata"]["outputTruncated"]) == ("TASK_STATE_COMPLETED", True)
