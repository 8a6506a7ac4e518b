import json
from datetime import timedelta
from unittest.mock import ANY

import pytest
from django.core.management import CommandError
from django.utils import timezone

from openclaw_a2a.backends.registry import create_backend
from openclaw_a2a.models import Agent, AuditEntry, Peer, Token
from tests.integration.operations.commands import run_command
from tests.support.model_server import ModelServer, PlainResponse

pytestmark = pytest.mark.django_db

OPENAI = "--backend openai --target http://localhost:1 --model m"


def list_records(command):
    return json.loads(run_command(f"{command} list --json"))


def test_add_prints_only_a_token_and_stores_only_its_digest(monkeypatch):
    monkeypatch.setenv("THEIRS", "their-secret-token")
    run_command("agent add helper --backend echo")
    [token] = run_command(
        "peer add hermes --agent helper --url http://localhost:1/a2a --outbound-token-env THEIRS"
    ).split()
    peer = Peer.objects.get()
    assert len(token) >= 43
    assert peer.tokens.get().digest == Token.compute_digest(token)
    assert (peer.bindings.get().agent_id, peer.outbound_token) == ("helper", "their-secret-token")
    stored = str([list(model.objects.values()) for model in (Peer, Token, AuditEntry)])
    assert token not in stored
    assert "their-secret-token" not in stored
    assert run_command("peer list").splitlines()[1].split() == [
        "hermes",
        "enabled",
        "helper",
        "never",
        peer.url,
    ]


def test_rotation_never_lengthens_an_earlier_grace_period():
    first = run_command("peer add hermes").strip()
    run_command("peer rotate hermes --grace 60")
    run_command("peer rotate hermes --grace 3600")
    assert Token.objects.filter_valid().count() == 3
    assert Token.objects.get(digest=Token.compute_digest(first)).expires_at < timezone.now() + timedelta(
        seconds=61
    )
    last = run_command("peer rotate hermes").strip()
    assert Token.objects.filter_valid().get().digest == Token.compute_digest(last)


def test_changes_are_audited():
    for line in ("add hermes", "rotate hermes", "disable hermes", "disable hermes", "enable hermes"):
        run_command(f"peer {line}")
    entries = AuditEntry.objects.order_by("pk")
    assert [entry.action for entry in entries] == [
        "peer added",
        "token rotated",
        "peer disabled",
        "peer enabled",
    ]
    assert all(entry.actor.startswith("command line") for entry in entries)


