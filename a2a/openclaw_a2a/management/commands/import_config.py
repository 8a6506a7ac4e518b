import io
import sys
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from ...config_import import ImportOptions, apply_plan, list_unplanned_access, read_plan
from ...models.validators import validate_http_url
from ..base import GatewayCommand


class Command(GatewayCommand):
    help = (
        "Creates or updates peers, agents and bindings from openclaw.json or OpenClaw.NET's "
        "appsettings.json, and prints the A2A_* lines for the rest. Run it again to rotate tokens."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="report the changes without making them")
        parser.add_argument(
            "--openclaw-url",
            default="",
            metavar="URL",
            help="where the gateway reaches OpenClaw (default: gateway.port on this machine)",
        )
        parser.add_argument(
            "--gateway-url",
            default="",
            metavar="URL",
            help="where OpenClaw reaches the gateway, for the printed lines (default: this machine)",
        )

    def handle(self, *, file: Path, dry_run: bool, openclaw_url: str, gateway_url: str, **_: Any) -> None:
        for url in filter(None, (openclaw_url, gateway_url)):
            validate_http_url(url)
        plan = read_plan(
            file, ImportOptions(openclaw_url=openclaw_url, gateway_url=gateway_url, dry_run=dry_run)
        )
        changes = apply_plan(plan, actor=self.actor, source=file.name, dry_run=dry_run)
        for line in [*(changes or ["No peer, agent or binding changed."]), *plan.remarks]:
            self.write_stderr(line)
        if others := list_unplanned_access(plan):
            self.write_stderr(f"Not in the file, and unchanged: {', '.join(others)}.")
        if dry_run:
            self.write_stderr("This was a dry run: nothing was written.")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # Whatever the locale, `.env` is read as UTF-8.
        for line in plan.dotenv_lines:
            self.stdout.write(line)
