"""What a request can and cannot do to other requests."""

import h11
import httpx

from tests.e2e.project.http_requests import open_connection
from tests.support.agents import build_script
from tests.support.gateway import get_state, wait_until

METHODS = ("HEAD", "GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
RESOURCES = (
    *("", "/message:send", "/message:stream", "/tasks", "/tasks/{}", "/tasks/{}:subscribe"),
    *("/tasks/{}/pushNotificationConfigs", "/extendedAgentCard", "/.well-known/agent-card.json"),
)


def exchange_request(connection, parser, method, path, headers=()):
    """Returns (status, body). h11 raises if any byte of one response spills into the next."""
    request = h11.Request(
        method=method, target=path, headers=[("Host", "localhost"), ("Content-Length", "0"), *headers]
    )
    connection.sendall(parser.send(request) + parser.send(h11.EndOfMessage()))
    status, body = None, b""
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(connection.recv(65536))
        elif isinstance(event, h11.Response):
            status = event.status_code
        else:
            body += event.data
    parser.start_next_cycle()
    return status, body


def test_no_method_on_any_path_leaks_into_the_next_response_of_its_connection(gateway, peers):
    task_id = peers["plain"].send_message("private answer")["id"]
    headers = [
        ("Authorization", f"Bearer {peers['plain'].token}"),
        ("Last-Event-ID", "0"),
        ("X-Forwarded-For", "192.0.2.1"),
    ]
    paths = [
        base + resource.format(task_id)
        for base in ("/a2a", "/a2a/v1", "/a2a/agents/front")
        for resource in RESOURCES
    ]
    paths += [
        f"/a2a/v1/tasks/{task_id}:cancel",
        "/a2a/rpc",
        "/a2a/agents",
        "/a2a/readyz",
        "/a2a/metrics",
        "/",
    ]
    statuses = {}
    with open_connection(gateway) as connection:
        parser = h11.Connection(h11.CLIENT)
        for path in paths:
            for method in METHODS:
                statuses[method, path], _ = exchange_request(connection, parser, method, path, headers)
                assert exchange_request(connection, parser, "GET", "/a2a/healthz") == (
                    200,
                    b'{"status":"alive"}',
                )
    subscribe_path = f"/a2a/v1/tasks/{task_id}:subscribe"
    assert (statuses["HEAD", subscribe_path], statuses["GET", subscribe_path]) == (405, 200)
    assert max(statuses.values()) < 500


def test_a_request_is_authenticated_before_its_body_and_the_body_has_a_deadline(gateway, peers):
    for token, expected in [("not-a-valid-token", b"401"), (peers["plain"].token, b"408")]:
        with open_connection(gateway) as connection:
            head = f"POST /a2a/v1 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}"
            head += "\r\nContent-Length: 1000000"
            connection.sendall(f"{head}\r\n\r\n{{".encode())
            assert connection.recv(65536).split()[1] == expected


def exhaust_address_limit(client, address, token):
    headers = {"X-Forwarded-For": address, "Authorization": f"Bearer {token}"}
    wait_until(
        lambda: client.get("/a2a/v1/tasks/none", headers=headers).status_code == 429, timeout=50, interval=0
    )


def test_a_flood_locks_out_no_other_peer_behind_the_same_address(gateway, peers):
    address = "192.0.2.2"
    headers = {"X-Forwarded-For": address}
    task_id = peers["flooding"].send_message(build_script("block"), wait=False)["id"]
    exhaust_address_limit(peers["flooding"], address, peers["flooding"].token)
    assert peers["neighbour"].get("/a2a/v1/tasks", headers=headers).is_success
    assert (
        get_state(peers["flooding"].call_method("CancelTask", {"id": task_id}, headers=headers)) == "canceled"
    )
    with httpx.Client(base_url=gateway.url) as anonymous:
        exhaust_address_limit(anonymous, address, "not-a-valid-token")
    assert peers["newcomer"].get("/a2a/v1/tasks", headers=headers).is_success


def test_a_rate_limited_peer_can_still_cancel_its_own_unfinished_task_once(peers):
    peer = peers["limited"]
    task_id, other_id = (
        each.send_message(build_script("block"), wait=False)["id"] for each in (peer, peers["plain"])
    )
    wait_until(lambda: "error" in peer.send_rpc("GetTask", {"id": task_id}), interval=0)
    assert get_state(peer.call_method("CancelTask", {"id": task_id})) == "canceled"
    for refused_id in (task_id, other_id):
        assert peer.send_rpc("CancelTask", {"id": refused_id})["error"]["data"][0]["reason"] == "PEER_LIMIT"
    peers["plain"].call_method("CancelTask", {"id": other_id})
