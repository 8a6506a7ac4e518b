import json
import re

import pytest
from playwright.sync_api import expect

from openclaw_a2a.models import Job, Worker
from tests.integration.console.pages import ROOT
from tests.support.agents import build_script
from tests.support.gateway import Gateway, get_reply_text, get_state, wait_until

from .actions import (
    MARKUP,
    click_button,
    click_link,
    expect_message,
    expect_phase,
    open_peer,
    open_task,
)
from .agents import FILENAME


@pytest.fixture(scope="module")
def replica(gateway):
    with Gateway(gateway.data_directory, **gateway.environment) as running:
        yield running


def get_process_id(gateway, task_id):
    """Return the id of the process that runs the task, or None before the run starts."""

    def load_worker_name():
        workers = Worker.objects.filter(pk__in=Job.objects.filter(task=task_id).values("worker"))
        return workers.values_list("name", flat=True).first()

    name = gateway.run_function(load_worker_name)
    return name and int(name.rpartition(":")[2])


def select_other_gateway(gateways, task):
    """Return the gateway that does not run `task`."""
    process_id = wait_until(lambda: get_process_id(gateways[0], task["id"]), interval=0.2)
    [other] = [
        each for each in gateways if process_id not in {process.pid for process in each.get_processes()}
    ]
    return other


def test_watch_a_task_stream(page, peer, tmp_path):
    resume, finish = tmp_path / "resume", tmp_path / "finish"
    steps = build_script(
        ("text", "One "), ("wait_for_file", str(resume)), ("text", MARKUP), ("wait_for_file", str(finish))
    )
    open_task(page, peer.send_message(steps, wait=False))
    reply = page.locator("#conversation article").nth(1)
    expect(reply).to_contain_text("One")
    expect(reply).not_to_contain_text("bold")
    resume.touch()
    expect(reply).to_contain_text(f"One {MARKUP}")
    expect_phase(page, "Running")
    finish.touch()
    expect_phase(page, "Completed")
    expect(page.locator(".a2a-timeline b")).to_have_text(
        ["Received", "Run started", "First text", "Completed"]
    )
    expect(page.locator("#conversation :is(img, b)")).to_have_count(0)


def test_a_question_a_chunked_file_and_the_conversation(page, gateway):
    peer = gateway.add_peer(None, "--agent", "interviewer")
    task = peer.send_message("Start")
    page.goto(ROOT)
    click_link(page, re.compile("^1 Waiting for input"))
    expect(page.locator("#result_list .a2a-badge")).to_have_text(["Input required"])
    peer.send_message("Blue", taskId=task["id"])
    open_task(page, task)
    expected_texts = ["Start", "Before the question.", "Which color?", "Blue", "After the answer."]
    expect(page.locator("#conversation .a2a-text")).to_have_text(expected_texts)
    with page.expect_download() as file:
        click_link(page, f"Download {FILENAME}")
    assert (file.value.suggested_filename, file.value.path().read_text()) == (FILENAME, "one, two")
    with page.expect_download() as document:
        click_link(page, "Download JSON")
    assert json.loads(document.value.path().read_text())["task"] == peer.get_task(task["id"])

    click_link(page, "Conversation")
    peer.send_message("Again", contextId=task["contextId"])
    expect(page.locator("#conversation .a2a-text")).to_have_text(
        [*expected_texts, "Again", "After the answer."]
    )


def test_a_failure_shows_its_exception_first(page, peer):
    open_task(page, peer.send_message(build_script(("fail", "no disk\nSee the manual"))))
    expect(page.locator(".a2a-text").first).to_have_text("RuntimeError: no disk See the manual")


def test_two_operators_watch_an_approval_of_another_process(open_page, gateway, replica, peer, tmp_path):
    start = tmp_path / "start"
    task = peer.connect_to(replica).send_message(
        build_script(("wait_for_file", str(start)), ("approve", MARKUP + "x" * 1000)), wait=False
    )
    server = select_other_gateway([gateway, replica], task)
    approver_page, other_page = open_page("eve", server), open_page("bob", server)
    for each in (approver_page, other_page):
        each.goto(f"{ROOT}approval/")
        expect(each.locator(".a2a-inbox")).to_contain_text("Nothing is waiting")
    start.touch()
    request = approver_page.locator(".a2a-approval")
    expect(request).to_contain_text(MARKUP)
    expect(request.locator("blockquote")).to_contain_text('[["wait_for_file"')
    expect(request.locator("details .a2a-text").first).to_be_hidden()
    expect(other_page).to_have_title(re.compile(r"^\(1\) Approvals"))
    expect(other_page.locator("#nav-sidebar .a2a-count")).to_have_text("1")
    expect(other_page.get_by_role("button", name="Deny")).to_be_enabled()

    click_button(request, "Approve")
    assert get_reply_text(peer.wait_for_task(task["id"])) == "approved"
    expect(other_page.get_by_role("button", name="Deny")).to_be_disabled()
    expect(other_page.locator(".a2a-approval")).to_contain_text("No longer waiting")
    expect(other_page).to_have_title(re.compile("^Approvals"))
    expect(approver_page.get_by_role("row").filter(has_text=peer.name)).to_contain_text("eve")


def test_cancel_a_run_of_another_process(open_page, gateway, replica, peer, tmp_path):
    task = peer.connect_to(replica).send_message(
        build_script(("block", str(tmp_path / "stopped"))), wait=False
    )
    page = open_page("bob", select_other_gateway([gateway, replica], task))
    open_task(page, task)
    expect_phase(page, "Running")
    click_button(page, "Cancel task")
    expect_phase(page, "Canceled")
    assert get_state(peer.get_task(task["id"])) == "canceled"
    assert (tmp_path / "stopped").exists()


def test_canceling_a_collected_run_warns(page, gateway, tmp_path):
    peer, release = gateway.add_peer(None, "--agent", "collector"), tmp_path / "release"
    peer.send_message(build_script(("wait_for_file", str(release))), wait=False, contextId="shared")
    wait_until(
        lambda: gateway.run_function(
            lambda: Job.objects.filter_running().filter(context_id="shared").exists()
        )
    )
    tasks = [peer.send_message(build_script("block"), wait=False, contextId="shared") for _ in range(2)]
    release.touch()
    open_task(page, tasks[0])
    expect_phase(page, "Running")
    click_button(page, "Cancel task")
    expect(page.locator(".a2a-warning")).to_contain_text("This also cancels 1 other task.")
    assert [get_state(peer.get_task(task["id"])) for task in tasks] == ["working"] * 2
    click_button(page, "Cancel 2 tasks")
    assert [get_state(peer.wait_for_task(task["id"])) for task in tasks] == ["canceled"] * 2


def test_cancel_in_bulk(page, gateway):
    peer = gateway.add_peer(None, "--require-approval")
    for number in range(3):
        peer.send_message(f"Task {number}", wait=False)
    open_peer(page, peer)
    click_link(page, "Tasks")
    page.locator(".action-select").first.check()
    page.get_by_label("Action:").select_option("cancel_selected")
    click_button(page, "Run")
    click_button(page, "Cancel 1 task")
    expect_message(page, "Tasks: 1 canceled.")
    gateway.run_command("peer", "disable", peer.name)
    open_peer(page, peer)
    click_link(page, "Cancel its unfinished tasks")
    click_button(page, "Cancel 2 tasks")
    expect_message(page, "Tasks: 2 canceled.")
