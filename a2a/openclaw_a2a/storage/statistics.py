"""The hourly counters that the console reads, and the gauges that span all processes."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from django.utils.timezone import now

from ..db.batch_sql import BatchSql
from ..domain.snapshots import TaskSnapshot
from ..models import Approval, DailyUsage, HourlyErrorCount, HourlyTaskStats, Job
from ..models.statistics import LATENCY_BOUNDS

# The tables whose rows name a peer in `peer_name`, and outlive it.
PEER_COUNTER_MODELS = (DailyUsage, HourlyTaskStats, HourlyErrorCount)


def count_finished_tasks(sql: BatchSql, tasks: list[TaskSnapshot]) -> None:
    """Call it in the transaction that finishes `tasks`, so that each counts exactly once."""
    totals: dict[tuple[object, ...], list[float]] = {}
    hour = sql.to_db_time(get_current_hour())
    for task in tasks:
        seconds = task.duration_s
        key = (hour, task.peer_name, task.agent_id, task.state, bisect_left(LATENCY_BOUNDS, seconds))
        total = totals.setdefault(key, [0, 0.0, 0, 0])
        total[0] += 1
        total[1] += seconds
        total[2] += task.input_tokens
        total[3] += task.output_tokens
    sql.add_to_counters(
        HourlyTaskStats,
        "hour peer_name agent_name state bucket",
        "task_count total_duration_s input_tokens output_tokens",
        [(*key, *total) for key, total in totals.items()],
    )


def save_request_activity(
    sql: BatchSql, error_counts: Mapping[tuple[str, str], int], used_token_ids: Collection[Any]
) -> None:
    """`error_counts` is keyed by (peer name, error code name)."""
    hour = sql.to_db_time(get_current_hour())
    rows = [(hour, *key, count) for key, count in error_counts.items()]
    sql.add_to_counters(HourlyErrorCount, "hour peer_name reason", "request_count", rows)
    sql.execute_statement(
        "UPDATE {token} SET last_used_at = %s "
        "WHERE id IN (SELECT id FROM {token} WHERE id IN {integer_list} {skip_locked})",
        *(now(), [*used_token_ids]),
    )


def count_backlog() -> dict[str, int]:
    return {
        "running_tasks": Job.objects.filter_running().count(),
        "queued_tasks": Job.objects.filter_queued().count(),
        "pending_approvals": Approval.objects.filter_pending().count(),
    }


def get_current_hour() -> datetime:
    return now().replace(minute=0, second=0, microsecond=0)
