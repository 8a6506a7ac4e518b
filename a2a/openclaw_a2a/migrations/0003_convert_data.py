"""Fills the new columns. PostgreSQL cannot alter a table in the transaction that has changed its rows."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, timedelta
from itertools import batched, count, groupby
from operator import itemgetter
from typing import Any

from django.db import migrations, models
from django.db.models import Case, CharField, Max, Min, OuterRef, Q, Subquery, Sum, TextField, Value, When
from django.db.models.functions import Cast, Coalesce, Concat, Substr, TruncDate

_BATCH_SIZE = 500
_HOUR = timedelta(hours=1)
_HOLD_PREFIX = "Run this task from "
_UNKNOWN_PEER = "unknown peer"
_CHAT_OPTIONS = ("target", "model", "token", "system_prompt")
_OPTIONS_BY_BACKEND = {
    "python": ("target",),
    "openai": (*_CHAT_OPTIONS, "history_turns"),
    "openclaw": (*_CHAT_OPTIONS, "proxy_user_header", "tools_restricted", "transport"),
    "a2a": ("target",),
}
# Negative, so that earlier runs sort before every job id.
_NUMBER_RUNS = """
    UPDATE openclaw_a2a_task SET run_sequence = ranked.run_sequence FROM (
        SELECT id, -row_number() OVER (ORDER BY started_at DESC, created_at DESC) run_sequence
        FROM openclaw_a2a_task WHERE started_at IS NOT NULL
    ) ranked WHERE openclaw_a2a_task.id = ranked.id
"""
_WRAP_REQUEST_METADATA = """
    UPDATE openclaw_a2a_job SET request_context = '{"metadata":' || request_context || '}'
    WHERE request_context <> ''
"""
_SET_JOB_STATES = """
    UPDATE openclaw_a2a_job SET state =
        CASE WHEN worker IS NOT NULL THEN 'running' WHEN held THEN 'awaiting_approval' ELSE 'queued' END
