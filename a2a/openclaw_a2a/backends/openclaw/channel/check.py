"""Checks the channel transport, and reports the lines that `openclaw.json` lacks."""

from collections.abc import Iterable

from django.db.models import Q
from yarl import URL

from ....agents import AgentError
from ....db.executor import run_query
from ....domain.checks import CheckStep
from ....models import Agent, Binding, Peer, Token
from ....outbound.errors import SendError
from ....outbound.network import is_loopback
from ....outbound.transport import open_request, read_body
from ...base import Backend
from ..checks import run_check_step
from ..config import OpenClawConfig
from .connection import get_connection
from .endpoint import ChannelEndpoint
from .entries import Entry, select_operator_entry, select_peer_entry
from .routing import Router, load_router

_PROBE_TIMEOUT_S = 5
_MAX_CARD_BYTES = 4096
_OPENCLAW_CARD_DESCRIPTION = b"OpenClaw agent gateway using the Agent2Agent protocol."


async def check_channel(backend: Backend[OpenClawConfig]) -> list[CheckStep]:
    agent, config = backend.agent, backend.config
    connection, action = get_connection(config), f"Connect to OpenClaw at {config.base_url}"
    try:
        router = await load_router(connection)
        _require_agent(router, config.get_agent_id())
    except AgentError as error:
        return [CheckStep(action, error.problem, False, error.advice)]
    steps = [CheckStep(action, f"Version {connection.server.version}", True)]
    if agent.accepted_file_types:
        advice = "Clear the agent's file types, or use the chat transport for images."
        steps.append(CheckStep("File types", "The channel transport carries no files", False, advice))
    callers = await run_query(_list_callers, agent)
    for peer_name, context_id in callers:
        action = f"Peer {peer_name}" + (f", context {context_id}" if context_id else "")
        steps.append(await run_check_step(action, _verify_peer(config, router, peer_name, context_id)))
    if all(step.ok for step in steps):
        steps.append(await _check_reply(backend, router, has_callers=bool(callers)))
    return [*steps, await run_query(check_bind_address, config, router), *await check_advertised_url(router)]


def _require_agent(router: Router, agent_id: str) -> None:
    agent_ids = [each.id for each in router.agent_list.agents]
    if agent_id not in agent_ids:
        raise AgentError(
            f"OpenClaw has no agent {agent_id}, only {', '.join(agent_ids)}",
            f'Correct the model, or add to openclaw.json: agents: {{ entries: {{ "{agent_id}": {{}} }} }}',
        )


def _list_callers(agent: Agent) -> list[tuple[str, str]]:
    """Return (peer name, context id) for each route to `agent`. An empty id stands for any context."""
    peers = Peer.objects.filter(enabled=True)
    bindings = Binding.objects.filter(peer__in=peers, agent=agent.pk)
    permitted = Q(grants__agent=agent.pk)
    if agent.is_default:
        permitted |= ~Q(pk__in=Binding.objects.filter(context_id="").values("peer"))
    names = (peers if agent.all_peers else peers.filter(permitted)).values_list("name", flat=True)
    return sorted({*bindings.values_list("peer__name", "context_id"), *((name, "") for name in names)})


async def _verify_peer(config: OpenClawConfig, router: Router, peer_name: str, context_id: str) -> str:
    entry = await run_query(select_peer_entry, config, peer_name)
    await _verify_entry(config, router, entry, context_id if entry.owns_conversations else "")
    return f"Calls OpenClaw as {entry.name}"


async def _verify_entry(config: OpenClawConfig, router: Router, entry: Entry, context_id: str) -> None:
    router.require_route(entry.name, context_id, config.get_agent_id())
    await ChannelEndpoint(config.base_url, entry).verify_token()


async def _check_reply(backend: Backend[OpenClawConfig], router: Router, *, has_callers: bool) -> CheckStep:
    config, action = backend.config, f"Send a message to {backend.config.model}"
    if config.entry_tokens and not config.shared_entry:
        entry = select_operator_entry(config, router)
        if router.resolve_route(entry.name, "").agent_id != config.get_agent_id():
            note = "No entry reaches this agent" + (" outside its bound contexts." if has_callers else ".")
            return CheckStep(action, "Skipped", True, note)
    return await backend.check_reply(action)


def check_bind_address(config: OpenClawConfig, router: Router) -> CheckStep:
    """A peer that holds its entry's token and reaches OpenClaw's port bypasses the gateway."""
    action, gateway = "Keep OpenClaw's port private", router.config.gateway
    tailscale_mode = gateway.tailscale.get("mode", "off")
    is_local = gateway.bind == "loopback" or (
        gateway.bind == "custom" and is_loopback(gateway.custom_bind_host)
    )
    if is_local and tailscale_mode == "off":
        return CheckStep(action, "OpenClaw is configured to listen on loopback only", True)
    result = f"gateway.tailscale.mode is {tailscale_mode}" if is_local else f"gateway.bind is {gateway.bind}"
    names = _list_token_holders(config.entry_tokens.values())
    if not names:
        return CheckStep(action, f"{result}, but no peer has held an entry's token", True)
    advice = (
        f"Peers that reach OpenClaw can bypass the gateway with their entries' tokens: {', '.join(names)}. "
        'Set gateway: { bind: "loopback", tailscale: { mode: "off" } } in openclaw.json, or run '
        "`peer rotate` for each, change the entries' tokens, and import again."
    )
    # Only a firewall, which cannot be verified from here, protects an OpenClaw on another host.
    is_remote = not is_loopback(URL(config.base_url).host or "")
    return CheckStep(action, result, is_remote and tailscale_mode != "funnel", advice)


async def check_advertised_url(router: Router) -> list[CheckStep]:
    if not (url := router.config.channel.advertised_url.rstrip("/")):
        return []
    action, card_url = f"Fetch the Agent Card at {url}", f"{url}/.well-known/agent-card.json"
    try:
        async with open_request("GET", card_url, {}, timeout_s=_PROBE_TIMEOUT_S) as response:
            card = await read_body(response, _MAX_CARD_BYTES)
    except SendError:
        return [
            CheckStep(action, "No answer", True, "Verify that this URL leads to the gateway, not OpenClaw.")
        ]
    if _OPENCLAW_CARD_DESCRIPTION in card:
        advice = (
            "Peers bypass the gateway. Route /a2a/ and /.well-known/agent*.json at this URL to the gateway."
        )
        return [CheckStep(action, "OpenClaw itself answers", False, advice)]
    return [CheckStep(action, "The answer is not OpenClaw's own card", True)]


def _list_token_holders(tokens: Iterable[str]) -> list[str]:
    """Includes revoked tokens, which OpenClaw still accepts."""
    digests = [Token.compute_digest(token) for token in tokens]
    return [*Peer.objects.filter(tokens__digest__in=digests).values_list("name", flat=True)]
