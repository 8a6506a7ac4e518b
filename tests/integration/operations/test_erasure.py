from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError
from django.utils.timezone import now

from openclaw_a2a.conf import Timers
from openclaw_a2a.domain.jobs import JobState
from openclaw_a2a.models import AuditEntry, Delivery, HourlyTaskStats, Job, Peer, RemoteConversation, Task
from openclaw_a2a.protocol.ids import generate_id
from openclaw_a2a.protocol.states import State
from openclaw_a2a.services import peer_erasure
from openclaw_a2a.storage.statistics import get_current_hour

from .commands import run_command

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def peer(monkeypatch):
    monkeypatch.setattr(peer_erasure, "PROPAGATION_DELAY_S", 0)
    run_command("peer add a --url http://localhost:1")
    return Peer.objects.get()


@pytest.mark.parametrize("answer", ["", "yes\n"])
def test_only_the_peers_name_confirms(monkeypatch, answer):
    monkeypatch.setattr("sys.stdin", StringIO(answer))
    with pytest.raises(CommandError, match="not confirmed"):
        run_command("peer erase a")
    assert Peer.objects.get().enabled
    monkeypatch.setattr("sys.stdin", StringIO("a\n"))
    run_command("peer erase a")
    assert not Peer.objects.exists()


def test_a_fronted_peer_is_refused_before_any_change():
    run_command("agent add relay --backend a2a --target a")
    with pytest.raises(CommandError, match="send their tasks to it: relay"):
        run_command("peer erase a --no-input")
    assert Peer.objects.get().enabled


def test_entries_about_similar_names_are_kept():
    AuditEntry.objects.all().delete()  # `migrate` audits the groups that it creates.
    run_command("agent add a --backend echo")
    run_command("peer add ab")
    AuditEntry.create_entry("operator", "approval approved", "pruned task", "[ab] kept")
    AuditEntry.create_entry(
        "operator", "approval denied", "pruned task", "[unknown peer] a has finished no task"
    )
    run_command("peer erase a --no-input")
    assert [*AuditEntry.objects.order_by("pk").values_list("action", "subject", "detail")] == [
        ("agent added", "a", ""),
        ("peer added", "ab", ""),
        ("approval approved", "pruned task", "[ab] kept"),
        ("approval denied", "pruned task", "[unknown peer] a has finished no task"),
        ("peer erased", "a", "0 tasks"),
    ]


def test_entries_about_a_removed_peer_of_the_same_name_are_kept():
    AuditEntry.create_entry("operator", "approval approved", "pruned task", "[a] of the removed peer")
    run_command("peer remove a")
    expected = [*AuditEntry.objects.order_by("pk")]
    run_command("peer add a")
    run_command("peer erase a --no-input")
    assert [*AuditEntry.objects.exclude(action="peer erased").order_by("pk")] == expected


@pytest.mark.parametrize(("policy", "expected"), [("clear", ""), ("keep", "[unknown peer] text")])
def test_the_operator_decides_on_descriptions_that_may_be_another_peers(policy, expected):
    HourlyTaskStats.objects.create(
        hour=get_current_hour(),
        peer_name="a",
        bucket=0,
        task_count=1,
        total_duration_s=1,
        input_tokens=0,
        output_tokens=0,
    )
    # Before the peer existed, during its activity, and after its last task.
    for offset_hours in (-2, 0, 2):
        created_at = now() + timedelta(hours=offset_hours)
        AuditEntry.objects.create(
            action="approval denied", detail="[unknown peer] text", created_at=created_at
        )
    with pytest.raises(CommandError, match=r"another's: 1\..*--unattributed clear"):
        run_command("peer erase a --no-input")
    assert Peer.objects.get().enabled
    run_command(f"peer erase a --no-input --unattributed {policy}")
    details = [entry.detail for entry in AuditEntry.objects.filter(action="approval denied").order_by("pk")]
    assert details == ["[unknown peer] text", expected, "[unknown peer] text"]


def test_messages_sent_for_a_pruned_task_are_deleted(peer):
    remote = Peer.objects.create(name="remote")
    RemoteConversation.objects.create(remote_peer=remote, calling_peer=peer, key="session")
    for key in ("session", "default"):
        Delivery.objects.create(kind="message", peer=remote, conversation_key=key, expires_at=now())
    run_command("peer erase a --no-input")
    assert Delivery.objects.get().conversation_key == "default"


def test_a_run_whose_worker_does_not_answer_is_erased_and_reported(peer, monkeypatch):
    monkeypatch.setattr(peer_erasure, "get_timers", lambda: Timers(cancel_timeout_s=0))
    run_command("agent add main --backend echo")
    identity = {"peer": peer, "agent_id": "main", "context_id": "context"}
    task = Task.objects.create(
        id=generate_id(),
        state=State.WORKING,
        protocol_version="1.0",
        last_event=1,
        created_at=now(),
        updated_at=now(),
        **identity,
    )
    Job.objects.create(task=task, state=JobState.RUNNING, worker="stopped", **identity)
    assert "may still execute: 1" in run_command("peer erase a --no-input", "stderr")
    assert not Task.objects.exists()
