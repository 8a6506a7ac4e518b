"""Text, outcomes and cancellation on the channel transport."""

import json

import psutil
import pytest

from tests.support.gateway import build_message, get_reply_text, get_state, get_status_text, wait_until
from tests.support.model_server import DONE, HANG, PlainResponse, build_stream, encode_delta, encode_finish

from .model import call_tool, get_tool_results
from .tasks import TIMEOUT_S, load_task_row, start_task, wait_for_result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_imported_agents_pass_their_checks(gateway):
    report = gateway.run_command("agent", "check", "main").stdout
    assert "Peer alice: Calls OpenClaw as alice" in report
    assert "listen on loopback only" in report
    assert "Peer bob, context Bound" in gateway.run_command("agent", "check", "asking").stdout


def test_exact_text_is_streamed_during_the_run(gateway, alice, model):
    marker, release = model.add_paused_reply("Good morn", "ing,\n\n  wörld 👋")
    chunks = []
    for _, event in alice.stream_events("SendStreamingMessage", {"message": build_message(marker)}):
        if (update := event.get("artifactUpdate")) and not update.get("lastChunk"):
            chunks.append(update["artifact"]["parts"][0]["text"])
            release.set()
    task = alice.get_task(event["statusUpdate"]["taskId"])
    assert chunks[0] == "Good morn"
    assert (get_state(task), get_reply_text(task)) == ("completed", "Good morning,\n\n  wörld 👋")
    assert get_reply_text(task).startswith("".join(chunks))
    assert load_task_row(gateway, task) == {"error_summary": "", "input_tokens": 11, "output_tokens": 7}


def test_concurrent_runs_share_one_websocket(alice, model, proxy):
    scripts = [model.add_paused_reply(f"Reply {index}", " ends") for index in range(3)]
    tasks = [start_task(alice, marker, f"Reply {index}") for index, (marker, _) in enumerate(scripts)]
    assert len(proxy.websockets) == 1
    for _, release in scripts:
        release.set()
    replies = [get_reply_text(wait_for_result(alice, task)) for task in tasks]
    assert replies == [f"Reply {index} ends" for index in range(3)]


@pytest.mark.parametrize(
    ("answer", "expected_text", "expected_cause"),
    [
        (PlainResponse(400, {"error": {"message": "The model refuses"}}), "", "run failed"),
        (build_stream("NO_REPLY"), "", "empty reply"),
        ([encode_delta("Half a"), encode_finish("length"), DONE], "Half a", "truncated"),
    ],
    ids=["error", "empty", "length"],
)
def test_failed_run_fails_the_task(gateway, alice, model, answer, expected_text, expected_cause):
    task = alice.send_message(model.add_script(answer))
    assert (get_state(task), get_reply_text(task)) == ("failed", expected_text)
    assert expected_cause in load_task_row(gateway, task)["error_summary"]
    assert "OpenClaw" not in get_status_text(task)
    assert (
        get_reply_text(
            alice.send_message(model.add_script(build_stream("Next")), contextId=task["contextId"])
        )
        == "Next"
    )


@pytest.mark.parametrize("background", [False, True])
def test_cancel_stops_a_shell_command(gateway, alice, model, tmp_path, background):
    pid_path = tmp_path / "pid"
    marker = model.add_command(f"echo $$ > {pid_path}; exec sleep 150", [HANG], background=background)
    task = alice.send_message(marker, wait=False)
    pid = int(wait_until(lambda: pid_path.exists() and pid_path.read_text(), TIMEOUT_S))
    wait_until(lambda: len(model.get_requests(marker)) == 1 + background, TIMEOUT_S)
    assert is_running(pid)
    assert get_state(alice.call_method("CancelTask", {"id": task["id"]})) == "canceled"
    wait_until(lambda: not is_running(pid))
    assert load_task_row(gateway, task)["input_tokens"] == 5


def test_cancel_just_after_the_send_leaves_no_run(alice, model):
    marker = model.add_script([HANG])
    task = alice.send_message(marker, wait=False)
    assert get_state(alice.call_method("CancelTask", {"id": task["id"]})) == "canceled"
    assert (
        get_reply_text(
            alice.send_message(model.add_script(build_stream("Next")), contextId=task["contextId"])
        )
        == "Next"
    )


def test_reply_after_a_subagent_completes_the_task(alice, model):
    def build_response(request):
        conversation = json.dumps(request.body["messages"])
        if "subagent-output" in conversation:
            return build_stream("All done")
        if "subagent-input" in conversation and not get_tool_results(request):
            return build_stream("subagent-output")
        steps = [
            call_tool("tool_call", id="sessions_spawn", args={"task": f"subagent-input {marker}"}),
            call_tool("sessions_yield"),
            build_stream(f"Unexpected tool results: {get_tool_results(request)}"),
        ]
        return steps[len(get_tool_results(request))]

    marker = model.add_script(build_response)
    task = wait_for_result(alice, alice.send_message(marker, wait=False))
    assert (get_state(task), get_reply_text(task)) == ("completed", "All done")
