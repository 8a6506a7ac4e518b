"""What must hold on all pages: escaping, secrets, permissions and the number of queries."""

import html
import re
from urllib.parse import urljoin

import pytest
from django.apps import apps
from django.contrib.auth.models import Group, Permission
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django.forms import fields_for_model
from django.test.utils import CaptureQueriesContext

from openclaw_a2a.models import Agent, Binding, Peer

from . import sample_data
from .pages import ROOT, build_url, extract_text
from .sample_data import create_sample_rows, list_action_urls, list_view_urls

pytestmark = pytest.mark.django_db

MARKUP = "\"'></pre><img src=x onerror=alert(1)>{{ 7 }}"


def dump_rows():
    return [list(model.objects.values()) for model in apps.get_app_config("openclaw_a2a").get_models()]


def list_actions(rows):
    """Return (URL, required permissions, form data) for each action."""
    return [
        (build_url(rows.peer, "rotate"), {"change_peer"}, {"grace_s": 0}),
        (build_url(rows.peer, f"revoke/{rows.peer.tokens.get().pk}"), {"change_peer"}, {}),
        (build_url(rows.peer, "check"), {"change_peer"}, {}),
        (build_url(rows.peer, "send"), {"change_peer"}, {"text": "Hello"}),
        (build_url(rows.peer), {"change_peer"}, {"url": ""}),
        (build_url(rows.peer, "delete"), {"delete_peer"}, {"post": "yes"}),
        (f"{ROOT}peer/add/", {"add_peer"}, {"name": "new"}),
        (f"{ROOT}peer/-/check-new/", {"add_peer"}, {}),
        (f"{ROOT}peer/-/read-card/", {"add_peer", "change_peer"}, {}),
        (f"{ROOT}peer/-/erase/{rows.peer.pk}/", {"delete_peer"}, {"name": rows.peer.name}),
        (f"{ROOT}peer/-/erase/{rows.peer.pk}/", {"cancel_task"}, {"name": rows.peer.name}),
        *((f"{ROOT}configuration/-/{view}/", set(), {}) for view in ("export", "preview", "apply", "backup")),
        (build_url(rows.agent, "check"), {"change_agent"}, {}),
        (build_url(rows.agent, "try"), {"change_agent"}, {"text": "Hello"}),
        (build_url(rows.agent), {"change_agent"}, {"backend": "echo"}),
        (build_url(rows.held_task, "cancel"), {"cancel_task"}, {}),
        (f"{ROOT}task/-/cancel-many/", {"cancel_task"}, {"task_ids": rows.held_task.pk}),
        (build_url(rows.approval, "decide"), {"decide_approval"}, {"decision": "approved"}),
        (build_url(rows.delivery, "retry"), {"retry_delivery"}, {}),
        (build_url(rows.delivery, "withdraw"), {"retry_delivery"}, {}),
        (build_url(rows.question, "answer"), {"change_peer"}, {"text": "Hello"}),
        *((build_url(rows.task, view), set(), {"post": "yes"}) for view in ("change", "delete")),
    ]


def test_markup_is_escaped_and_no_page_has_inline_code(admin_client):
    rows = create_sample_rows(text=MARKUP)
    pages = {url: admin_client.get(url).text for url in list_view_urls(rows) + list_action_urls(rows)}
    for url, page in pages.items():
        assert "<img src=x" not in page, url
        assert 'href="javascript:' not in page, url
        assert ' style="' not in page, url
        loaded_urls = re.findall(r'<(?:script|img|link)\b[^>]*?(?:src|href)="([^"]*)', page)
        assert all(each.startswith(("/static/", "/admin/", "data:")) for each in loaded_urls), url
    assert sum("&lt;img src=x" in page for page in pages.values()) == 11


@pytest.mark.parametrize("client_fixture", ["admin_client", "viewer_client"])
def test_no_page_shows_a_secret(client_fixture, request):
    rows, client = create_sample_rows(), request.getfixturevalue(client_fixture)
    secrets = [sample_data.OUTBOUND_SECRET, sample_data.AGENT_SECRET, sample_data.WEBHOOK_SECRET, rows.token]
    secrets += [rows.peer.encrypted_outbound_token, *rows.agent.config["token"].values()]
    for url in list_view_urls(rows):
        response = client.get(url)
        assert response.status_code == 200, url
        assert not [
            secret for secret in [*secrets, rows.peer.tokens.get().digest] if secret in response.text
        ], url


def test_a_viewer_changes_nothing_and_is_offered_no_action(viewer_client):
    rows = create_sample_rows()
    before = dump_rows()
    for url, _, data in list_actions(rows):
        assert viewer_client.post(url, data).status_code == 403, url
    viewer_client.post(f"{ROOT}peer/", {"action": "disable_peers", "_selected_action": rows.peer.pk})
    viewer_client.post(f"{ROOT}delivery/", {"action": "retry_selected", "_selected_action": rows.delivery.pk})
    assert dump_rows() == before
    for url in list_view_urls(rows):
        page = re.sub(r"<button[^>]*(data-copy|export-form)[^>]*>", "", viewer_client.get(url).text)
        assert not re.search(r"a2a-button|data-post-url|formaction", page), url


def test_each_action_requires_its_own_permission(create_staff_client):
    codenames = set(Permission.objects.values_list("codename", flat=True))
    for url, required, data in list_actions(create_sample_rows()):
        assert create_staff_client(*codenames - required).post(url, data).status_code == 403, url


def test_a_get_request_changes_nothing(admin_client):
    rows = create_sample_rows()
    before = dump_rows()
    for url, _, data in list_actions(rows):
        assert admin_client.get(url, data).status_code in (200, 403, 405), url
    assert dump_rows() == before


