"""The agent form. Each registered backend contributes fields from its typed configuration."""

from typing import Any

import msgspec
from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from django.utils.html import conditional_escape
from django.utils.text import normalize_newlines

from ...backends.config import ConfigField, get_config_fields
from ...backends.registry import get_backend_classes
from ...models import Agent, Peer
from ...protocol import limits
from ...protocol.types import Skill
from ...services import agents
from .base import EditForm
from .rows import Row, RowsField
from .secrets import SecretField

NO_DEFAULT_AGENT_WARNING = (
    "There will be no default agent. A message that names no agent and matches no binding will be refused."
)


class PlaygroundForm(forms.Form):
    text = forms.CharField(max_length=limits.AGENT_TEXT_BYTES)
    approve = forms.BooleanField(required=False)
    conversation = forms.CharField(required=False)


class JsonTextarea(forms.Textarea):
    def format_value(self, value: Any) -> str | None:
        return None if value == "null" else super().format_value(value)


def list_options() -> dict[str, tuple[str, ConfigField]]:
    """Map the form field name of each option to its backend's name and its declaration."""
    return {
        f"{backend_name}-{name}": (backend_name, option)
        for backend_name, backend_class in get_backend_classes().items()
        for name, option in get_config_fields(backend_class.config_class).items()
    }


class AgentForm(EditForm):
    instance: Agent

    def build_extra_fields(self) -> dict[str, forms.Field]:
        labels = {name: backend_class.label for name, backend_class in get_backend_classes().items()}
        if stored_backend := self.instance.backend:
            labels.setdefault(stored_backend, f"{stored_backend} (not installed)")
        self._options = list_options()
        self._stored_skills = self.instance.skills
        self._config_changes: dict[str, Any] = {}
        return {
            "backend": forms.ChoiceField(
                choices=labels.items(),
                widget=forms.Select({"data-backend-select": True}),
                help_text=""
                if self.is_adding
                else "Saving another backend discards the options of this one.",
            ),
            "skill_rows": _build_skills_field(self._stored_skills),
            **{name: self._build_option_field(*option) for name, option in self._options.items()},
        }

    def validate_changes(self) -> None:
        backend = self.cleaned_data.get("backend")
        field_names = {
            option.name: name for name, (owner, option) in self._options.items() if owner == backend
        }
        for name in self._options:
            if name not in self.changed_data or name not in field_names.values():
                self.errors.pop(name, None)
        if "skill_rows" in self.get_changes(["skill_rows"]):
            self.instance.skills = _parse_skills(self.cleaned_data["skill_rows"], self._stored_skills)
        self._config_changes = {
            self._options[name][1].name: value
            for name, value in self.get_changes(field_names.values()).items()
        }
        if backend != self.initial.get("backend"):
            self.instance.config = {}
        elif not self._config_changes:
            return
        if backend:
            self._apply_config_changes(field_names)

    def get_warnings(self) -> list[str]:
        if self.is_adding or not self.initial["is_default"] or self.instance.is_default:
            return []
        return [NO_DEFAULT_AGENT_WARNING]

    def save_changes(self, actor: str) -> None:
        if self.is_adding:
            agents.add_agent(self.instance, actor=actor)
            return
        changes = self.get_changes(self._meta.fields)
        if "skill_rows" in self.changed_data:
            changes["skills"] = self.instance.skills
        agents.update_agent(self.instance, changes, actor=actor, config=self._config_changes)

    def _apply_config_changes(self, field_names: dict[str, str]) -> None:
        try:
            agents.configure_agent(self.instance, self._config_changes)
        except forms.ValidationError as error:
            errors = (
                error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
            )
            for option_name, messages in errors.items():
                if (name := field_names.get(option_name)) not in self.errors:
                    self.add_error(name, messages)

    def _build_option_field(self, backend: str, option: ConfigField) -> forms.Field:
        config = self.instance.config if backend == self.instance.backend else {}
        field = option.build_form_field()
        # The admin does not escape help text.
        field.help_text = conditional_escape(field.help_text)
        if option.option.secret:
            field = SecretField(field, config.get(option.name))
        else:
            field.initial = config.get(option.name, field.initial)
        if option.option.peer:
            names = {*Peer.objects.exclude(url="").values_list("name", flat=True), field.initial or ""}
            field.widget = forms.Select(choices=[(name, name or "Select a peer") for name in sorted(names)])
        elif isinstance(field, forms.JSONField):
            field.widget = JsonTextarea({"class": "vLargeTextField"})
        elif isinstance(field, forms.ChoiceField) and option.default is None:
            field.choices = [("", "Not set"), *field.choices]  # type: ignore[misc]
        elif isinstance(field.widget, forms.Textarea):
            field.widget.attrs["class"] = "vLargeTextField"
        field.widget.attrs["data-backend"] = backend
        return field


def _build_skills_field(skills: list[Any]) -> RowsField:
    columns = {
        "id": forms.CharField(label="ID"),
        "name": forms.CharField(label="Name", required=False),
        "tags": forms.CharField(label="Tags, separated by commas", required=False),
        "description": forms.CharField(
            label="Description", required=False, widget=forms.Textarea({"rows": 2})
        ),
        "examples": forms.CharField(
            label="Examples, one on each line", required=False, widget=forms.Textarea({"rows": 2})
        ),
    }
    return RowsField(
        columns,
        "skill",
        label="Skills",
        help_text="With no skills, the card has one that is made from the name and description.",
        initial=[_format_skill(skill) for skill in skills],
    )


def _format_skill(stored_skill: Any) -> Row:
    skill = msgspec.convert(stored_skill, Skill)
    row = [skill.id, skill.name, ", ".join(skill.tags), skill.description, "\n".join(skill.examples)]
    return [normalize_newlines(text).strip() for text in row]


def _parse_skills(records: list[dict[str, str]], stored_skills: list[Any]) -> list[Any]:
    """An unedited row keeps its stored skill, whose tags may contain commas and its examples newlines."""
    stored_by_row = {tuple(_format_skill(skill)): skill for skill in stored_skills}
    return [
        stored_by_row.get(tuple(record.values()))
        or record
        | {"tags": _split_items(record["tags"], ","), "examples": _split_items(record["examples"], "\n")}
        for record in records
    ]


def _split_items(text: str, separator: str) -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]
