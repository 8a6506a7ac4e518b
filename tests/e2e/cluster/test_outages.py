"""PostgreSQL or Redis stops and restarts, and no gateway is restarted."""

import time
from contextlib import contextmanager

import pytest

from openclaw_a2a.models import Peer
from openclaw_a2a.services.peers import add_peer
from tests.support.agents import build_script
from tests.support.databases import create_migrated_database
from tests.support.gateway import build_token, get_reply_text, get_state, read_lines, wait_until
from tests.support.services import Postgres, Redis, require_dependency

from .replicas import (
    build_send_request,
    get_clients,
    run_replicas,
    summarize_events,
    wait_for_lines,
)

LEASE_S = 2


@pytest.fixture(scope="module")
def servers():
    require_dependency(
        Postgres.is_available() and Redis.is_available(), "PostgreSQL or Redis is not installed"
    )
    with Postgres() as postgres, Redis() as redis:
        yield {"postgres": postgres, "redis": redis}


@pytest.fixture(scope="module")
def replicas(servers, tmp_path_factory):
    environment = {
        "DATABASE_URL": create_migrated_database(servers["postgres"]),
        "REDIS_URL": servers["redis"].url,
        "A2A_LEASE_S": LEASE_S,
    }
    with run_replicas(2, tmp_path_factory.mktemp("gateway"), environment) as gateways:
        yield gateways
        for gateway in gateways:
            assert gateway.process.poll() is None
            assert "Traceback" not in gateway.log


@contextmanager
def stop_temporarily(server):
    server.stop(immediate=True)
    try:
        yield
    finally:
        server.start()


def test_without_redis_streams_and_cancels_continue_and_limits_are_local(servers, replicas, tmp_path):
    (a, b), gate = get_clients(replicas), tmp_path / "gate"
    with stop_temporarily(servers["redis"]):
        task = a.send_message(
            build_script(("wait_for_file", str(gate)), ("text", "hello"), "block"), wait=False
        )
        events = b.stream_events("SubscribeToTask", {"id": task["id"]})
        assert summarize_events([next(events)]) == ["working"]
        gate.touch()
        assert summarize_events([next(events)]) == ["hello"]
        b.call_method("CancelTask", {"id": task["id"]})
        assert summarize_events(events) == ["canceled"]
        assert (
            sum("result" in peer.send_rpc("ListTasks") for peer in get_clients(replicas, "limited") * 5) == 8
        )

    def is_limit_shared():
        name = f"limited-{time.monotonic_ns()}"
        replicas[0].run_function(
            lambda: add_peer(Peer(name=name, rate_limit_per_minute=2), actor="test", token=build_token(name))
        )
        return sum("result" in peer.send_rpc("ListTasks") for peer in get_clients(replicas, name) * 2) == 2

    wait_until(is_limit_shared)


def test_without_the_database_requests_get_503_and_results_wait(servers, replicas, tmp_path):
    (a, b), run_log, gate = get_clients(replicas), tmp_path / "run_log", tmp_path / "gate"
    text = build_script(
        ("log_task_id", str(run_log)),
        ("wait_for_file", str(gate)),
        ("text", "kept"),
        ("log_task_id", str(run_log)),
    )
    tasks = [peer.send_message(text, wait=False) for peer in (a, b)]
    blocked = a.send_message(build_script(("log_task_id", str(run_log)), "block"), wait=False)
    events = b.stream_events("SubscribeToTask", {"id": tasks[0]["id"]})
    next(events)
    wait_for_lines(run_log, 3)
    request = build_send_request("sent in the outage")

    with stop_temporarily(servers["postgres"]):
        gate.touch()
        wait_for_lines(run_log, 5)
        response = a.post("/a2a/v1", json=request)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert "retry" in response.json()["error"]["message"]
        assert [b.get(f"/a2a/{probe}").status_code for probe in ("readyz", "healthz")] == [503, 200]
        time.sleep(LEASE_S)  # Every lease expires, and no run may be failed for it.

    assert [text for text in summarize_events(events) if text] == ["kept", "completed"]
    for gateway in replicas:
        gateway.wait_until_ready()
    assert [get_reply_text(a.wait_for_task(task["id"])) for task in tasks] == ["kept", "kept"]
    assert [get_state(a.get_task(task["id"])) for task in tasks] == ["completed", "completed"]
    assert get_reply_text(a.post("/a2a/v1", json=request).json()["result"]["task"]) == "sent in the outage"
    assert get_state(b.call_method("CancelTask", {"id": blocked["id"]})) == "canceled"
    assert len(read_lines(run_log)) == 5


def test_a_restart_between_requests_is_not_noticed(servers, replicas):
    a, _ = get_clients(replicas)
    before = a.send_message("before")
    servers["postgres"].restart()
    assert a.get_task(before["id"]) == before
    assert get_reply_text(a.send_message("after")) == "after"
