from collections.abc import Collection
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from ..models import Delivery, Task
from ..protocol.ids import TASK_ID
from ..protocol.states import TERMINAL
from ..services.bulk_cancellation import CancelResult, find_collected_tasks, request_cancels
from ..services.message_previews import build_excerpt, decode_message_text
from ..templatetags.a2a_console import (
    can_view,
    format_badge,
    format_duration,
    format_name,
    format_relative_time,
    has_permission,
)
from . import task_details
from .base import Context, get_actor
from .deliveries import get_outcome
from .downloads import build_download, download_part
from .records import CURSOR_PARAMETER, Page, RecordAdmin, decode_cursor, encode_cursor
from .task_list import (
    AgentFilter,
    PeriodFilter,
    StateFilter,
    TaskPeerFilter,
    find_tasks,
    select_unfinished_tasks,
)
from .transcript import build_transcript

MAX_TASKS_PER_CANCEL = 5000
_MAX_NOTIFICATIONS_SHOWN = 20
_MAX_TASKS_PREVIEWED = 10


@admin.register(Task)
class TaskAdmin(RecordAdmin):
    change_list_template = "admin/openclaw_a2a/task/list.html"
    list_display = [
        *("format_message", "format_phase", "format_peer", "format_agent_id"),
        *("format_received", "format_elapsed"),
    ]
    list_filter = [StateFilter, PeriodFilter, TaskPeerFilter, AgentFilter]
    search_fields = ["id"]
    search_help_text = "The whole ID of a task, a context, a message or a trace."
    actions = ["cancel_selected"]
    empty_list_text = "Tasks appear here as soon as a peer sends a message."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Task]:
        return Task.objects.select_related("peer", "job")

    def load_page(self, changelist: ChangeList, cursor: list[str]) -> Page:
        values = ((spec.parameter_name, spec.value()) for spec in changelist.filter_specs)  # type: ignore[attr-defined]
        filters = {name: value for name, value in values if value}
        return find_tasks(filters, changelist.query.strip(), cursor, self.list_per_page)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        return queryset, False

    @admin.display(description="message")
    def format_message(self, task: Any) -> str:
        return build_excerpt(decode_message_text(task.first_message_body)) or f"Task {task.pk}"

    @admin.display(description="status")
    def format_phase(self, task: Task) -> str:
        return format_badge(task_details.get_phase(task))

    @admin.display(description="peer")
    def format_peer(self, task: Task) -> str:
        return format_name(task.peer.name)

    @admin.display(description="agent")
    def format_agent_id(self, task: Task) -> str:
        return format_name(task.agent_id)

    @admin.display(description="received")
    def format_received(self, task: Task) -> str:
        return format_relative_time(task.created_at)

    @admin.display(description="took")
    def format_elapsed(self, task: Task) -> str | None:
        return format_duration(task.updated_at - task.created_at) if task.state in TERMINAL else None

    def get_routes(self) -> list[URLPattern]:
        view_route = partial(self.build_route, permissions=("view_task",))
        cancel_route = partial(self.build_route, permissions=("cancel_task",), atomic=False)
        return [
            cancel_route("cancel-many", self.cancel_tasks, methods=("GET", "POST"), detail=False),
            cancel_route("cancel", self.cancel_task, methods=("POST",)),
            view_route("conversation", self.show_conversation),
            view_route("json", self.download_json),
            view_route("file", self.download_file, suffix="<slug:block_key>/<int:part_index>/"),
        ]

    def show_record(self, request: HttpRequest, record: Task) -> HttpResponse:
        approvals = list(record.approvals.order_by("pk"))
        deliveries = Delivery.objects.filter(task_id=record.pk).defer("body").order_by("-pk")
        if not can_view(request.user, "delivery"):
            deliveries = deliveries.none()
        notifications = [(each, get_outcome(each)) for each in deliveries[: _MAX_NOTIFICATIONS_SHOWN + 1]]

        def build_context() -> Context:
            return task_details.describe_task(record, approvals) | {
                "notifications": notifications[:_MAX_NOTIFICATIONS_SHOWN],
                "has_older_notifications": len(notifications) > _MAX_NOTIFICATIONS_SHOWN,
                "is_live": record.state not in TERMINAL
                or any(not each.finished_at for each, _ in notifications),
            }

        version = [
            task_details.get_version(record),
            [each.status for each in approvals],
            [(each.pk, outcome) for each, outcome in notifications],
        ]
        title = f"Task from {record.peer}"
        return self.render_live_page(request, "task/detail", record, title, version, build_context)

    def show_conversation(self, request: HttpRequest, task: Task) -> HttpResponse:
        try:
            cursor = decode_cursor(request.GET.get(CURSOR_PARAMETER, ""))
            page = task_details.find_conversation_page(task, cursor)
        except (ValueError, ValidationError) as error:
            raise BadRequest(f"Invalid value of {CURSOR_PARAMETER}") from error

        def build_context() -> Context:
            return {
                "entries": task_details.describe_conversation(page.rows),
                "older_cursor": encode_cursor(page.next_cursor or ()),
                "is_live": not cursor,
            }

        version = [(each.pk, task_details.get_version(each)) for each in page.rows]
        title = f"Conversation with {task.peer}"
        return self.render_live_page(request, "task/conversation", task, title, version, build_context)

    def download_file(
        self, request: HttpRequest, task: Task, block_key: str, part_index: int
    ) -> HttpResponse:
        return download_part(build_transcript(task_details.load_snapshot(task)), block_key, part_index)

    def download_json(self, request: HttpRequest, task: Task) -> HttpResponse:
        return build_download(task_details.encode_task(task), f"task-{task.pk}.json")

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return has_permission(request.user, "cancel_task")

    @admin.action(description="Cancel selected tasks", permissions=["cancel"])
    def cancel_selected(self, request: HttpRequest, queryset: QuerySet[Task]) -> HttpResponse:
        return self._confirm_cancel(
            request, queryset.exclude(state__in=TERMINAL).values_list("pk", flat=True)
        )

    def cancel_task(self, request: HttpRequest, task: Task) -> HttpResponse:
        return self._cancel_confirmed_tasks(request, [task.pk], task)

    def cancel_tasks(self, request: HttpRequest) -> HttpResponse:
        if request.method == "POST":
            task_ids = [each for each in request.POST.get("task_ids", "").split() if TASK_ID.match(each)]
            return self._cancel_confirmed_tasks(request, task_ids)
        filters = {name: value for name, value in request.GET.dict().items() if value}
        if not all(value.isprintable() for value in filters.values()):
            raise BadRequest("A filter contains control characters")
        found_ids = list(
            select_unfinished_tasks(filters).values_list("pk", flat=True)[: MAX_TASKS_PER_CANCEL + 1]
        )
        return self._confirm_cancel(
            request, found_ids[:MAX_TASKS_PER_CANCEL], is_truncated=len(found_ids) > MAX_TASKS_PER_CANCEL
        )

    def _confirm_cancel(
        self, request: HttpRequest, task_ids: Any, is_truncated: bool = False
    ) -> HttpResponse:
        """The form names each task, so a task that arrives after this page is rendered is not canceled."""
        collected_ids = find_collected_tasks(task_ids)
        all_ids = sorted({*task_ids, *collected_ids})
        previewed = self.get_queryset(request).filter(pk__in=all_ids[:_MAX_TASKS_PREVIEWED]).order_by("pk")
        return self.render_page(
            request,
            "task/cancel",
            None,
            "Cancel tasks",
            task_ids=all_ids,
            collected_count=len(collected_ids),
            is_truncated=is_truncated,
            previews=[
                (task, task_details.get_phase(task)) for task in previewed if can_view(request.user, "task")
            ],
            back_url=self.build_landing_url(request),
        )

    def _cancel_confirmed_tasks(
        self, request: HttpRequest, task_ids: Collection[str], task: Task | None = None
    ) -> HttpResponse:
        if find_collected_tasks(task_ids):
            return self._confirm_cancel(request, task_ids)
        results = request_cancels(task_ids, actor=get_actor(request))
        summary = ", ".join(f"{results[each]:,} {each}" for each in CancelResult if results[each])
        is_complete = results and not results[CancelResult.ALREADY_FINISHED] + results[CancelResult.SKIPPED]
        self.message_user(
            request,
            f"Tasks: {summary or 'none found'}.",
            messages.SUCCESS if is_complete else messages.WARNING,
        )
        return self.redirect_to(request, task)
