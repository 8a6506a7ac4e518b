"""The connection breaks at COMMIT, so the gateway cannot know whether the transaction was stored."""

import pytest

from tests.support.agents import build_script
from tests.support.gateway import build_message, get_reply_text, get_state, read_lines

from .disconnecting_proxy import Disconnect, DisconnectingProxy
from .replicas import build_send_request, get_client, run_replicas, summarize_events


@pytest.fixture(scope="module")
def proxy(postgres):
    with DisconnectingProxy(postgres.port) as running:
        yield running


@pytest.fixture(scope="module")
def proxied_gateway(postgres, proxy, create_cluster_installation):
    data_directory, environment = create_cluster_installation()
    url = environment["DATABASE_URL"].replace(f":{postgres.port}/", f":{proxy.port}/")
    with run_replicas(1, data_directory, {"DATABASE_URL": url, "A2A_LEASE_S": 2}) as [gateway]:
        # The writer retries only if the broken connection had completed a transaction.
        get_client(gateway).send_message("connect")
        yield gateway


@pytest.mark.parametrize("delivered", [False, True], ids=["lost", "stored"])
@pytest.mark.parametrize(
    "marker",
    # Parameter values, because the text of a prepared statement is sent only once.
    [b"log_task_id", b'"1 \\', b"TASK_STATE_COMPLETED"],
    ids=["message", "chunk", "result"],
)
def test_the_task_runs_once_and_is_whole(proxied_gateway, proxy, tmp_path, marker, delivered):
    alice, run_log = get_client(proxied_gateway), tmp_path / "run_log"
    disconnect = proxy.disconnect = Disconnect(marker, delivered)
    sent = build_message(
        build_script(("log_task_id", str(run_log)), ("count", 3), ("sleep", 0.3), ("text", "end"))
    )
    events = list(alice.stream_events("SendStreamingMessage", {"message": sent}))

    assert disconnect.done.wait(10)
    assert summarize_events(events) == ["submitted", "working", "0 ", "1 ", "2 ", "end", "completed"]
    task = alice.get_task(events[0][1]["task"]["id"])
    assert (get_state(task), get_reply_text(task), len(task["history"])) == ("completed", "0 1 2 end", 1)
    assert read_lines(run_log) == [task["id"]]
    stored = alice.stream_events("SubscribeToTask", {"id": task["id"]}, headers={"Last-Event-ID": "0"})
    assert list(stored) == events[1:]


def test_a_run_is_not_started_once_another_replica_has_failed_it(
    proxied_gateway, proxy, make_gateway, tmp_path
):
    direct = proxied_gateway.environment["DATABASE_URL"].replace(f":{proxy.port}/", f":{proxy.target_port}/")
    a, b, run_log = (
        get_client(proxied_gateway),
        get_client(make_gateway(replica_of=proxied_gateway, DATABASE_URL=direct)),
        tmp_path / "run_log",
    )
    request = build_send_request(build_script(("log_task_id", str(run_log))))
    proxy.disconnect = Disconnect(b"log_task_id", delivered=True, persistent=True)
    assert a.post("/a2a/v1", json=request).status_code == 503
    failed = b.post("/a2a/v1", json=request).json()["result"]["task"]
    assert get_state(failed) == "failed"

    proxy.refusing = False
    proxied_gateway.wait_until_ready()
    assert get_reply_text(a.send_message("back again")) == "back again"
    assert a.get_task(failed["id"]) == failed
    assert read_lines(run_log) == []
