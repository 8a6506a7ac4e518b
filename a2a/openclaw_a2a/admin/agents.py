import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import msgspec
from django.contrib import admin
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import URLPattern
from django.utils.html import format_html_join

from ..domain.checks import CheckReport
from ..models import Agent, AuditEntry, Installation
from ..services import agents
from ..services.playground import Conversation, PlaygroundSession
from ..services.public_urls import get_agent_card_url, get_agent_url, get_base_url
from ..templatetags.a2a_console import format_badge, has_permission
from .base import Context, get_actor
from .editable import EditableAdmin
from .forms.agents import NO_DEFAULT_AGENT_WARNING, AgentForm, PlaygroundForm, list_options


@admin.register(Agent)
class AgentAdmin(EditableAdmin):
    form = AgentForm
    immutable_field = "id"
    change_form_template = "admin/openclaw_a2a/agent/change_form.html"
    fieldsets = [
        ("Access", {"fields": ["is_default", "all_peers", "exposed"]}),
        ("Runs", {"fields": ["max_concurrency", "queue_mode", "file_types"]}),
        ("Prices", {"fields": ["input_price", "output_price"]}),
        (
            "Agent Card",
            {
                "fields": [
                    *("name", "description", "version", "provider_name", "provider_url"),
                    *("documentation_url", "icon_url", "skill_rows"),
                ]
            },
        ),
    ]
    list_display = ["id", "name", "backend", "format_target", "format_access"]
    search_fields = ["id", "name"]
    empty_list_text = "An agent answers the tasks that peers send. Add one: Echo needs no configuration."

    @admin.display(description="target")
    def format_target(self, agent: Agent) -> str:
        return agents.describe_target(agent)

    @admin.display(description="access")
    def format_access(self, agent: Agent) -> str:
        flags = {"default": agent.is_default, "all peers": agent.all_peers, "hidden": not agent.exposed}
        return format_html_join(" ", "{}", ([format_badge(name)] for name, is_set in flags.items() if is_set))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        backend_fields = [*([] if obj else ["id"]), "backend", *list_options()]
        return [(None, {"fields": backend_fields}), *super().get_fieldsets(request, obj)]

    def render_change_form(self, request: HttpRequest, context: Context, *args: Any, **kwargs: Any) -> Any:
        if agent := context["original"]:
            base_url = get_base_url(request)
            context.update(
                agent_url=get_agent_url(base_url, agent.pk), card_url=get_agent_card_url(base_url, agent.pk)
            )
        return super().render_change_form(request, context, *args, **kwargs)

    def run_check(self, instance: Agent) -> CheckReport:
        return agents.check_agent(instance)

    def get_removal_blockers(self, instance: Agent) -> list[str]:
        return agents.get_removal_blockers(instance)

    def get_removal_warnings(self, instance: Agent) -> list[str]:
        return [NO_DEFAULT_AGENT_WARNING] if instance.is_default else []

    def delete_model(self, request: HttpRequest, obj: Agent) -> None:
        agents.remove_agent(obj, actor=get_actor(request))

    def get_routes(self) -> list[URLPattern]:
        playground = self.build_route(
            "try", self.try_agent, methods=("GET", "POST"), permissions=("change_agent",), atomic=False
        )
        return [playground, *super().get_routes()]

    def try_agent(self, request: HttpRequest, agent: Agent) -> HttpResponseBase:
        if request.method == "GET":
            return self.render_page(request, "agent/try", agent, f"Try {agent}")
        form = PlaygroundForm(request.POST)
        if not form.is_valid():
            return HttpResponse(form.errors.as_text(), "text/plain", status=400)
        # The browser holds the conversation. The signature prevents it from naming another one.
        salt = f"openclaw_a2a.playground:{agent.pk}:{request.user.pk}"
        try:
            state = form.cleaned_data["conversation"]
            conversation = msgspec.convert(signing.loads(state, salt=salt) if state else {}, Conversation)
        except signing.BadSignature:
            return HttpResponse("The conversation's signature is invalid. Reload.", "text/plain", status=400)
        actor = get_actor(request)
        approves = form.cleaned_data["approve"] and has_permission(request.user, "decide_approval")
        session = PlaygroundSession(agent, conversation, Installation.get_key(), actor, approves)
        AuditEntry.create_entry(
            actor, "agent tried", agent, "Its requests were approved in advance." if approves else ""
        )
        return StreamingHttpResponse(
            _stream_json_lines(session, form.cleaned_data["text"], salt),
            content_type="application/x-ndjson",
            headers={"X-Accel-Buffering": "no"},
        )


async def _stream_json_lines(session: PlaygroundSession, text: str, salt: str) -> AsyncIterator[bytes]:
    def encode_event(event: tuple[str, str]) -> bytes:
        return f"{json.dumps(event)}\n".encode()

    def encode_conversation() -> bytes:
        state = signing.dumps(msgspec.to_builtins(session.conversation), salt=salt, compress=True)
        return encode_event(("conversation", state))

    yield encode_conversation()
    async with aclosing(session.stream_events(text)) as events:
        async for event in events:
            yield encode_event(event)
    yield encode_conversation()