def test_each_action_reports_an_expired_login_on_its_page(client, admin_user):
    rows = create_sample_rows()
    before, page_url = dump_rows(), f"http://testserver{ROOT}auditentry/?q=a"
    redirects = {
        client.post(url, data, headers={"Referer": page_url}).url for url, _, data in list_actions(rows)
    }
    client.force_login(admin_user)
    for login_url in redirects:
        report_url = client.get(login_url).wsgi_request.GET["next"]
        response = client.get(report_url, follow=True)
        assert response.redirect_chain[-1][0] == page_url
        assert "so nothing was done" in response.text
    assert dump_rows() == before
    assert client.get(f"{ROOT}peer/-/login-expired/?next=//elsewhere.invalid").url == f"{ROOT}peer/"


def test_anonymous_users_and_staff_without_permissions_see_nothing(create_staff_client, client):
    rows, staff_client = create_sample_rows(), create_staff_client()
    urls = [build_url(rows.task, view) for view in ("file/message-0/2", "json")]
    for url in [*list_view_urls(rows), *urls, f"{ROOT}approval/-/inbox/", f"{ROOT}approval/-/count/"]:
        assert client.get(url).url.startswith("/admin/login/"), url
        response = staff_client.get(url)
        assert response.status_code in (403, 404) or url == "/admin/", url
        assert "hermes" not in response.text


@pytest.mark.parametrize(
    "codenames",
    [
        "view_task",
        "view_approval",
        "decide_approval",
        "view_delivery",
        "view_dailyusage view_peer",
        "add_peer add_agent",
    ],
)
def test_no_page_links_to_a_page_that_its_user_may_not_open(create_staff_client, codenames):
    create_sample_rows()
    client = create_staff_client(*codenames.split())
    pending_urls, visited_paths = ["/admin/"], set()
    while pending_urls:
        url = pending_urls.pop()
        if (path := url.partition("?")[0]) in visited_paths:
            continue
        visited_paths.add(path)
        response = client.get(url, follow=True)
        assert response.status_code == 200, url
        links = (
            urljoin(url, html.unescape(each)) for each in re.findall(r'<a [^>]*href="([^"#]+)', response.text)
        )
        pending_urls += [link for link in links if link.startswith(ROOT)]
    assert len(visited_paths) > 2


def test_ready_made_groups_are_created_once():
    def get_codenames(name):
        return set(Group.objects.get(name=name).permissions.values_list("codename", flat=True))

    viewer = get_codenames("A2A viewer")
    assert "view_task" in viewer and all(each.startswith("view_") for each in viewer)
    assert get_codenames("A2A approver") == viewer | {"decide_approval"}
    assert {"cancel_task", "change_peer", "add_grant"} <= get_codenames("A2A operator")
    assert "change_user" not in get_codenames("A2A operator")
    Group.objects.get(name="A2A viewer").permissions.clear()
    emit_post_migrate_signal(0, False, "default")
    assert not get_codenames("A2A viewer")


def test_the_query_count_does_not_grow_with_the_data(admin_client):
    rows = create_sample_rows()

    def count_queries(url):
        with CaptureQueriesContext(connection) as queries:
            admin_client.get(url)
        return len(queries)

    for row in (rows.peer, rows.agent):
        admin_client.get(build_url(row))  # Fills the ContentType cache.
    expected_counts = {url: count_queries(url) for url in list_view_urls(rows)}
    for number in range(3):
        other = create_sample_rows(f"peer-{number}")
        other.question.delete()
        Peer.objects.filter(pk=other.peer.pk).update(token_budget="", cost_budget="")
        Binding.objects.create(peer=rows.peer, agent=other.agent, context_id=f"c{number}")
        rows.peer.tokens.create(digest=str(number))
        rows.held_task.approvals.create(kind="request", expires_at=rows.approval.expires_at)
        rows.delivery.attempts.create(started_at=rows.delivery.created_at, duration_s=1, is_successful=True)
    assert {url: count_queries(url) for url in list_view_urls(rows)} == expected_counts


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("task/?peer=x", 302),
        ("task/?peer=x&state=finished", 302),
        ("task/?before=a~b~c", 302),
        ("task/?state=TASK_STATE_FAILED&before=soon~x", 302),
        ("task/?before=%00", 302),
        ("task/?q=%00", 200),
        ("task/?o=1&all=&p=9", 200),
        ("task/?checkpoint__startswith=a", 400),
        ("task/missing/change/", 302),
        ("task/missing/json/", 404),
        ("task/-/cancel-many/?peer=x&state=y", 200),
        ("delivery/?before=x", 302),
        ("delivery/?peer=x", 302),
        ("delivery/?url__contains=key", 400),
        ("delivery/x/change/", 302),
        ("agent/?config__token__startswith=g", 400),
        ("?period=never", 200),
    ],
)
def test_an_invalid_url_is_not_a_server_error(admin_client, query, status):
    create_sample_rows()
    assert admin_client.get(ROOT + query).status_code == status


@pytest.mark.parametrize(("model", "other_editors"), [(Peer, set()), (Agent, {"skills"})])
def test_the_form_has_every_editable_field(admin_client, model, other_editors):
    form = admin_client.get(f"{ROOT}{model._meta.model_name}/add/").context["adminform"].form
    assert fields_for_model(model).keys() - form.fields.keys() == other_editors


def test_a_viewer_sees_the_options_and_bindings(viewer_client):
    rows = create_sample_rows()
    assert f'value="{sample_data.UNUSED_URL}"' in viewer_client.get(build_url(rows.agent)).text
    assert "Bindings: Which agent answers" in extract_text(viewer_client.get(build_url(rows.peer)))
