"""Hourly counters. Charts read these, so they are quick on any store and outlast pruned tasks."""

from django.db import models

from .tasks import STATE_CHOICES

# The upper bounds of the latency buckets, in seconds. One more bucket holds the rest.
LATENCY_BOUNDS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)


class HourlyTaskStats(models.Model):
    """Tasks that finished in one hour with one outcome, within one latency bucket."""

    hour = models.DateTimeField()
    shard = models.IntegerField(default=0, help_text="Sum over it. See `BatchSql.add_to_counters`.")
    peer_name = models.CharField(max_length=64)
    agent_name = models.CharField(max_length=64)
    state = models.CharField(max_length=32, choices=STATE_CHOICES)
    bucket = models.SmallIntegerField(help_text="An index into LATENCY_BOUNDS.")
    task_count = models.BigIntegerField()
    total_duration_s = models.FloatField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                fields=["hour", "peer_name", "agent_name", "state", "bucket", "shard"],
                name="a2a_one_task_counter",
            )
        ]


class HourlyErrorCount(models.Model):
    """Requests refused in one hour for one reason. Unauthenticated ones have an empty `peer_name`."""

    hour = models.DateTimeField()
    shard = models.IntegerField(default=0, help_text="Sum over it. See `BatchSql.add_to_counters`.")
    peer_name = models.CharField(max_length=64, blank=True)
    reason = models.CharField(max_length=40, help_text="The name of a protocol.errors.ErrorCode.")
    request_count = models.BigIntegerField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                fields=["hour", "peer_name", "reason", "shard"], name="a2a_one_error_counter"
            )
        ]
