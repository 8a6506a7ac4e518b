import io
import re
import tomllib
from pathlib import Path

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command
from django.utils.timezone import now

from openclaw_a2a.backends.registry import create_backend
from openclaw_a2a.config_file import apply_config
from openclaw_a2a.models import Agent, AuditEntry, Binding, Grant, Peer, Task, Token

from .commands import run_command

pytestmark = pytest.mark.django_db

SAMPLE_PATH = Path(__file__).with_name("gateway.toml")
SAMPLE = SAMPLE_PATH.read_text()
SECRETS = {name: f"secret-of-{name}" for name in ("MODEL_TOKEN", "BILLING_TOKEN", "PARTNER_TOKEN")}


@pytest.fixture
def apply_text(tmp_path, monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)

    def apply(text, options="", stream="stdout"):
        path = tmp_path / "gateway.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return run_command(f"apply_config {path} {options}", stream)

    return apply


def dump_rows():
    return {model: [*model.objects.values()] for model in apps.get_app_config("openclaw_a2a").get_models()}


def test_a_second_apply_changes_no_row(apply_text):
    output = apply_text(SAMPLE)
    assert {"peer billing: added", "agent support: added"} <= set(output.splitlines())
    billing, partner = Peer.objects.all()
    assert billing.tokens.get().digest == Token.compute_digest(SECRETS["BILLING_TOKEN"])
    assert partner.outbound_token == SECRETS["PARTNER_TOKEN"]
    assert dict(billing.bindings.values_list("context_id", "agent")) == {
        "": "support",
        "orders.2027": "relay",
    }
    assert create_backend(Agent.objects.get(pk="support")).config.token == SECRETS["MODEL_TOKEN"]
    rows = dump_rows()
    assert "secret-of" not in output + repr(rows)
    assert apply_text(SAMPLE) == apply_text(SAMPLE, "--check --prune") == ""
    assert dump_rows() == rows


def test_an_export_has_no_secret_and_recreates_the_configuration(apply_text):
    apply_text(SAMPLE)
    exported = run_command("export_config")
    assert tomllib.loads(exported) == tomllib.loads(re.sub(r".*\{ env = .*", "", SAMPLE))
    assert "#   agents.support.config.token\n#   peers.partner.outbound_token" in exported
    Peer.objects.filter(name="billing").update(
        webhook_prefixes="https://billing.example/a\r\nhttps://billing.example/b"
    )
    assert apply_text(exported) == ""
    apply_text("[agents]\n[peers]", "--prune")
    assert not (Peer.objects.exists() or Agent.objects.exists())
    assert "peer rotate billing" in apply_text(exported, stream="stderr")
    assert tomllib.loads(run_command("export_config")) == tomllib.loads(exported)


def test_a_dry_run_and_a_check_show_drift_and_write_nothing(apply_text, monkeypatch):
    apply_text(SAMPLE)
    run_command("peer set billing --token-budget 9M/month")
    monkeypatch.setenv("MODEL_TOKEN", "secret-of-rotation")
    rows = dump_rows()
    output = apply_text(SAMPLE, "--dry-run")
    assert '-token_budget = "9M/month"\n+token_budget = "5M/month"' in output
    assert "agent support: changed config.token" in output
    assert "secret-of" not in output
    for text, expected_status in ((SAMPLE, 1), ("[peer.a]", 2)):
        with pytest.raises(CommandError) as raised:
            apply_text(text, "--check")
        assert raised.value.returncode == expected_status
    assert dump_rows() == rows


def test_omitted_keys_are_reset_and_omitted_secrets_are_kept(apply_text):
    apply_text(SAMPLE)
    text = """
        peers.billing = {}
        peers.partner.url = "https://partner.example/a2a"
        agents.support = { backend = "openai", config = { target = "http://localhost:1/v1", model = "tiny" } }
    """
    assert "kept without pruning: agent relay" in apply_text(text, stream="stderr")
    billing, partner = Peer.objects.all()
    agent = Agent.objects.get(pk="support")
    assert (billing.token_budget, billing.rate_limit_per_minute, agent.max_concurrency) == ("", None, 64)
    assert not (Binding.objects.exists() or Grant.objects.exists())
    assert agent.config.keys() == {"target", "model", "token"}
    assert billing.tokens.filter_valid().get().digest == Token.compute_digest(SECRETS["BILLING_TOKEN"])
    assert partner.outbound_token == SECRETS["PARTNER_TOKEN"]
    assert AuditEntry.objects.filter(action="grant removed", subject="billing").exists()


