import logging
import re

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.sessions.models import Session
from django.db import connection
from django.test.utils import CaptureQueriesContext
from jwcrypto import jwk

from openclaw_a2a.models import Agent, AuditEntry, Delivery, Peer, Submission, Task, Token
from openclaw_a2a.services import agents, peers

from .pages import ROOT, build_url, extract_text, extract_token, read_form, submit_form
from .sample_data import OUTBOUND_SECRET, create_sample_rows

pytestmark = pytest.mark.django_db

ADD_URL = f"{ROOT}peer/add/"


@pytest.fixture
def rows():
    Agent.objects.create(id="echo", backend="echo")
    return create_sample_rows()


def list_audit_actions():
    return list(AuditEntry.objects.filter(actor="admin").order_by("pk").values_list("action", flat=True))


def generate_key():
    return jwk.JWK.generate(kty="EC", crv="P-256")


def confirm_warnings(client, response):
    digest = re.search(r'name="confirmed_warnings" value="(\w+)"', response.text)[1]
    submit_form(client, response, {"confirmed_warnings": digest})


def get_bindings(peer):
    return dict(peer.bindings.values_list("context_id", "agent"))


def test_a_new_token_is_in_one_uncached_page_and_nowhere_else(admin_client, caplog, settings):
    settings.A2A = {"ENABLED": True, "PUBLIC_URL": "http://agents.test", "PATH_PREFIX": "/agents"}
    caplog.set_level(logging.DEBUG)
    response = submit_form(admin_client, ADD_URL, {"name": "hermes"})
    token, peer = extract_token(response), Peer.objects.get()
    assert peer.tokens.get().digest == Token.compute_digest(token)
    assert "no-store" in response["Cache-Control"]
    assert "curl http://agents.test/agents/v1 " in response.text
    elsewhere = [
        response.serialize_headers(),
        admin_client.cookies.output(),
        caplog.text,
        [session.get_decoded() for session in Session.objects.all()],
        [*LogEntry.objects.values(), *AuditEntry.objects.values(), *Submission.objects.values()],
        admin_client.get(build_url(peer)).text,
    ]
    assert token.removeprefix("ocg_") not in repr(elsewhere)


def test_a_repeated_add_shows_the_same_token_and_audits_the_relations(admin_client, rows):
    page = admin_client.get(ADD_URL)
    values = {"name": "atlas", "bindings-context_id": "", "bindings-agent": "echo", "grants": rows.agent.pk}
    first, second = (extract_token(submit_form(admin_client, page, values)) for _ in range(2))
    assert first == second
    assert list_audit_actions() == ["peer added", "binding added", "grant added"]


@pytest.mark.parametrize(("grace_s", "valid_count"), [(0, 1), (3600, 2)])
def test_a_repeated_rotation_issues_one_token(admin_client, rows, grace_s, valid_count):
    page = admin_client.get(build_url(rows.peer, "rotate"))
    [token] = {extract_token(submit_form(admin_client, page, {"grace_s": grace_s})) for _ in range(2)}
    assert rows.peer.tokens.filter_valid().count() == valid_count
    assert rows.peer.tokens.get(expires_at=None).digest == Token.compute_digest(token)
    assert extract_token(submit_form(admin_client, page.wsgi_request.path, {"grace_s": grace_s})) != token


def test_a_late_repeat_does_not_show_the_token(admin_client, rows):
    page = admin_client.get(build_url(rows.peer, "rotate"))
    submit_form(admin_client, page)
    Token.objects.update(created_at="2020-01-01T00:00Z")
    assert submit_form(admin_client, page).url == build_url(rows.peer)
    assert Token.objects.count() == 2


def test_a_repeated_send_queues_one_message(admin_client, rows):
    page = admin_client.get(build_url(rows.peer, "send"))
    [url] = {submit_form(admin_client, page, {"text": "Once"}).url for _ in range(2)}
    assert url == build_url(Delivery.objects.filter_pending().get())


