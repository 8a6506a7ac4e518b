import sys
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError
from django.db import connection, transaction
from django.db.models import Max
from django.forms import model_to_dict
from django.utils.timezone import localtime

from ...models import Agent, Peer
from ...models.validators import validate_public_keys
from ...protocol.types import JsonObject
from ...services import peers
from ...services.agents import get_fronting_agents
from ...services.peer_erasure import UnattributedPolicy, erase_peer
from ...services.peer_export import export_tasks
from ..base import GatewayCommand, get_by_name
from ..options import CLEARING_HELP, ModelOptions, format_flag, read_secret
lazy from ...outbound.cards import read_card
lazy from ...outbound.check import check_peer
lazy from ...outbound.errors import SendError

_FIELD_NAMES = (
    "require_approval",
    "token_budget",
    "cost_budget",
    "retention_hours",
    "oidc_subject",
    "stream_mode",
    "url",
    "outbound_header",
    "outbound_scheme",
    "outbound_token_url",
    "outbound_client_id",
    "outbound_scope",
    "outbound_tenant",
    "deduplicates",
)
_MODEL_OPTIONS = ModelOptions(
    Peer, {"--rate-limit": "rate_limit_per_minute"} | {format_flag(name): name for name in _FIELD_NAMES}
)


class Command(GatewayCommand):
    help = "Manages peers: their options, tokens, grants and stored data."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)

        def add_action(action: str, help_text: str, epilog: str | None = None) -> ArgumentParser:
            subparser: ArgumentParser = actions.add_parser(action, help=help_text, epilog=epilog)
            subparser.add_argument("name")
            return subparser

        _add_peer_arguments(add_action("add", "create a peer and print its token"))
        _add_peer_arguments(add_action("set", "change only the given options", CLEARING_HELP))
        add_action("remove", "delete a peer that nothing refers to")
        add_action("export", "print a peer's stored tasks as JSON Lines")
        erase = add_action("erase", "stop a peer's work, and delete the peer with all of its content")
        erase.add_argument("--no-input", "--noinput", action="store_true", help="do not ask for confirmation")
        erase.add_argument(
            "--unattributed",
            choices=["clear", "keep"],
            help="what to do with approval descriptions from 0.1.0 that may be this peer's or another's",
        )
        grant = add_action("grant", "let a peer address an agent by its URL or as tenant")
        grant.add_argument("agent")
        grant.add_argument("--remove", action="store_true", help="revoke the grant")
        add_action("rotate", "replace a peer's token and print the new one").add_argument(
            "--grace", type=float, default=0, metavar="SECONDS", help="how long the old token stays valid"
        )
        add_action("disable", "refuse a peer's requests")
        add_action("enable", "accept a peer's requests again")
        add_action("check", "test a peer's URL and outbound token")
        actions.add_parser("list", help="show the peers").add_argument("--json", action="store_true")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "add":
            self._add_peer(options)
        elif action == "list":
            self._list_peers(as_json=options["json"])
        else:
            self._handle_peer_action(action, get_by_name(Peer, name=options["name"]), options)

    def _handle_peer_action(self, action: str, peer: Peer, options: dict[str, Any]) -> None:
        match action:
            case "set":
                self._update_peer(peer, options)
            case "remove":
                peers.remove_peer(peer, actor=self.actor)
                self.write_stderr(f"Removed {peer}.")
            case "export":
                self.stdout.writelines(export_tasks(peer, actor=self.actor))
            case "erase":
                self._erase_peer(peer, options["unattributed"], is_confirmed=options["no_input"])
            case "grant" if options["remove"]:
                self._revoke_grant(peer, get_by_name(Agent, id=options["agent"]))
            case "grant":
                peers.grant_agent(peer, get_by_name(Agent, id=options["agent"]), actor=self.actor)
                self.write_stderr(f"{peer} may use {options['agent']}.")
            case "rotate":
                self.stdout.write(peers.rotate_token(peer, actor=self.actor, grace_s=options["grace"]))
            case "check":
                self.write_report(check_peer(peer))
            case "enable" | "disable":
                peers.set_enabled(peer, action == "enable", actor=self.actor)
                self.write_stderr(f"{peer} is {action}d.")

    def _add_peer(self, options: dict[str, Any]) -> None:
        peer = Peer(name=options["name"], **_get_field_values(options))
        self.stdout.write(peers.add_peer(peer, actor=self.actor, agent=_get_bound_agent(options)))
        if options["card"]:
            self.write_stderr(f"Calls to {peer} go to {peer.url}. Test them with: peer check {peer}")

    def _update_peer(self, peer: Peer, options: dict[str, Any]) -> None:
        values = _get_field_values(options, peer.pinned_card_key)
        with transaction.atomic():
            changed_names = peers.update_peer(peer, values, actor=self.actor)
            if options["agent"] is not None and peers.set_binding(
                peer, _get_bound_agent(options), actor=self.actor
            ):
                changed_names.append("agent")
        self.report_changes(peer, changed_names)
        if not peer.url and (fronting_agents := get_fronting_agents(peer)):
            self.write_stderr(
                f"Without its URL, these agents fail every task: {', '.join(map(str, fronting_agents))}."
            )

    def _erase_peer(self, peer: Peer, unattributed: UnattributedPolicy | None, *, is_confirmed: bool) -> None:
        if not is_confirmed:
            self.write_stderr(
                f"This deletes {peer}, its {peer.tasks.count():,} tasks, its deliveries, its usage and its "
                "audit entries, and cannot be undone. Type the peer's name to confirm:"
            )
            if sys.stdin.readline().strip() != peer.name:
                raise CommandError("The name was not confirmed, so nothing changed. Scripts use --no-input.")
        result = erase_peer(peer, actor=self.actor, unattributed=unattributed)
        self.write_stderr(f"Erased {peer} and its {result.task_count:,} tasks.")
        if result.unconfirmed_run_count:
            self.write_stderr(
                f"Runs that did not confirm the cancel and may still execute: {result.unconfirmed_run_count}."
            )
        if not result.is_free_space_purged:
            statement = (
                "VACUUM; PRAGMA wal_checkpoint(TRUNCATE)" if connection.vendor == "sqlite" else "VACUUM FULL"
            )
            self.write_stderr(
                "Deleted text may remain in the free space of the database's files. "
                f"To remove it, run this SQL, which blocks the gateway until it ends: {statement}"
            )

    def _revoke_grant(self, peer: Peer, agent: Agent) -> None:
        was_granted = peers.revoke_grant(peer, agent, actor=self.actor)
        self.write_stderr(
            f"Removed the grant of {agent} to {peer}." if was_granted else "There was no such grant."
        )
        if peers.can_use_agent(peer, agent):
            self.write_stderr(f"{peer} may still use {agent}, through a binding, --default or --all-peers.")

    def _list_peers(self, *, as_json: bool) -> None:
        rows = Peer.objects.annotate(last_seen_at=Max("tokens__last_used_at")).order_by("name")
        records = [_serialize_peer(peer) for peer in rows.prefetch_related("bindings", "grants")]
        if as_json:
            self.write_json(records)
        else:
            self.write_table(("NAME", "STATE", "AGENTS", "LAST SEEN", "URL"), map(_build_row, records))


