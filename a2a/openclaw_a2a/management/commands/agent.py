from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from django.core.management.base import CommandError
from django.db import transaction
from django.forms import model_to_dict

from ...backends.registry import get_backend_classes
from ...models import Agent
from ...models.encryption import is_encrypted_json_value
from ...protocol.types import JsonObject
from ...services import agents
from ...services.changes import lock_row
from ..backend_options import BackendOptions
from ..base import GatewayCommand, get_by_name
from ..options import CLEARING_HELP, ModelOptions, format_flag
from ..skill_options import add_skill_arguments, merge_skills

_FIELD_NAMES = (
    "name",
    "description",
    "version",
    "provider_name",
    "provider_url",
    "documentation_url",
    "icon_url",
    "file_types",
    "all_peers",
    "max_concurrency",
    "queue_mode",
    "input_price",
    "output_price",
)
_MODEL_OPTIONS = ModelOptions(
    Agent, {"--default": "is_default"} | {format_flag(name): name for name in _FIELD_NAMES}
)


class Command(GatewayCommand):
    help = "Adds, changes, removes, lists and checks agents."

    def add_arguments(self, parser: ArgumentParser) -> None:
        self._backend_options = BackendOptions()
        actions = parser.add_subparsers(dest="action", required=True)
        for action, help_text in (("add", "create an agent"), ("set", "change only the given options")):
            subparser = actions.add_parser(action, help=help_text, epilog=CLEARING_HELP)
            subparser.add_argument("id")
            subparser.add_argument("--backend", required=action == "add", choices=[*get_backend_classes()])
            subparser.add_argument(
                "--hidden", action=BooleanOptionalAction, help="Leave it out of the public Agent Cards."
            )
            _MODEL_OPTIONS.add_arguments(subparser)
            add_skill_arguments(subparser)
            self._backend_options.add_arguments(subparser)
        actions.add_parser("remove", help="delete an agent that nothing refers to").add_argument("id")
        actions.add_parser("list", help="show the agents").add_argument("--json", action="store_true")
        actions.add_parser("check", help="test an agent's backend").add_argument("id")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        match action:
            case "add":
                self._add_agent(options)
            case "set":
                self._update_agent(options)
            case "remove":
                self._remove_agent(get_by_name(Agent, id=options["id"]))
            case "list" if options["json"]:
                self.write_json([*map(_serialize_agent, Agent.objects.prefetch_related("grants__peer"))])
            case "list":
                self.write_table(("ID", "BACKEND", "TARGET", "NOTES"), map(_build_row, Agent.objects.all()))
            case "check":
                self.write_report(agents.check_agent(get_by_name(Agent, id=options["id"])))

    def _add_agent(self, options: dict[str, Any]) -> None:
        agent = Agent(id=options["id"], **_get_field_values(options, stored_skills=[]))
        config, unsupported_flags = self._backend_options.get_values(agent.backend, options)
        agents.add_agent(agent, actor=self.actor, config=config)
        if unsupported_flags:
            self.write_stderr(
                f"Ignored {', '.join(unsupported_flags)}: not an option of the {agent.backend} backend."
            )
        self.write_stderr(f"Added {agent}{' as the default agent' if agent.is_default else ''}.")

    def _update_agent(self, options: dict[str, Any]) -> None:
        with transaction.atomic():
            agent = lock_row(get_by_name(Agent, id=options["id"]))
            was_default, backend_name = agent.is_default, options["backend"] or agent.backend
            config, unsupported_flags = self._backend_options.get_values(backend_name, options)
            if unsupported_flags:
                raise CommandError(
                    f"The {backend_name} backend has no option {', '.join(unsupported_flags)}."
                )
            values = _get_field_values(options, agent.skills)
            changed_names = agents.update_agent(agent, values, actor=self.actor, config=config)
        self.report_changes(agent, changed_names)
        if was_default and not agent.is_default:
            self._warn_of_missing_default()

    def _remove_agent(self, agent: Agent) -> None:
        agents.remove_agent(agent, actor=self.actor)
        self.write_stderr(f"Removed {agent}.")
        if agent.is_default:
            self._warn_of_missing_default()

    def _warn_of_missing_default(self) -> None:
        self.write_stderr(
            "There is no default agent now. Set one for unbound peers with: agent set ID --default"
        )


def _get_field_values(options: dict[str, Any], stored_skills: list[JsonObject]) -> dict[str, Any]:
    values = _MODEL_OPTIONS.get_values(options) | {"skills": merge_skills(stored_skills, options)}
    if options["backend"]:
        values["backend"] = options["backend"]
    if options["hidden"] is not None:
        values["exposed"] = not options["hidden"]
    return values


def _serialize_agent(agent: Agent) -> JsonObject:
    secret_names = [name for name, value in agent.config.items() if is_encrypted_json_value(value)]
    return model_to_dict(agent) | {
        "config": {name: value for name, value in agent.config.items() if name not in secret_names},
        "secrets": secret_names,
        "granted_peers": sorted(grant.peer.name for grant in agent.grants.all()),
    }


def _build_row(agent: Agent) -> tuple[object, ...]:
    notes = {"default": agent.is_default, "hidden": not agent.exposed, "all peers": agent.all_peers}
    return agent.pk, agent.backend, agents.describe_target(agent), ", ".join(filter(notes.get, notes))
