"""Migrated databases to copy, because running the migrations is most of a first start's CPU time."""

import hashlib
import secrets
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from .gateway import ROOT, Gateway

_CACHE_DIRECTORY = ROOT / ".pytest_cache" / "databases"


def get_sqlite_template():
    """Return the path of a migrated database with no rows of ours."""

    def write_database(path):
        Gateway(path.parent).run_command("migrate")
        with closing(sqlite3.connect(path.parent / "gateway.sqlite3")) as database:
            database.execute("VACUUM INTO ?", [str(path)])
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA journal_mode=WAL")

    return _get_cached_file(".sqlite3", write_database)


def create_migrated_database(postgres):
    """Create a migrated database with no rows of ours on the server `postgres`, and return its URL."""

    def write_dump(path):
        source_url = postgres.create_database()
        Gateway(path.parent, DATABASE_URL=source_url).run_command("migrate")
        path.write_text(postgres.run_program("pg_dump", source_url).stdout)

    script = _get_cached_file(f"-{postgres.get_version()}.sql", write_dump).read_text()
    url = postgres.create_database()
    postgres.run_program(
        "psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file=-", url, input=script
    )
    return url


def _get_cached_file(suffix, write_file):
    """Return the file that `write_file(path)` writes. It is cached until a migration changes."""
    digest = hashlib.sha256(f"{version('django')} {version('django-axes')}".encode())
    for path in sorted(ROOT.glob("a2a/openclaw_a2a/migrations/*.py")):
        digest.update(path.name.encode() + path.read_bytes())
    cached_path = _CACHE_DIRECTORY / f"{digest.hexdigest()[:16]}{suffix}"
    _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{cached_path}.lock"):
        if not cached_path.exists():
            with tempfile.TemporaryDirectory(dir=_CACHE_DIRECTORY) as directory:
                write_file(path := Path(directory) / cached_path.name)
                path.replace(cached_path)
    return cached_path


def write_secret_key(data_directory):
    """Create the key file that `migrate` would have created beside the database."""
    path = data_directory / "secret_key"
    path.touch(0o600)
    path.write_text(secrets.token_urlsafe(50))