"""
# The attempt outcomes of 0.1.0 which show that the peer did not accept the message.
_REFUSED = re.compile(
    r"Cannot connect to host|No connection within|HTTP (3|4|50[135])|Error -32000: .*(rate.?limit|too many)",
    re.IGNORECASE,
)
_SESSION_KEY = re.compile(r"[0-9a-f]{64}")


def convert_agents(apps: Any, schema_editor: Any) -> None:
    for agent in apps.get_model("openclaw_a2a", "Agent").objects.using(schema_editor.connection.alias):
        values = vars(agent) | {
            "target": agent.remote_peer.name
            if agent.backend == "a2a" and agent.remote_peer
            else agent.target,
            "token": agent.sealed_token and {"$encrypted": agent.sealed_token},
            "transport": "chat",
        }
        agent.config = {
            name: values[name] for name in _OPTIONS_BY_BACKEND.get(agent.backend, ()) if values[name] != ""
        }
        agent.save(update_fields=["config"])


def convert_peers(apps: Any, schema_editor: Any) -> None:
    """Existing peers keep their session keys, which were derived from the row id, and their stream shape."""
    peers = apps.get_model("openclaw_a2a", "Peer").objects.using(schema_editor.connection.alias)
    peers.update(session_identity=Cast("id", CharField()), stream_mode="deltas")


def mark_unacknowledged_messages(apps: Any, schema_editor: Any) -> None:
    deliveries = _select_rows(apps, schema_editor, "Delivery")
    claimed = deliveries.filter(kind="message", status="pending", claim_count__gt=0)
    for delivery in claimed.only("claim_count").iterator():
        outcomes = list(delivery.attempts.values_list("outcome", flat=True))
        # A claim and its outcome each added 1 to `claim_count`, so any excess is an interrupted attempt.
        if delivery.claim_count > 2 * len(outcomes) or not all(map(_REFUSED.match, outcomes)):
            deliveries.filter(pk=delivery.pk).update(may_be_accepted=True)


def fill_result_states(apps: Any, schema_editor: Any) -> None:
    deliveries = _select_rows(apps, schema_editor, "Delivery")
    for delivery_id in deliveries.exclude(result="").values_list("pk", flat=True).iterator():
        row = deliveries.filter(pk=delivery_id)
        match json.loads(row.values_list("result", flat=True).get()):
            case {"message": {"metadata": {"state": "TASK_STATE_FAILED" as state}}} | {
                "task": {"status": {"state": state}}
            }:
                row.update(result_state=state)
            case {"message": _}:
                row.update(result_state="TASK_STATE_COMPLETED")


def keep_conversation_ids(apps: Any, schema_editor: Any) -> None:
    """0.1.0 sent the session key as the `contextId` for a turn, and `ctx-oc-<peer>` otherwise."""
    peers = _select_rows(apps, schema_editor, "Peer")
    conversations = _select_rows(apps, schema_editor, "RemoteConversation")
    messages = _select_rows(apps, schema_editor, "Delivery").filter(kind="message")

    def insert_conversations(rows: Iterable[tuple[int, str, str]]) -> None:
        """Each row is (remote peer id, key, contextId)."""
        for batch in batched(rows, _BATCH_SIZE, strict=False):
            conversations.bulk_create(
                (
                    conversations.model(
                        remote_peer_id=remote_peer_id,
                        key=key,
                        encoded_context_id=json.dumps(context_id),
                        context_digest=_compute_digest(context_id),
                    )
                    for remote_peer_id, key, context_id in batch
                ),
                ignore_conflicts=True,
            )

    insert_conversations((peer.pk, "default", f"ctx-oc-{peer.name}") for peer in peers.exclude(url=""))
    insert_conversations(
        (remote_peer_id, key, key)
        for remote_peer_id, body in messages.values_list("peer", "body").iterator(_BATCH_SIZE)
        if _SESSION_KEY.fullmatch(key := json.loads(body).get("contextId", ""))
    )
    if not (installation := _select_rows(apps, schema_editor, "Installation").first()):
        return
    peer_ids = dict(peers.values_list("name", "pk"))
    # The condition lets the database use the index on (remote_peer, key).
    indexed_conversations = conversations.filter(remote_peer__in=peers.values("pk"))
    for agent in _select_rows(apps, schema_editor, "Agent").filter(backend__in=("a2a", "python")):
        remote_peer_id = peer_ids.get(agent.config.get("target")) if agent.backend == "a2a" else None
        for calling_peer_id, keys in _generate_session_keys(installation, agent):
            if remote_peer_id:
                insert_conversations((remote_peer_id, key, key) for key in keys)
            indexed_conversations.filter(key__in=keys).update(calling_peer=calling_peer_id)


def relabel_removed_counters(apps: Any, schema_editor: Any) -> None:
    """Label the counters of removed peers and agents as `services.counters` does.

    If a name was used again, the counters of the hours before that are the removed owner's.
    """
    peers, agents, audit_entries, statistics, error_counts = (
        _select_rows(apps, schema_editor, name)
        for name in ("Peer", "Agent", "AuditEntry", "HourlyTaskStats", "HourlyErrorCount")
    )
    added = dict(
        audit_entries.filter(action="agent added").values_list("subject").annotate(Max("created_at"))
    )
    for column, tables, creation_times in (
        ("peer_name", [statistics, error_counts], dict(peers.values_list("name", "created_at"))),
        ("agent_name", [statistics], {pk: added.get(pk) for pk in agents.values_list("pk", flat=True)}),
    ):
        first_hours = sorted(
            row for table in tables for row in table.values_list(column).annotate(Min("hour"))
        )
        labels: dict[str, str] = {}
        for name, first_hour in first_hours:
            condition = Q(**{column: name})
            if name in creation_times:
                if not (created_at := creation_times[name]) or first_hour > created_at - _HOUR:
                    continue
                condition &= Q(hour__lte=created_at - _HOUR)
            if name and name not in labels:
                labels[name] = next(each for each in _generate_labels(name) if each not in labels.values())
                for table in tables:
                    table.filter(condition).update(**{column: labels[name]})


def attribute_approval_decisions(apps: Any, schema_editor: Any) -> None:
    """Start each decision's detail with `[PEER] `. 0.1.0 recorded only the task id and the description."""
    peers, tasks, deliveries, audit_entries, statistics = (
        _select_rows(apps, schema_editor, name)
        for name in ("Peer", "Task", "Delivery", "AuditEntry", "HourlyTaskStats")
    )
    decisions = audit_entries.filter(action__startswith="approval ")
    notifications = deliveries.filter(kind="notification", task_id=OuterRef("subject"))
    peer_name = Coalesce(
        Subquery(tasks.filter(pk=OuterRef("subject")).values("peer__name")),
        Subquery(notifications.values("peer__name")[:1]),
        Case(
            When(detail__regex=rf"^{_HOLD_PREFIX}[a-z0-9._-]+$", then=Substr("detail", len(_HOLD_PREFIX) + 1))
        ),
        Value(_UNKNOWN_PEER),
        output_field=TextField(),
    )
    decisions.update(detail=Concat(Value("["), peer_name, Value("] "), "detail", output_field=TextField()))

    # The owner of a pruned task existed at the time of the decision, and finished a task in that hour or later.
    creation_times = dict(peers.values_list("name", "created_at"))
    last_hours = dict(statistics.values_list("peer_name").annotate(Max("hour")))
    for entry in decisions.filter(detail__startswith=f"[{_UNKNOWN_PEER}] ").iterator(_BATCH_SIZE):
        candidates = [
            name
            for name, last_hour in last_hours.items()
            if creation_times.get(name, entry.created_at) <= entry.created_at < last_hour + _HOUR
        ]
        if len(candidates) == 1:
            entry.detail = entry.detail.replace(_UNKNOWN_PEER, candidates[0], 1)
            entry.save(update_fields=["detail"])


