"""Chooses the entry in `channels.a2a.peers`, and the context id, with which a turn is submitted.

OpenClaw knows senders by name and lower-cases context ids, while a peer's name can be reused and its context
ids are case-sensitive. So a conversation is normally submitted under a digest of the peer's identity and the
context id. Only a conversation or context binding that OpenClaw already has keeps its own id.
"""

from dataclasses import dataclass, field

from ....agents import AgentError, Turn
from ....db.executor import retry_until_available, run_query
from ....models import Peer, Token
from ....models.installation import Reservation
from ..config import OpenClawConfig
from .connection import Connection
from .payloads import History
from .routing import Router, format_entry, load_router

_DIGEST_PREFIX = "ocg-"


@dataclass(frozen=True)
class Entry:
    name: str
    token: str = field(repr=False)
    # Whether the caller may continue the conversations that OpenClaw already has under this name.
    owns_conversations: bool = False


@dataclass(frozen=True)
class Destination:
    entry: Entry
    context_id: str
    session_key: str


async def resolve_destination(config: OpenClawConfig, connection: Connection, turn: Turn) -> Destination:
    """Raises `AgentError` unless OpenClaw would run the turn on the configured agent."""
    agent_id, router = config.get_agent_id(), await load_router(connection)
    # The check has no peer, and the playground's caller has a colon, which no peer's name has.
    if not turn.peer or ":" in turn.peer:
        entry = select_operator_entry(config, router)
    else:
        entry = await retry_until_available(lambda: run_query(select_peer_entry, config, turn.peer))
    if entry.owns_conversations and await _reserve_conversation(connection, router, entry, turn):
        context_id = turn.context_id
    else:
        context_id = _DIGEST_PREFIX + turn.session_key
        router.require_route(entry.name, "", agent_id)
    return Destination(entry, context_id, router.require_route(entry.name, context_id, agent_id).session_key)


def select_peer_entry(config: OpenClawConfig, peer_name: str) -> Entry:
    """A token belongs to the first peer that used it, so a later peer of the same name inherits nothing."""
    identity = Peer.objects.get(name=peer_name).session_identity
    token = config.entry_tokens.get(peer_name)
    if token and Reservation.acquire_resource(_get_token_resource(Token.compute_digest(token)), identity):
        return Entry(peer_name, token, Reservation.acquire_resource(_get_name_resource(peer_name), identity))
    if config.shared_entry:
        return Entry(config.shared_entry, config.entry_tokens[config.shared_entry])
    raise AgentError(
        f"The OpenClaw entry {peer_name} belongs to a removed peer of the same name"
        if token
        else f"Peer {peer_name} has no OpenClaw entry, and the agent has no shared entry",
        f"Add to openclaw.json, with a new random token: {format_entry(peer_name)}. "
        "Then run import_config, or add the token to this agent's peer_tokens.",
    )


def select_operator_entry(config: OpenClawConfig, router: Router) -> Entry:
    """Return the shared entry, or else any entry that OpenClaw routes to the agent."""
    agent_id = config.get_agent_id()
    routed_names = (
        name
        for name in config.entry_tokens
        if name in router.config.channel.peers and router.resolve_route(name, "").agent_id == agent_id
    )
    if name := config.shared_entry or next(routed_names, "") or next(iter(config.entry_tokens), ""):
        return Entry(name, config.entry_tokens[name])
    raise AgentError(
        "The agent has no token for an entry in OpenClaw's channels.a2a.peers",
        f"Add to openclaw.json, with a new random token: {format_entry('gateway')}. "
        'Then set this agent\'s peer_tokens to {"gateway": "TOKEN"} and its shared_entry to gateway.',
    )


def assign_entry(peer: Peer, token: str) -> None:
    """A peer that authenticates with the entry's `token` is the entry's owner, whoever used it before."""
    digest, identity = Token.compute_digest(token), peer.session_identity
    if peer.tokens.filter(digest=digest).exists():
        Reservation.transfer_resource(_get_token_resource(digest), identity)
        Reservation.acquire_resource(_get_name_resource(peer.name), identity)


def holds_entry_token(peer: Peer) -> bool:
    """Whether `peer` authenticates to the gateway with a token that is, or was, its entry's."""
    digests = peer.tokens.filter_valid().filter(expires_at=None).values_list("digest", flat=True)
    return any(Reservation.is_reserved(_get_token_resource(each)) for each in digests)


async def _reserve_conversation(connection: Connection, router: Router, entry: Entry, turn: Turn) -> bool:
    """Of context ids that differ only in case, the first to be used continues OpenClaw's session."""
    if turn.context_id.lower().startswith(_DIGEST_PREFIX):
        return False
    route = router.resolve_route(entry.name, turn.context_id)
    if not (route.agent_id and route.session_key):
        return route.is_context_binding
    if not route.is_context_binding:
        history = await connection.call("chat.history", History, sessionKey=route.session_key, limit=1)
        if not history.session_id:
            return False
    resource = f"openclaw-session:{route.session_key}"
    return await retry_until_available(
        lambda: run_query(Reservation.acquire_resource, resource, turn.session_key)
    )


def _get_token_resource(token_digest: str) -> str:
    return f"openclaw-token:{token_digest}"


def _get_name_resource(entry_name: str) -> str:
    return f"openclaw-entry:{entry_name}"
