"""The rules of the outbox that would take hours, or a paused process, to reach through a server."""

from datetime import timedelta

import pytest
from django.utils import timezone

from openclaw_a2a.models import Attempt, AuditEntry, Delivery, Peer
from openclaw_a2a.outbound import (
    SendError,
    outbox,
    poll_budget,
    retry,
    retry_deliveries,
    send,
    withdraw_deliveries,
)
from openclaw_a2a.outbound.outbox import Outcome, claim_delivery
from openclaw_a2a.protocol.replies import parse_result
from openclaw_a2a.storage.retention import prune_store
from tests.e2e.outbound.servers import build_remote_task

REFUSED = Outcome("down", SendError("down", is_transient=True, retry_after_s=600))
TIMED_OUT = Outcome("timeout", SendError("timeout", is_transient=True, may_be_accepted=True))
INVALID = Outcome("invalid", SendError("invalid"))
WORKING = Outcome("working", reply=parse_result(build_remote_task("WORKING")), poll_delay_s=0)
COMPLETED = Outcome("completed", reply=parse_result(build_remote_task("COMPLETED")))


@pytest.fixture
def peer(db):
    return Peer.objects.create(name="friend", url="http://friend.invalid/a2a?key=1")


@pytest.fixture
def delivery(peer):
    return enqueue_message()


def enqueue_message(text="hi", **options):
    return send("friend", text, wait=False, **options)


def record_outcome(claimed, outcome):
    outbox.record_outcome(claimed, outcome, timezone.now())
    return Delivery.objects.get(pk=claimed.pk)


def make_due(delivery):
    Delivery.objects.filter(pk=delivery.pk).update(due_at=timezone.now())


def attempt_delivery(delivery, outcome):
    make_due(delivery)
    return record_outcome(claim_delivery(delivery.pk), outcome)


def test_a_message_that_may_have_been_accepted_is_sent_again_only_by_an_operator(delivery):
    unknown = attempt_delivery(delivery, TIMED_OUT)
    assert (unknown.status, unknown.due_at) == ("unknown", None)
    assert retry(unknown, actor="test")
    assert record_outcome(claim_delivery(delivery.pk), COMPLETED).status == "delivered"


def test_a_deduplicating_peer_gets_it_again_and_a_later_refusal_leaves_it_unknown(delivery):
    Peer.objects.update(deduplicates=True)
    assert attempt_delivery(delivery, TIMED_OUT).status == "pending"
    assert attempt_delivery(delivery, INVALID).status == "unknown"


def test_an_expired_lease_is_an_unknown_outcome_until_its_holder_reports(delivery):
    paused = claim_delivery(delivery.pk)
    make_due(delivery)
    assert claim_delivery(delivery.pk) is None
    assert Delivery.objects.get().status == "unknown"
    assert not outbox.renew_lease(paused)
    assert record_outcome(paused, COMPLETED).status == "delivered"


@pytest.mark.parametrize(("was_attempted", "expected"), [(True, "unknown"), (False, "pending")])
def test_a_released_claim_is_unknown_only_after_an_attempt(delivery, was_attempted, expected):
    outbox.release_claim(claim_delivery(delivery.pk), was_attempted=was_attempted)
    claim_delivery(delivery.pk)
    assert Delivery.objects.get().status == expected


def test_a_superseded_claim_cannot_write(delivery):
    Peer.objects.update(deduplicates=True)
    paused = claim_delivery(delivery.pk)
    assert claim_delivery(delivery.pk) is None
    assert not retry(delivery, actor="test")
    assert not withdraw_deliveries([delivery], actor="test")
    make_due(delivery)
    current = claim_delivery(delivery.pk)
    assert not outbox.renew_lease(paused)
    assert record_outcome(paused, Outcome("late")).status == "pending"
    assert record_outcome(current, Outcome("ok")).status == "delivered"
    assert [attempt.outcome for attempt in Attempt.objects.all()] == ["ok"]
    assert not retry(delivery, actor="test")


def test_the_url_that_was_used_is_stored(delivery):
    attempt_delivery(delivery, WORKING)
    Peer.objects.update(url="http://moved.invalid/")
    assert attempt_delivery(delivery, COMPLETED).destination == "http://friend.invalid/a2a"


