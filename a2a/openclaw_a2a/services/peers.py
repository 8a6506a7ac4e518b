"""Operator actions on peers. `actor` is the name that the audit trail shows.

Invalid input raises `ValidationError`, and changes nothing.
"""

import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from ..models import Agent, AuditEntry, Binding, Delivery, Grant, Peer, Token
from ..models.encryption import DecryptionError
from ..models.validators import validate_bearer_token
from ..storage.principals import build_principal
from .agents import get_fronting_agents
from .changes import assign_fields, describe_changes, lock_row, require_no_blockers
from .counters import delete_late_error_counts, relabel_removed_counters

MIN_TOKEN_LENGTH = 16
MAX_GRACE_S = 365 * 24 * 3600


@transaction.atomic
def add_peer(peer: Peer, *, actor: str, agent: Agent | None = None, token: str | None = None) -> str:
    """Validate and save a new peer, and return its token. Only the token's digest is stored."""
    peer.full_clean()
    peer.save()
    delete_late_error_counts(peer.name)
    AuditEntry.create_entry(actor, "peer added", peer)
    if agent:
        set_binding(peer, agent, actor=actor)
    return _issue_token(peer, token)


@transaction.atomic
def update_peer(peer: Peer, changes: Mapping[str, Any], *, actor: str) -> list[str]:
    """Write only `changes` to the peer's current row, reload `peer`, and return the names that changed.

    The keys are editable field names and `outbound_token`.
    """
    current = lock_row(peer)
    values = dict(changes)
    outbound_token = values.pop("outbound_token", None)
    changed_names = assign_fields(current, values, immutable_field="name")
    if "outbound_token_url" in changed_names and not current.outbound_token_url and outbound_token is None:
        outbound_token = ""  # Otherwise the client secret would be sent to the peer as a bearer token.
    if outbound_token is not None and _assign_outbound_token(current, outbound_token):
        changed_names.append("outbound_token")
    if changed_names:
        current.save()
    if "enabled" in changed_names:
        AuditEntry.create_entry(actor, "peer enabled" if current.enabled else "peer disabled", peer)
    if other_names := [name for name in changed_names if name != "enabled"]:
        AuditEntry.create_entry(actor, "peer changed", peer, describe_changes(current, other_names))
    peer.refresh_from_db()
    return changed_names


def set_enabled(peer: Peer, enabled: bool, *, actor: str) -> None:
    update_peer(peer, {"enabled": enabled}, actor=actor)


def get_agent_blockers(peer: Peer) -> list[str]:
    """Return a sentence that names the agents which need `peer`, if there are any."""
    agents = get_fronting_agents(peer)
    return [f"These agents send their tasks to it: {', '.join(map(str, agents))}."] if agents else []


def get_removal_blockers(peer: Peer) -> list[str]:
    """Return one sentence for each reason why `remove_peer` would fail."""
    blockers = get_agent_blockers(peer)
    if peer.tasks.exists():
        blockers.append("It has stored tasks. Disable it until they are pruned.")
    if peer.deliveries.filter(status=Delivery.Status.PENDING).exists():
        blockers.append("It has pending deliveries. Withdraw them, or wait until they finish.")
    return blockers


@transaction.atomic
def remove_peer(peer: Peer, *, actor: str) -> None:
    """Also deletes the peer's tokens, bindings, grants and finished deliveries."""
    current = lock_row(peer, for_delete=True)
    require_no_blockers(current, get_removal_blockers(current))
    AuditEntry.create_entry(actor, "peer removed", peer)
    relabel_removed_counters("peer_name", current.name)
    current.delete()


def can_use_agent(peer: Peer, agent: Agent) -> bool:
    return agent.pk in build_principal(peer, authenticator="", credential_id=None).permitted_agents


@transaction.atomic
def grant_agent(peer: Peer, agent: Agent, *, actor: str) -> bool:
    """Let the peer address `agent`. Return False if it already has the grant."""
    _, created = Grant.objects.get_or_create(peer=lock_row(peer), agent=lock_row(agent))
    if created:
        AuditEntry.create_entry(actor, "grant added", peer, agent.pk)
    return created


