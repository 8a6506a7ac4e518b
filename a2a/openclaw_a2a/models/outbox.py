"""Outbound state: deliveries and their attempts, webhooks, remote conversations and poll budgets."""

import msgspec
from django.db import models
from django.db.models import Q
from django.utils import timezone

from ..protocol.content import extract_text
from ..protocol.replies import collect_parts, extract_answer
from ..protocol.states import INTERRUPTED, State
from ..protocol.types import Message, Part, StreamResponse
from .encryption import EncryptedTextField
from .peers import Peer
from .tasks import Task


class Webhook(models.Model):
    """One push notification configuration of a task."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="webhooks", db_index=False)
    config_id = models.CharField("configuration ID", max_length=255)
    url = models.CharField("URL", max_length=2000)
    encrypted_config = EncryptedTextField(editable=False)
    encrypted_headers = EncryptedTextField(editable=False)
    protocol_version = models.CharField(max_length=3)
    created_at = models.DateTimeField("created", default=timezone.now)

    class Meta:
        default_permissions = ["view"]
        verbose_name = "push configuration"
        constraints = [models.UniqueConstraint(fields=["task", "config_id"], name="a2a_one_webhook")]

    def __str__(self) -> str:
        return self.config_id

    @property
    def ordering_key(self) -> str:
        return f"webhook:{self.pk}"


class DeliveryQuerySet(models.QuerySet["Delivery"]):
    def filter_pending(self) -> DeliveryQuerySet:
        return self.filter(status=Delivery.Status.PENDING)

    def filter_due(self) -> DeliveryQuerySet:
        return self.filter(due_at__lte=timezone.now())


class Delivery(models.Model):
    class Kind(models.TextChoices):
        MESSAGE = "message"
        NOTIFICATION = "notification"
        CANCEL = "cancel"
        APPROVAL = "approval", "Approval notification"

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"
        UNKNOWN = "unknown", "Outcome unknown"
        WITHDRAWN = "withdrawn"

    kind = models.CharField(max_length=12, choices=Kind.choices)
    peer = models.ForeignKey(Peer, models.CASCADE, related_name="deliveries", db_index=False)
    ordering_key = models.CharField(
        max_length=40, help_text="Deliveries with the same key are sent in order."
    )
    body = models.TextField()
    message_id = models.CharField("message ID", max_length=255, blank=True)
    conversation_key = models.CharField(
        max_length=64, blank=True, help_text="Selects the contextId of a message whose body has none."
    )
    in_reply_to = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="answers")
    # Not a foreign key, because a delivery outlives the local task that caused it.
    task_id = models.CharField("task ID", max_length=36, blank=True)
    url = models.CharField(
        "URL", max_length=2000, blank=True, help_text="A webhook's URL, or the peer's at the latest send."
    )
    encrypted_headers = EncryptedTextField(blank=True, editable=False)
    # The W3C headers of the trace that caused the delivery.
    trace_context = models.JSONField(null=True, blank=True, editable=False)

    status = models.CharField(max_length=9, choices=Status.choices, default=Status.PENDING)
    error = models.TextField(blank=True, help_text="The error of the latest attempt.")
    result = models.TextField(blank=True, help_text="The peer's latest reply: a task or a message.")
    result_state = models.CharField(max_length=32, blank=True, help_text="The task state in the result.")
    failure_count = models.PositiveIntegerField(
        default=0, help_text="The number of consecutive failed attempts."
    )
    claim_count = models.BigIntegerField(default=0, help_text="Only the latest claim may record an outcome.")
    is_claimed = models.BooleanField(
        default=False, help_text="An attempt has started and has no outcome yet."
    )
    may_be_accepted = models.BooleanField(
        default=False, help_text="The peer may have accepted an attempt that it did not acknowledge."
    )
    created_at = models.DateTimeField("created", default=timezone.now)
    # A claim sets this to the end of its lease, so the work of a dead process becomes due by itself.
    # It is NULL when the delivery has finished, or is blocked behind an earlier one.
    due_at = models.DateTimeField("next attempt", null=True, default=timezone.now)
    expires_at = models.DateTimeField("expires")
    delivered_at = models.DateTimeField("delivered", null=True)
    finished_at = models.DateTimeField("finished", null=True)

    objects = DeliveryQuerySet.as_manager()

    class Meta:
        default_permissions = ["view"]
        permissions = [("retry_delivery", "Can retry delivery")]
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["status", "ordering_key", "id"], name="a2a_delivery_by_ordering_key"),
            models.Index(fields=["status", "id"], name="a2a_delivery_by_status"),
            models.Index(fields=["peer", "id"], name="a2a_delivery_by_peer"),
            models.Index(fields=["task_id", "id"], name="a2a_delivery_by_task"),
            models.Index(fields=["due_at", "status"], name="a2a_delivery_by_due"),
            models.Index(fields=["finished_at"], name="a2a_delivery_by_finish"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["message_id", "peer"],
                condition=Q(message_id__gt=""),
                name="a2a_unique_delivery_message",
            )
        ]

    def __str__(self) -> str:
        return f"Delivery {self.pk}"

    @property
    def message(self) -> Message:
        return msgspec.json.decode(self.body, type=Message)

    @property
    def text(self) -> str:
        """What was sent: a message's text, a notification's JSON, or the quoted id of a task to cancel."""
        return extract_text(self.message.parts) if self.kind == self.Kind.MESSAGE else self.body

    @property
    def destination(self) -> str:
        """Where it was sent, safe to show: a query often holds a key."""
        return "APPROVAL_WEBHOOK_URL" if self.kind == self.Kind.APPROVAL else self.url.partition("?")[0]

    @property
    def reply(self) -> StreamResponse:
        return msgspec.json.decode(self.result or "{}", type=StreamResponse)

    @property
    def answer(self) -> str:
        return extract_answer(self.reply)

    @property
    def files(self) -> list[Part]:
        return [part for part in collect_parts(self.reply) if part.is_file]

    @property
    def remote_task_id(self) -> str:
        return task.id if (task := self.reply.task) else ""

    @property
    def remote_state(self) -> State | None:
        return State(self.result_state) if self.result_state else None

    @property
    def completed(self) -> bool:
        return self.remote_state is State.COMPLETED

    @property
    def awaits_answer(self) -> bool:
        unsent = (self.Status.FAILED, self.Status.WITHDRAWN)
        return (
            self.kind == self.Kind.MESSAGE
            and self.remote_state in INTERRUPTED
            and not self.answers.exclude(status__in=unsent).exists()
        )

    @property
    def can_retry(self) -> bool:
        """A claim clears `error`, so this is false while an attempt is in flight."""
        return bool(self.error) and self.status != self.Status.WITHDRAWN and not self.is_claimed

    @property
    def can_withdraw(self) -> bool:
        return self.status not in (self.Status.DELIVERED, self.Status.WITHDRAWN) and not self.is_claimed


class Attempt(models.Model):
    delivery = models.ForeignKey(Delivery, models.CASCADE, related_name="attempts")
    started_at = models.DateTimeField("when")
    duration_s = models.FloatField()
    is_successful = models.BooleanField()
    outcome = models.TextField()

    class Meta:
        default_permissions = ["view"]
        ordering = ["id"]


class RemoteConversation(models.Model):
    """The `contextId` under which a remote agent knows one local conversation."""

    remote_peer = models.ForeignKey(Peer, models.CASCADE, related_name="+", db_index=False)
    key = models.CharField(max_length=64)
    calling_peer = models.ForeignKey(Peer, models.CASCADE, null=True, related_name="remote_conversations")
    # JSON, because an id may hold any character and PostgreSQL stores no NUL.
    encoded_context_id = models.TextField()
    context_digest = models.CharField(max_length=64)
    is_generated = models.BooleanField(
        default=False, help_text="The gateway chose the id, because the remote agent repeats its own."
    )
    used_at = models.DateTimeField(default=timezone.now, db_index=True, help_text="Accurate to an hour.")

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["remote_peer"], condition=Q(is_generated=True), name="a2a_generated_contexts"
            )
        ]
        constraints = [
            models.UniqueConstraint(fields=["remote_peer", "key"], name="a2a_unique_conversation_key"),
            models.UniqueConstraint(
                fields=["remote_peer", "context_digest"], name="a2a_unique_remote_context"
            ),
        ]

    @property
    def context_id(self) -> str:
        return msgspec.json.decode(self.encoded_context_id, type=str)


class PollBudget(models.Model):
    """See `outbound.poll_budget`."""

    peer = models.OneToOneField(Peer, models.CASCADE, primary_key=True, related_name="+")
    full_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