def test_retry_after_is_honoured_until_an_operator_retries(delivery):
    assert attempt_delivery(delivery, REFUSED).due_at > timezone.now() + timedelta(seconds=590)
    assert retry(delivery, actor="test")
    assert list(Delivery.objects.filter_due()) == [delivery]


def test_a_retry_of_a_lost_answer_only_polls(delivery):
    attempt_delivery(delivery, WORKING)
    assert retry(attempt_delivery(delivery, INVALID), actor="test")
    assert claim_delivery(delivery.pk).delivered_at


def test_blocked_deliveries_are_not_due_until_their_turn(delivery):
    attempt_delivery(delivery, REFUSED)
    second, third, fourth = (enqueue_message() for _ in range(3))
    assert claim_delivery(second.pk) is None
    assert not Delivery.objects.filter_due()
    attempt_delivery(delivery, COMPLETED)
    assert list(Delivery.objects.filter_due()) == [second]
    assert withdraw_deliveries(Delivery.objects.filter(pk__lte=second.pk), actor="test") == 1
    assert list(Delivery.objects.filter_due()) == [third]
    third.delete()
    outbox.unblock_stalled_queues()
    assert list(Delivery.objects.filter_due()) == [fourth]


def test_a_bulk_retry_keeps_the_original_order(peer):
    first, second = (attempt_delivery(enqueue_message(), outcome) for outcome in (INVALID, TIMED_OUT))
    assert retry_deliveries(Delivery.objects.order_by("-pk"), actor="test") == 2
    assert claim_delivery(second.pk) is None
    record_outcome(claim_delivery(first.pk), COMPLETED)
    assert claim_delivery(second.pk)
    assert AuditEntry.objects.filter(action="delivery retried").count() == 2


def test_an_expired_delivery_fails_and_only_finished_ones_are_pruned(delivery):
    later = enqueue_message()
    Delivery.objects.update(expires_at=timezone.now())
    expired = attempt_delivery(delivery, REFUSED)
    assert (expired.status, expired.error) == ("failed", "Expired: down")
    prune_store(hours=0)
    assert list(Delivery.objects.all()) == [later]


def test_expired_notifications_fail_with_the_first(peer):
    outbox.enqueue_deliveries(
        [Delivery(kind="notification", peer=peer, ordering_key=key, body="{}") for key in "aaab"]
    )
    first, _, live, _ = Delivery.objects.order_by("pk")
    Delivery.objects.exclude(pk=live.pk).update(expires_at=timezone.now())
    attempt_delivery(first, REFUSED)
    assert [each.status for each in Delivery.objects.order_by("pk")] == ["failed"] * 2 + ["pending"] * 2


def test_a_repeated_message_id_queues_nothing(peer):
    assert enqueue_message(message_id="m") == enqueue_message(message_id="m")
    with pytest.raises(SendError, match="another text"):
        enqueue_message("other", message_id="m")
    assert Delivery.objects.count() == 1


def test_the_outbox_shares_the_poll_budget_and_a_final_poll_is_free(delivery, peer):
    attempt_delivery(delivery, WORKING)
    assert not any(poll_budget.acquire_poll(peer.pk) for _ in range(poll_budget.BURST_SIZE))
    assert claim_delivery(delivery.pk) is None
    poll_budget.refund_poll(peer.pk)
    attempt_delivery(delivery, COMPLETED)
    assert poll_budget.acquire_poll(peer.pk) == 0
    poll_budget.suspend_polls(peer.pk, 40)
    assert poll_budget.acquire_poll(peer.pk) > 30


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"to": "nobody"}, "no peer named"),
        ({"text": " "}, "empty"),
        ({"text": "x" * 2**20}, "larger than"),
        ({"text": "\udc80"}, "Unicode"),
        ({"message_id": "\0"}, "message_id"),
        ({"wait": True}, "transaction"),
    ],
)
def test_a_message_that_cannot_be_sent_is_not_queued(peer, arguments, reason):
    with pytest.raises(SendError, match=reason):
        send(**{"to": "friend", "text": "hi", "wait": False} | arguments)
    assert not Delivery.objects.exists()
