import subprocess

from jwcrypto import jwk
from playwright.sync_api import expect

from openclaw_a2a.models import Delivery, Peer
from tests.integration.console.pages import ROOT
from tests.support.agents import build_script
from tests.support.gateway import Client, wait_until

from .actions import (
    click_button,
    click_link,
    double_click_button,
    expect_message,
    expect_phase,
    log_in,
    open_peer,
)

SAVE = "Save and continue editing"


def is_accepted(peer):
    return peer.get("/a2a/v1/tasks").status_code == 200


def add_binding(page, context_id, agent_id):
    click_button(page, "Add a binding")
    row = page.locator(".a2a-row").last
    row.get_by_label("Context ID").fill(context_id)
    row.get_by_role("combobox").select_option(agent_id)


def test_create_use_rotate_and_revoke_a_token(page, gateway):
    page.goto(f"{ROOT}peer/add/")
    page.get_by_label("Name").fill("new-peer")
    double_click_button(page, "Save")
    old_client = Client(gateway.url, page.locator("#token").inner_text())
    click_button(page, "Copy token")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == old_client.token
    curl = subprocess.run(page.locator("#curl").inner_text(), shell=True, capture_output=True, text=True)
    assert "TASK_STATE_COMPLETED" in curl.stdout, curl

    page.reload()
    click_link(page, "Rotate token")
    double_click_button(page, "Rotate token")
    new_client = Client(gateway.url, page.locator("#token").inner_text())
    assert is_accepted(new_client) and is_accepted(old_client)

    click_link(page, "Done")
    expect(page.locator("#tokens tbody tr")).to_have_count(2)
    page.get_by_label("Outbound tenant").fill("unsaved")
    click_button(page.get_by_role("row").filter(has_text="Expiring"), "Revoke")
    expect(page.locator("#tokens")).to_contain_text("Revoked")
    expect(page.get_by_label("Outbound tenant")).to_have_value("unsaved")
    wait_until(lambda: not is_accepted(old_client))
    assert is_accepted(new_client)
    page.go_back()
    page.go_back()
    for token in (old_client.token, new_client.token):
        assert token not in gateway.log + repr(page.context.cookies()) + page.content()


def test_pin_and_unpin_a_card_key(page, gateway, peer):
    public_key = jwk.JWK.generate(kty="EC", crv="P-256").export_to_pem().decode().strip()
    open_peer(page, peer)
    page.get_by_label("URL:", exact=True).fill(f"{gateway.url}/a2a/v1")
    page.get_by_label("Pinned card key").fill(public_key)
    click_button(page, SAVE)
    expect_message(page, "was changed successfully")
    expect(page.get_by_label("Pinned card key")).to_have_value(public_key)
    click_button(page, "Check connection")
    expect(page.locator("#check-result")).to_contain_text("The card is not signed")

    page.get_by_label("Pinned card key").clear()
    click_button(page, SAVE)
    page.get_by_label("Save anyway").check()
    click_button(page, SAVE)
    expect_message(page, "was changed successfully")
    expect(page.get_by_label("Pinned card key")).to_have_value("")


def test_two_operators_edit_one_peer(page, open_page, peer):
    other_page = open_page("bob")
    for each in (page, other_page):
        open_peer(each, peer)
        add_binding(each, "a", "scripted")
    other_page.get_by_label("Enabled").uncheck()
    other_page.get_by_label("Require approval").check()
    add_binding(other_page, "b", "collector")
    click_button(other_page, SAVE)
    expect_message(other_page, "was changed successfully")

    page.get_by_label("interviewer", exact=True).check()
    click_button(page, SAVE)
    expect(page.locator("#conflicts")).to_contain_text("Enabled changed from on to off")
    context_ids = page.get_by_label("Context ID")
    context_ids.nth(0).fill("b")
    context_ids.nth(1).fill("a")
    click_button(page, SAVE)
    expect_message(page, "was changed successfully")
    expect(page.get_by_label("Enabled")).not_to_be_checked()
    expect(page.get_by_label("Require approval")).to_be_checked()
    expect(page.get_by_label("interviewer", exact=True)).to_be_checked()
    expect(page.locator(".a2a-row select").first).to_have_value("collector")

    page.goto(f"{ROOT}auditentry/?q={peer.name}+collector")
    expect(page.locator("#result_list .field-action")).to_have_text(["binding changed", "binding added"])


