"""Rows for the screens to show, written without a running gateway."""

from datetime import timedelta
from types import SimpleNamespace

import msgspec
from django.utils import timezone

from openclaw_a2a import models
from openclaw_a2a.protocol import log, types
from openclaw_a2a.protocol.ids import generate_id
from openclaw_a2a.protocol.states import State
from openclaw_a2a.protocol.types import Part, Role
from openclaw_a2a.services import agents, peers

from .pages import ROOT, build_url

OUTBOUND_SECRET = "outbound-secret-0123456789"
AGENT_SECRET = "agent-secret-0123456789"
WEBHOOK_SECRET = "webhook-secret-0123456789"
# Stored as a URL, and never requested.
UNUSED_URL = "http://peer.invalid/a2a/v1"


def encode_json(value):
    return msgspec.json.encode(value).decode()


def build_message(role, *parts, **fields):
    return types.Message(message_id=generate_id(), role=role, parts=list(parts), **fields)


def build_task(peer, agent, state=State.COMPLETED, **fields):
    now = timezone.now()
    defaults = {"id": generate_id(), "context_id": generate_id(), "created_at": now, "updated_at": now}
    return models.Task(peer=peer, agent=agent, state=state, protocol_version="1.0", **defaults | fields)


def create_task(peer, agent, text="Hello", state=State.FAILED, job_state="queued", **fields):
    """Create a task with `text` in every field that a peer or an agent controls."""
    parts = [
        Part(text),
        Part(data={text: text}),
        Part(raw=text.encode(), filename=text, media_type=text),
        Part(url=f"javascript:{text}", filename=text),
    ]
    status = build_message(Role.AGENT, Part(text))
    cause = text if state is State.FAILED else ""
    fields = {
        "status_message": encode_json(status),
        "metadata": encode_json({text: text}),
        "cause": cause,
    } | fields
    task = build_task(peer, agent, state, last_event=4, **fields)
    task.started_at = task.created_at
    task.save()
    message = build_message(Role.USER, *parts, metadata={text: text})
    task.messages.create(peer=peer, message_id=message.message_id, body=encode_json(message))
    artifact = types.Artifact(text, parts, name=text, description=text, metadata={text: text})
    task.artifacts.create(position=0, body=encode_json(artifact))
    entries = [
        log.Status(State.WORKING, task.created_at, status),
        log.Delta(text, False),
        log.Chunk(artifact, False, True),
        log.Status(state, timezone.now()),
    ]
    task.events.create(last_sequence=4, created_at=task.created_at, entries=encode_json(entries))
    if state is State.WORKING:
        worker = "worker" if job_state == "running" else None
        models.Job.objects.create(
            task=task, peer=peer, agent=agent, context_id=task.context_id, state=job_state, worker=worker
        )
    return task


def create_delivery(peer, text="Hello", remote_state=None, **fields):
    """Create a finished delivery. It has failed unless the peer's task has a `remote_state`."""
    now = timezone.now()
    defaults = {
        "kind": "message",
        "body": encode_json(build_message(Role.USER, Part(text))),
        "url": UNUSED_URL,
    }
    defaults |= {"expires_at": now + timedelta(hours=1), "finished_at": now, "due_at": None}
    if remote_state:
        status = types.TaskStatus(remote_state, build_message(Role.AGENT, Part(text)))
        task = types.Task(id="remote-task", context_id="remote-context", status=status)
        defaults |= {"result_state": remote_state}
        defaults |= {"status": "delivered", "result": encode_json(types.StreamResponse(task=task))}
    else:
        defaults |= {"status": "failed", "error": text}
    return peer.deliveries.create(**defaults | fields)


def count_in_statistics(peer, agent, state, task_count, time=None, bucket=4):
    hour = (time or timezone.now()).replace(minute=0, second=0, microsecond=0)
    totals = {
        "task_count": task_count,
        "total_duration_s": task_count / 2,
        "input_tokens": 1200,
        "output_tokens": 34,
    }
    models.HourlyTaskStats.objects.create(
        hour=hour, peer_name=peer.name, agent_name=agent.pk, state=state, bucket=bucket, **totals
    )


def create_sample_rows(name="hermes", text="Hello"):
    """Create one row of each kind."""
    now = timezone.now()
    config = {"target": UNUSED_URL, "model": "m", "token": AGENT_SECRET}
    agent = agents.add_agent(
        models.Agent(id=f"{name[:58]}_model", backend="openai"), actor="ada", config=config
    )
    peer = models.Peer(name=name, url=UNUSED_URL, token_budget="1k/month", cost_budget="20/day")
    peer.outbound_token = OUTBOUND_SECRET
    token = peers.add_peer(peer, actor=text[:50], agent=agent)
    task = create_task(peer, agent, text)
    held_task = create_task(peer, agent, text, State.WORKING, "awaiting_approval", context_id=task.context_id)
    expires_at = now + timedelta(minutes=15)
    approval = held_task.approvals.create(kind="hold", description=text, expires_at=expires_at)
    task.approvals.create(
        kind="request", description=text, expires_at=expires_at, status="denied", decided_at=now
    )
    delivery = create_delivery(peer, text)
    delivery.attempts.create(started_at=now, duration_s=0.1, is_successful=False, outcome=text)
    notification = create_delivery(
        peer,
        text,
        kind="notification",
        task_id=task.pk,
        body=encode_json({text: text}),
        url=f"http://webhook.invalid/hook?key={WEBHOOK_SECRET}",
    )
    count_in_statistics(peer, agent, State.FAILED, 3)
    hour = now.replace(minute=0, second=0, microsecond=0)
    models.HourlyErrorCount.objects.create(hour=hour, peer_name=name, reason="PEER_LIMIT", request_count=7)
    amounts = {"input_tokens": 1200, "output_tokens": 34, "cost": 0.0042, "unpriced_tokens": 0}
    models.DailyUsage.objects.create(
        day=now.date(), peer_name=name, agent_name=agent.pk, runs=3, runs_without_usage=0, **amounts
    )
    return SimpleNamespace(
        peer=peer,
        agent=agent,
        token=token,
        task=task,
        held_task=held_task,
        approval=approval,
        delivery=delivery,
        question=create_delivery(peer, text, State.INPUT_REQUIRED),
        notification=notification,
    )


def list_view_urls(rows):
    """Return the URL of every page that the view permissions open."""
    lists = [
        f"{ROOT}{name}/"
        for name in ("peer", "agent", "task", "approval", "delivery", "auditentry", "dailyusage")
    ]
    details = [
        rows.peer,
        rows.agent,
        rows.task,
        rows.held_task,
        rows.delivery,
        rows.question,
        rows.notification,
    ]
    return [
        "/admin/",
        ROOT,
        f"{ROOT}?period=week",
        *lists,
        *map(build_url, details),
        build_url(rows.task, "conversation"),
    ]


def list_action_urls(rows):
    """Return the URL of every page that only a permission to change something opens."""
    return [
        *(f"{ROOT}{name}/add/" for name in ("peer", "agent")),
        *(build_url(rows.peer, view) for view in ("rotate", "send", "delete")),
        build_url(rows.agent, "try"),
        build_url(rows.question, "answer"),
        f"{ROOT}task/-/cancel-many/",
        f"{ROOT}peer/-/erase/{rows.peer.pk}/",
        f"{ROOT}configuration/",
    ]
