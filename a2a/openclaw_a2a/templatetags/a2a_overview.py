"""The overview page. It reads the hourly counters, the job table and index ranges of the task table."""

from collections import Counter, defaultdict
from datetime import timedelta
from typing import Any

from django import template
from django.http import HttpRequest
from django.template.context import RequestContext
from django.utils import timezone

from ..models import Agent, Approval, Delivery, HourlyTaskStats, Job, Peer, Task
from ..protocol.states import INTERRUPTED, State
from ..services import statistics
from . import charts
from .a2a_console import can_view, truncate_table

register = template.Library()

_OUTCOMES = (State.COMPLETED, State.FAILED, State.REJECTED, State.CANCELED)
# Period name: (hours in a bar, strftime format of an axis label).
_CHART_SCALES = {"day": (1, "%H:%M"), "week": (6, "%a")}
_BARS_PER_LABEL = 4
_MAX_TABLE_ROWS = 10
_MAX_PEER_ROWS = 50


@register.inclusion_tag("admin/openclaw_a2a/overview.html", takes_context=True, name="a2a_overview")
def build_overview(context: RequestContext) -> dict[str, Any]:
    return {"perms": context.get("perms"), **_describe_overview(context.request)}


def _describe_overview(request: HttpRequest) -> dict[str, Any]:
    context: dict[str, Any] = {}
    if can_view(request.user, "approval"):
        context["approval_count"] = Approval.objects.filter_unexpired().count()
    if can_view(request.user, "delivery"):
        context["failing_delivery_count"] = Delivery.objects.filter(statistics.FAILING_DELIVERIES).count()
    if not can_view(request.user, "task"):
        return context
    period_name = name if (name := request.GET.get("period", "")) in statistics.PERIODS else "day"
    start = statistics.PERIODS[period_name].start
    context |= {
        "period_name": period_name,
        "period": statistics.PERIODS[period_name],
        "periods": statistics.PERIODS,
        "running_count": Job.objects.filter_running().count(),
        "queued_count": Job.objects.filter_queued().count(),
        "interrupted_count": Task.objects.filter(state__in=INTERRUPTED).count(),
        "failing_agents": truncate_table(statistics.list_failing_agents(start), _MAX_TABLE_ROWS),
        "peers": truncate_table(statistics.list_peer_activity(start), _MAX_PEER_ROWS),
        "refusals": truncate_table(statistics.list_refusals(start), _MAX_TABLE_ROWS),
        **_describe_finished_tasks(period_name),
    }
    has_activity = context["counted_total"] or context["refusals"]["rows"]
    return context | {"next_step": None if has_activity else _get_next_step()}


@register.filter(name="humanize_constant")
def humanize_constant(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _get_next_step() -> str | None:
    if not Agent.objects.exists():
        return "agent"
    if not Peer.objects.exists():
        return "peer"
    return None if Task.objects.exists() or HourlyTaskStats.objects.exists() else "message"


def _describe_finished_tasks(period_name: str) -> dict[str, Any]:
    period, (bar_hours, label_format) = statistics.PERIODS[period_name], _CHART_SCALES[period_name]
    start, bar_width, bar_count = period.start, timedelta(hours=bar_hours), period.hours // bar_hours + 1
    counts_by_bar: defaultdict[int, Counter[str]] = defaultdict(Counter)
    state_counts: Counter[str] = Counter()
    bucket_counts: Counter[int] = Counter()
    for hour, state, bucket, task_count in statistics.count_finished_tasks(start):
        counts_by_bar[min((hour - start) // bar_width, bar_count - 1)][state] += task_count
        state_counts[state] += task_count
        bucket_counts[bucket] += task_count
    columns = []
    for index in range(bar_count):
        time = timezone.localtime(start + index * bar_width)
        label = time.strftime(label_format) if index % _BARS_PER_LABEL == _BARS_PER_LABEL // 2 else ""
        columns.append(
            (label, f"{time:%a %H:%M}", {each.label: counts_by_bar[index][each] for each in _OUTCOMES})
        )
    # A tile shows the tasks that its list has. The counters also include those that retention deleted.
    stored = {state: Task.objects.filter(state=state, updated_at__gte=start).count() for state in _OUTCOMES}
    return {
        "finished_count": sum(stored.values()),
        "deleted_finished_count": max(0, state_counts.total() - sum(stored.values())),
        "failed_count": stored[State.FAILED],
        "deleted_failed_count": max(0, state_counts[State.FAILED] - stored[State.FAILED]),
        "counted_total": state_counts.total(),
        "outcomes": [(state, state_counts[state]) for state in _OUTCOMES],
        "outcome_chart": charts.build_bar_chart(columns),
        "latency_chart": charts.build_latency_chart(bucket_counts),
        "median": charts.describe_quantile(bucket_counts, 0.5),
        "percentile_95": charts.describe_quantile(bucket_counts, 0.95),
    }
