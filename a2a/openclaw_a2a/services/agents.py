"""Operator actions on agents. `actor` is the name that the audit trail shows.

Invalid input raises `ValidationError`, and changes nothing.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import transaction

from ..agents import AgentError
from ..backends.config import ConfigField, get_config_fields, update_config
from ..backends.registry import create_backend, get_backend_class
from ..domain.checks import CheckReport, CheckStep
from ..models import Agent, AuditEntry, Peer
from ..protocol.states import TERMINAL, State
from .changes import assign_fields, describe_changes, lock_row, require_no_blockers
from .counters import relabel_removed_counters
lazy from ..outbound.session import close_session


def configure_agent(agent: Agent, changes: Mapping[str, Any]) -> None:
    """Validate `changes` to the backend's options and apply them to `agent.config`, without saving."""
    try:
        config_class = get_backend_class(agent.backend).config_class
    except AgentError as error:
        raise ValidationError({"backend": str(error)}) from None
    agent.config = update_config(config_class, agent.config, changes)


@transaction.atomic
def add_agent(agent: Agent, *, actor: str, config: Mapping[str, Any] | None = None) -> Agent:
    configure_agent(agent, config or {})
    agent.full_clean()
    _audit_replaced_default(agent, actor)
    agent.save(force_insert=True)
    AuditEntry.create_entry(actor, "agent added", agent)
    return agent


@transaction.atomic
def update_agent(
    agent: Agent, changes: Mapping[str, Any], *, actor: str, config: Mapping[str, Any] | None = None
) -> list[str]:
    """Write only the given values to the agent's current row, reload `agent`, and return what changed.

    `changes` has model fields and `config` has backend options, which the result names as `config.NAME`.
    A change of `backend` discards the previous backend's options.
    """
    current = lock_row(agent)
    previous_config = current.config
    changed_names = assign_fields(current, changes, immutable_field="id")
    if "backend" in changed_names:
        _require_no_checkpoints(current)
        current.config = {}
    if config or "backend" in changed_names:
        configure_agent(current, config or {})
    changed_names += [
        f"config.{name}"
        for name in previous_config | current.config
        if previous_config.get(name) != current.config.get(name)
    ]
    if changed_names:
        _audit_replaced_default(current, actor)
        current.save()
        AuditEntry.create_entry(actor, "agent changed", agent, describe_changes(current, changed_names))
    agent.refresh_from_db()
    return changed_names


def get_removal_blockers(agent: Agent) -> list[str]:
    """Return one sentence for each reason why `remove_agent` would fail."""
    blockers = []
    if peers := Peer.objects.filter(bindings__agent=agent).distinct():
        blockers.append(f"These peers are bound to it: {', '.join(map(str, peers))}.")
    if agent.tasks.exists():
        blockers.append("It has stored tasks. Hide it and remove its grants until they are pruned.")
    return blockers


@transaction.atomic
def remove_agent(agent: Agent, *, actor: str) -> None:
    """Also deletes the agent's grants."""
    current = lock_row(agent, for_delete=True)
    require_no_blockers(current, get_removal_blockers(current))
    AuditEntry.create_entry(actor, "agent removed", agent)
    relabel_removed_counters("agent_name", current.pk)
    _detach_admin_history(current)
    current.delete()


def get_fronting_agents(peer: Peer) -> list[Agent]:
    """Return the agents that name `peer` in an option declared with `Option(peer=True)`."""
    return [
        agent
        for agent in Agent.objects.all()
        if any(each.option.peer and agent.config.get(each.name) == peer.name for each in _get_fields(agent))
    ]


def describe_target(agent: Agent) -> str:
    """Summarize what the agent runs, from its required options."""
    names = (field.name for field in _get_fields(agent) if field.required and not field.option.secret)
    return " ".join(str(agent.config.get(name, "")) for name in names)


def check_agent(agent: Agent) -> CheckReport:
    """Run the backend's check. `agent` need not be saved."""
    return CheckReport(asyncio.run(_run_check(agent)))


async def _run_check(agent: Agent) -> list[CheckStep]:
    try:
        backend = create_backend(agent)
    except AgentError as error:
        return [CheckStep("Load the agent's backend", error.problem, False, error.advice)]
    try:
        return await backend.check()
    finally:
        await backend.close()
        await close_session()


def _get_fields(agent: Agent) -> list[ConfigField]:
    """Empty if the agent's backend is no longer installed."""
    try:
        return list(get_config_fields(get_backend_class(agent.backend).config_class).values())
    except AgentError:
        return []


def _detach_admin_history(agent: Agent) -> None:
    """The admin finds an object's history by primary key, which a later agent may have too."""
    if apps.is_installed("django.contrib.admin"):
        apps.get_model("admin", "LogEntry").objects.filter(
            content_type__app_label=Agent._meta.app_label, content_type__model="agent", object_id=agent.pk
        ).update(object_id=None)


def _require_no_checkpoints(agent: Agent) -> None:
    """Only the backend that wrote a checkpoint can continue or abandon its task."""
    if agent.tasks.filter(state__in=set(State) - TERMINAL).exclude(checkpoint="").exists():
        raise ValidationError(
            {"backend": "Unfinished tasks depend on the current backend. Cancel them first."}
        )


def _audit_replaced_default(agent: Agent, actor: str) -> None:
    if agent.is_default:
        for previous in Agent.objects.filter(is_default=True).exclude(pk=agent.pk):
            AuditEntry.create_entry(actor, "agent changed", previous, "is_default=False")
