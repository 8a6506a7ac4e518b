"""The outbox as its users see it: `a2a_send`, the Python interface, restarts and several processes."""

import threading
import time

import pytest

from openclaw_a2a.models import Delivery
from openclaw_a2a.outbound import retry, send
from openclaw_a2a.outbound.messages import wait_for_delivery
from tests.support.agents import build_script
from tests.support.databases import create_migrated_database
from tests.support.gateway import get_reply_text, wait_until
from tests.support.services import Postgres, require_dependency

from .conftest import OUTBOUND_TOKEN, create_client, populate_gateway
from .servers import Reply, build_remote_task, build_rpc_error, build_rpc_result

COMPLETED = build_rpc_result({"task": build_remote_task("COMPLETED", "done")})


def enqueue_messages(gateway, peer_name, texts):
    gateway.run_function(lambda: [send(peer_name, text, wait=False).pk for text in texts])


def get_texts(requests):
    return [each.json["params"]["message"]["parts"][0]["text"] for each in requests]


def test_the_reply_of_a_legacy_sdk_server_is_printed(front):
    assert front.run_command("a2a_send", "a2a:sdk-legacy", "hi").stdout == 'You said: hi\n{"city":"Oslo"}\n'


def test_a_question_from_a_second_gateway_can_be_answered(front):
    asked = front.run_command("a2a_send", "back", build_script(("ask", "Which\x1b[2J city?")), check=False)
    assert (asked.returncode, asked.stdout) == (1, "Which\\x1b[2J city?\n")
    assert (
        front.run_command("a2a_send", "back", "Oslo", "--task", asked.stderr.split()[-1]).stdout == "Oslo\n"
    )


@pytest.mark.parametrize(
    ("peer", "text", "reason"),
    [
        ("alice", "hi", "has no URL"),
        ("back", "/reset", "rejected"),
        ("sdk-polling", "fail", "complete: failed"),
    ],
)
def test_anything_but_completion_is_an_error(front, peer, text, reason):
    result = front.run_command("a2a_send", peer, text, check=False)
    assert result.returncode == 1
    assert reason in result.stderr


@pytest.mark.parametrize("agent", ["consult", "consult-in-thread"])
def test_an_agent_can_ask_a_peer(alice, agent):
    assert get_reply_text(alice.send_message("status", contextId=agent)) == "only in the status"


def test_a_message_sent_without_turn_belongs_to_the_calling_task(front, alice):
    task_id = alice.send_message("status", contextId="consult-in-thread")["id"]
    key = front.run_function(lambda: Delivery.objects.get(task_id=task_id).conversation_key)
    assert len(key) == 64  # The turn's session key, not the key that all callers would share.


def test_retries_keep_the_message_id_and_the_order_and_are_recorded(front, stub):
    requests = stub.set_replies(
        "/stub",
        Reply(status=503),
        build_rpc_error(-32000, "Rate limited"),
        COMPLETED,
        build_rpc_error(-32602, "bad"),
        COMPLETED,
    )

    def send_and_retry():
        _, second, _ = deliveries = [
            send("stub", text, wait=text == "third") for text in ("first", "second", "third")
        ]
        assert retry(second, actor="test")
        for each in deliveries:
            wait_for_delivery(each, lambda delivery: delivery.completed)
        return [[attempt.is_successful for attempt in each.attempts.all()] for each in deliveries]

    assert front.run_function(send_and_retry) == [[False, False, True], [False, True], [True]]
    assert get_texts(requests) == ["first", "first", "first", "second", "third", "second"]
    messages = [each.json["params"]["message"] for each in requests]
    assert len({each["messageId"] for each in messages}) == 3
    assert requests[0].headers["Authorization"] == f"Bearer {OUTBOUND_TOKEN}-stub"


def test_an_sdk_agent_that_acts_and_then_raises_is_run_once(front, sdk):
    result = front.run_command("a2a_send", "sdk-streaming", "ask", check=False)
    result = front.run_command(
        "a2a_send", "sdk-streaming", "raise", "--task", result.stderr.split()[-1], check=False
    )
    assert "outcome is unknown" in result.stderr
    assert sdk.started.count("raise") == 1