def test_configure_check_and_message_a_peer(page, peer, gateway):
    open_peer(page, peer)
    page.get_by_label("Agent Card URL").fill(gateway.url)
    click_button(page, "Fill from card")
    expect(page.get_by_label("URL:", exact=True)).to_have_value(f"{gateway.url}/a2a/v1")
    page.get_by_label("Outbound token:").fill(peer.token)
    page.get_by_label("Outbound header").fill("not valid")
    click_button(page, SAVE)
    expect(page.locator(".a2a-secret")).to_contain_text("The value that you typed is kept")
    assert peer.token not in page.content()
    page.get_by_label("Outbound header").clear()
    click_button(page, "Check connection")
    expect(page.locator("#check-result .a2a-works").first).to_be_visible()
    expect(page.locator("#check-result .a2a-failed")).to_have_count(0)
    click_button(page, SAVE)

    click_link(page, "Send a message")
    page.get_by_label("Message").fill(build_script(("ask", "Which file?")))
    double_click_button(page, "Send")
    expect_phase(page, "Input required")
    click_link(page, "Answer")
    page.get_by_label("Message").fill(build_script(("file", "content")))
    click_button(page, "Send the answer")
    expect_phase(page, "Delivered")
    with page.expect_download() as download:
        click_link(page, "Download page.html")
    assert download.value.path().read_text() == "content"

    open_peer(page, peer)
    click_link(page, "Send a message")
    page.get_by_label("Message").fill(build_script("fail"))
    click_button(page, "Send")
    expect_phase(page, "Remote failed")
    open_peer(page, peer)
    click_link(page, "Deliveries")
    expect(page.locator("#result_list .a2a-badge")).to_have_text(["Remote failed", "Delivered", "Answered"])


def test_retry_and_withdraw_deliveries(page, peer, gateway):
    name, token = peer.name, peer.token
    gateway.run_command("peer", "set", name, "--url", f"{gateway.url}/a2a/v1")
    for text in ("first", "second", "third"):
        open_peer(page, peer)
        click_link(page, "Send a message")
        page.get_by_label("Message").fill(text)
        click_button(page, "Send")
        expect_phase(page, "Failed")
    click_button(page, "Withdraw")
    expect_phase(page, "Withdrawn")

    def store_outbound_token():
        row = Peer.objects.get(name=name)
        row.outbound_token = token
        row.save()

    gateway.run_function(store_outbound_token)
    open_peer(page, peer)
    click_link(page, "Deliveries")
    page.locator("#action-toggle").check()
    page.get_by_label("Action:").select_option("retry_selected")
    click_button(page, "Run")
    expect_message(page, "Deliveries queued again: 2.")
    wait_until(
        lambda: gateway.run_function(lambda: not Delivery.objects.filter_pending().exists()), interval=0.5
    )
    tasks = sorted(peer.call_method("ListTasks")["tasks"], key=lambda task: task["id"])
    assert [task["history"][0]["parts"][0]["text"] for task in tasks] == ["first", "second"]


def test_an_expired_login_does_nothing_and_says_so(page, gateway):
    peer = gateway.add_peer(None, "--require-approval")
    task = peer.send_message("Hello", wait=False)
    open_peer(page, peer)
    task_page = page.context.new_page()
    task_page.route("**/*?version=*", lambda route: route.fulfill(status=204))
    task_page.goto(f"{ROOT}task/{task['id']}/change/")
    page.context.clear_cookies(name="sessionid")
    for button_name, target in (("Revoke", "#tokens"), ("Check connection", "#check-result")):
        click_button(page, button_name)
        expect(page.locator(target)).to_contain_text("nothing was done")
    assert is_accepted(peer)
    click_button(task_page, "Approve")
    log_in(task_page, "ada")
    expect_message(task_page, "nothing was done")
    expect_phase(task_page, "Held")
    click_button(task_page, "Deny")
    expect_phase(task_page, "Rejected")


def test_an_oversized_request_is_counted_under_its_peer(page, peer):
    assert peer.post("/a2a/v1", json={"padding": "x" * 2_000_000}).status_code == 413
    refusals = page.locator(".a2a-card").filter(has_text="Refused requests")
    wait_until(lambda: page.goto(ROOT) and refusals.filter(has_text=peer.name).count(), interval=0.5)
