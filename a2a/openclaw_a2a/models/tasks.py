"""What is stored of a task. Only `storage.transaction` writes these tables, and only retention deletes tasks.

Peers' and agents' content is kept as JSON text: a JSON column would reorder keys and refuse NUL.
"""

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Q

from ..domain.jobs import JobState
from ..protocol import limits
from ..protocol.states import STORED, State
from .agents import Agent
from .peers import Peer

STATE_CHOICES = [(state.value, state.label.capitalize()) for state in STORED]


class KeyField(models.CharField):
    """On PostgreSQL it compares as bytes, so one index serves `LIKE` too, and Django adds no second one."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str | None:
        if connection.vendor == "postgresql":
            return f'character varying({self.max_length}) COLLATE "C"'
        return super().db_type(connection)


class Task(models.Model):
    id = KeyField("ID", primary_key=True, max_length=36)
    peer = models.ForeignKey(Peer, models.PROTECT, related_name="tasks", db_index=False)
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="tasks", db_index=False)
    context_id = models.CharField("context ID", max_length=128)
    protocol_version = models.CharField(max_length=3)
    state = models.CharField(max_length=32, choices=STATE_CHOICES)
    status_message = models.TextField(blank=True)
    metadata = models.TextField(blank=True)
    needs_grant = models.BooleanField(
        default=False, help_text="The peer named the agent, instead of being routed to it."
    )
    direct_reply = models.BooleanField(
        default=False, help_text="A blocking send answers with a bare Message."
    )
    error_summary = models.TextField(
        blank=True, help_text="The exception's type and message. For operators only."
    )
    cause = models.TextField(
        blank=True, help_text="The traceback, or another detailed cause. For operators only."
    )
    traceparent = models.CharField(
        max_length=55, blank=True, help_text="Of its latest message, if that was sampled."
    )
    checkpoint = models.TextField(blank=True, help_text="What the backend needs to continue the task.")
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    history_bytes = models.BigIntegerField(default=0)
    output_bytes = models.BigIntegerField(default=0)
    last_event = models.BigIntegerField(default=0)
    run_sequence = models.BigIntegerField(
        null=True,
        help_text="The id of its latest job, once that has started. It orders a conversation's history.",
    )
    created_at = models.DateTimeField("created")
    started_at = models.DateTimeField("started", null=True, help_text="When its latest run began.")
    updated_at = models.DateTimeField("updated", help_text="When its status last changed.")

    class Meta:
        default_permissions = ["view"]
        permissions = [("cancel_task", "Can cancel task")]
        indexes = [
            models.Index(fields=["peer", "updated_at", "id", "state"], name="a2a_task_by_peer"),
            # Without `id` here, SQLite would read all of a peer's tasks to save sorting a few.
            models.Index(fields=["context_id", "peer", "updated_at", "id"], name="a2a_task_by_context"),
            models.Index(
                fields=["context_id", "peer", "run_sequence"],
                condition=Q(run_sequence__isnull=False),
                name="a2a_task_by_run",
            ),
            models.Index(fields=["state", "updated_at"], name="a2a_task_by_state"),
            models.Index(
                fields=["peer", "state"],
                condition=Q(state__in=[State.INPUT_REQUIRED.value, State.AUTH_REQUIRED.value]),
                name="a2a_task_interrupted",
            ),
            models.Index(fields=["traceparent"], condition=Q(traceparent__gt=""), name="a2a_task_by_trace"),
            models.Index(fields=["agent", "id"], name="a2a_task_by_agent"),
        ]

    def __str__(self) -> str:
        return self.id


class Message(models.Model):
    """One message of a task's history: the peer's, or a question from the agent."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="messages")
    peer = models.ForeignKey(Peer, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    # Null for the agent's messages, which take no part in deduplication.
    message_id = models.CharField(max_length=limits.MESSAGE_ID_LENGTH, null=True)  # noqa: DJ001
    body = models.TextField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["message_id", "peer"], name="a2a_one_task_per_message")
        ]


class PrunedMessage(models.Model):
    """The `messageId` of a task pruned early, so that a retry starts nothing."""

    peer = models.ForeignKey(Peer, models.CASCADE, related_name="+", db_index=False)
    message_id = models.CharField(max_length=limits.MESSAGE_ID_LENGTH)
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["message_id", "peer"], name="a2a_one_pruned_message")]


class Artifact(models.Model):
    """Written when a run ends. Until then a task's artifacts are read from its events."""

    pk = models.CompositePrimaryKey("task", "position")
    task = models.ForeignKey(Task, models.CASCADE, related_name="artifacts", db_index=False)
    position = models.IntegerField()
    body = models.TextField()

    class Meta:
        default_permissions = ()


class Event(models.Model):
    """Consecutive entries of a task's log, committed together. The last has number `last_sequence`."""

    pk = models.CompositePrimaryKey("task", "last_sequence")
    task = models.ForeignKey(Task, models.CASCADE, related_name="events", db_index=False)
    last_sequence = models.BigIntegerField()
    created_at = models.DateTimeField()
    entries = models.TextField()

    class Meta:
        default_permissions = ()


class JobQuerySet(models.QuerySet["Job"]):
    def filter_running(self) -> JobQuerySet:
        return self.filter(worker__isnull=False)

    def filter_queued(self) -> JobQuerySet:
        return self.filter(state=JobState.QUEUED)


class Job(models.Model):
    """A message that is waiting for its run, or in it. A task has one exactly while it is working."""

    task = models.OneToOneField(Task, models.CASCADE, related_name="job")
    # Copies of the task's own, so that scheduling reads only this small table.
    peer = models.ForeignKey(Peer, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    agent = models.ForeignKey(Agent, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    context_id = models.CharField(max_length=128)
    request_context = models.TextField(blank=True, help_text="A `domain.snapshots.RequestContext`, as JSON.")
    state = models.CharField(
        max_length=20, choices=[(each.value, each.name) for each in JobState], default=JobState.QUEUED.value
    )
    worker = models.CharField(max_length=36, null=True)  # noqa: DJ001
    started_at = models.DateTimeField(null=True)
    collected = models.BooleanField(db_default=False, help_text="Part of the run of an earlier job.")
    is_head = models.BooleanField(default=False, help_text="It is the oldest job of its conversation.")
    has_remote_reader = models.BooleanField(
        db_default=False, help_text="A stream in another process reads it."
    )
    resumable = models.BooleanField(db_default=False, help_text="Another process can reattach to the run.")

    objects = JobQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["peer", "context_id", "id"], name="a2a_job_by_conversation"),
            models.Index(
                fields=["agent", "peer", "id"],
                condition=Q(state=JobState.QUEUED.value, is_head=True),
                name="a2a_job_ready",
            ),
            models.Index(
                fields=["agent", "peer", "collected", "worker"],
                condition=Q(worker__isnull=False),
                name="a2a_job_running",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["peer", "context_id"],
                condition=Q(worker__isnull=False, collected=False),
                name="a2a_one_run_per_conversation",
            )
        ]