def test_five_long_tasks_stay_within_the_default_rate_limit(front, alice, stub):
    """Three go through the outbox, and two through the backend."""
    finish_times = {}

    def reply_to_call(call):
        task_id = call["params"].get("id") or call["params"]["message"]["messageId"]
        is_finished = finish_times.setdefault(task_id, time.monotonic() + 10) < time.monotonic()
        return build_rpc_result(
            build_remote_task("COMPLETED" if is_finished else "WORKING", "ok", id=task_id)
        )

    unsupported = dict.fromkeys(("SendStreamingMessage", "SubscribeToTask"), build_rpc_error(-32004, "no"))
    requests = stub.set_replies("/slow", reply_to_call, by_method=unsupported)
    enqueue_messages(front, "slow", "abc")
    callers = [alice, create_client(front, "bob")]
    tasks = [each.send_message("hi", wait=False, contextId="slow") for each in callers]
    for caller, task in zip(callers, tasks, strict=True):
        wait_until(lambda: "WORKING" not in caller.get_task(task["id"])["status"]["state"], 60, 0.5)  # noqa: B023

    def get_answers():
        deliveries = Delivery.objects.filter(peer__name="slow")
        return [wait_for_delivery(each, lambda delivery: delivery.completed).completed for each in deliveries]

    assert front.run_function(get_answers) == [True] * 3
    assert len(finish_times) == 5
    assert len(requests) <= 30


def test_a_message_queued_while_the_peer_is_down_arrives_once_after_both_restart(make_gateway, tmp_path):
    sender, receiver = (
        make_gateway(start=False, migrated=True, A2A_LEASE_S=5).start(wait=False) for _ in "ab"
    )
    populate_gateway(sender.wait_until_ready(), {"friend": f"{receiver.url}/a2a/v1"}, {})
    populate_gateway(receiver.wait_until_ready(), {}, {"friend": None})
    receiver.kill()
    runs = tmp_path / "runs"
    queued = sender.run_command(
        "a2a_send", "friend", build_script(("log_task_id", str(runs)), ("text", "got it")), "--no-wait"
    )
    assert "stays in the outbox" in queued.stderr
    sender.stop()
    receiver.start()
    sender.start()
    wait_until(runs.exists, timeout=70)
    wait_until(lambda: sender.run_function(lambda: Delivery.objects.get().answer) == "got it")
    with create_client(receiver, "friend") as client:
        assert client.call_method("ListTasks")["totalSize"] == len(runs.read_text().split()) == 1
    sender.stop()
    assert sender.run_command("a2a_send", "friend", "with no server").stdout == "with no server\n"


def test_processes_share_the_outbox_and_take_over_from_one_that_dies(make_gateway, stub):
    first = make_gateway(A2A_LEASE_S=5)
    populate_gateway(first, {"shared": f"{stub.url}/shared"}, {})
    release_event = threading.Event()
    requests = stub.set_replies("/shared", Reply(COMPLETED, release_event=release_event), COMPLETED)
    numbers = [str(number) for number in range(60)]
    enqueue_messages(first, "shared", numbers)
    wait_until(lambda: requests)
    others = [make_gateway(replica_of=first, start=False).start(wait=False) for _ in "ab"]
    for other in others:
        other.wait_until_ready()
    assert get_texts(requests) == ["0"]
    first.kill()
    wait_until(lambda: "59" in get_texts(requests))
    release_event.set()
    assert get_texts(requests) == numbers, "the message that was in flight is not sent again"
    assert others[0].run_function(
        lambda: [each.text for each in Delivery.objects.filter(status="unknown")]
    ) == ["0"]


def test_an_acknowledgement_that_comes_while_the_database_is_down_is_kept(make_gateway, stub):
    require_dependency(Postgres.is_available(), "PostgreSQL is not installed")
    database_is_down = threading.Event()
    requests = stub.set_replies("/outage", Reply(COMPLETED, release_event=database_is_down), COMPLETED)
    with Postgres(fsync="off") as postgres:
        gateway = make_gateway(DATABASE_URL=create_migrated_database(postgres), A2A_LEASE_S=120)
        populate_gateway(gateway, {"far": f"{stub.url}/outage"}, {})
        enqueue_messages(gateway, "far", ["first", "second"])
        wait_until(lambda: requests)
        postgres.stop()
        database_is_down.set()
        wait_until(lambda: "The outbox cannot be read" in gateway.log)
        postgres.start()
        wait_until(lambda: "second" in get_texts(requests))
        assert get_texts(requests) == ["first", "second"]