def test_a_backend_the_default_agent_and_a_subject_can_change(apply_text):
    apply_text(SAMPLE)
    text = """
        agents.relay = { backend = "echo", is_default = true }
        agents.support.backend = "echo"
        peers.billing.oidc_subject = "partner-client"
        peers.partner = {}
    """
    apply_text(text)
    assert tomllib.loads(run_command("export_config")) == tomllib.loads(text)


def test_a_blocked_prune_changes_nothing(apply_text):
    apply_text(SAMPLE)
    Task.objects.create(
        id="1", peer=Peer.objects.first(), agent_id="support", created_at=now(), updated_at=now()
    )
    rows = dump_rows()
    with pytest.raises(CommandError, match=r"billing cannot be removed\. It has stored tasks"):
        apply_text('agents.support.backend = "echo"\npeers.new = {}', "--prune")
    assert dump_rows() == rows


def test_a_secret_file_is_relative_to_the_configuration(apply_text, tmp_path):
    for token in ("the-first-token-of-a", "the-second-token-of-a"):
        (tmp_path / "token").write_text(f"{token}\r\n", encoding="utf-8-sig")
        apply_text('peers.a.token = { file = "token" }')
        assert Token.objects.filter_valid().get().digest == Token.compute_digest(token)


@pytest.mark.usefixtures("apply_text")
def test_references_are_not_resolved_without_a_secret_directory():
    result = apply_config(SAMPLE.encode(), actor="operator", source="upload")
    assert Peer.objects.get(name="partner").outbound_token == ""
    assert "peers.partner.outbound_token" in result.remarks[-1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(apply_text, encoding):
    apply_text(SAMPLE)
    assert apply_text(SAMPLE.replace("\n", "\r\n").encode(encoding)) == ""


@pytest.mark.usefixtures("apply_text")
def test_output_works_in_an_ascii_locale(monkeypatch):
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    call_command("apply_config", SAMPLE_PATH)
    assert rb"billing \u2192 relay" in stdout.buffer.getvalue()
    call_command("export_config")
    assert "Café".encode() in stdout.buffer.getvalue()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "neither an [agents] nor a [peers] table"),
        ("[peers.a]\nurl = http", "not valid TOML: Invalid value (at line 2"),
        ("# café".encode("cp1252"), "not UTF-8"),
        ("[[peers]]\nname = 'a'", "peers: Expected `object`"),
        ("[peers.A]", "peers.A: Use up to 64 characters"),
        ("peers.a.token-budget = '1/day'", "peers.a.token-budget: Unknown key. Did you mean token_budget?"),
        ("peers.a.enabled = 'no'", "peers.a.enabled: Expected `bool`"),
        ("peers.a.retention_hours = nan", "peers.a.retention_hours: Dates, times, nan"),
        ("peers.a.rate_limit_per_minute = -1", "peers.a.rate_limit_per_minute: Ensure"),
        ('peers.a.oidc_subject = "\\u0000"', "peers.a.oidc_subject: The text contains a NUL"),
        ("peers = { a.oidc_subject = 's', b.oidc_subject = 's' }", "peers.b: Another peer has this OIDC"),
        ("peers.a.grants = ['typo']", "peers.a.grants[0]: There is no agent named 'typo'"),
        ("peers.a.token = 'secret-of-a-peer-here'", "peers.a.token: A secret must be a reference"),
        ("peers.a.token.env = 'secret-of-a'", "peers.a.token: The environment variable that it names"),
        ("peers.a.token.file = 'secret-of-a'", "peers.a.token: Cannot read the file"),
        ("[agents.a]", "agents.a.backend: This field cannot be blank"),
        ("agents.a.backend = 'typo'", "agents.a.backend: There is no backend named 'typo'"),
        ("agents.a.backend = 'openai'", "agents.a.config.target: A value is required"),
        ("agents.a = { backend = 'a2a', config.target = 'typo' }", "agents.a: There is no peer named 'typo'"),
        (SAMPLE.replace('{ env = "MODEL_TOKEN" }', '"secret-of-a"'), "config.token: A secret must be a"),
        (SAMPLE.replace("exposed = false", "is_default = true"), "Only one agent can have is_default"),
    ],
    ids=lambda value: value[:40],
)
def test_an_invalid_file_names_the_key_and_changes_nothing(apply_text, text, expected):
    rows = dump_rows()
    with pytest.raises(CommandError, match=re.escape(expected)) as raised:
        apply_text(text)
    assert "secret-of" not in str(raised.value)
    assert dump_rows() == rows
