import json
import re
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from openclaw_a2a.backends.openclaw.channel.entries import select_peer_entry
from openclaw_a2a.backends.registry import create_backend
from openclaw_a2a.models import Agent, AuditEntry, Binding, Grant, Peer, Token
from openclaw_a2a.services.agents import add_agent
from openclaw_a2a.services.peers import add_peer, remove_peer, revoke_token

SAMPLE = Path(__file__).with_name("openclaw.json").read_bytes()
HERMES = "channels.a2a.peers.hermes"


def build_sample(changes=()):
    """Return the sample, with a new value at each dotted key."""
    document = json.loads(SAMPLE)
    for key, value in dict(changes).items():
        *parents, last = (int(name) if name.isdigit() else name for name in key.split("."))
        node = document
        for name in parents:
            node = node[name]
        node[last] = value
    return document


def get_token_owner(token):
    return (
        Token.objects.filter_valid()
        .filter(digest=Token.compute_digest(token))
        .values_list("peer__name", flat=True)
        .first()
    )


def load_config(agent_id="main"):
    return create_backend(Agent.objects.get(pk=agent_id)).config


def count_rows():
    return sum(model.objects.count() for model in (Agent, AuditEntry, Binding, Peer, Token))


def test_everything_is_imported(run_import):
    result = run_import(SAMPLE)
    assert result.lines == [
        "A2A_ENABLED=true",
        "A2A_PUBLIC_URL=https://agents.example.com",
        "A2A_REPLY_TIMEOUT_MS=60000",
        "A2A_RATE_LIMIT_PER_MINUTE=0",
    ]
    assert (get_token_owner("hermes-secret-0123456789"), get_token_owner("crew-secret-0123456789")) == (
        "hermes",
        "crew",
    )
    hermes = Peer.objects.get(name="hermes")
    assert (hermes.url, hermes.outbound_token) == ("https://hermes.example.com/a2a/v1", "outbound-secret")
    agents = Agent.objects.filter(backend="openclaw")
    assert list(agents.values_list("id", "name", "description", "exposed", "is_default", "queue_mode")) == [
        ("main", "", "", True, False, "collect"),
        ("private", "", "", False, False, "collect"),
        ("research", "Recherche café", "", True, True, "collect"),
    ]
    config = load_config("research")
    assert (config.transport, config.target, config.model) == (
        "channel",
        "http://127.0.0.1:18800",
        "research",
    )
    assert config.token == "owner-secret"
    assert config.peer_tokens == {"hermes": "hermes-secret-0123456789", "crew": "crew-secret-0123456789"}
    assert "secret" not in str([*agents.values("config")])
    assert sorted(map(str, hermes.bindings.all())) == ["hermes → main", "hermes:Ctx:1 → private"]
    audit = AuditEntry.objects.get(action="configuration imported")
    assert "peer hermes: added" in audit.detail
    assert "secret" not in result.stderr + audit.detail


def test_minimal_file_is_imported_and_the_missing_token_is_named(run_import, monkeypatch):
    document = {"channels": {"a2a": {"peers": {"hermes": {"token": "$HERMES_TOKEN"}}}}}
    stderr = run_import(document).stderr
    assert "Set OPENCLAW_GATEWAY_TOKEN" in stderr and "serve --port 18790" in stderr
    assert get_token_owner("hermes-secret-0123456789") == "hermes"
    monkeypatch.setenv("OPENCLAW_GATEWAY_TOKEN", "from-the-environment")
    assert "Required" not in run_import(document).stderr
    monkeypatch.delenv("OPENCLAW_GATEWAY_TOKEN")
    run_import(document)
    assert load_config().token == "from-the-environment"


def test_variables_come_from_openclaws_dotenv_unless_exported(run_import, tmp_path):
    (tmp_path / ".env").write_text("OPENCLAW_GATEWAY_PORT=19001\nOPENCLAW_TOKEN=overridden\n")
    run_import(SAMPLE)
    assert (load_config().target, load_config().token) == ("http://127.0.0.1:19001", "owner-secret")


