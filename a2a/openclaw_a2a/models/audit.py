from django.db import models
from django.utils import timezone


class AuditEntry(models.Model):
    """Who did what. It names things as text, so it outlives them."""

    created_at = models.DateTimeField("when", default=timezone.now, db_index=True)
    actor = models.CharField("who", max_length=200)
    action = models.CharField(max_length=40)
    subject = models.CharField(max_length=200)
    detail = models.TextField(blank=True)

    class Meta:
        default_permissions = ["view"]
        verbose_name_plural = "audit trail"

    def __str__(self) -> str:
        return f"{self.action}: {self.subject}"

    @classmethod
    def create_entry(cls, actor: str, action: str, subject: object, detail: str = "") -> None:
        cls.objects.create(actor=actor[:200], action=action, subject=str(subject)[:200], detail=detail)
