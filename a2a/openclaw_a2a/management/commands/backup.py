from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from ...services.backup import create_backup
from ..base import GatewayCommand


class Command(GatewayCommand):
    help = "Writes a consistent copy of the SQLite database, also while the gateway serves."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="must not exist")

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        byte_count = create_backup(file, actor=self.actor)
        self.write_stderr(
            f"Wrote {byte_count:,} bytes to {file}. Its secrets can be read only with this SECRET_KEY."
        )