def test_peer_with_a_url_gets_a_relay_that_only_openclaw_may_use(run_import):
    stderr = run_import(SAMPLE).stderr
    url, token = re.search(r'peers.hermes: url: "(.+)", outboundToken: "(.+)"', stderr).groups()
    assert (url, get_token_owner(token)) == ("http://127.0.0.1:18789/a2a/agents/to-hermes", "local-openclaw")
    relay = Agent.objects.get(backend="a2a")
    assert (relay.config, relay.exposed) == ({"target": "hermes"}, False)
    assert [*map(str, Grant.objects.all()), *map(str, relay.bindings.all())] == [
        "local-openclaw → to-hermes"
    ] * 2
    assert token not in str([*AuditEntry.objects.values()])
    stderr = run_import(build_sample({f"{HERMES}.url": url, f"{HERMES}.outboundToken": token})).stderr
    assert "Not in the file" not in stderr
    hermes = Peer.objects.get(name="hermes")
    assert (hermes.url, hermes.outbound_token) == ("https://hermes.example.com/a2a/v1", "outbound-secret")


def test_unrelated_peer_with_the_senders_name_gets_no_relay(run_import):
    add_peer(Peer(name="local-openclaw"), actor="test")
    assert "cannot send through the gateway" in run_import(SAMPLE).stderr
    assert not Grant.objects.exists()


def test_agent_of_the_previous_release_keeps_chat_and_loses_the_imported_description(run_import):
    config = {"target": "http://127.0.0.1:1", "model": "main", "tools_restricted": True}
    add_agent(Agent(id="main", backend="openclaw", description="Internal notes"), actor="test", config=config)
    add_peer(Peer(name="hermes"), actor="test", token="the-previous-token-0123456789")
    assert "main keeps the chat transport" in run_import(SAMPLE).stderr
    assert (load_config().transport, load_config("research").transport) == ("chat", "channel")
    assert Agent.objects.get(pk="main").description == ""
    assert get_token_owner("the-previous-token-0123456789") is None


def test_peer_with_its_own_token_keeps_it_and_gets_its_entry(run_import):
    token = add_peer(Peer(name="crew"), actor="test")
    assert "crew keeps its own tokens" in run_import(SAMPLE).stderr
    assert (get_token_owner(token), get_token_owner("crew-secret-0123456789")) == ("crew", None)
    assert select_peer_entry(load_config(), "crew").token == "crew-secret-0123456789"


def test_removed_peer_that_is_imported_again_regains_its_entry(run_import):
    run_import(SAMPLE)
    remove_peer(Peer.objects.get(name="crew"), actor="test")
    run_import(SAMPLE)
    assert not select_peer_entry(load_config(), "crew").owns_conversations


def test_a_dry_run_reports_and_writes_nothing(run_import):
    stderr = run_import(SAMPLE, "--dry-run").stderr
    assert "peer hermes: added" in stderr and "ocg_" not in stderr
    assert count_rows() == 0


def test_importing_again_changes_nothing(run_import):
    run_import(SAMPLE)
    assert "No peer, agent or binding changed" in run_import(SAMPLE).stderr
    assert Token.objects.count() == 3


def test_importing_again_rotates_tokens_and_keeps_the_operators_choices(run_import, monkeypatch):
    run_import(SAMPLE)
    Agent.objects.update(max_concurrency=3)
    Peer.objects.update(enabled=False)
    monkeypatch.setenv("HERMES_TOKEN", "the-next-secret-0123456789")
    monkeypatch.setenv("OPENCLAW_TOKEN", "the-next-owner")
    assert "peer hermes: token rotated" in run_import(SAMPLE).stderr
    assert (get_token_owner("hermes-secret-0123456789"), get_token_owner("the-next-secret-0123456789")) == (
        None,
        "hermes",
    )
    assert (load_config().token, load_config().peer_tokens["hermes"]) == (
        "the-next-owner",
        "the-next-secret-0123456789",
    )
    assert not Agent.objects.exclude(max_concurrency=3)
    assert not Peer.objects.filter(enabled=True)


