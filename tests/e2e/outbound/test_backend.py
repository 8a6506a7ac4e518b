"""The a2a backend. A message's context names the remote agent that gets it."""

import pytest

from openclaw_a2a.models import Delivery, Peer, Task
from openclaw_a2a.outbound.check import check_peer
from tests.support.agents import build_script
from tests.support.gateway import build_message, get_reply_text, get_status_text, wait_until

from .conftest import create_client, populate_gateway
from .servers import SDK_ROUTES, Reply, build_remote_task, build_rpc_error, build_rpc_result, build_sse_reply

each_sdk_server = pytest.mark.parametrize("remote", [f"sdk-{route}" for route in SDK_ROUTES])


def get_state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


@each_sdk_server
def test_text_and_artifacts_are_relayed_once(alice, remote):
    task = alice.send_message("hello", contextId=remote)
    assert (get_state(task), get_reply_text(task)) == ("COMPLETED", "You said: hello")
    assert [(each["name"], each["parts"][0].get("data")) for each in task["artifacts"]] == [
        ("text-delta", None),
        ("facts", {"city": "Oslo"}),
    ]


@each_sdk_server
@pytest.mark.parametrize(("text", "reply"), [("message", "a bare message"), ("status", "only in the status")])
def test_an_answer_outside_artifacts_is_the_reply(alice, remote, text, reply):
    assert get_reply_text(alice.send_message(text, contextId=remote)) == reply


@each_sdk_server
def test_a_question_is_answered_on_the_same_remote_task(alice, remote):
    task = alice.send_message("ask", contextId=remote)
    assert (get_state(task), get_status_text(task)) == ("INPUT_REQUIRED", "Which city?")
    task = alice.send_message("Oslo", taskId=task["id"])
    assert (get_state(task), get_reply_text(task)) == ("COMPLETED", "So far. You said: Oslo")


@each_sdk_server
def test_remote_failure_and_rejection_are_not_success(alice, remote):
    failed, rejected = (alice.send_message(text, contextId=remote) for text in ("fail", "reject"))
    assert (get_state(failed), get_status_text(failed)) == ("FAILED", "Agent run failed")
    assert (get_state(rejected), get_status_text(rejected)) == ("REJECTED", "not my job")


@each_sdk_server
def test_cancel_reaches_the_remote_agent_once(front, alice, sdk, remote):
    canceled_count = len(sdk.canceled)
    task = alice.send_message(f"hang {remote}", wait=False, contextId=remote)
    wait_until(lambda: f"hang {remote}" in sdk.started)
    assert get_state(alice.call_method("CancelTask", {"id": task["id"]})) == "CANCELED"
    assert len(sdk.canceled) == canceled_count + 1
    assert not front.run_function(lambda: Delivery.objects.filter(task_id=task["id"]).exists())


def test_each_peer_keeps_its_own_remote_conversation(alice, bob):
    first, again, other = (
        get_reply_text(each.send_message("context", contextId="sdk-streaming"))
        for each in (alice, alice, bob)
    )
    assert first == again != other


def test_chunks_of_a_second_gateway_arrive_while_it_still_runs(alice, tmp_path):
    steps = build_script(
        ("progress", "thinking"), ("text", "one "), ("wait_for_file", str(tmp_path / "go")), ("text", "two")
    )
    texts = []
    params = {"message": build_message(steps, contextId="back")}
    for _, event in alice.stream_events("SendStreamingMessage", params, path="/a2a/rpc"):
        if chunk := event.get("artifactUpdate"):
            texts.append(chunk["artifact"]["parts"][0]["text"])
            (tmp_path / "go").touch()
        elif "message" in event.get("statusUpdate", {}).get("status", {}):
            texts.append(get_status_text(event["statusUpdate"]))
    assert list(filter(None, texts)) == ["thinking", "one ", "two"]


def test_a_second_gateway_gives_whole_integers_files_and_questions(alice):
    task = alice.send_message(
        build_script(("data", {"n": 2**70}), ("file", "<p>"), ("ask", "More?")), contextId="back"
    )
    assert get_status_text(task) == "More?"
    task = alice.send_message("no", taskId=task["id"])
    data, file, reply = (artifact["parts"][0] for artifact in task["artifacts"])
    assert (data["data"], file["raw"], reply["text"]) == ({"n": 2**70}, "PHA+", "no")


