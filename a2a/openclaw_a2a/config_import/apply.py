"""Writes a plan to the database in one transaction. It adds and updates, and never deletes."""

from collections.abc import Iterator

from django.db import transaction

from ..models import Agent, AuditEntry, Binding, Peer, Token
from ..services.agents import add_agent, update_agent
from ..services.peers import add_peer, grant_agent, rotate_token, set_binding, update_peer
from .plan import Plan, PlannedAgent, PlannedPeer


@transaction.atomic
def apply_plan(plan: Plan, *, actor: str, source: str, dry_run: bool = False) -> list[str]:
    """Return one line for each change. A dry run makes them too, to find errors, and rolls back."""
    # Peers come first, because an agent's options can name one.
    changes = [
        *(change for peer in plan.peers for change in _save_peer(peer, actor)),
        *(change for agent in plan.agents for change in _save_agent(agent, actor)),
        *_save_access(plan, actor),
    ]
    AuditEntry.create_entry(actor, "configuration imported", source, "\n".join(changes))
    transaction.set_rollback(dry_run)
    return changes


def list_unplanned_access(plan: Plan) -> list[str]:
    """Return the enabled peers, and the bindings of planned peers, that the plan does not have."""
    names = [peer.name for peer in plan.peers]
    bindings = Binding.objects.filter(peer__name__in=names).select_related("peer")
    return [
        *(f"peer {peer}" for peer in Peer.objects.filter(enabled=True).exclude(name__in=names)),
        *(f"binding {each}" for each in bindings if (each.peer.name, each.context_id) not in plan.bindings),
    ]


def _save_peer(planned: PlannedPeer, actor: str) -> Iterator[str]:
    existing = Peer.objects.filter(name=planned.name).first()
    peer = existing or Peer(name=planned.name)
    with (planned.token_source or planned.source).prefix_errors():
        if not existing:
            add_peer(peer, actor=actor, token=planned.token)
            yield f"peer {peer}: added"
        elif planned.token and not is_current_token(peer, planned.token):
            rotate_token(peer, actor=actor, token=planned.token)
            yield f"peer {peer}: token rotated"
    with planned.source.prefix_errors():
        changed_names = update_peer(peer, planned.fields, actor=actor)
    if existing and changed_names:
        yield f"peer {peer}: changed {', '.join(changed_names)}"
    if planned.on_saved:
        planned.on_saved(peer)


def is_current_token(peer: Peer, token: str) -> bool:
    return peer.tokens.filter_valid().filter(digest=Token.compute_digest(token), expires_at=None).exists()


def _save_agent(planned: PlannedAgent, actor: str) -> Iterator[str]:
    agent = Agent.objects.filter(pk=planned.id).first()
    if agent and agent.backend != planned.backend and not planned.may_change_backend:
        raise planned.source.build_error(
            f"The gateway already has an agent {agent}, with the {agent.backend} backend."
        )
    fields = planned.fields | {"backend": planned.backend}
    with planned.source.prefix_errors():
        if agent is None:
            agent = Agent(id=planned.id, **fields)
            add_agent(agent, actor=actor, config=planned.config)
            yield f"agent {agent}: added"
        elif changed_names := update_agent(agent, fields, actor=actor, config=planned.config):
            yield f"agent {agent}: changed {', '.join(changed_names)}"


def _save_access(plan: Plan, actor: str) -> Iterator[str]:
    for (peer_name, context_id), agent_id in plan.bindings.items():
        peer = Peer.objects.get(name=peer_name)
        if set_binding(peer, Agent.objects.get(pk=agent_id), actor=actor, context_id=context_id):
            yield f"binding {peer.bindings.get(context_id=context_id)}: set"
    for peer_name, agent_id in plan.grants:
        if grant_agent(Peer.objects.get(name=peer_name), Agent.objects.get(pk=agent_id), actor=actor):
            yield f"grant {peer_name} → {agent_id}: added"
