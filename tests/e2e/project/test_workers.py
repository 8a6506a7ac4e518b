"""`serve --workers 2` with no Redis. The kernel spreads new connections over the workers."""

import re
from collections import Counter
from contextlib import ExitStack

import httpx
import psutil
import pytest
from django.contrib.auth.models import User
from prometheus_client.parser import text_string_to_metric_families

from openclaw_a2a.models import Peer
from tests.support.agents import build_script
from tests.support.gateway import (
    Client,
    Gateway,
    build_message,
    get_reply_text,
    get_status_text,
    wait_until,
)

from .http_requests import build_head, open_connection, read_response

METRICS_TOKEN = "a-token-for-the-metrics"
ENVIRONMENT = {"A2A_METRICS_TOKEN": METRICS_TOKEN, "A2A_MAX_OPEN_PER_PEER": 12, "REDIS_URL": ""}


def scrape_samples(gateway, name):
    response = httpx.get(
        f"{gateway.url}/a2a/metrics", headers={"Authorization": f"Bearer {METRICS_TOKEN}"}, verify=False
    )
    families = text_string_to_metric_families(response.raise_for_status().text)
    return [sample for family in families for sample in family.samples if sample.name == name]


def scrape_total(gateway, name):
    return sum(sample.value for sample in scrape_samples(gateway, name))


def get_worker_pids(gateway):
    children = psutil.Process(gateway.process.pid).children()
    return {child.pid for child in children if any(not each.raddr for each in child.net_connections())}


def wait_for_workers(gateway):
    return wait_until(lambda: len(pids := get_worker_pids(gateway)) == 2 and pids, timeout=90, interval=0.2)


def is_running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture(scope="module")
def gateway(create_installation, tmp_path_factory):
    data_directory, environment = create_installation(migrated=False)
    gateway = Gateway(data_directory, **environment | ENVIRONMENT)
    try:
        gateway.start(gateway.build_command("serve", "--port", gateway.port, "--workers", 2))
        gateway.add_scripted_agent("--default")
        wait_for_workers(gateway)
        yield gateway
        assert gateway.stop() == 0
    finally:
        gateway.kill()


def test_the_first_run_happens_once(gateway):
    assert (gateway.log.count("First run"), gateway.log.count("Serving on")) == (1, 1)
    assert gateway.run_function(lambda: (User.objects.count(), Peer.objects.filter(name="demo").count())) == (
        1,
        1,
    )
    token = re.search(r"Token: +(\S+)", (gateway.data_directory / "first-run.txt").read_text())[1]
    assert get_reply_text(Client(gateway.url, token).send_message("hello")) == "hello"


def test_one_scrape_covers_all_workers(gateway):
    peer, name = gateway.add_peer(), "a2a_task_duration_seconds_count"
    expected_count = scrape_total(gateway, name) + 20
    for _ in range(20):
        peer.connect_to(gateway).send_message("hello")
    wait_until(lambda: scrape_total(gateway, name) == expected_count)
    assert {scrape_total(gateway, name) for _ in range(10)} == {expected_count}
    samples = scrape_samples(gateway, "process_resident_memory_bytes")
    assert {int(sample.labels["pid"]) for sample in samples} == get_worker_pids(gateway)


def test_the_workers_share_a_rate_limit(gateway):
    peer = gateway.add_peer("limited", "--rate-limit", 5)
    statuses = [peer.connect_to(gateway).get("/a2a/v1/tasks").status_code for _ in range(20)]
    assert statuses == [200] * 5 + [429] * 15


def test_the_workers_share_the_stream_limit_and_a_dead_worker_is_replaced(gateway):
    peer = gateway.add_peer()
    task = peer.send_message(build_script(("ask", "Which one?")))
    request = build_head(
        "GET", f"/a2a/v1/tasks/{task['id']}:subscribe", f"Authorization: Bearer {peer.token}"
    )

    def open_streams(stack):
        statuses = Counter()
        for _ in range(20):
            connection = stack.enter_context(open_connection(gateway))
            connection.sendall(request)
            statuses[stack.enter_context(read_response(connection)).status] += 1
        return statuses

    with ExitStack() as stack:
        assert open_streams(stack) == {200: 12, 429: 8}
        assert scrape_total(gateway, "a2a_open_streams") == 12
        for pid in get_worker_pids(gateway):
            psutil.Process(pid).kill()
            wait_until(lambda: not psutil.pid_exists(pid))  # noqa: B023
            wait_for_workers(gateway)
        assert scrape_total(gateway, "a2a_open_streams") == 0
        assert open_streams(stack) == {200: 12, 429: 8}


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_the_workers_drain_and_exit_with_the_main_process(start_scripted_gateway, tmp_path, stop_method):
    gateway, peer = start_scripted_gateway("--workers", 2, A2A_DRAIN_S=0.2, TMPDIR=tmp_path)
    wait_for_workers(gateway)
    children = psutil.Process(gateway.process.pid).children()
    events = peer.stream_events(
        "SendStreamingMessage", {"message": build_message(build_script(("text", "started"), "block"))}
    )
    assert any("artifactUpdate" in event for _, event in events)
    getattr(gateway.process, stop_method)()
    assert "shut down" in get_status_text(list(events)[-1][1]["statusUpdate"])
    wait_until(lambda: not any(map(is_running, children)))
    assert gateway.process.wait(60) == (0 if stop_method == "terminate" else -9)
    assert not gateway.is_ready()
    assert "Traceback" not in gateway.log
