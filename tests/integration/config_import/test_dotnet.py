import json
import subprocess
from pathlib import Path

import pytest
from django.core.management import CommandError
from dotenv import dotenv_values

from openclaw_a2a.models import Peer, Token

SAMPLE = Path(__file__).with_name("appsettings.json").read_text(encoding="utf-8")
LINES = [
    "A2A_ENABLED=true",
    "A2A_STREAMING=false",
    "A2A_AGENT_NAME='Café agent'",
    "A2A_PATH_PREFIX=/agents/a2a",
    "A2A_PUBLIC_URL=https://agents.example.com/openclaw",
]


def build_document(**values):
    return {"OpenClaw": {"MicrosoftAgentFramework": values}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_and_the_shared_token(run_import, encoding):
    result = run_import(f"/* A comment */\r\n{SAMPLE}".encode(encoding))
    assert result.lines == LINES
    assert (
        Token.objects.get(digest=Token.compute_digest("shared-secret-0123456789")).peer.name
        == "openclaw-net-clients"
    )
    assert "Warning" not in result.stderr


def test_token_from_the_environment(run_import, monkeypatch):
    assert "OPENCLAW_AUTH_TOKEN" in run_import(build_document(EnableA2A=True)).stderr
    monkeypatch.setenv("OPENCLAW_AUTH_TOKEN", "from-the-environment")
    run_import(build_document(EnableA2A=True))
    assert Token.objects.get().digest == Token.compute_digest("from-the-environment")


@pytest.mark.parametrize(("values", "expected"), [({}, "false"), ({"EnableStreaming": True}, "true")])
def test_streaming_fallback_applies_unless_streaming_is_set(run_import, values, expected):
    lines = run_import(build_document(EnableStreamingFallback=False, **values)).lines
    assert f"A2A_STREAMING={expected}" in lines


def test_keys_ignore_case_and_may_hold_colons(run_import):
    document = {
        "openclaw": {"MICROSOFTAGENTFRAMEWORK": {"enableA2a": "True", "A2APublicBaseUrl": None}},
        "OpenClaw:MicrosoftAgentFramework:A2APathPrefix": " agents/ ",
    }
    assert run_import(document).lines == ["A2A_ENABLED=true", "A2A_PATH_PREFIX=/agents"]


def test_the_older_section_is_read_with_a_warning_unless_the_newer_is_there(run_import):
    older = {"Experimental": {"MicrosoftAgentFramework": {"AgentName": "old"}}}
    result = run_import({"OpenClaw": older})
    assert result.lines == ["A2A_ENABLED=false", "A2A_AGENT_NAME=old"]
    assert "older spelling" in result.stderr
    result = run_import({"OpenClaw": older | build_document(AgentName="new")["OpenClaw"]})
    assert result.lines == ["A2A_ENABLED=false", "A2A_AGENT_NAME=new"]
    assert "ignored" in result.stderr


@pytest.mark.parametrize(
    ("document", "key"),
    [
        (build_document(EnableA2A="perhaps"), "MicrosoftAgentFramework.EnableA2A"),
        (build_document(A2APathPrefix="/a b"), "MicrosoftAgentFramework.A2APathPrefix"),
        (build_document(A2APublicBaseUrl="example.com"), "MicrosoftAgentFramework.A2APublicBaseUrl"),
        (
            {"OpenClaw": {"AuthToken": "env:UNSET_TOKEN", "MicrosoftAgentFramework": {}}},
            "AuthToken: .* not set",
        ),
        ({"OpenClaw": {}}, "no OpenClaw.MicrosoftAgentFramework section"),
    ],
)
def test_an_error_names_the_key(run_import, document, key):
    with pytest.raises(CommandError, match=key):
        run_import(document)
    assert not Peer.objects.exists()


@pytest.mark.parametrize("name", ["Agent #1", 'Bob\'s "agent" #2 \\n \\', "a;b $HOME `echo y`"])
def test_a_printed_line_means_the_same_to_a_shell_and_in_dotenv(run_import, tmp_path, name):
    dotenv = tmp_path / ".env"
    dotenv.write_text(run_import(build_document(AgentName=name)).lines[-1])
    shell = subprocess.run(
        ["sh", "-c", '. ./.env; printf %s "$A2A_AGENT_NAME"'], cwd=tmp_path, capture_output=True
    )
    assert dotenv_values(dotenv, interpolate=False)["A2A_AGENT_NAME"] == shell.stdout.decode() == name


def test_a_value_that_a_shell_would_run_is_left_to_the_operator(run_import):
    assert run_import(build_document(AgentName="Bob's $(echo x)")).lines == ["A2A_ENABLED=false"]


def test_an_escaped_emoji_is_printed_as_utf_8_in_any_locale(make_gateway, tmp_path):
    path = tmp_path / "appsettings.json"
    path.write_text(json.dumps(build_document(AgentName="👩\u200d💻")))
    gateway = make_gateway(start=False, migrated=True)
    environment = gateway.environment | {"PYTHONIOENCODING": "ascii"}
    command = gateway.build_command("import_config", path)
    printed = subprocess.check_output(command, env=environment, cwd=gateway.data_directory, encoding="utf-8")
    assert printed == "A2A_ENABLED=false\nA2A_AGENT_NAME='👩\u200d💻'\n"