def test_a_revoked_token_does_not_come_back(run_import):
    run_import(SAMPLE)
    revoke_token(Token.objects.get(peer__name="hermes"), actor="test")
    run_import(SAMPLE)
    assert get_token_owner("hermes-secret-0123456789") is None


def test_an_outbound_token_does_not_follow_a_new_url(run_import):
    run_import(SAMPLE)
    run_import(build_sample({f"{HERMES}.url": "https://new.example.com", f"{HERMES}.outboundToken": None}))
    assert Peer.objects.get(name="hermes").outbound_token == ""


def test_what_left_the_file_is_kept_and_named(run_import):
    run_import(SAMPLE)
    stderr = run_import(
        build_sample({"channels.a2a.peers": {"hermes": {"token": "${HERMES_TOKEN}"}}, "bindings": []})
    ).stderr
    assert "unchanged: peer crew, binding hermes" in stderr
    assert get_token_owner("crew-secret-0123456789") == "crew"


def test_importing_repairs_the_secrets_of_a_lost_key(run_import, settings):
    run_import(SAMPLE)
    settings.SECRET_KEY = "another key"
    run_import(SAMPLE)
    assert load_config().token == "owner-secret"


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (f"{HERMES}.token", "${UNSET_TOKEN}", "UNSET_TOKEN is not set"),
        (f"{HERMES}.token", None, "required"),
        (f"{HERMES}.token", "short-secret", "16 characters"),
        (f"{HERMES}.token", "a secret with spaces", "ASCII"),
        (f"{HERMES}.token", {"source": "exec", "id": "vault"}, '"env"'),
        ("channels.a2a.peers.crew.token", "${HERMES_TOKEN}", "used before"),
        (f"{HERMES}.url", "ftp://example.com", "http://"),
        (f"{HERMES}.outboundtoken", "secret", "Unknown key"),
        ("channels.a2a.peers.Bad!", {"token": "x" * 20}, "64 characters"),
        ("channels.a2a.peers", [], "object"),
        ("channels.a2a.replyTimeoutMs", 4999, ">= 5000"),
        ("channels.a2a.rateLimitPerMinute", -1, ">= 0"),
        ("channels.a2a.advertisedUrl", "example.com", "PUBLIC_URL"),
        ("channels.a2a.exposedAgents", [], "Unknown key"),
        ("channels.a2a.exposeAgents", ["nobody"], "no agent 'nobody'"),
        ("agents.entries.main.name", "\x1b[2J", "cannot be printed"),
        ("agents.entries.Main", {}, "same id"),
        ("gateway.port", 70000, "<= 65535"),
        ("gateway.auth.mode", "magic", "trusted-proxy"),
        ("bindings.1.agentId", "nobody", "no agent 'nobody'"),
        ("bindings.1.match.peer.id", "hermes:a b", "128 characters"),
    ],
)
def test_an_error_names_the_key_and_writes_nothing(run_import, key, value, cause):
    with pytest.raises(CommandError) as caught:
        run_import(build_sample({key: value}))
    assert str(caught.value).startswith(key.replace(".1.", "[1]."))
    assert cause in str(caught.value)
    assert "secret" not in str(caught.value).replace("secret references", "")
    assert count_rows() == 0


