import time
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from ...storage import retention
from ..base import GatewayCommand

_PROGRESS_INTERVAL_S = 2


class Command(GatewayCommand):
    help = "Deletes finished tasks, deliveries, audit entries and counters that are past retention."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="count, and change nothing")
        parser.add_argument("--hours", type=float, help="instead of RETENTION_HOURS")
        parser.add_argument("--max-tasks", type=int, help="instead of RETENTION_MAX_TASKS; 0 for no cap")

    def handle(self, *args: Any, dry_run: bool, hours: float | None, max_tasks: int | None, **_: Any) -> None:
        if not (0 <= (hours or 0) <= 876_000 and 0 <= (max_tasks or 0) <= 10**9):
            raise CommandError("--hours must be from 0 to 876000, and --max-tasks from 0 to 1000000000.")
        self._shown_at = time.monotonic()
        pruned = retention.prune_store(
            hours=hours, max_tasks=max_tasks, dry_run=dry_run, report_progress=self._show_progress
        )
        deleted, canceled = ("Would delete", "would cancel") if dry_run else ("Deleted", "canceled")
        self.stdout.write(
            f"{deleted} {pruned.deleted_tasks} tasks and {pruned.other_rows} other records; "
            f"{canceled} {pruned.canceled_tasks} tasks left waiting for input."
        )

    def _show_progress(self, pruned: retention.PruneResult) -> None:
        if time.monotonic() - self._shown_at >= _PROGRESS_INTERVAL_S:
            self._shown_at = time.monotonic()
            self.write_stderr(f"{pruned.deleted_tasks} tasks so far")