def test_cancel_stops_the_run_in_a_second_gateway(alice, tmp_path):
    started, stopped = tmp_path / "started", tmp_path / "stopped"
    task = alice.send_message(
        build_script(("log_task_id", str(started)), ("block", str(stopped))), wait=False, contextId="back"
    )
    wait_until(started.exists)
    assert get_state(alice.call_method("CancelTask", {"id": task["id"]})) == "CANCELED"
    assert stopped.exists()


def test_canceling_a_paused_task_cancels_it_in_a_second_gateway(alice, back):
    task = alice.send_message(build_script(("ask", "Is anybody there?")), contextId="back")
    assert get_state(alice.call_method("CancelTask", {"id": task["id"]})) == "CANCELED"

    def load_states():
        return {each.state for each in Task.objects.filter(messages__body__contains="anybody")}

    wait_until(lambda: back.run_function(load_states) == {"TASK_STATE_CANCELED"})


def test_the_cancel_of_a_paused_task_is_retried_until_the_remote_has_it(alice, stub):
    stub.set_replies("/stub", build_rpc_result(build_remote_task("INPUT_REQUIRED")))
    task = alice.send_message("hi", contextId="stub")
    requests = stub.set_replies("/stub", Reply(status=503), build_rpc_result(build_remote_task("CANCELED")))
    assert get_state(alice.call_method("CancelTask", {"id": task["id"]})) == "CANCELED"
    wait_until(lambda: len(requests) == 2)
    assert [(each.json["method"], each.json["params"]) for each in requests] == [
        ("CancelTask", {"id": "t1"})
    ] * 2


def test_a_ring_of_agents_with_one_slot_each_is_rejected_on_its_first_return(alice, back):
    task = alice.send_message("hi", contextId="ring")
    assert get_state(task) == "REJECTED"
    assert "loop" in get_status_text(task)
    with create_client(back, "ring") as client:
        assert [get_state(each) for each in client.call_method("ListTasks")["tasks"]] == ["REJECTED"]


def test_a_message_past_the_hop_limit_is_rejected(alice):
    assert "hop limit of 8" in get_status_text(
        alice.send_message("hi", contextId="back", metadata={"openclaw.hops": 8})
    )


def test_two_callers_never_share_a_context_that_the_remote_repeats(alice, bob, stub):
    requests = stub.set_replies(
        "/repeater", build_rpc_result(build_remote_task("COMPLETED", "ok", contextId="same"))
    )
    tasks = [each.send_message("hi", contextId="repeater") for each in (alice, bob, alice, bob)]
    assert [get_reply_text(each) for each in tasks] == ["ok", "", "ok", "ok"]
    assert get_state(tasks[1]) == "FAILED"
    first, second, *generated = (each.json["params"]["message"].get("contextId") for each in requests)
    assert first is second is None
    assert len({"same", *generated}) == 3


def test_a_stream_of_messages_is_one_reply(alice, stub):
    messages = (
        {"message": {"role": "ROLE_AGENT", "parts": [{"text": each}]}} for each in ("Good ", "morning")
    )
    stub.set_replies("/stub", build_sse_reply(*messages))
    task = alice.send_message("hi", contextId="stub")
    assert (get_state(task), get_reply_text(task)) == ("COMPLETED", "Good morning")


def test_a_server_that_has_only_send_can_ask_twice_with_data_parts(front, alice, stub):
    parts = [{"data": {"confirm": "delete"}, "metadata": {"adk_type": "function_call"}}]
    states = ("TASK_STATE_AUTH_REQUIRED", "TASK_STATE_INPUT_REQUIRED")
    statuses = [{"state": state, "message": {"role": "ROLE_AGENT", "parts": parts}} for state in states]
    unsupported = ("SendStreamingMessage", "message/stream", "GetTask", "tasks/get")
    requests = stub.set_replies(
        "/send-only",
        *(build_rpc_result(build_remote_task("", status=status, contextId="chats/1")) for status in statuses),
        build_rpc_result(build_remote_task("COMPLETED", "deleted")),
        by_method=dict.fromkeys(unsupported, build_rpc_error(-32601, "Method not found")),
    )
    task = alice.send_message("hi", contextId="send-only")
    for state in states:
        assert (task["status"]["state"], task["status"]["message"]["parts"]) == (state, parts)
        task = alice.send_message("", taskId=task["id"], parts=parts)
    assert get_reply_text(task) == "deleted"
    answer = requests[-1].json["params"]["message"]
    assert (answer["taskId"], answer["contextId"], answer["parts"]) == ("t1", "chats/1", parts)
    front.run_command("agent", "check", "send-only")


