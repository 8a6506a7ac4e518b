from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from ...config_file import MAX_FILE_BYTES, apply_config
from ...domain.text import escape_control_characters
from ..base import GatewayCommand


class Command(GatewayCommand):
    help = "Makes the peers, agents, grants and bindings match a TOML file, in one transaction."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="print a diff, and change nothing")
        parser.add_argument(
            "--check", action="store_true", help="as --dry-run; exit 1 on drift, 2 on an error"
        )
        parser.add_argument(
            "--prune", action="store_true", help="remove peers and agents that the file omits"
        )

    def execute(self, *args: Any, **options: Any) -> None:
        try:
            super().execute(*args, **options)
        except CommandError as error:
            raise CommandError(str(error), returncode=2 if options["check"] else 1) from None
        if options["check"] and self._has_changes:
            raise CommandError(f"The stored configuration differs from {options['file']}.")

    def handle(self, *args: Any, file: Path, dry_run: bool, check: bool, prune: bool, **_: Any) -> None:
        try:
            with file.open("rb") as stream:
                content = stream.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
        dry_run = dry_run or check
        result = apply_config(
            content,
            actor=self.actor,
            source=file.name,
            secret_directory=file.parent,
            prune=prune,
            dry_run=dry_run,
        )
        self._has_changes = bool(result.changes)
        for line in [*result.changes, *(result.diff.splitlines() if dry_run else ())]:
            self.stdout.write(escape_control_characters(line))
        for remark in result.remarks:
            self.write_stderr(remark)
        if not result.changes:
            self.write_stderr("Nothing to change.")
        elif dry_run:
            self.write_stderr("This was a dry run: nothing was written.")