def _add_peer_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--agent", metavar="ID", help="Bind it to this agent instead of the default.")
    parser.add_argument(
        "--card",
        metavar="URL",
        help="Read the URL and the outbound options that are not given from this Agent Card.",
    )
    parser.add_argument(
        "--card-key",
        metavar="FILE",
        help="Pins the public key that must have signed the card: a JWK, a JWK Set or PEM.",
    )
    _MODEL_OPTIONS.add_arguments(parser)
    token = parser.add_mutually_exclusive_group()
    token.add_argument("--outbound-token-env", metavar="VAR", help="Holds the token for calls to the peer.")
    token.add_argument("--no-outbound-token", action="store_true", help="Deletes the stored token.")
    parser.add_argument(
        "--webhook-prefix",
        action="append",
        metavar="URL",
        help="Allows push notifications under this URL. May be repeated, and replaces the stored list.",
    )


def _get_field_values(options: dict[str, Any], stored_card_key: str = "") -> dict[str, Any]:
    values = _MODEL_OPTIONS.get_values(options)
    if options["webhook_prefix"] is not None:
        values["webhook_prefixes"] = "\n".join(filter(None, options["webhook_prefix"]))
    if options["outbound_token_env"] is not None:
        values["outbound_token"] = read_secret(options["outbound_token_env"], "--outbound-token-env")
    elif options["no_outbound_token"]:
        values["outbound_token"] = ""
    if options["card_key"] is not None:
        values["pinned_card_key"] = options["card_key"] and _read_card_key(options["card_key"])
    if options["card"]:
        if pinned_keys := values.get("pinned_card_key", stored_card_key):
            values["pinned_card_url"] = options["card"]
        try:
            settings = read_card(options["card"], endpoint_url=values.get("url", ""), pinned_keys=pinned_keys)
            return asdict(settings) | values
        except SendError as error:
            raise CommandError(f"--card: {error}") from None
    return values


def _read_card_key(path: str) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise CommandError(f"--card-key: cannot read {path}: {error.strerror}") from None
    # Also refuses an empty file, which would otherwise remove the pin.
    validate_public_keys(text)
    return text


def _get_bound_agent(options: dict[str, Any]) -> Agent | None:
    return get_by_name(Agent, id=options["agent"]) if options["agent"] else None


def _serialize_peer(peer: Any) -> JsonObject:
    """`peer` is annotated with `last_seen_at`."""
    return model_to_dict(peer, exclude=["id"]) | {
        "webhook_prefixes": peer.webhook_prefixes.split(),
        "has_outbound_token": bool(peer.encrypted_outbound_token),
        "bindings": {binding.context_id: binding.agent_id for binding in peer.bindings.all()},
        "grants": sorted(grant.agent_id for grant in peer.grants.all()),
        "created_at": peer.created_at,
        "last_seen_at": peer.last_seen_at,
    }


def _build_row(record: JsonObject) -> tuple[object, ...]:
    agent_ids = sorted({*record["bindings"].values(), *record["grants"]})
    return (
        record["name"],
        "enabled" if record["enabled"] else "disabled",
        ", ".join(agent_ids if "" in record["bindings"] else ["(default)", *agent_ids]),
        f"{localtime(record['last_seen_at']):%Y-%m-%d %H:%M}" if record["last_seen_at"] else "never",
        record["url"],
    )