def test_the_default_agent_moves():
    run_command("agent add one --backend echo --default")
    run_command(
        "agent add two --backend openai --target http://localhost:1 --model m --default --max-concurrency 2"
    )
    assert list(Agent.objects.values_list("id", "is_default", "max_concurrency")) == [
        ("one", False, 64),
        ("two", True, 2),
    ]
    assert run_command("agent list").splitlines()[2].split() == [
        "two",
        "openai",
        "http://localhost:1",
        "m",
        "default",
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("peer add Hermes", "a-z 0-9"),
        ("peer add taken", "already exists"),
        ("peer add x --agent nobody", "no agent named 'nobody'"),
        ("peer add x --url ftp://localhost", "http:// or https://"),
        ("peer add x --outbound-token-env UNSET_VARIABLE", "not set"),
        ("peer rotate nobody", "no peer named 'nobody'"),
        ("peer rotate taken --grace nan", "grace period"),
        ("agent add x --backend python --target os.system", "PYTHON_AGENTS"),
        ("agent add x --backend openai --target http://localhost:1", "model: This field is required"),
        (f"agent add x {OPENAI} --extra-body [1]", "extra_body: Enter a JSON object"),
        (f"""agent add x {OPENAI} --extra-body '{{"n": 2}}'""", "sets n itself"),
        (f"agent add x {OPENAI} --max-tokens 0", "max_tokens"),
        (f"agent add x {OPENAI} --no-token --token-env PATH", "contradicts"),
        ("agent add x --backend echo --provider-name Acme", "both a name and a URL"),
        ("agent add x --backend echo --icon-url javascript:x", "icon_url"),
        ("agent add x --backend echo --skill-tag a", "must follow --skill"),
        ("agent add x --backend echo --skill ''", "Invalid skills"),
        ("agent set nobody --hidden", "no agent named 'nobody'"),
        ("peer set taken --stream-mode loud", "stream_mode"),
        ("peer set taken --rate-limit -1", "rate_limit"),
        ("peer set taken --rate-limit 1 --agent nobody", "no agent named 'nobody'"),
        ("peer set taken --outbound-header 'a: b'", "outbound_header"),
        ("peer grant taken nobody", "no agent named 'nobody'"),
        ("agent add x --backend a2a --target taken", "has a URL"),
        ("agent add x --backend echo --max-concurrency 0", "max_concurrency"),
        ("prune_tasks --hours -1", "--hours"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(line, cause):
    run_command("peer add taken")
    with pytest.raises(CommandError, match=cause):
        run_command(line)
    assert (Peer.objects.count(), Token.objects.filter_valid().count(), Agent.objects.count()) == (1, 1, 0)
    assert AuditEntry.objects.count() == 1


def test_every_agent_option_can_be_set_and_cleared(monkeypatch):
    monkeypatch.setenv("KEY", "model-secret")
    monkeypatch.setenv("HEADERS", '{"X-Key": "header-secret"}')
    run_command(f"agent add helper {OPENAI}")
    [initial] = list_records("agent")
    values = {
        "name": "Helper",
        "description": "100% helpful",
        "version": "2.0",
        "provider_name": "Acme",
        "provider_url": "https://acme.example",
        "documentation_url": "https://acme.example/docs",
        "icon_url": "https://acme.example/icon.png",
        "file_types": "image/*",
        "max_concurrency": 3,
        "queue_mode": "collect",
    }
    config = {"system_prompt": "Be brief.", "history_turns": 0, "max_tokens": 9, "idle_timeout": 1.5}
    flags = {f"--{name.replace('_', '-')}": value for name, value in (values | config).items()}
    run_command(
        "agent set helper --default --hidden --all-peers --token-env KEY --extra-headers-env HEADERS "
        + " ".join(f"{flag} '{value}'" for flag, value in flags.items())
    )
    switches = {"is_default": True, "exposed": False, "all_peers": True}
    assert list_records("agent") == [
        initial | values | switches | {"config": initial["config"] | config, "secrets": ANY}
    ]
    assert sorted(list_records("agent")[0]["secrets"]) == ["extra_headers", "token"]
    assert "-secret" not in str([*Agent.objects.values(), *AuditEntry.objects.values()])
    assert create_backend(Agent.objects.get()).config.extra_headers == {"X-Key": "header-secret"}
    stderr = run_command(
        "agent set helper --no-default --no-hidden --no-all-peers --no-token --no-extra-headers "
        + " ".join(f"{flag} ''" for flag in flags),
        "stderr",
    )
    assert list_records("agent") == [initial]
    assert "no default agent" in stderr


def test_every_peer_option_can_be_set_and_cleared(monkeypatch):
    monkeypatch.setenv("KEY", "their-secret")
    run_command("agent add helper --backend echo")
    run_command("peer add hermes")
    [initial] = list_records("peer")
    values = {
        "stream_mode": "whole",
        "url": "http://localhost:1/a2a",
        "outbound_header": "X-Key",
        "outbound_scheme": "Token",
        "outbound_tenant": "orders",
    }
    flags = {f"--{name.replace('_', '-')}": value for name, value in values.items()}
    flags |= {"--rate-limit": 0, "--agent": "helper", "--webhook-prefix": "http://localhost:1/hooks"}
    run_command(
        "peer set hermes --require-approval --deduplicates --outbound-token-env KEY "
        + " ".join(f"{flag} {value}" for flag, value in flags.items())
    )
    assert list_records("peer") == [
        initial
        | values
        | dict.fromkeys(["require_approval", "deduplicates", "has_outbound_token"], True)
        | {
            "rate_limit_per_minute": 0,
            "bindings": {"": "helper"},
            "webhook_prefixes": ["http://localhost:1/hooks"],
        }
    ]
    assert run_command("peer set hermes --deduplicates", "stderr") == "Nothing changed.\n"
    run_command(
        "peer set hermes --no-require-approval --no-deduplicates --no-outbound-token "
        + " ".join(f"{flag} ''" for flag in flags)
    )
    assert list_records("peer") == [initial]


def test_skills_are_added_replaced_and_removed_by_id():
    run_command(
        "agent add shop --backend echo --skill a --skill-name Old --skill b --skill c --skill-description C"
    )
    run_command(
        "agent set shop --remove-skill b --skill a --skill-tag x --skill-tag y --skill-example 'Refund it'"
    )
    assert Agent.objects.get().skills == [
        {"id": "a", "tags": ["x", "y"], "examples": ["Refund it"]},
        {"id": "c", "description": "C"},
    ]
    with pytest.raises(CommandError, match="no skill with the ID 'b'"):
        run_command("agent set shop --remove-skill b")


def test_an_option_of_another_backend_is_a_remark_in_add_and_an_error_in_set():
    stderr = run_command(
        "agent add helper --backend echo --model m --tools-restricted --history-turns 3", "stderr"
    )
    assert all(flag in stderr for flag in ("--model", "--tools-restricted", "--history-turns"))
    assert Agent.objects.get().config == {}
    with pytest.raises(CommandError, match="echo backend has no option --model"):
        run_command("agent set helper --model m")


def test_revoking_a_grant_reports_remaining_access():
    run_command("agent add orders --backend echo")
    run_command("peer add hermes")
    run_command("peer grant hermes orders")
    assert (list_records("peer")[0]["grants"], list_records("agent")[0]["granted_peers"]) == (
        ["orders"],
        ["hermes"],
    )
    assert "may still use" not in run_command("peer grant hermes orders --remove", "stderr")
    assert list_records("peer")[0]["grants"] == []
    run_command("agent set orders --all-peers")
    assert "may still use" in run_command("peer grant hermes orders --remove", "stderr")


def test_a_fronted_peer_is_protected():
    run_command("peer add remote --url http://localhost:1/a2a")
    run_command("agent add front --backend a2a --target a2a:remote")
    assert "fail every task: front" in run_command("peer set remote --url ''", "stderr")
    with pytest.raises(CommandError, match="send their tasks to it: front"):
        run_command("peer remove remote")
    run_command("agent remove front")
    run_command("peer remove remote")
    assert list_records("peer") == list_records("agent") == []


@pytest.mark.parametrize("line", ["agent add", "agent set", "peer add", "peer set"])
def test_help_lists_the_options(line, capsys):
    with pytest.raises(SystemExit):
        run_command(f"{line} --help")
    assert "--no-" in capsys.readouterr().out


def test_a_card_fills_in_the_options_that_are_not_given(monkeypatch):
    monkeypatch.setenv("KEY", "their-secret")
    with ModelServer() as server:
        interface = {"url": f"{server.url}/rpc", "protocolBinding": "JSONRPC", "tenant": "orders"}
        scheme = {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}
        server.models = PlainResponse(
            200, {"supportedInterfaces": [interface], "securitySchemes": {"key": scheme}}
        )
        run_command(f"peer add near --card {server.url} --outbound-token-env KEY --outbound-scheme Token")
        fields = ("url", "outbound_header", "outbound_scheme", "outbound_tenant")
        assert Peer.objects.values_list(*fields).get() == (interface["url"], "X-Key", "Token", "orders")
        interface["url"] = "https://other.example/rpc"
        with pytest.raises(CommandError, match="another origin"):
            run_command(f"peer add far --card {server.url} --outbound-token-env KEY")
        run_command(f"peer add far --card {server.url} --url {interface['url']}")
    assert Peer.objects.get(name="far").url == interface["url"]
    assert "their-secret" not in str([request.headers.items() for request in server.requests])
