from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Count, Max, OuterRef, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils import timezone

from ..domain.checks import CheckReport
from ..models import Agent, AuditEntry, Binding, Peer, Submission, Token
from ..services import peers
from ..services.peer_erasure import ErasureResult, erase_peer, get_erasure_blockers
from ..services.peer_export import export_tasks
from ..services.public_urls import build_curl_command, get_base_url
from ..templatetags.a2a_console import can_view, format_badge, format_relative_time, has_permission
from .base import Context, get_actor
from .downloads import stream_download
from .editable import EditableAdmin
from .forms.peers import EraseForm, PeerForm, RotateForm, SendForm, can_see_relation, derive_token
lazy from .. import outbound
lazy from ..outbound.cards import read_card
lazy from ..outbound.check import check_peer

_MAX_INVALID_TOKENS_SHOWN = 3
# A repeated submission shows its token again for this long.
_TOKEN_REPLAY_PERIOD = timedelta(minutes=1)


@admin.register(Peer)
class PeerAdmin(EditableAdmin):
    form = PeerForm
    immutable_field = "name"
    change_form_template = "admin/openclaw_a2a/peer/change_form.html"
    fieldsets = [
        (None, {"fields": ["name", "enabled", "require_approval", "stream_mode", "oidc_subject"]}),
        ("Agents", {"fields": ["bindings", "grants"]}),
        ("Limits", {"fields": ["rate_limit_per_minute", "token_budget", "cost_budget", "retention_hours"]}),
        (
            "Calling the peer",
            {
                "fields": [
                    *("card_url", "url", "outbound_token", "outbound_header", "outbound_scheme"),
                    *("outbound_tenant", "deduplicates", "webhook_prefixes"),
                ]
            },
        ),
        (
            "Card signature",
            {
                "description": "With a pinned key, Fill from card and Check connection refuse a card that "
                "the key has not signed. To remove the pin, clear the key.",
                "fields": ["pinned_card_key", "pinned_card_url"],
            },
        ),
        (
            "OAuth client credentials",
            {
                "classes": ["collapse"],
                "fields": ["outbound_token_url", "outbound_client_id", "outbound_scope"],
            },
        ),
    ]
    list_display = ["name", "format_status", "format_agent", "count_tokens", "format_last_use", "url"]
    search_fields = ["name"]
    actions = ["enable_peers", "disable_peers"]
    empty_list_text = "A peer is someone else's agent that may call yours. Add one to get its token."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Peer]:
        tokens = Token.objects.filter(peer=OuterRef("pk")).order_by().values("peer")
        valid_tokens = Token.objects.filter_valid().filter(peer=OuterRef("pk")).order_by().values("peer")
        return Peer.objects.annotate(
            token_count=Subquery(valid_tokens.annotate(count=Count("pk")).values("count")),
            used_at=Subquery(tokens.annotate(latest=Max("last_used_at")).values("latest")),
            bound_agent_id=Subquery(
                Binding.objects.filter(peer=OuterRef("pk"), context_id="").values("agent")
            ),
        )

    @admin.display(description="status", ordering="enabled")
    def format_status(self, peer: Peer) -> str:
        if not peer.enabled:
            return format_badge("disabled")
        return format_badge("supervised" if peer.require_approval else "enabled")

    @admin.display(description="agent")
    def format_agent(self, peer: Any) -> str:
        return peer.bound_agent_id or "(default)"

    @admin.display(description="valid tokens")
    def count_tokens(self, peer: Any) -> int:
        return peer.token_count or 0

    @admin.display(description="last seen", ordering="used_at")
    def format_last_use(self, peer: Any) -> str:
        return format_relative_time(peer.used_at) if peer.used_at else "Never"

    @admin.action(description="Enable selected peers", permissions=["change"])
    def enable_peers(self, request: HttpRequest, queryset: QuerySet[Peer]) -> None:
        self._set_enabled(request, queryset, enabled=True)

    @admin.action(description="Disable selected peers", permissions=["change"])
    def disable_peers(self, request: HttpRequest, queryset: QuerySet[Peer]) -> None:
        self._set_enabled(request, queryset, enabled=False)

    def _set_enabled(self, request: HttpRequest, selected: QuerySet[Peer], *, enabled: bool) -> None:
        for peer in selected:
            peers.set_enabled(peer, enabled, actor=get_actor(request))
        self.message_user(request, f"Peers {'enabled' if enabled else 'disabled'}: {len(selected)}.")

    def get_hidden_fields(self, request: HttpRequest, instance: Any) -> set[str]:
        relations = {f"{name}s" for name in ("binding", "grant") if not can_see_relation(request.user, name)}
        return super().get_hidden_fields(request, instance) | relations

    def render_change_form(self, request: HttpRequest, context: Context, *args: Any, **kwargs: Any) -> Any:
        if peer := context["original"]:
            context.update(_describe_tokens(peer))
        context.update(show_save_and_continue=bool(peer))
        return super().render_change_form(request, context, *args, **kwargs)

    def run_check(self, instance: Peer) -> CheckReport:
        return check_peer(instance)

    def get_removal_blockers(self, instance: Peer) -> list[str]:
        return peers.get_removal_blockers(instance)

    def get_removal_warnings(self, instance: Peer) -> list[str]:
        return ["Its tokens, bindings, grants and finished deliveries are deleted with it."]

    def delete_model(self, request: HttpRequest, obj: Peer) -> None:
        peers.remove_peer(obj, actor=get_actor(request))

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> HttpResponse:
        return self._render_token(request, obj, obj.issued_token)

    def replay_submission(self, request: HttpRequest, submission: Submission) -> HttpResponseBase:
        """After a double click the browser shows only the second response, so it must have the token too."""
        token = derive_token(request)
        issued = Token.objects.filter_valid().filter(
            digest=Token.compute_digest(token), created_at__gt=timezone.now() - _TOKEN_REPLAY_PERIOD
        )
        if stored_token := issued.first():
            return self._render_token(request, stored_token.peer, token)
        return super().replay_submission(request, submission)

    def _render_token(self, request: HttpRequest, peer: Peer, token: str) -> HttpResponse:
        """Show the token in the uncached response to the POST. A redirect or a message would store it."""
        response = self.render_page(
            request,
            "peer/token",
            peer,
            f"New token for {peer}",
            token=token,
            curl=build_curl_command(get_base_url(request), token),
            has_agent=Agent.objects.filter(is_default=True).exists() or peer.bindings.exists(),
            done_url=self.build_landing_url(request, peer),
        )
        response.status_code = 201
        response["Location"] = self.build_landing_url(request, peer)
        return response

    def get_routes(self) -> list[URLPattern]:
        route = partial(self.build_route, methods=("GET", "POST"), permissions=("change_peer",))
        return [
            route("rotate", self.rotate_token),
            route("revoke", self.revoke_token, methods=("POST",), suffix="<int:token_id>/", atomic=False),
            route("send", self.send_message),
            route("export", self.export_tasks, methods=("POST",), permissions=("view_task",), atomic=False),
            route(
                "erase",
                self.erase_peer,
                permissions=("delete_peer",),
                detail=False,
                suffix="<int:peer_id>/",
                atomic=False,
            ),
            route(
                "read-card",
                self.propose_card_settings,
                methods=("POST",),
                permissions=("add_peer", "change_peer"),
                detail=False,
                atomic=False,
            ),
            *super().get_routes(),
        ]

    def propose_card_settings(self, request: HttpRequest) -> HttpResponse:
        """The page copies the response's values into its form. Nothing is saved."""
        card_url, endpoint_url, pinned_keys = (
            request.POST.get(name, "").strip() for name in ("card_url", "url", "pinned_card_key")
        )
        try:
            Peer._meta.get_field("pinned_card_key").run_validators(pinned_keys)
            values = asdict(read_card(card_url, endpoint_url=endpoint_url, pinned_keys=pinned_keys))
        except (outbound.SendError, ValidationError) as error:
            text = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
            return self.render_page(request, "peer/card_settings", None, "", error=text)
        if pinned_keys:
            values["pinned_card_url"] = card_url
        fields = [(Peer._meta.get_field(name), value) for name, value in values.items()]
        return self.render_page(request, "peer/card_settings", None, "", fields=fields)

    def rotate_token(self, request: HttpRequest, peer: Peer) -> HttpResponse:
        form = RotateForm(request.POST if request.method == "POST" else None)
        if not form.is_valid():
            return self.render_page(request, "peer/rotate", peer, f"Rotate the token of {peer}", form=form)
        token = peers.rotate_token(
            peer, actor=get_actor(request), token=derive_token(request), **form.cleaned_data
        )
        return self._render_token(request, peer, token)

    def revoke_token(self, request: HttpRequest, peer: Peer, token_id: int) -> HttpResponse:
        """The page replaces its token table with the response, and so keeps its unsaved edits."""
        peers.revoke_token(get_object_or_404(peer.tokens, pk=token_id), actor=get_actor(request))
        return self.render_page(request, "peer/tokens", peer, "", **_describe_tokens(peer))

    def export_tasks(self, request: HttpRequest, peer: Peer) -> HttpResponseBase:
        return stream_download(export_tasks(peer, actor=get_actor(request)), f"{peer}-tasks.jsonl")

    def erase_peer(self, request: HttpRequest, peer_id: int) -> HttpResponse:
        """It takes an id, so that a repeated submission is answered although the peer no longer exists."""
        if not has_permission(request.user, "cancel_task"):
            raise PermissionDenied
        stored_peer = Peer.objects.filter(pk=peer_id)
        if peer := stored_peer.first():
            form = EraseForm(request.POST if request.method == "POST" else None, peer_name=peer.name)
            try:
                if form.is_valid():
                    self._report_erasure(request, peer, erase_peer(peer, actor=get_actor(request)))
                    return self.redirect_to(request)
            except ValidationError as error:
                form.add_error(None, error.messages)
            if stored_peer.exists():
                context = {"form": form, "blockers": get_erasure_blockers(peer)}
                return self.render_page(request, "peer/erase", peer, f"Erase {peer}", **context)
        self.message_user(request, "The peer has already been erased or deleted.", messages.INFO)
        return self.redirect_to(request)

    def _report_erasure(self, request: HttpRequest, peer: Peer, result: ErasureResult) -> None:
        self.message_user(request, f"Erased the peer {peer}. Tasks deleted: {result.task_count:,}.")
        if count := result.unconfirmed_run_count:
            text = f"Runs that did not confirm their cancel, and may still be executing: {count}."
            self.message_user(request, text, messages.WARNING)
        if not result.is_free_space_purged:
            self.message_user(
                request, "Deleted text may remain in the database's free space.", messages.WARNING
            )

    def send_message(self, request: HttpRequest, peer: Peer) -> HttpResponse:
        form = SendForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                delivery = outbound.send(peer.name, wait=False, **form.cleaned_data)
            except outbound.SendError as error:
                form.add_error(None, str(error))
            else:
                AuditEntry.create_entry(get_actor(request), "peer messaged", peer, str(delivery))
                if can_view(request.user, "delivery"):
                    return self.redirect_to(request, delivery)
                self.message_user(request, "The message is in the outbox.")
                return self.redirect_to(request, peer)
        return self.render_page(request, "peer/send", peer, f"Send a message to {peer}", form=form)


def _describe_tokens(peer: Peer) -> Context:
    valid_tokens = list(peer.tokens.filter_valid())
    invalid_tokens = peer.tokens.exclude(pk__in=[token.pk for token in valid_tokens])
    return {
        "valid_tokens": valid_tokens,
        "tokens": [*valid_tokens, *invalid_tokens[:_MAX_INVALID_TOKENS_SHOWN]],
        "omitted_token_count": max(0, invalid_tokens.count() - _MAX_INVALID_TOKENS_SHOWN),
    }