def test_agent_check_fails_if_a_task_would(front, stub):
    stub.set_replies(
        "/stub", build_rpc_error(-32001, "no task"), build_rpc_result(build_remote_task("FAILED", "partial"))
    )
    result = front.run_command("agent", "check", "stub", check=False)
    assert result.returncode == 1
    assert "ended as failed" in result.stdout + result.stderr


def test_peer_check_of_a_gateway_names_the_cause(front, back):
    front.run_command("peer", "check", "back")
    for path, advice in [
        ("", "lacks the path"),
        ("/a2a", "lacks the path"),
        ("/a2a/v1", "No outbound token"),
    ]:
        report = check_peer(Peer(name="back", url=back.url + path))
        assert advice in report.steps[-1].advice


@pytest.mark.parametrize("stop_method", ["kill", "stop"])
def test_a_remote_run_survives_a_restart(make_gateway, sdk, back, tmp_path, stop_method):
    gateway = make_gateway(A2A_LEASE_S=3, A2A_DRAIN_S=0)
    remotes = {route: f"{sdk.url}/{route}" for route in ("streaming", "polling")}
    populate_gateway(gateway, remotes | {"back": f"{back.url}/a2a/v1"}, {"alice": None})
    runs, release = tmp_path / "runs", tmp_path / "release"
    texts = {route: f"wait {route} {stop_method}" for route in remotes}
    texts["back"] = build_script(
        ("log_task_id", str(runs)), ("text", "one "), ("wait_for_file", str(release)), ("text", "two")
    )
    client, canceled_count = create_client(gateway, "alice"), len(sdk.canceled)
    task_ids = [client.send_message(text, wait=False, contextId=name)["id"] for name, text in texts.items()]
    wait_until(lambda: all(get_reply_text(client.get_task(each)) == "one " for each in task_ids))
    getattr(gateway, stop_method)()
    # One remote task ends during the outage, and the others after the gateway has taken them over.
    sdk.released.add(texts["polling"])
    gateway.start()
    client.wait_for_task(task_ids[1], timeout=60)
    sdk.released.add(texts["streaming"])
    release.touch()
    tasks = [client.wait_for_task(each, timeout=60) for each in task_ids]
    assert [(get_state(each), get_reply_text(each)) for each in tasks] == [("COMPLETED", "one two")] * 3
    assert [sdk.started.count(texts[route]) for route in remotes] == [1, 1]
    assert (len(runs.read_text().split()), len(sdk.canceled)) == (1, canceled_count)


def test_a_broken_stream_is_finished_by_polling(alice, stub):
    chunk = {
        "taskId": "t1",
        "contextId": "c1",
        "artifact": build_remote_task("", "Hel")["artifacts"][0],
        "append": True,
    }
    stream = build_sse_reply({"task": build_remote_task("WORKING")}, {"artifactUpdate": chunk})
    stream.headers["Content-Length"] = 100_000
    stub.set_replies(
        "/stub", stream, Reply(status=503), build_rpc_result(build_remote_task("COMPLETED", "Hello"))
    )
    assert get_reply_text(alice.send_message("hi", contextId="stub")) == "Hello"


def test_a_cancel_that_the_remote_refuses_is_refused(alice, stub):
    working = build_rpc_result(build_remote_task("WORKING"))
    requests = stub.set_replies("/stub", working, by_method={"CancelTask": build_rpc_error(-32004, "no")})
    task = alice.send_message("hi", wait=False, contextId="stub")
    wait_until(lambda: requests)
    assert alice.send_rpc("CancelTask", {"id": task["id"]})["error"]["code"] == -32004
    stub.set_replies("/stub", build_rpc_result(build_remote_task("COMPLETED", "done anyway")))
    assert get_reply_text(alice.wait_for_task(task["id"])) == "done anyway"


@pytest.mark.parametrize(
    "reply",
    [build_sse_reply(), Reply(b"<html>"), Reply(build_rpc_result({})), Reply(build_rpc_error(-32603, "x"))],
)
def test_a_remote_that_gives_no_answer_fails_the_task(alice, stub, reply):
    stub.set_replies("/stub", reply)
    assert get_state(alice.send_message("hi", contextId="stub")) == "FAILED"


def test_a_remote_limit_is_named(alice, stub):
    stub.set_replies("/stub", Reply(build_rpc_error(-32000, "over"), headers={"Retry-After": "5"}))
    task = alice.send_message("hi", contextId="stub")
    assert get_state(task) == "REJECTED"
    assert "limit" in get_status_text(task)