def test_a_token_is_revoked_only_through_its_own_peer(admin_client, rows):
    view = f"revoke/{rows.peer.tokens.get().pk}"
    assert admin_client.post(build_url(Peer.objects.create(name="atlas"), view)).status_code == 404
    assert "has no valid token" in admin_client.post(build_url(rows.peer, view)).text
    assert list_audit_actions() == ["token revoked"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, OUTBOUND_SECRET), ({"outbound_token": "s3cret"}, "s3cret"), ({"outbound_token-remove": "on"}, "")],
)
def test_a_secret_edit_survives_validation_errors(admin_client, rows, changes, expected):
    response = submit_form(admin_client, build_url(rows.peer), {**changes, "outbound_header": "not valid"})
    response = submit_form(admin_client, response)
    assert "s3cret" not in response.text
    assert submit_form(admin_client, response, {"outbound_header": "X-Key"}).status_code == 302
    assert Peer.objects.get().outbound_token == expected


def test_an_unreadable_pending_secret_is_an_error(admin_client, rows):
    changes = {"outbound_token-pending": rows.peer.encrypted_outbound_token}
    assert "Enter it again" in submit_form(admin_client, build_url(rows.peer), changes).text


def test_saving_an_unedited_form_changes_nothing(admin_client, rows):
    prefixes = "http://a.invalid/\nhttp://b.invalid/\n"
    Peer.objects.update(webhook_prefixes=prefixes, rate_limit_per_minute=0)
    assert submit_form(admin_client, build_url(rows.peer), {"name": "renamed"}).status_code == 302
    assert list_audit_actions() == []
    assert Peer.objects.get(name="hermes").webhook_prefixes == prefixes


def test_a_stale_form_reports_and_keeps_other_changes(admin_client, rows):
    page = admin_client.get(build_url(rows.peer))
    changes = {
        "enabled": False,
        "require_approval": True,
        "outbound_tenant": "theirs",
        "outbound_token": "new",
    }
    peers.update_peer(rows.peer, changes, actor="bob")
    response = submit_form(admin_client, page, {"rate_limit_per_minute": 5, "outbound_tenant": "mine"})
    text = extract_text(response)
    assert "Enabled changed from on to off. Require approval changed from off to on." in text
    assert "from empty to “theirs”. You edited it too" in text
    assert "Outbound token was changed." in text
    assert Peer.objects.get().rate_limit_per_minute is None
    submit_form(admin_client, response)
    peer = Peer.objects.get()
    assert (peer.enabled, peer.require_approval, peer.outbound_token) == (False, True, "new")
    assert (peer.rate_limit_per_minute, peer.outbound_tenant) == (5, "mine")


def test_a_form_without_a_baseline_is_not_saved(admin_client, rows):
    response = submit_form(admin_client, build_url(rows.peer), {"baseline": None, "enabled": None})
    assert "too old" in response.text
    assert Peer.objects.get().enabled


def test_context_ids_can_be_swapped_but_not_repeated(admin_client, rows):
    peers.set_bindings(rows.peer, {"a": rows.agent, "b": Agent.objects.get(pk="echo")}, actor="bob")
    response = submit_form(admin_client, build_url(rows.peer), {"bindings-context_id": ["b", "b"]})
    assert "Two bindings have the Context ID 'b'" in extract_text(response)
    submit_form(admin_client, response, {"bindings-context_id": ["b", "a"]})
    assert get_bindings(rows.peer) == {"b": rows.agent.pk, "a": "echo"}


@pytest.mark.parametrize("context_id", ["theirs", "mine"])
def test_concurrently_added_bindings_are_merged(admin_client, rows, context_id):
    page = admin_client.get(build_url(rows.peer))
    peers.set_binding(rows.peer, Agent.objects.get(pk="echo"), context_id="theirs", actor="bob")
    changes = {"bindings-context_id": ["", context_id], "bindings-agent": [rows.agent.pk, "echo"]}
    response = submit_form(admin_client, page, changes)
    assert "Bindings changed from" in response.text
    assert submit_form(admin_client, response).status_code == 302
    assert get_bindings(rows.peer) == {"": rows.agent.pk, "theirs": "echo", context_id: "echo"}


