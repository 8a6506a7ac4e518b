"""Any replica serves any task, on one SQLite file as on PostgreSQL with Redis."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import pytest
from django.db.migrations.recorder import MigrationRecorder

from openclaw_a2a.models import Approval, Delivery, Peer
from openclaw_a2a.outbound import send
from openclaw_a2a.services.approvals import decide_approval
from tests.e2e.outbound.servers import Stub, build_remote_task, build_rpc_result
from tests.support.agents import build_script
from tests.support.gateway import get_reply_text, get_state, read_lines, wait_until

from .replicas import get_client, get_clients, run_replicas, summarize_events, wait_for_lines


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def replicas(request):
    fixture_name = (
        "create_sqlite_installation" if request.param == "sqlite" else "create_cluster_installation"
    )
    installation = request.getfixturevalue(fixture_name)(migrated=False)
    with run_replicas(3, *installation) as gateways:
        yield gateways
        for gateway in gateways:
            assert "Traceback" not in gateway.log


def test_replicas_that_start_together_set_up_once(replicas):
    assert sum("First run" in gateway.log for gateway in replicas) == 1
    applied = replicas[0].run_function(
        lambda: list(MigrationRecorder.Migration.objects.values_list("app", "name"))
    )
    assert len(applied) == len(set(applied)) > 0


def test_start_on_one_subscribe_on_another_and_cancel_on_a_third(replicas, tmp_path):
    a, b, c = get_clients(replicas)
    gate, stopped = tmp_path / "gate", tmp_path / "stopped"
    task = a.send_message(
        build_script(("wait_for_file", str(gate)), ("count", 3), ("block", str(stopped))), wait=False
    )
    events = b.stream_events("SubscribeToTask", {"id": task["id"]})
    seen = [next(events)]
    gate.touch()
    seen += islice(events, 3)

    assert get_state(c.call_method("CancelTask", {"id": task["id"]})) == "canceled"
    assert read_lines(stopped) == [task["id"]]
    seen += events
    assert summarize_events(seen) == ["working", "0 ", "1 ", "2 ", "canceled"]
    assert [number for number, _ in seen] == [1, 2, 3, 4, 5]


def test_a_stream_resumes_on_another_replica(replicas, tmp_path):
    a, b, _ = get_clients(replicas)
    gate = tmp_path / "gate"
    task = a.send_message(
        build_script(("count", 2), ("wait_for_file", str(gate)), ("text", "end")), wait=False
    )
    first = a.stream_events("SubscribeToTask", {"id": task["id"]}, headers={"Last-Event-ID": "1"})
    number, _ = next(first)
    first.close()
    gate.touch()
    rest = summarize_events(
        b.stream_events("SubscribeToTask", {"id": task["id"]}, headers={"Last-Event-ID": str(number)})
    )
    assert [text for text in rest if text] == ["1 ", "end", "completed"]


def test_a_question_is_answered_through_another_replica(replicas):
    a, b, c = get_clients(replicas)
    task = a.send_message(build_script(("text", "So far. "), ("ask", "Which city?")))
    assert get_state(task) == "input_required"
    assert get_state(b.send_message("Oslo", taskId=task["id"])) == "completed"
    assert get_reply_text(c.get_task(task["id"])) == "So far. Oslo"


def test_only_one_of_several_answers_at_once_continues_a_task(replicas):
    peers = get_clients(replicas)
    task = peers[0].send_message(build_script(("ask", "Which city?")))

    def send_answer(peer):
        fields = {"messageId": str(uuid.uuid4()), "taskId": task["id"], "parts": [{"text": "Oslo"}]}
        return peer.send_rpc("SendMessage", {"message": {**fields, "role": "ROLE_USER"}})

    with ThreadPoolExecutor(3) as pool:
        codes = sorted(reply.get("error", {"code": 0})["code"] for reply in pool.map(send_answer, peers))
    assert codes == [-32004, -32004, 0]


@pytest.mark.parametrize(
    ("name", "text"), [("alice", build_script(("approve", "Read it"))), ("held", "approved")]
)
def test_an_approval_given_in_another_process_lets_the_task_continue(replicas, name, text):
    a, b, _ = get_clients(replicas, name)
    task = a.send_message(text, wait=False)

    def approve_pending():
        pending = Approval.objects.filter_pending().filter(task=task["id"])
        return [decide_approval(approval.pk, True, actor="test") for approval in pending]

    wait_until(lambda: replicas[2].run_function(approve_pending) == [True])
    assert get_reply_text(b.wait_for_task(task["id"])) == "approved"


def test_a_conversation_keeps_its_order_across_replicas(replicas, tmp_path):
    peers, gate, run_log = get_clients(replicas), tmp_path / "gate", tmp_path / "run_log"
    text = build_script(
        ("log_task_id", str(run_log)),
        ("wait_for_file", str(gate)),
        ("sleep", 0.01),
        ("log_task_id", str(run_log)),
    )
    ids = [
        peer.send_message(text, wait=False, contextId="ordered")["id"] for peer in islice(cycle(peers), 12)
    ]
    gate.touch()
    peers[0].wait_for_task(ids[-1])
    assert read_lines(run_log) == [task_id for task_id in ids for _ in ("started", "ended")]


def test_a_message_sent_to_every_replica_at_once_runs_once(replicas, tmp_path):
    peers, run_log = get_clients(replicas), tmp_path / "run_log"

    def send_with_id(peer, message_id):
        return peer.send_message(build_script(("log_task_id", str(run_log))), messageId=message_id)["id"]

    with ThreadPoolExecutor(3) as pool:
        rounds = [set(pool.map(send_with_id, peers, [f"same-{number}"] * 3)) for number in range(5)]
    assert rounds == [{task_id} for task_id in read_lines(run_log)]


def test_an_agents_concurrency_is_shared(replicas, tmp_path):
    peers, gate, run_log = get_clients(replicas, "two-slots"), tmp_path / "gate", tmp_path / "run_log"
    text = build_script(
        ("log_task_id", str(run_log)),
        ("wait_for_file", str(gate)),
        ("sleep", 0.05),
        ("log_task_id", str(run_log)),
    )
    ids = [peer.send_message(text, wait=False)["id"] for peer in peers * 2]
    wait_for_lines(run_log, 2)
    gate.touch()
    running, max_running = set(), 0
    for task_id in wait_for_lines(run_log, 2 * len(ids)):
        running ^= {task_id}
        max_running = max(max_running, len(running))
    assert max_running == 2


def test_the_rate_limit_is_shared_when_there_is_redis(replicas):
    allowed = sum("result" in peer.send_rpc("ListTasks") for peer in get_clients(replicas, "limited") * 5)
    assert allowed == (4 if replicas[0].environment.get("REDIS_URL") else 4 * len(replicas))


def test_disabling_a_peer_ends_its_stream_on_every_replica(replicas):
    task = get_client(replicas[0], "revoked").send_message(build_script("block"), wait=False)
    streams = [
        peer.stream_events("SubscribeToTask", {"id": task["id"]}) for peer in get_clients(replicas, "revoked")
    ]
    assert summarize_events(map(next, streams)) == ["working"] * 3
    replicas[0].run_command("peer", "disable", "revoked")
    for stream in streams:
        [(_, last)] = stream
        assert last["error"]["data"][0]["reason"] == "UNAUTHENTICATED"


def test_the_outbox_sends_each_message_once_and_in_order(replicas):
    def send_messages():
        Peer.objects.create(name="remote", url=f"{url}/rpc")
        for number in range(10):
            send("remote", str(number), wait=False)

    def count_delivered():
        return Delivery.objects.filter(status="delivered").count()

    with Stub() as receiver:
        url, calls = (
            receiver.url,
            receiver.set_replies("/rpc", build_rpc_result({"task": build_remote_task("COMPLETED")})),
        )
        replicas[0].run_function(send_messages)
        wait_until(lambda: replicas[0].run_function(count_delivered) == 10, interval=0.3)
    assert [call.json["params"]["message"]["parts"][0]["text"] for call in calls] == list("0123456789")
