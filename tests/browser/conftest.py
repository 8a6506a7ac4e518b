"""Operators in Chromium, and peers over HTTP, at real gateway processes."""

import shutil

import pytest
from django.contrib.auth.models import Group, User
from playwright.sync_api import expect, sync_playwright

from openclaw_a2a.models import Agent
from tests.support.gateway import SCRIPTED_AGENT, Gateway
from tests.support.services import require_dependency

from .actions import PASSWORD, log_in

QUESTION_AGENT = "tests.browser.agents.ask_question"
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def create_users():
    User.objects.create_superuser("ada", password=PASSWORD)
    for username, group in (("bob", "A2A operator"), ("eve", "A2A approver")):
        user = User.objects.create_user(username, password=PASSWORD, is_staff=True)
        user.groups.add(Group.objects.get(name=group))


def create_agents():
    scripted = {"backend": "python", "config": {"target": SCRIPTED_AGENT}}
    Agent.objects.create(id="scripted", is_default=True, **scripted)
    Agent.objects.create(id="collector", queue_mode="collect", **scripted)
    Agent.objects.create(id="interviewer", backend="python", config={"target": QUESTION_AGENT})


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require_dependency(path, "The browser tests need chromium on PATH.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_ARGUMENTS)


@pytest.fixture(scope="package")
def gateway(create_installation):
    data_directory, environment = create_installation()
    python_agents = f"{SCRIPTED_AGENT},{QUESTION_AGENT}"
    with Gateway(data_directory, **environment, A2A_PYTHON_AGENTS=python_agents) as running:
        running.run_function(create_users)
        running.run_function(create_agents)
        yield running


@pytest.fixture
def open_page(browser, gateway, login_states):
    """A function that returns a logged-in page. A script error or a CSP violation fails the test."""
    contexts, errors = [], []

    def open_page_as(username, server=gateway):
        context = browser.new_context(
            base_url=server.url,
            storage_state=login_states.get((server.url, username)),
            permissions=["clipboard-read", "clipboard-write"],
        )
        contexts.append(context)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda log: "Content Security Policy" in log.text and errors.append(log.text))
        page.on("dialog", lambda dialog: dialog.accept())
        if (server.url, username) not in login_states:
            response = page.goto("/admin/login/?next=/admin/")
            assert "default-src 'self'" in response.headers["content-security-policy"]
            log_in(page, username)
            expect(page.get_by_role("heading", name="Overview")).to_be_visible()
            login_states[server.url, username] = context.storage_state()
        return page

    yield open_page_as
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture(scope="package")
def login_states():
    """Cookies by (gateway URL, username), because verifying a password is slow."""
    return {}


@pytest.fixture
def page(open_page):
    return open_page("ada")


@pytest.fixture
def peer(gateway):
    with gateway.add_peer() as client:
        yield client
