"""Tokens, and the isolation of peers."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from openclaw_a2a.models import AuditEntry, Peer, Token
from openclaw_a2a.services.peers import add_peer
from tests.support.agents import build_script
from tests.support.gateway import Client, build_message, build_token, get_reply_text, get_state, wait_until

from .endpoints import ENDPOINTS, OPERATIONS, Endpoint, read_until

UNKNOWN = "00000000-0000-7000-a000-000000000000"


def is_authenticated(client):
    return client.get("/a2a/tasks").status_code == 200


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", f"Basic {build_token('bound')}"])
def test_every_operation_needs_a_token(endpoint, authorization):
    for operation in OPERATIONS:
        response = endpoint.send_request(operation, headers={"Authorization": authorization})
        assert response.status_code == 401
        assert response.headers["www-authenticate"].startswith("Bearer")


def test_a_bad_name_is_refused(gateway):
    result = gateway.run_command("peer", "add", "_Not/a name", check=False)
    assert (result.returncode, result.stdout) == (1, "")


def test_a_supplied_token_needs_16_characters(gateway):
    def add_peer_with_token(length):
        return add_peer(Peer(name="supplied"), actor="test", token="t" * length)

    with pytest.raises(AssertionError, match=r"ValidationError: .*A token needs at least 16 characters"):
        gateway.run_function(lambda: add_peer_with_token(15))
    assert gateway.run_function(lambda: add_peer_with_token(16)) == "t" * 16


def test_rotation(gateway, new_peer):
    def rotate_token(*options):
        return Client(
            gateway.url, gateway.run_command("peer", "rotate", new_peer.name, *options).stdout.strip()
        )

    with rotate_token("--grace", 600) as second:
        assert is_authenticated(second) and is_authenticated(new_peer)
        with rotate_token() as third:
            assert is_authenticated(third)
            wait_until(lambda: not is_authenticated(second) and not is_authenticated(new_peer), timeout=5)

    assert len(third.token.removeprefix("ocg_")) * 6 >= 256
    rows = gateway.run_function(lambda: repr([*Token.objects.values(), *AuditEntry.objects.values()]))
    assert hashlib.sha256(third.token.encode()).hexdigest() in rows
    assert third.token not in rows + gateway.log


@pytest.mark.parametrize("action", ["rotate", "disable"])
def test_losing_access_closes_open_streams_and_does_not_stop_the_run(gateway, new_peer, tmp_path, action):
    steps = [
        ("wait_for_file", str(tmp_path / "gate")),
        ("text", "private"),
        ("log_task_id", str(tmp_path / "done")),
    ]
    streams = [Endpoint(new_peer, name).stream_script(*steps) for name in ENDPOINTS]
    for events in streams:
        read_until(events, "statusUpdate")

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(
            new_peer.post, "/a2a/message:send", json={"message": build_message(build_script(*steps))}
        )
        wait_until(lambda: new_peer.call_method("ListTasks")["totalSize"] == 5)
        gateway.run_command("peer", action, new_peer.name)
    assert waiting.result().status_code == 401

    for events in streams:
        ((_, last),) = events
        assert last["error"]["message"] == "The token is no longer valid"
    wait_until(lambda: not is_authenticated(new_peer), timeout=5)
    (tmp_path / "gate").touch()
    wait_until((tmp_path / "done").exists)


def test_another_peers_task_is_exactly_an_unknown_one(endpoint, new_peer):
    other_task = new_peer.send_message(build_script(("ask", "Which?")))

    def get_responses(task_id):
        calls = [(name, {"id": task_id}) for name in ("GetTask", "CancelTask", "SubscribeToTask")]
        calls += [
            (name, {"message": build_message("Mine", taskId=task_id, **context)})
            for name in ("SendMessage", "SendStreamingMessage")
            for context in ({}, {"contextId": "another"})
        ]
        assert {endpoint.get_error_reason(*call) for call in calls} == {"TASK_NOT_FOUND"}
        return [endpoint.send_request(*call, headers={"Last-Event-ID": "999"}).content for call in calls]

    assert get_responses(other_task["id"]) == get_responses(UNKNOWN)
    assert endpoint.call_method("ListTasks", {"contextId": other_task["contextId"]})["totalSize"] == 0
    assert new_peer.get_task(other_task["id"]) == other_task


def test_peers_with_the_same_ids_share_nothing(peer, new_peer):
    own_task = peer.send_message("Private", contextId="shared", messageId="same")
    other_task = new_peer.send_message(build_script("history"), contextId="shared", messageId="same")
    assert other_task["id"] != own_task["id"] and json.loads(get_reply_text(other_task)) == []

    def get_session_key(client, context_id):
        return client.send_message("Hi", contextId=context_id)["artifacts"][0]["parts"][0]["data"]["session"]

    assert get_session_key(peer, "mirror") == get_session_key(peer, "mirror")
    assert (
        len(
            {
                get_session_key(peer, "mirror"),
                get_session_key(peer, "Mirror"),
                get_session_key(new_peer, "mirror"),
            }
        )
        == 3
    )


def test_a_busy_conversation_does_not_block_another_peers(peer, new_peer):
    busy = peer.send_message(build_script("block"), wait=False, contextId="busy")
    assert get_state(new_peer.send_message("Hi", contextId="busy")) == "completed"
    peer.call_method("CancelTask", {"id": busy["id"]})


def test_a_context_binding_overrides_the_peers_which_overrides_the_default(gateway, peer):
    text = build_script(("text", "scripted"))
    with gateway.get_peer("bound") as bound:
        assert get_reply_text(peer.send_message(text)) == "scripted"
        assert text in get_reply_text(bound.send_message(text))
        assert (
            bound.send_message(text, contextId="mirror")["artifacts"][0]["parts"][0]["data"]["text"] == text
        )


def test_the_role_carries_no_authority(peer):
    task = peer.send_message("Hi", role="ROLE_AGENT")
    assert (get_reply_text(task), task["history"][0]["role"]) == ("Hi", "ROLE_USER")


def test_a_tenant_grants_no_agent(new_peer):
    assert "error" in new_peer.send_rpc("SendMessage", {"tenant": "echo", "message": build_message("Hi")})
    assert new_peer.call_method("ListTasks")["totalSize"] == 0
