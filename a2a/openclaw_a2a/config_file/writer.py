"""Writes the stored configuration as TOML, without defaults and without secrets."""

import json
from collections.abc import Iterator
from typing import Any

import tomli_w
from django.db import models

from ..models import Agent, AuditEntry, Peer
from ..models.encryption import is_encrypted_json_value
from .fields import get_file_fields

_SECRETS_COMMENT = """
# These secrets are stored and not exported. Applying this file keeps them.
# To set one, add its key with the value { env = "VARIABLE" } or { file = "PATH" }.
"""


def export_config(*, actor: str) -> str:
    text = format_config()
    if secret_keys := [*_list_secret_keys()]:
        text += _SECRETS_COMMENT + "".join(f"#   {key}\n" for key in secret_keys)
    AuditEntry.create_entry(actor, "configuration exported", "")
    return text


def format_config() -> str:
    agents, peers = Agent.objects.all(), Peer.objects.prefetch_related("bindings", "grants")
    return tomli_w.dumps(
        {
            "agents": {agent.pk: _build_agent_table(agent) for agent in agents},
            "peers": {peer.name: _build_peer_table(peer) for peer in peers},
        }
    )


def _build_agent_table(agent: Agent) -> dict[str, Any]:
    config = {
        name: _encode_nulls(value)
        for name, value in sorted(agent.config.items())
        if value is not None and not is_encrypted_json_value(value)
    }
    return _get_non_default_values(agent) | ({"config": config} if config else {})


def _build_peer_table(peer: Peer) -> dict[str, Any]:
    table = _get_non_default_values(peer)
    if "webhook_prefixes" in table:
        table["webhook_prefixes"] = peer.webhook_prefixes.split()
    bindings = dict(sorted((binding.context_id, binding.agent_id) for binding in peer.bindings.all()))
    access = {
        "agent": bindings.pop("", None),
        "grants": sorted(grant.agent_id for grant in peer.grants.all()),
        "bindings": bindings,
    }
    return table | {key: value for key, value in access.items() if value}


def _get_non_default_values(instance: models.Model) -> dict[str, Any]:
    return {
        field.name: _encode_nulls(value)
        for field in get_file_fields(type(instance))
        if (value := getattr(instance, field.name)) != field.get_default()
    }


def _encode_nulls(value: Any) -> Any:
    """TOML has no null, so a JSON value that contains one is written as a string of JSON."""
    try:
        tomli_w.dumps({"value": value})
    except TypeError:
        return json.dumps(value)
    return value


def _list_secret_keys() -> Iterator[str]:
    for agent in Agent.objects.all():
        secret_names = (name for name, value in agent.config.items() if is_encrypted_json_value(value))
        yield from (f"agents.{agent}.config.{name}" for name in sorted(secret_names))
    yield from (f"peers.{peer}.outbound_token" for peer in Peer.objects.exclude(encrypted_outbound_token=""))