def test_an_agent_of_another_backend_is_not_taken_over(run_import):
    Agent.objects.create(id="research", backend="echo")
    with pytest.raises(CommandError, match=r"agents\.entries\.research: .* echo backend"):
        run_import(SAMPLE)
    assert count_rows() == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON5"),
        (b"{\n a: }", "line 2"),
        (b"{a: 1, a: 2}", "Duplicate"),
        (b"[]", "JSON object"),
        (b"{}", "neither"),
        (b"[" * 5000, "nested too deeply"),
        (b'{a: "\xe9"}', "not UTF-8"),
        (b" " * 3_000_000, "larger than"),
        (b"{$include: 'config.json'}", "include each other"),
        (b"{$include: 'missing.json'}", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used(run_import, content, cause):
    with pytest.raises(CommandError, match=cause):
        run_import(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(CommandError, match="Cannot read"):
        call_command("import_config", tmp_path / "missing.json")


def test_json5_with_includes_and_inline_variables(run_import, tmp_path):
    (tmp_path / "peers.json5").write_text("{a: {token: '${INLINE}-$${KEPT}'}, b: {token: 'overridden'}}")
    run_import(b"""// A comment
        {env: {vars: {INLINE: 'from-the-file', HERMES_TOKEN: 'loses'}}, gateway: {auth: {mode: 'none'}},
         channels: {a2a: {peers: {$include: 'peers.json5',
                                  b: {token: {source: 'env', id: 'HERMES_TOKEN'}},}}}}""")
    assert (get_token_owner("from-the-file-${KEPT}"), get_token_owner("hermes-secret-0123456789")) == (
        "a",
        "b",
    )
    assert list(Agent.objects.values_list("id", "is_default")) == [("main", True)]


@pytest.mark.parametrize(
    ("agents", "default"),
    [
        ({"list": [{"id": "a"}, {"id": "B", "default": True}]}, "b"),
        ({"list": [{"id": "b"}, {"id": "a"}]}, "b"),
        ({"ownership": "explicit", "entries": {"a": {}, "b": {}}}, None),
        (
            {
                "ownership": "explicit",
                "entries": {"a": {}, "b": {}},
                "defaults": {"systemAgent": {"agentId": "b"}},
            },
            "b",
        ),
    ],
)
def test_the_default_agent(run_import, agents, default):
    run_import(build_sample({"agents": agents, "bindings": [], "channels.a2a.exposeAgents": []}))
    assert Agent.objects.filter(is_default=True).values_list("id", flat=True).first() == default
    assert Agent.objects.filter(exposed=True).count() == 2


def test_the_most_specific_route_is_the_default_and_unmatched_bindings_are_named(run_import):
    matches = {
        "main": {"accountId": "*"},
        "private": {"peer": {"kind": "direct", "id": "stranger"}},
        "research": {"peer": {"kind": "direct", "id": "*"}},
    }
    bindings = [{"agentId": agent, "match": {"channel": "a2a", **match}} for agent, match in matches.items()]
    assert "bindings[1] was skipped" in run_import(build_sample({"bindings": bindings})).stderr
    assert Agent.objects.get(is_default=True).id == "research"
    assert not Binding.objects.filter(agent__backend="openclaw")


@pytest.mark.parametrize(
    ("auth", "expected"),
    [
        (
            {"mode": "trusted-proxy", "trustedProxy": {"userHeader": "x-user"}, "password": "p"},
            ("p", ""),
        ),
        ({"mode": "trusted-proxy", "trustedProxy": {"userHeader": "x-user"}}, ("", "x-user")),
        ({"password": "open-sesame"}, ("open-sesame", "")),
        (None, ("from-the-environment", "")),
    ],
)
def test_auth_modes(run_import, monkeypatch, auth, expected):
    monkeypatch.setenv("OPENCLAW_GATEWAY_TOKEN", "from-the-environment")
    run_import(build_sample({"gateway.auth": auth}), "--openclaw-url", "http://openclaw:1")
    config = load_config()
    assert (config.token, config.proxy_user_header, config.target) == (*expected, "http://openclaw:1")
    assert config.transport == "channel"


def list_keys(value, prefix=""):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for name, child in children:
        yield f"{prefix}{name}"
        yield from list_keys(child, f"{prefix}{name}.")


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    key=st.sampled_from(list(list_keys(build_sample()))),
    value=st.sampled_from([None, True, -1, 1e400, 10**30, "", "\ud800", "\0", [], [[]], {}, {"\x1b": 1}]),
)
def test_any_value_anywhere_gives_printable_output_or_one_line(run_import, key, value):
    try:
        text = run_import(build_sample({key: value}), "--dry-run").stderr.replace("\n", "")
    except CommandError as error:
        text = str(error)
    assert text.isprintable()
    assert count_rows() == 0