def test_bindings_and_grants_need_their_own_permissions(create_staff_client, rows):
    removal = {"bindings-context_id": None, "bindings-agent": None, "grants": "echo"}
    assert submit_form(create_staff_client("change_peer"), build_url(rows.peer), removal).status_code == 302
    response = submit_form(create_staff_client("change_peer", "add_binding"), build_url(rows.peer), removal)
    assert "the permission delete_binding" in response.text
    assert rows.peer.bindings.exists() and not rows.peer.grants.exists()


def test_clearing_a_fronted_url_needs_confirmation(admin_client, rows):
    agents.add_agent(Agent(id="front", backend="a2a"), actor="bob", config={"target": "hermes"})
    response = submit_form(admin_client, build_url(rows.peer), {"url": ""})
    assert "Agent front sends its tasks to this peer" in response.text
    assert submit_form(admin_client, response).status_code == 200
    confirm_warnings(admin_client, response)
    assert Peer.objects.get().url == ""


def test_a_pinned_card_key_is_shown_replaced_and_removed(admin_client, rows):
    url, public_keys = build_url(rows.peer), [generate_key().export_public() for _ in range(2)]
    for key in public_keys:
        assert submit_form(admin_client, url, {"pinned_card_key": key}).status_code == 302
        assert read_form(admin_client.get(url))["pinned_card_key"] == [key]

    for invalid_key in ("not a key", generate_key().export_private()):
        assert "must be a public EC" in submit_form(admin_client, url, {"pinned_card_key": invalid_key}).text
    response = submit_form(admin_client, url, {"pinned_card_key": ""})
    assert "is no longer verified" in response.text
    assert Peer.objects.get().pinned_card_key == public_keys[-1]

    confirm_warnings(admin_client, response)
    assert Peer.objects.get().pinned_card_key == ""
    assert list_audit_actions() == ["peer changed"] * 3


def test_checking_a_malformed_host_reports_it_and_saves_nothing(admin_client, rows, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    values = read_form(admin_client.get(build_url(rows.peer))) | {"url": "http://peer..invalid/a2a"}
    assert "a2a-failed" in admin_client.post(build_url(rows.peer, "check"), values).text
    assert Peer.objects.get().url == rows.peer.url


def test_peers_are_disabled_in_bulk(admin_client, rows):
    selected = [rows.peer.pk, Peer.objects.create(name="atlas").pk]
    admin_client.post(f"{ROOT}peer/", {"action": "disable_peers", "_selected_action": selected})
    assert not Peer.objects.filter(enabled=True).exists()
    assert list_audit_actions() == ["peer disabled"] * 2


@pytest.mark.parametrize("model_name", ["peer", "agent"])
def test_deletion_is_refused_without_loading_the_tasks(admin_client, rows, model_name):
    row = getattr(rows, model_name)
    with CaptureQueriesContext(connection) as queries:
        assert "It has stored tasks" in admin_client.post(build_url(row, "delete"), {"post": "yes"}).text
    assert all(each["sql"].endswith("LIMIT 1") for each in queries if '"openclaw_a2a_task"' in each["sql"])
    row.refresh_from_db()


def test_a_peer_without_tasks_is_deleted_with_its_rows(admin_client, rows):
    Task.objects.all().delete()
    page = admin_client.get(build_url(rows.peer, "delete"))
    assert {submit_form(admin_client, page, {"post": "yes"}).url for _ in range(2)} == {f"{ROOT}peer/"}
    assert not (Peer.objects.exists() or Token.objects.exists() or Delivery.objects.exists())
    assert list_audit_actions() == ["peer removed"]


def test_sending_to_a_peer_without_a_url_is_an_error(admin_client):
    response = admin_client.post(build_url(Peer.objects.create(name="atlas"), "send"), {"text": "Hello"})
    assert "URL" in str(response.context["form"].non_field_errors())
    assert not Delivery.objects.exists()
