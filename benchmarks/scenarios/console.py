"""The operator's screens and commands, with a large store."""

import html
import json
import re
import secrets
import statistics
import subprocess
import time
from collections import defaultdict, deque
from urllib.parse import urljoin, urlsplit

import httpx

from tests.support.agents import build_script

from .. import seed
from ..results import Row

TIMEOUT_S = 10
TASKS = "/admin/openclaw_a2a/task/"


def measure_admin(environment):
    """Admin screens with 1,000,000 stored tasks."""
    server, variants = environment.large_store, defaultdict(list)
    with (
        server.create_client("hermes") as peer,
        httpx.Client(base_url=server.url, timeout=TIMEOUT_S) as browser,
    ):
        # These give the screens of approvals and of the outbox something to show.
        waiting = peer.send_message(build_script(("approve", "Read the customer table")), wait=False)
        _add_remote_peer(server, "outbox")
        server.gateway.run_command("a2a_send", "outbox", "Hello")
        _log_in(server.gateway, browser)
        starts = [
            "/admin/",
            f"{TASKS}{waiting['id']}/change/?version=",
            _get_send_url(server),
            *_build_search_urls(server),
        ]
        for url, milliseconds, failed in _crawl_pages(browser, starts, environment.sizes.repeats):
            variants[_get_screen_path(url)].append((failed, milliseconds, urlsplit(url).query))
        peer.call_method("CancelTask", {"id": waiting["id"]})
    for screen, times in sorted(variants.items()):
        failed, milliseconds, query = max(times)
        work = f"`{screen}`, slowest with `{query}`" if query else f"`{screen}`"
        yield Row(work, milliseconds, "ms", at_most=300, failed=failed)
    assert f"{TASKS}ID/change/" in variants, "No task's page was reached."


def _add_remote_peer(server, name):
    """The gateway itself is the remote agent."""
    options = ["--url", f"{server.url}/a2a/v1", "--outbound-token-env", "REMOTE_TOKEN"]
    server.gateway.run_command("peer", "add", name, *options, REMOTE_TOKEN=server.get_token("echo"))


def _log_in(gateway, browser):
    password = secrets.token_urlsafe()
    options = ["--noinput", "--username=benchmark", "--email=benchmark@example.com"]
    gateway.run_command("createsuperuser", *options, DJANGO_SUPERUSER_PASSWORD=password)
    browser.get("/admin/login/")
    form = {
        "username": "benchmark",
        "password": password,
        "csrfmiddlewaretoken": browser.cookies["csrftoken"],
    }
    assert browser.post("/admin/login/", data=form).is_redirect, "The login was refused."


def _get_send_url(server):
    """Only a peer that has a URL links to it."""
    with seed.connect_to_database(server.gateway) as database:
        (peer_id,) = database.execute("SELECT id FROM openclaw_a2a_peer WHERE url != ''").fetchone()
    return f"/admin/openclaw_a2a/peer/{peer_id}/send/"


def _build_search_urls(server):
    query = """
        SELECT task_id, context_id, message_id
        FROM openclaw_a2a_message AS message JOIN openclaw_a2a_task AS task ON task.id = task_id
        WHERE message.id = (SELECT max(id) / 2 FROM openclaw_a2a_message)
    """
    with seed.connect_to_database(server.gateway) as database:
        return [f"{TASKS}?q={term}" for term in (*database.execute(query).fetchone(), "no-such-thing")]


def _get_screen_path(url):
    return re.sub(r"^(/admin/\w+/\w+/)[^/]+/(?=.)", r"\1ID/", urlsplit(url).path)


def _crawl_pages(browser, urls, repeats):
    """Time the linked pages: each screen for one object, and each filter or sort order by itself."""
    queue, seen = deque(urls), {(_get_screen_path(url), urlsplit(url).query) for url in urls}
    while queue:
        url = queue.popleft()
        try:
            pages = [browser.get(url) for _ in range(repeats)]
        except httpx.TimeoutException:
            yield url, TIMEOUT_S * 1000, 1
            continue
        milliseconds = statistics.median(page.elapsed.total_seconds() for page in pages) * 1000
        yield url, milliseconds, sum(page.is_error for page in pages)
        # Following the links of a filtered list would combine filters and paginate without end.
        for link in [] if "?" in url else _iter_links(pages[0]):
            if (key := (_get_screen_path(link), urlsplit(link).query)) not in seen:
                seen.add(key)
                queue.append(link)


def _iter_links(page):
    """Yield the links to admin pages, without those that perform an action."""
    for tag in re.findall(r"<a [^>]*>", page.text):
        if "data-post" not in tag and (href := re.search(r'href="([^"#]+)', tag)):
            link = urljoin(page.url.path, html.unescape(href[1]))
            if link.startswith("/admin/"):
                yield link


def measure_commands(environment):
    """Commands with 1,000,000 stored tasks."""
    server = environment.large_store
    _add_remote_peer(server, "remote")
    config = {
        "gateway": {"port": server.port, "auth": {"token": secrets.token_urlsafe()}},
        "channels": {"a2a": {"peers": {"imported": {"token": secrets.token_urlsafe()}}}},
    }
    (server.gateway.data_directory / "openclaw.json").write_text(json.dumps(config))
    for command in (
        "peer add added",
        "peer rotate added",
        "peer disable added",
        "peer enable added",
        "peer list",
        "peer check remote",
        "agent add second --backend echo",
        "agent list",
        "agent check echo",
        "a2a_send remote Hello",
        "import_config openclaw.json",
        "peer grant added second",
        "peer export remote",
        "peer erase added --no-input",
        "approval list",
        "usage",
        "export_config",
        "signing_key rotate",
        "reencrypt_secrets",
        "backup backup.sqlite3",
        "prune_tasks --dry-run",
    ):
        started = time.monotonic()
        # A new interpreter, because its start is part of what an operator waits for.
        subprocess.run(
            server.gateway.build_command(*command.split()),
            env=server.gateway.environment | {"A2A_RETENTION_HOURS": "1"},
            cwd=server.gateway.data_directory,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        yield Row(f"`{command}`", time.monotonic() - started, "s")
    yield Row("`serve`, from start to ready", server.restart(), "s", at_most=2)
