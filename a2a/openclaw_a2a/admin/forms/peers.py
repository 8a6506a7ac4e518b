from collections.abc import Mapping
from typing import Any

from django import forms

from ...models import Agent, Peer
from ...models.validators import validate_bearer_token, validate_context_id
from ...protocol import limits
from ...services import peers
from ...services.agents import get_fronting_agents
from ...templatetags.a2a_console import can_view, has_permission
from ..submissions import derive_secret
from .base import EditForm
from .rows import RowsField
from .secrets import SecretField


def derive_token(request: Any) -> str:
    """A repeat of the submission derives the same token, so it can be shown again without being stored."""
    return f"ocg_{derive_secret(request, 'token')[:48]}"


def can_see_relation(user: Any, model_name: str) -> bool:
    return can_view(user, model_name) or has_permission(user, f"add_{model_name}", f"delete_{model_name}")


class RotateForm(forms.Form):
    grace_s = forms.TypedChoiceField(
        label="Current tokens stop working",
        coerce=int,
        initial=3600,
        widget=forms.RadioSelect,
        choices=[(0, "Now"), (3600, "In an hour"), (86_400, "In a day"), (604_800, "In a week")],
    )


class EraseForm(forms.Form):
    name = forms.CharField(label="To confirm, type the peer's name")

    def __init__(self, *args: Any, peer_name: str) -> None:
        super().__init__(*args)
        self._peer_name = peer_name

    def clean_name(self) -> str:
        if self.cleaned_data["name"] != self._peer_name:
            raise forms.ValidationError("This is not the peer's name. Nothing was erased.")
        return self._peer_name


class MessageForm(forms.Form):
    text = forms.CharField(
        label="Message", max_length=limits.AGENT_TEXT_BYTES, widget=forms.Textarea({"rows": 5})
    )


class SendForm(MessageForm):
    context_id = forms.CharField(
        label="Context ID",
        required=False,
        validators=[validate_context_id],
        help_text="Empty for the gateway's default conversation with this peer.",
    )


class CardUrlWidget(forms.TextInput):
    template_name = "admin/openclaw_a2a/widgets/card_url.html"


class PeerForm(EditForm):
    instance: Peer

    def build_extra_fields(self) -> dict[str, forms.Field]:
        peer = self.instance
        token_field = forms.CharField(
            label="Outbound token",
            required=False,
            validators=[validate_bearer_token],
            help_text="Sent with each request to the peer. It is stored encrypted and never shown.",
        )
        self._agents = Agent.objects.in_bulk()
        self._stored_bindings = (
            {}
            if self.is_adding
            else dict(peer.bindings.order_by("context_id").values_list("context_id", "agent"))
        )
        self._stored_grants = [] if self.is_adding else list(peer.grants.values_list("agent", flat=True))
        fields: dict[str, forms.Field] = {
            "outbound_token": SecretField(token_field, peer.encrypted_outbound_token),
            "card_url": forms.CharField(
                label="Agent Card URL",
                required=False,
                widget=CardUrlWidget,
                help_text="Not stored. The card gives the URL, header, scheme and tenant below.",
            ),
        }
        if can_see_relation(self.request.user, "binding"):
            fields["bindings"] = self._build_bindings_field()
        if can_see_relation(self.request.user, "grant"):
            fields["grants"] = self._build_grants_field()
        return fields

    def validate_changes(self) -> None:
        changes = self.get_changes(["outbound_token", "bindings", "grants"])
        if "outbound_token" in changes:
            self.instance.outbound_token = changes["outbound_token"]
        if "bindings" in changes:
            bindings = {each["context_id"]: each["agent"] for each in changes["bindings"]}
            self._require_permissions("binding", self._stored_bindings, bindings)
        if "grants" in changes:
            self._require_permissions(
                "grant", dict.fromkeys(self._stored_grants), dict.fromkeys(changes["grants"])
            )

    def get_warnings(self) -> list[str]:
        warnings = []
        if self._is_cleared("url"):
            warnings += [
                f"Agent {agent} sends its tasks to this peer. Without a URL, each of them will fail."
                for agent in get_fronting_agents(self.instance)
            ]
        if self._is_cleared("pinned_card_key"):
            warnings.append("Without a pinned key, the signature of this peer's card is no longer verified.")
        return warnings

    def save_changes(self, actor: str) -> None:
        peer = self.instance
        if self.is_adding:
            token = peers.add_peer(peer, actor=actor, token=derive_token(self.request))
            vars(peer)["issued_token"] = token
        else:
            changes = self.get_changes([*(self._meta.fields or ()), "outbound_token"])
            peers.update_peer(peer, changes, actor=actor)
        if "bindings" in self.changed_data:
            bindings = {
                each["context_id"]: self._agents[each["agent"]] for each in self.cleaned_data["bindings"]
            }
            peers.set_bindings(peer, bindings, actor=actor)
        if "grants" in self.changed_data:
            peers.set_grants(peer, [self._agents[each] for each in self.cleaned_data["grants"]], actor=actor)

    def _is_cleared(self, name: str) -> bool:
        return not self.is_adding and bool(self.initial[name]) and not getattr(self.instance, name)

    def _build_bindings_field(self) -> RowsField:
        columns = {
            "context_id": forms.CharField(
                label="Context ID", required=False, validators=[validate_context_id]
            ),
            "agent": forms.ChoiceField(
                label="Agent", choices=[("", "Select an agent"), *((each, each) for each in self._agents)]
            ),
        }
        return RowsField(
            columns,
            "binding",
            label="Bindings",
            help_text="Which agent answers a message that names none. An empty context ID matches any.",
            initial=[list(each) for each in self._stored_bindings.items()],
            disabled=not has_permission(self.request.user, "add_binding", "change_binding", "delete_binding"),
        )

    def _build_grants_field(self) -> forms.Field:
        return forms.MultipleChoiceField(
            label="Grants",
            required=False,
            choices=[(each, each) for each in self._agents],
            widget=forms.CheckboxSelectMultiple,
            help_text="Other agents that the peer may name, by their URL or as the tenant.",
            initial=[each for each in self._agents if each in self._stored_grants],
            disabled=not has_permission(self.request.user, "add_grant", "delete_grant"),
        )

    def _require_permissions(
        self, model_name: str, stored: Mapping[str, Any], submitted: Mapping[str, Any]
    ) -> None:
        keys_by_action = {
            "add": submitted.keys() - stored.keys(),
            "delete": stored.keys() - submitted.keys(),
            "change": {key for key in stored.keys() & submitted.keys() if stored[key] != submitted[key]},
        }
        for action, keys in keys_by_action.items():
            if keys and not has_permission(self.request.user, f"{action}_{model_name}"):
                self.add_error(f"{model_name}s", f"You do not have the permission {action}_{model_name}.")
