from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.html import format_html

from ..models import Approval, Task
from ..services.approvals import decide_approval, explain_refused_decision, load_inbox
from ..services.message_previews import build_excerpt
from ..templatetags.a2a_console import (
    can_view,
    format_badge,
    format_name,
    format_relative_time,
    has_permission,
)
from .base import Context, get_actor
from .records import Page, RecordAdmin

_VIEW_PERMISSIONS = ("view_approval", "decide_approval")


@admin.register(Approval)
class ApprovalAdmin(RecordAdmin):
    """The inbox: pending approvals, oldest first, above the list of closed ones."""

    change_list_template = "admin/openclaw_a2a/approval/list.html"
    list_display_links = None
    empty_list_text = "No decisions yet."

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return has_permission(request.user, *_VIEW_PERMISSIONS)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return Approval.objects.prefetch_related("task__peer")

    def load_page(self, changelist: ChangeList, cursor: list[str]) -> Page:
        changelist.queryset = changelist.queryset.exclude(status=Approval.Status.PENDING)
        return super().load_page(changelist, cursor)

    def get_list_display(self, request: HttpRequest) -> Any:
        description = "link_description" if can_view(request.user, "task") else "format_description"
        return [description, "format_decision", "format_peer", "decided_by", "format_requested"]

    @admin.display(description="request")
    def format_description(self, approval: Approval) -> str:
        return build_excerpt(approval.description) or "(no description)"

    @admin.display(description="request")
    def link_description(self, approval: Approval) -> str:
        url = self.build_url("change", approval.task_id, model=Task)
        return format_html('<a href="{}">{}</a>', url, self.format_description(approval))

    @admin.display(description="decision")
    def format_decision(self, approval: Approval) -> str:
        return format_badge(approval.status)

    @admin.display(description="peer")
    def format_peer(self, approval: Approval) -> str:
        return format_name(approval.task.peer.name)

    @admin.display(description="asked")
    def format_requested(self, approval: Approval) -> str:
        return format_relative_time(approval.created_at)

    def get_routes(self) -> list[URLPattern]:
        return [
            self.build_route("inbox", self.poll_inbox, permissions=_VIEW_PERMISSIONS, detail=False),
            self.build_route("count", self.count_pending, permissions=_VIEW_PERMISSIONS, detail=False),
            self.build_route(
                "decide", self.submit_decision, methods=("POST",), permissions=("decide_approval",)
            ),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Context | None = None) -> Any:
        if not self.has_view_permission(request):
            return super().changelist_view(request, extra_context)
        live_url = f"{self.build_url('inbox')}?version="
        return super().changelist_view(request, {"live_url": live_url, **self._describe_inbox(request)})

    def poll_inbox(self, request: HttpRequest) -> HttpResponse:
        # The minute is part of the state, to refresh the relative times.
        state = [timezone.now().minute, *Approval.objects.filter_unexpired().order_by("pk").values_list("pk")]
        return self.render_live_page(
            request, "approval/inbox", None, "Approvals", state, lambda: self._describe_inbox(request)
        )

    def count_pending(self, request: HttpRequest) -> HttpResponse:
        return JsonResponse({"count": Approval.objects.filter_unexpired().count()})

    def show_record(self, request: HttpRequest, record: Approval) -> HttpResponse:
        if record.status != Approval.Status.PENDING:
            self.message_user(
                request, f"{record} is no longer pending: it was {record.status}.", messages.INFO
            )
        return HttpResponseRedirect(f"{self.build_url('changelist')}#approval-{record.pk}")

    def submit_decision(self, request: HttpRequest, approval: Approval) -> HttpResponse:
        if (decision := request.POST.get("decision")) not in ("approved", "denied"):
            raise BadRequest("decision must be approved or denied")
        if decide_approval(approval.pk, decision == "approved", actor=get_actor(request)):
            self.message_user(request, f"The request was {decision}.")
        else:
            self.message_user(request, explain_refused_decision(approval), messages.WARNING)
        return self.redirect_to(request, approval.task if "from_task" in request.POST else None)

    def _describe_inbox(self, request: HttpRequest) -> Context:
        pending = Approval.objects.filter_unexpired()
        return {
            "inbox": load_inbox(pending, self.list_per_page),
            "pending_count": pending.count(),
            "shows_messages": has_permission(request.user, "view_task", "decide_approval"),
        }