@transaction.atomic
def revoke_grant(peer: Peer, agent: Agent, *, actor: str) -> bool:
    """Return False if the peer has no such grant."""
    deleted_count, _ = Grant.objects.filter(peer=peer, agent=agent).delete()
    if deleted_count:
        AuditEntry.create_entry(actor, "grant removed", peer, agent.pk)
    return bool(deleted_count)


@transaction.atomic
def set_grants(peer: Peer, agents: Iterable[Agent], *, actor: str) -> None:
    """Replace all of the peer's grants."""
    granted_agents = list(agents)
    for agent in Agent.objects.filter(grants__peer=lock_row(peer)):
        if agent not in granted_agents:
            revoke_grant(peer, agent, actor=actor)
    for agent in granted_agents:
        grant_agent(peer, agent, actor=actor)


@transaction.atomic
def set_binding(peer: Peer, agent: Agent | None, *, actor: str, context_id: str = "") -> bool:
    """Route `context_id`, or all contexts if it is empty, to `agent`. None removes the binding.

    Return whether anything changed.
    """
    existing = lock_row(peer).bindings.filter(context_id=context_id).first()
    if agent is None:
        if existing:
            AuditEntry.create_entry(actor, "binding removed", peer, str(existing))
            existing.delete()
        return existing is not None
    if existing and existing.agent_id == agent.pk:
        return False
    binding = existing or Binding(peer=peer, context_id=context_id)
    binding.agent = lock_row(agent)
    binding.full_clean()
    binding.save()
    AuditEntry.create_entry(actor, "binding changed" if existing else "binding added", peer, str(binding))
    return True


@transaction.atomic
def set_bindings(peer: Peer, agents_by_context_id: Mapping[str, Agent], *, actor: str) -> None:
    """Replace all of the peer's bindings."""
    context_ids = {*lock_row(peer).bindings.values_list("context_id", flat=True), *agents_by_context_id}
    for context_id in sorted(context_ids):
        set_binding(peer, agents_by_context_id.get(context_id), actor=actor, context_id=context_id)


@transaction.atomic
def rotate_token(peer: Peer, *, actor: str, grace_s: float = 0, token: str | None = None) -> str:
    """Return a new token. The peer's other tokens expire within `grace_s` seconds."""
    if not 0 <= grace_s <= MAX_GRACE_S:
        raise ValidationError(f"The grace period must be between 0 and {MAX_GRACE_S} seconds.")
    expires_at = timezone.now() + timedelta(seconds=grace_s)
    peer.tokens.filter_valid().filter(Q(expires_at=None) | Q(expires_at__gt=expires_at)).update(
        expires_at=expires_at
    )
    AuditEntry.create_entry(actor, "token rotated", peer, f"Grace period: {grace_s:g} s")
    return _issue_token(peer, token)


@transaction.atomic
def revoke_token(token: Token, *, actor: str) -> None:
    if Token.objects.filter_valid().filter(pk=token.pk).update(revoked_at=timezone.now()):
        AuditEntry.create_entry(actor, "token revoked", token.peer, str(token))


def _assign_outbound_token(peer: Peer, token: str) -> bool:
    """Return whether the token changed."""
    with suppress(DecryptionError):
        if peer.outbound_token == token:
            return False
    try:
        peer.outbound_token = token
    except ValidationError as error:
        raise ValidationError({"outbound_token": error}) from None
    return True


def _issue_token(peer: Peer, supplied_token: str | None) -> str:
    token = f"ocg_{secrets.token_urlsafe(32)}" if supplied_token is None else supplied_token
    validate_bearer_token(token)
    if len(token) < MIN_TOKEN_LENGTH:
        raise ValidationError(f"A token needs at least {MIN_TOKEN_LENGTH} characters.")
    digest = Token.compute_digest(token)
    if Token.objects.filter(digest=digest).exists():
        raise ValidationError("That token has been used before. Each token belongs to one peer, once.")
    Token.objects.create(peer=peer, digest=digest)
    return token
