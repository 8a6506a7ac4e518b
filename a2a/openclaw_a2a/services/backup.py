"""Copies a live SQLite database."""

import os
import tempfile
from pathlib import Path

from django.core.exceptions import ValidationError
from django.db import connection

from ..models import AuditEntry


def is_backup_supported() -> bool:
    return connection.vendor == "sqlite"


def create_backup(path: Path, *, actor: str) -> int:
    """Write a snapshot that only its owner can read, and return its size. Call it outside a transaction.

    `path` must not exist, and appears only once the copy is complete.
    """
    if not is_backup_supported():
        raise ValidationError("Only SQLite can be backed up this way. For PostgreSQL, use pg_dump.")
    if os.path.lexists(path):
        raise ValidationError(f"{path} already exists. Name a new file.")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=path.parent) as directory:
            copy_path = Path(directory, "backup.sqlite3")
            copy_path.touch(0o600)
            with connection.cursor() as cursor:
                cursor.execute("VACUUM INTO %s", [str(copy_path.absolute())])
            _sync_to_disk(copy_path)
            copy_path.rename(path)
        _sync_to_disk(path.parent)
    except OSError as error:
        raise ValidationError(f"Cannot write {path}: {error.strerror}.") from None
    AuditEntry.create_entry(actor, "backup created", path.name)
    return path.stat().st_size


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
