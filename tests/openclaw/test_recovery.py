"""Runs across a lost connection, a restart of the gateway, and a restart of OpenClaw."""

from tests.support.gateway import get_reply_text, get_state, get_status_text, wait_until
from tests.support.model_server import HANG, PlainResponse, build_stream, encode_delta

from .tasks import TIMEOUT_S, load_task_row, start_task, wait_for_result


def test_reply_that_finished_during_a_disconnection_is_recovered_whole(
    gateway, alice, model, proxy, openclaw
):
    last_text = " word" * 4000
    marker, release = model.add_paused_reply("First", last_text)
    task = start_task(alice, marker, "First")
    with proxy.block_connections():
        release.set()
        openclaw.wait_until_idle()
    result = wait_for_result(alice, task)
    assert (get_state(result), get_reply_text(result)) == ("completed", f"First{last_text}")
    assert load_task_row(gateway, task)["output_tokens"] == 7


def test_run_that_failed_during_a_disconnection_fails_the_task(alice, model, proxy, openclaw, tmp_path):
    started_path, release_path = tmp_path / "started", tmp_path / "release"
    command = f"touch {started_path}; until test -e {release_path}; do sleep 0.1; done"
    task = alice.send_message(
        model.add_command(command, PlainResponse(400, {"error": "Refused"}), yieldMs=100_000), wait=False
    )
    wait_until(started_path.exists, TIMEOUT_S)
    with proxy.block_connections():
        release_path.touch()
        openclaw.wait_until_idle()
    assert get_state(wait_for_result(alice, task)) == "failed"


def test_runs_finish_across_a_kill_of_the_gateway(gateway, alice, model):
    early_marker, early_release = model.add_paused_reply("Ends while", " it is down")
    late_marker, late_release = model.add_paused_reply("Ends after", " the restart")
    hanging_marker = model.add_script([encode_delta("Never ends"), HANG])
    early = start_task(alice, early_marker, "Ends while")
    late = start_task(alice, late_marker, "Ends after")
    hanging = start_task(alice, hanging_marker, "Never ends")
    gateway.kill()
    early_release.set()
    gateway.start()
    early = wait_for_result(alice, early)
    late_release.set()
    late = wait_for_result(alice, late)
    assert (get_state(early), get_reply_text(early)) == ("completed", "Ends while it is down")
    assert (get_state(late), get_reply_text(late)) == ("completed", "Ends after the restart")
    assert [load_task_row(gateway, task)["input_tokens"] for task in (early, late)] == [11, 11]
    assert [len(model.get_requests(marker)) for marker in (early_marker, late_marker)] == [1, 1]
    assert get_state(alice.call_method("CancelTask", {"id": hanging["id"]})) == "canceled"
    wait_until(lambda: model.get_requests(hanging_marker)[0].abandoned)


def test_restart_of_openclaw_fails_the_run_and_the_conversation_recovers(gateway, alice, model, openclaw):
    task = start_task(alice, model.add_script([encode_delta("Interrupted"), HANG]), "Interrupted")
    openclaw.kill()
    refused = alice.send_message("Hello")
    assert (get_state(refused), get_status_text(refused)) == ("failed", "The agent is unavailable.")
    assert "Start OpenClaw" in load_task_row(gateway, refused)["error_summary"]
    openclaw.start()
    task = wait_for_result(alice, task)
    assert (get_state(task), get_reply_text(task)) == ("failed", "Interrupted")
    assert get_status_text(task) == "The agent restarted before the run finished."
    # OpenClaw resumes an interrupted run by itself, so the gateway must abort it.
    openclaw.wait_until_idle()
    assert (
        get_reply_text(
            alice.send_message(model.add_script(build_stream("Recovered")), contextId=task["contextId"])
        )
        == "Recovered"
    )
