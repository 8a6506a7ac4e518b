import io
import json
from types import SimpleNamespace

import pytest
from django.core.management import call_command


@pytest.fixture
def run_import(db, tmp_path, monkeypatch):
    """A function that imports a document, or the bytes of one."""
    for name in ("GATEWAY_TOKEN", "GATEWAY_PASSWORD", "GATEWAY_PORT", "AUTH_TOKEN"):
        monkeypatch.delenv(f"OPENCLAW_{name}", raising=False)
    monkeypatch.setenv("OPENCLAW_TOKEN", "owner-secret")
    monkeypatch.setenv("HERMES_TOKEN", "hermes-secret-0123456789")

    def run_import(document, *options):
        path = tmp_path / "config.json"
        path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
        stdout, stderr = io.StringIO(), io.StringIO()
        call_command("import_config", path, *options, stdout=stdout, stderr=stderr)
        return SimpleNamespace(lines=stdout.getvalue().splitlines(), stderr=stderr.getvalue())

    return run_import
