"""Reads who a credential belongs to, and which agents that peer may use."""

from collections.abc import Collection, Hashable
from typing import Any, Literal

from django.db.models import Q, QuerySet

from ..domain.calls import AgentRoute, Principal
from ..models import Agent, Binding, Grant, Peer, Token
from ..protocol.types import StreamMode

TOKEN_AUTHENTICATOR = "token"


def build_principal(peer: Peer, authenticator: str, credential_id: Hashable) -> Principal:
    agent_ids = dict(Binding.objects.filter(peer=peer).values_list("context_id", "agent"))
    permitted = Q(pk__in=Grant.objects.filter(peer=peer).values("agent")) | Q(all_peers=True)
    permitted |= Q(pk__in=set(agent_ids.values()))
    if "" not in agent_ids:
        permitted |= Q(is_default=True)
    agents = {}
    for agent in Agent.objects.filter(permitted).only("file_types", "is_default"):
        agents[agent.pk] = AgentRoute(agent.pk, agent.accepted_file_types)
        if agent.is_default:
            agent_ids.setdefault("", agent.pk)
    return Principal(
        peer_id=peer.pk,
        peer_name=peer.name,
        session_identity=peer.session_identity,
        authenticator=authenticator,
        credential_id=credential_id,
        rate_limit_per_minute=peer.rate_limit_per_minute,
        require_approval=peer.require_approval,
        budgets=peer.budgets,
        retention_hours=peer.retention_hours,
        stream_mode=StreamMode(peer.stream_mode),
        webhook_prefixes=peer.webhook_prefixes,
        routes={
            context_id: agents[agent_id] for context_id, agent_id in agent_ids.items() if agent_id in agents
        },
        permitted_agents=agents,
    )


def load_agent_access(peer_and_agent_ids: tuple[int, str]) -> Literal[True] | None:
    """Return None, which a cache does not store, if the peer may no longer name the agent."""
    peer_id, agent_id = peer_and_agent_ids
    principal = build_principal(Peer.objects.get(pk=peer_id), authenticator="", credential_id=None)
    return agent_id in principal.permitted_agents or None


def load_token_principal(digest: str) -> Principal | None:
    token = _select_usable_tokens().filter(digest=digest).select_related("peer").first()
    return build_principal(token.peer, TOKEN_AUTHENTICATOR, token.pk) if token else None


def load_usable_token_digests() -> frozenset[str]:
    return frozenset(_select_usable_tokens().values_list("digest", flat=True))


def filter_usable_token_ids(token_ids: Collection[Any]) -> set[Hashable]:
    return set(_select_usable_tokens().filter(pk__in=token_ids).values_list("pk", flat=True))


def load_subject_principal(authenticator: str, peer_field: str, subject: str) -> Principal | None:
    peer = Peer.objects.filter(enabled=True, **{peer_field: subject}).first()
    return build_principal(peer, authenticator, credential_id=None) if peer else None


def load_subjects(peer_field: str) -> frozenset[str]:
    return frozenset(Peer.objects.filter(enabled=True).values_list(peer_field, flat=True))


def load_subjects_by_peer_id(peer_field: str, peer_ids: Collection[int]) -> dict[int, str]:
    return dict(Peer.objects.filter(enabled=True, pk__in=peer_ids).values_list("pk", peer_field))


def _select_usable_tokens() -> QuerySet[Token]:
    return Token.objects.filter_valid().filter(peer__enabled=True).order_by()
