"""A fault in a Python agent fails only its own task, and no state is misreported."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from openclaw_a2a.models import Approval, Job
from tests.support.gateway import get_reply_text, get_state, get_status_text, read_lines, wait_until


@pytest.mark.parametrize(
    ("behaviour", "exception_name"),
    [
        ("exit-in-gather", "SystemExit"),
        ("exit-in-thread", "SystemExit"),
        ("interrupt", "KeyboardInterrupt"),
        ("base-exception", "CustomExit"),
        ("cancelled-error", "CancelledError"),
    ],
)
def test_any_exception_fails_its_task_and_is_logged_and_signalled(gateway, peers, behaviour, exception_name):
    task = peers["python"].send_message(behaviour)
    assert get_state(task) == "failed"
    assert f"ERROR openclaw_a2a.worker.run Agent python failed on task {task['id']}\nTraceback" in gateway.log
    signals = gateway.data_directory / f"signals-{task['id']}"
    wait_until(lambda: len(read_lines(signals)) == 2)
    assert read_lines(signals) == ["started", f"failed:{exception_name}"]
    assert get_state(peers["other"].send_message("hello")) == "completed"


def test_a_failure_while_descriptors_are_exhausted_still_ends_the_task(gateway, peers):
    assert get_state(peers["python"].send_message("no-descriptors")) == "failed"
    wait_until(gateway.is_ready)


def test_a_blocked_agent_is_logged_with_its_stack_and_delays_no_other_backend(gateway, peers, gate):
    task = peers["python"].send_message(f"block {gate}", wait=False)
    wait_until(lambda: f"A Python agent (task {task['id']}) has blocked" in gateway.log)
    assert "in block_until_exists" in gateway.log
    assert gateway.is_ready() and get_reply_text(peers["echo"].send_message("hello")) == "hello"
    gate.release_waiters()
    assert get_reply_text(peers["python"].wait_for_task(task["id"])) == "finished"


def test_an_endless_loop_of_progress_delays_nothing_and_can_be_canceled(peers):
    task = peers["python"].send_message("progress-loop", wait=False)
    assert get_state(peers["other"].send_message("hello")) == "completed"
    assert get_state(peers["python"].call_method("CancelTask", {"id": task["id"]})) == "canceled"


def test_hung_threads_stall_no_other_agent(peers, gate):
    for _ in range(40):
        peers["python"].send_message(f"thread {gate}", wait=False)
    wait_until(lambda: gate.count_waiters() == 40)
    assert get_state(peers["other"].send_message("exit-in-thread")) == "failed"


def test_a_cancel_is_refused_while_a_thread_works_and_the_result_is_kept(peers, gate):
    peer = peers["python"]
    task = peer.send_message(f"thread {gate}", wait=False, contextId="refused")
    following = peer.send_message("next", wait=False, contextId="refused")
    wait_until(gate.count_waiters)
    assert peer.send_rpc("CancelTask", {"id": task["id"]})["error"]["code"] == -32004
    assert get_state(peer.get_task(following["id"])) == "working"
    gate.release_waiters()
    finished = peer.wait_for_task(task["id"])
    assert (get_state(finished), get_reply_text(finished)) == ("completed", "finished")


def test_a_cancel_succeeds_when_the_thread_ends_in_time(make_gateway, gate):
    path = "tests.e2e.isolation.agents.simulate_fault"
    gateway = make_gateway(A2A_PYTHON_AGENTS=path)
    gateway.run_command("agent", "add", "python", "--backend", "python", "--target", path, "--default")
    peer = gateway.add_peer()
    task = peer.send_message(f"thread {gate}", wait=False)
    wait_until(gate.count_waiters)
    with ThreadPoolExecutor() as pool:
        cancel = pool.submit(peer.call_method, "CancelTask", {"id": task["id"]})
        wait_until(
            lambda: gateway.run_function(lambda: Job.objects.filter(state="cancel_requested").exists())
        )
        # A poll after the request has reached the run.
        assert get_state(peer.send_message("exit-in-thread")) == "failed"
        with pytest.raises(TimeoutError):
            cancel.result(timeout=1)
        gate.release_waiters()
        assert get_state(cancel.result()) == "canceled"


def test_an_agent_that_outlasts_a_cancel_keeps_its_result(peers, gate):
    peer = peers["python"]
    task = peer.send_message(f"suppress-cancel {gate}", wait=False)
    wait_until(lambda: get_reply_text(peer.get_task(task["id"])))
    assert peer.send_rpc("CancelTask", {"id": task["id"]})["error"]["code"] == -32004
    gate.release_waiters()
    finished = peer.wait_for_task(task["id"])
    assert (get_state(finished), get_reply_text(finished)) == ("completed", "before after")


def test_a_leaked_asyncio_task_cannot_open_an_approval_on_a_finished_task(gateway, peers, gate):
    task_id = peers["python"].send_message(f"leak {gate}")["id"]
    gate.release_waiters()
    assert wait_until(lambda: read_lines(gate.path.with_suffix(".result"))) == ["False"]
    assert not gateway.run_function(lambda: Approval.objects.filter(task=task_id).exists())


def test_an_agent_that_returns_when_interrupted_is_canceled_and_not_completed(peers):
    peer = peers["python"]
    for _ in range(5):
        task_id = peer.send_message("return-on-cancel", wait=False)["id"]
        wait_until(lambda task_id=task_id: get_reply_text(peer.get_task(task_id)))
        assert get_state(peer.call_method("CancelTask", {"id": task_id})) == "canceled"


def test_a_public_reason_that_is_not_text_still_ends_the_task(peers):
    assert get_status_text(peers["python"].send_message("bad-reason")) == "reason"
