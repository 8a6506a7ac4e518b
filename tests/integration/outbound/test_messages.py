"""`send` and `asend` against a remote server, with the dispatcher running in the caller."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db.models.signals import post_init
from django.utils import timezone

from openclaw_a2a.db import executor
from openclaw_a2a.models import Delivery, Peer, RemoteConversation
from openclaw_a2a.outbound import SendError, answer_question, asend, send
from openclaw_a2a.outbound.conversations import adopt_openclaw_conversation
from openclaw_a2a.outbound.messages import wait_for_delivery
from openclaw_a2a.testing import make_turn
from tests.e2e.outbound.servers import Reply, build_remote_task, build_rpc_error, build_rpc_result


@pytest.fixture(autouse=True)
def peer(transactional_db, stub):
    return Peer.objects.create(name="friend", url=f"{stub.url}/rpc")


def build_reply(state="COMPLETED", text="ok", **fields):
    return build_rpc_result(build_remote_task(state, text, **fields))


def get_context_ids(requests):
    return [each.json["params"]["message"].get("contextId") for each in requests]


def test_the_remotes_context_id_is_reused_whatever_its_characters(stub):
    context_id = "chats/1 é\0"
    requests = stub.set_replies("/rpc", build_reply(contextId=context_id))
    assert all(send("friend", "hi").completed for _ in range(2))
    assert get_context_ids(requests) == [None, context_id]


def test_a_context_id_that_the_remote_repeats_is_not_shared(stub):
    requests = stub.set_replies("/rpc", build_reply(contextId="same"))
    turns = [replace(make_turn("hi"), session_key=key) for key in "ababcc"]
    assert all(send("friend", "hi", turn=turn).completed for turn in turns)
    first, second, *generated = get_context_ids(requests)
    assert first is second is None
    assert len({"same", *generated}) == 4
    assert generated[-1] == generated[-2]


def test_a_context_id_that_the_remote_no_longer_knows_is_dropped(stub, peer):
    adopt_openclaw_conversation(peer)
    requests = stub.set_replies("/rpc", build_rpc_error(-32602, "Invalid contextId"), build_reply())
    assert [send("friend", "hi").status for _ in range(2)] == ["failed", "delivered"]
    assert get_context_ids(requests) == ["ctx-oc-friend", None]


def test_a_message_marks_its_conversation_as_used(stub):
    stub.set_replies("/rpc", build_reply(contextId="used"), build_reply(contextId="idle"))
    send("friend", "hi")
    send("friend", "hi", turn=make_turn("hi"))
    RemoteConversation.objects.update(used_at=timezone.now() - timedelta(days=91))
    send("friend", "hi")
    recent = RemoteConversation.objects.filter(used_at__gt=timezone.now() - timedelta(days=1))
    assert [each.context_id for each in recent] == ["used"]


def test_a_refused_poll_does_not_lose_the_answer(stub):
    stub.set_replies("/rpc", build_reply("WORKING", None), Reply(status=401), build_reply(text="late"))
    assert send("friend", "hi").answer == "late"


def test_an_answer_in_a_working_status_is_kept(stub):
    status = {"state": "TASK_STATE_WORKING", "message": {"role": "ROLE_AGENT", "parts": [{"text": "Done"}]}}
    stub.set_replies("/rpc", build_reply(text=None, status=status), build_reply(text=None))
    assert send("friend", "hi").answer == "Done"


def test_reasoning_is_not_in_the_answer_and_files_are_readable(stub):
    parts = [{"text": "Hmm", "metadata": {"adk_thought": True}}, {"text": "Here"}, {"raw": "PHA+"}]
    stub.set_replies("/rpc", build_reply(artifacts=[{"artifactId": "a", "parts": parts}]))
    delivery = send("friend", "hi")
    assert (delivery.answer, [part.raw for part in delivery.files]) == ("Here", [b"<p>"])


def test_a_question_is_answered_once_in_its_context(stub):
    requests = stub.set_replies("/rpc", build_reply("INPUT_REQUIRED", contextId="c1"), build_reply())
    question = send("friend", "hi")
    answer = answer_question(question, "Oslo", actor="test", message_id="m")
    assert answer_question(question, "Oslo", actor="test", message_id="m") == answer
    with pytest.raises(SendError, match="no question"):
        answer_question(question, "Bergen", actor="test")
    wait_for_delivery(answer, lambda each: each.completed)
    assert [each.json["params"]["message"].get("taskId") for each in requests] == [None, "t1"]
    assert get_context_ids(requests) == [None, "c1"]


def test_an_answer_by_task_id_gets_the_context_of_its_question(stub):
    stub.set_replies("/rpc", build_reply("AUTH_REQUIRED", contextId="c1"))
    question = send("friend", "hi")
    assert send("friend", "signed in", task_id="t1", wait=False).message.context_id == "c1"
    assert not question.awaits_answer


async def test_asend_does_not_raise_while_a_slow_database_queues_the_message(monkeypatch):
    def delay_query(**_):
        time.sleep(0.2)

    monkeypatch.setattr(executor, "QUERY_TIMEOUT_S", 0.01)
    post_init.connect(delay_query, sender=Delivery)
    try:
        assert (await asend("friend", "hi", wait=False)).pk
    finally:
        post_init.disconnect(delay_query, sender=Delivery)
