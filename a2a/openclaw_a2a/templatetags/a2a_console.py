"""Formatting and permission-aware links for the console's templates and lists."""

import math
from datetime import datetime, timedelta
from typing import Any

import msgspec
from django import template
from django.contrib.admin.utils import quote
from django.template.context import RequestContext
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import slugify

from ..models import Approval

register = template.Library()

_COLLAPSED_LENGTH = 600
_COLLAPSED_LINE_COUNT = 8


def has_permission(user: Any, *codenames: str) -> bool:
    """Whether `user` has any of the app's permissions with these codenames."""
    return any(user.has_perm(f"openclaw_a2a.{codename}") for codename in codenames)


@register.filter
def can_view(user: Any, model_name: str | None) -> bool:
    """Whether `user` may open the model's list and pages."""
    return has_permission(user, *(f"{action}_{model_name}" for action in ("view", "change", "decide")))


@register.simple_tag(takes_context=True, name="a2a_link")
def format_link(context: RequestContext, model_name: str, primary_key: Any, label: Any = None) -> str:
    """Link to an object's page. A user who may not open that page gets plain text."""
    request, label = context.request, primary_key if label is None else label
    if not can_view(request.user, model_name):
        return format_html("{}", label)
    url = reverse(
        f"admin:openclaw_a2a_{model_name}_change",
        args=[quote(primary_key)],
        current_app=getattr(request, "current_app", None),
    )
    return format_html('<a href="{}">{}</a>', url, label)


@register.simple_tag(name="a2a_approval_count")
def count_approvals() -> int:
    return Approval.objects.filter_unexpired().count()


@register.inclusion_tag("admin/openclaw_a2a/parts/long_text.html", name="a2a_long_text")
def collapse_text(text: str) -> dict[str, Any]:
    """Show the start of a long text, and the remainder in a collapsed element."""
    start = "".join(text[:_COLLAPSED_LENGTH].splitlines(keepends=True)[:_COLLAPSED_LINE_COUNT])
    return {"start": start, "remainder": text[len(start) :]}


def truncate_table(rows: list[Any], max_rows: int) -> dict[str, Any]:
    """Return the `table` of `parts/truncation.html`."""
    return {"rows": rows[:max_rows], "row_count": len(rows)}


@register.filter(name="duration")
def format_duration(duration: timedelta | float) -> str:
    seconds = max(duration.total_seconds() if isinstance(duration, timedelta) else duration, 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    for unit, unit_s, limit in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 48)):
        if (amount := seconds / unit_s) < limit:
            return f"{round(amount, 1 if amount < 10 else 0):g} {unit}"
    return f"{seconds / 86400:.0f} days"


@register.filter(name="relative_time")
def format_relative_time(time: datetime) -> str:
    """Format `time` relative to now, with the exact time as a tooltip."""
    age = timezone.now() - time
    if abs(age) < timedelta(seconds=10):
        text = "just now"
    else:
        text = f"{format_duration(age)} ago" if age > timedelta() else f"in {format_duration(-age)}"
    exact = f"{timezone.localtime(time):%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', time.isoformat(), exact, text)


@register.filter(name="number")
def format_number(amount: float) -> str:
    """A fraction has two decimals, or two significant digits if it is smaller than that shows."""
    if amount == int(amount):
        return f"{int(amount):,}"
    return f"{amount:,.{max(2, 1 - math.floor(math.log10(abs(amount))))}f}"


@register.filter(name="measured")
def format_measurement(amount: float | None, is_lower_bound: bool) -> str:
    if amount is None:
        return "unknown"
    return f"{'≥\N{NO-BREAK SPACE}' if is_lower_bound else ''}{format_number(amount)}"


def format_name(name: str) -> str:
    """For a narrow column: CSS truncates a long name, and the tooltip has all of it."""
    return format_html('<span class="a2a-name" title="{0}">{0}</span>', name)


@register.filter(name="badge")
def format_badge(label: str) -> str:
    return format_html('<span class="a2a-badge a2a-{}">{}</span>', slugify(label), label.capitalize())


@register.filter(name="indented_json")
def format_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()
