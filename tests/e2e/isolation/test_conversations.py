"""What an agent is given: its own task id, session key and history."""

import json
from datetime import timedelta

from django.db.models import F

from openclaw_a2a.models import Approval, Peer, Task
from openclaw_a2a.services.approvals import decide_approval
from openclaw_a2a.services.peers import add_peer
from openclaw_a2a.storage.retention import prune_store
from tests.support.gateway import Client, build_message, get_reply_text, get_state, wait_until


def parse_turn(task):
    return json.loads(get_reply_text(task))


def test_in_collect_mode_an_answer_runs_alone_under_its_own_task(peers, gate):
    peer = peers["collect"]
    question = peer.send_message("ask", contextId="c")
    peer.send_message(f"thread {gate}", wait=False, contextId="c")
    wait_until(gate.count_waiters)
    queued = [("earlier", {}), ("answer", {"taskId": question["id"]}), ("one", {}), ("two", {})]
    task_ids = [peer.send_message(text, wait=False, contextId="c", **fields)["id"] for text, fields in queued]
    gate.release_waiters()
    turns = [parse_turn(peer.wait_for_task(task_id)) for task_id in task_ids]
    assert [turn["text"] for turn in turns] == ["earlier", "answer", "one\ntwo", "one\ntwo"]
    assert (turns[1]["task"], turns[1]["checkpoint"]) == (question["id"], "saved")


def test_history_keeps_its_order_when_the_clock_steps_back(gateway, peers):
    first_id = peers["python"].send_message("first", contextId="clock")["id"]
    later = {name: F(name) + timedelta(hours=1) for name in ("created_at", "started_at", "updated_at")}
    gateway.run_function(lambda: Task.objects.filter(pk=first_id).update(**later))
    peers["python"].send_message("second", contextId="clock")
    assert parse_turn(peers["python"].send_message("third", contextId="clock"))["history"] == [
        "first",
        "second",
    ]


def test_a_peer_that_reuses_a_row_id_and_name_gets_its_own_session(gateway):
    def create_peer(token):
        Task.objects.filter(peer=9000).delete()
        Peer.objects.filter(pk=9000).delete()
        add_peer(
            Peer(pk=9000, name="restored"),
            actor="test",
            agent=Task.objects.filter(agent="python")[0].agent,
            token=token,
        )

    gateway.get_peer("python").send_message("hello")
    session_keys = set()
    for token in ("the-token-of-alice", "the-token-of-bobby"):
        gateway.run_function(lambda token=token: create_peer(token))
        session_keys.add(
            parse_turn(Client(gateway.url, token).send_message("hello", contextId="same"))["session"]
        )
    assert len(session_keys) == 2


def test_a_peer_is_told_when_its_text_was_truncated(peers):
    assert peers["echo"].send_message("x" * 65_537)["metadata"] == {"inputTruncated": True}
    assert "metadata" not in peers["echo"].send_message("x" * 65_536)


def test_a_disabled_peers_queued_and_held_tasks_wait_until_it_is_enabled(gateway, peers, gate):
    peer = peers["paused"]
    running = peer.send_message(f"thread {gate}", wait=False, contextId="paused")
    queued = peer.send_message("queued", wait=False, contextId="paused")
    gateway.run_function(lambda: Peer.objects.filter(name="paused").update(require_approval=True))

    def send_held_task():
        task_id = peer.send_message("held", wait=False)["id"]
        return gateway.run_function(lambda: Approval.objects.filter(task=task_id).exists()) and task_id

    held_id = wait_until(send_held_task)
    gateway.run_command("peer", "disable", "paused")
    gateway.run_function(lambda: decide_approval(Approval.objects.get(task=held_id).pk, True, actor="test"))
    gate.release_waiters()
    wait_until(lambda: f"task={running['id']}" in gateway.log)
    # Another peer's task makes the scheduler run once more.
    peers["other"].send_message("hello")
    task_ids = [queued["id"], held_id]
    states = gateway.run_function(
        lambda: [*Task.objects.filter(pk__in=task_ids).values_list("job__state", flat=True)]
    )
    assert states == ["queued", "queued"]
    gateway.run_command("peer", "enable", "paused")
    assert [get_state(peer.wait_for_task(task_id)) for task_id in task_ids] == ["completed", "completed"]


def test_the_retry_of_a_pruned_message_gets_an_error_and_runs_nothing(gateway):
    peer, params = gateway.add_peer("pruned", "--agent", "echo"), {"message": build_message("once")}
    task_id = peer.call_method("SendMessage", params)["task"]["id"]
    peer.send_message("newer")
    gateway.run_function(prune_store)
    assert peer.call_method("SendMessage", params)["task"]["id"] == task_id
    gateway.run_function(lambda: prune_store(max_tasks=1))
    assert peer.send_rpc("SendMessage", params)["error"]["data"][0]["reason"] == "TASK_PRUNED"
    assert peer.call_method("ListTasks")["totalSize"] == 1
