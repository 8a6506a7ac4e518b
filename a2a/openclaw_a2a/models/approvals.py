from django.db import models
from django.utils import timezone

from .tasks import Task


class ApprovalQuerySet(models.QuerySet["Approval"]):
    def filter_pending(self) -> ApprovalQuerySet:
        return self.filter(status=Approval.Status.PENDING)

    def filter_unexpired(self) -> ApprovalQuerySet:
        """Pending approvals, without those that are past `expires_at` and that no worker has closed yet."""
        return self.filter_pending().filter(expires_at__gt=timezone.now())


class Approval(models.Model):
    """A decision that a task is waiting for."""

    class Kind(models.TextChoices):
        HOLD = "hold", "Before the task runs"
        REQUEST = "request", "Asked by the agent"

    class Status(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        DENIED = "denied"
        EXPIRED = "expired"
        WITHDRAWN = "withdrawn"

    task = models.ForeignKey(Task, models.CASCADE, related_name="approvals")
    kind = models.CharField(max_length=8, choices=Kind.choices)
    description = models.TextField()
    status = models.CharField(max_length=10, choices=Status.choices, default=Status.PENDING, db_index=True)
    created_at = models.DateTimeField("asked", default=timezone.now)
    expires_at = models.DateTimeField("expires")
    decided_at = models.DateTimeField("decided", null=True)
    decided_by = models.CharField(max_length=200, blank=True)

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        default_permissions = ["view"]
        permissions = [("decide_approval", "Can approve or deny")]

    def __str__(self) -> str:
        return f"Approval {self.pk}"