def fill_daily_usage(apps: Any, schema_editor: Any) -> None:
    """0.1.0 counted tokens when a task finished, had no prices, and did not count runs. A task counts as one run."""
    alias = schema_editor.connection.alias
    statistics, tasks, usage = (
        apps.get_model("openclaw_a2a", name).objects.db_manager(alias)
        for name in ("HourlyTaskStats", "Task", "DailyUsage")
    )
    has_no_tokens = Q(input_tokens=0, output_tokens=0)
    token_sums = [Sum("input_tokens"), Sum("output_tokens")]
    finished = (
        statistics.exclude(has_no_tokens, state="TASK_STATE_REJECTED")
        .values_list(TruncDate("hour", tzinfo=UTC), "peer_name", "agent_name")
        .annotate(run_count=Sum("tasks"), unknown_count=Sum("tasks", filter=has_no_tokens, default=0))
        .annotate(*token_sums)
    )
    # Later runs add only their own tokens, so the tokens of unfinished tasks are counted here.
    unfinished = (
        tasks.filter(
            state__in=["TASK_STATE_WORKING", "TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"]
        )
        .exclude(has_no_tokens)
        .values_list(TruncDate("updated_at", tzinfo=UTC), "peer__name", "agent_id")
        .annotate(run_count=models.Count("pk"), unknown_count=Value(0))
        .annotate(*token_sums)
    )
    totals: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for *key, runs, runs_without_usage, input_tokens, output_tokens in [*finished, *unfinished]:
        totals[tuple(key)].update(
            runs=runs,
            runs_without_usage=runs_without_usage,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            unpriced_tokens=input_tokens + output_tokens,
        )
    usage.bulk_create(
        (
            usage.model(day=day, peer_name=peer_name, agent_name=agent_name, cost=0, **counters)
            for (day, peer_name, agent_name), counters in totals.items()
        ),
        batch_size=_BATCH_SIZE,
        ignore_conflicts=True,
    )


def _generate_session_keys(installation: Any, agent: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield (peer id, a batch of the session keys of that peer's conversations with `agent`)."""
    contexts = agent.tasks.exclude(started_at=None).order_by("peer_id").values_list("peer_id", "context_id")
    for peer_id, rows in groupby(contexts.distinct().iterator(_BATCH_SIZE), itemgetter(0)):
        for batch in batched(rows, _BATCH_SIZE, strict=False):
            yield peer_id, [_compute_digest(f"{installation.key.hex}\n{peer_id}\n{row[1]}") for row in batch]


def _generate_labels(name: str) -> Iterator[str]:
    for number in count(1):
        suffix = " (removed)" if number == 1 else f" (removed {number})"
        yield name[: 64 - len(suffix)] + suffix


def _select_rows(apps: Any, schema_editor: Any, model_name: str) -> Any:
    return apps.get_model("openclaw_a2a", model_name).objects.using(schema_editor.connection.alias)


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Migration(migrations.Migration):
    dependencies = [("openclaw_a2a", "0002_rename_and_extend")]

    operations = [
        migrations.RunPython(convert_agents),
        migrations.RunPython(convert_peers),
        migrations.RunSQL([_NUMBER_RUNS, _SET_JOB_STATES, _WRAP_REQUEST_METADATA]),
        migrations.RunPython(mark_unacknowledged_messages),
        migrations.RunPython(fill_result_states),
        migrations.RunPython(keep_conversation_ids),
        migrations.RunSQL(
            "UPDATE openclaw_a2a_job SET is_head = true WHERE id IN (SELECT min(id) FROM openclaw_a2a_job GROUP BY peer_id, context_id)"
        ),
        migrations.RunPython(relabel_removed_counters),
        migrations.RunPython(attribute_approval_decisions),
        migrations.RunPython(fill_daily_usage),
    ]
