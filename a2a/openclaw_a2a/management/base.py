"""The base class of the management commands."""

import getpass
import io
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import DatabaseError, connection
from django.db.models import Model

from ..domain.checks import CheckReport
from ..domain.text import escape_control_characters
from ..models import Peer


class GatewayCommand(BaseCommand):
    """Results go to stdout and remarks to stderr. Bad input ends in one line, not a traceback."""

    def execute(self, *args: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A character that the locale cannot encode must not fail a command that has already committed.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().execute(*args, **options)
        except ValidationError as error:
            raise CommandError(_format_validation_error(error)) from None
        except DatabaseError as error:
            raise CommandError(f"Database error: {error}{_get_migration_hint()}") from None

    @property
    def actor(self) -> str:
        try:
            return f"command line ({getpass.getuser()})"
        except KeyError, OSError:  # Containers often run under a user id that has no name.
            return "command line"

    def write_stderr(self, text: str) -> None:
        self.stderr.write(text, style_func=str)

    def report_changes(self, subject: object, changed_names: Sequence[str]) -> None:
        self.write_stderr(
            f"Changed {subject}: {', '.join(changed_names)}." if changed_names else "Nothing changed."
        )

    def write_json(self, value: object) -> None:
        self.stdout.write(json.dumps(value, cls=DjangoJSONEncoder, indent=2))

    def write_report(self, report: CheckReport) -> None:
        self.stdout.write("\n".join(report.format_lines()))
        if not report.ok:
            raise CommandError("The check failed.")

    def write_table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        lines = [list(header), *([escape_control_characters(str(cell)) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            self.stdout.write("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def _format_validation_error(error: ValidationError) -> str:
    if not hasattr(error, "error_dict"):
        return " ".join(error.messages)
    return " ".join(
        ("" if field_name == NON_FIELD_ERRORS else f"{field_name}: ") + " ".join(messages)
        for field_name, messages in error.message_dict.items()
    )


def get_by_name[M: Model](model: type[M], **lookup: str) -> M:
    if found := model._default_manager.filter(**lookup).first():
        return found
    raise CommandError(f"There is no {model._meta.verbose_name} named {next(iter(lookup.values()))!r}.")


def _get_migration_hint() -> str:
    try:
        migrated = Peer._meta.db_table in connection.introspection.table_names()
    except DatabaseError:
        return ""
    return "" if migrated else ". Run the migrate or serve command first."
