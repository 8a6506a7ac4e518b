"""Task statistics for a reporting period, from the hourly counters."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, Sum

from ..models import Delivery, HourlyErrorCount, HourlyTaskStats, Peer
from ..protocol.states import State
from ..storage.statistics import get_current_hour

type Row = dict[str, Any]

# The first condition lets the database use the status index.
FAILING_DELIVERIES = Q(
    status__in=[Delivery.Status.PENDING, Delivery.Status.FAILED, Delivery.Status.UNKNOWN]
) & ~Q(status=Delivery.Status.PENDING, failure_count=0)
# In this order, because the second annotation hides the column of the same name.
_TASK_COUNTS = {
    "failure_count": Sum("task_count", filter=Q(state=State.FAILED), default=0),
    "task_count": Sum("task_count"),
}


@dataclass(frozen=True)
class Period:
    title: str
    hours: int

    @property
    def start(self) -> datetime:
        """The start of the hour in which the period begins, because the counters have no finer resolution."""
        return get_current_hour() - timedelta(hours=self.hours)


PERIODS = {"day": Period("24 hours", 24), "week": Period("7 days", 7 * 24)}


def count_finished_tasks(since: datetime) -> list[tuple[datetime, str, int, int]]:
    """Return (hour, state, latency bucket, task count) rows."""
    rows = HourlyTaskStats.objects.filter(hour__gte=since).values_list("hour", "state", "bucket")
    return list(rows.annotate(Sum("task_count")))


def list_failing_agents(since: datetime) -> list[Row]:
    rows: Any = HourlyTaskStats.objects.filter(hour__gte=since).values("agent_name").annotate(**_TASK_COUNTS)
    return list(rows.filter(failure_count__gt=0).order_by("-failure_count", "agent_name"))


def list_refusals(since: datetime) -> list[Row]:
    rows: Any = HourlyErrorCount.objects.filter(hour__gte=since).values("peer_name", "reason")
    return list(rows.annotate(request_count=Sum("request_count")).order_by("-request_count", "peer_name"))


def list_peer_activity(since: datetime) -> list[Row]:
    """Return one row for each peer name, ordered by tasks plus refused requests."""
    task_rows: Any = HourlyTaskStats.objects.filter(hour__gte=since).values("peer_name")
    totals = {
        "total_s": Sum("total_duration_s"),
        "input_count": Sum("input_tokens"),
        "output_count": Sum("output_tokens"),
    }
    rows: defaultdict[str, Row] = defaultdict(lambda: dict.fromkeys([*_TASK_COUNTS, *totals], 0))
    rows.update({row["peer_name"]: row for row in task_rows.annotate(**_TASK_COUNTS, **totals)})
    refusal_counts: Counter[str] = Counter()
    for row in list_refusals(since):
        refusal_counts[row["peer_name"]] += row["request_count"]
    peer_ids = dict(Peer.objects.values_list("name", "pk"))
    activity = [
        rows[name]
        | {
            "peer_name": name,
            "peer_id": peer_ids.get(name),
            "refusal_count": refusal_counts[name],
            "mean_s": rows[name]["total_s"] / (rows[name]["task_count"] or 1),
        }
        for name in sorted({*rows, *refusal_counts} - {""})
    ]
    return sorted(activity, key=lambda row: -row["task_count"] - row["refusal_count"])
