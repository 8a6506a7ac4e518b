"""Per-agent endpoints, `tenant`, grants, cards and CORS."""

import json
import time

import httpx
import pytest
from a2a import types as official
from google.protobuf.json_format import ParseDict

from openclaw_a2a.models import DailyUsage, Task
from tests.support.agents import build_script
from tests.support.gateway import build_message, get_reply_text, wait_until

from .conftest import ORIGIN

# Each way to name an agent: (path, whether it is JSON-RPC, whether `tenant` is a parameter).
SELECTORS = [
    ("/a2a/agents/{}", True, False),
    ("/a2a/agents/{}/message:send", False, False),
    ("/a2a/v1", True, True),
    ("/a2a/rpc", True, True),
    ("/a2a/v1/message:send", False, True),
    ("/a2a/v1/{}/message:send", False, False),
    ("/a2a/{}/message:send", False, False),
]


def send_to_agent(peer, selector, agent_id, sent):
    path, is_jsonrpc, has_tenant = selector
    params = {"message": sent} | ({"tenant": agent_id} if has_tenant else {})
    if is_jsonrpc:
        return peer.send_rpc("SendMessage", params, path=path.format(agent_id))
    return peer.post(path.format(agent_id), json=params).json()


def test_every_selector_runs_the_named_agent_or_starts_nothing(gateway, peers):
    expected = {}
    for selector in SELECTORS:
        for peer_name, agent_id in [
            ("granted", "orders"),
            ("granted", "vault"),
            ("plain", "open"),
            ("plain", "front"),
        ]:
            sent = build_message("hi", contextId="s")
            assert "error" not in send_to_agent(peers[peer_name], selector, agent_id, sent)
            expected[sent["messageId"]] = agent_id
        not_granted, hidden, unknown = (
            send_to_agent(peers["plain"], selector, agent_id, build_message("hi", contextId="s"))
            for agent_id in ("orders", "vault", "nobody")
        )
        assert not_granted == hidden == unknown and "AGENT_NOT_AVAILABLE" in json.dumps(unknown)
    stored = gateway.run_function(
        lambda: dict(Task.objects.filter(context_id="s").values_list("messages__message_id", "agent"))
    )
    assert stored == expected


def test_an_agents_endpoint_and_history_hold_only_its_own_tasks(peers):
    peer, path = peers["granted"], "/a2a/agents/orders"
    sent = build_message("to front", contextId="shared")
    other_id = peer.call_method("SendMessage", {"message": sent})["task"]["id"]
    task = peer.call_method(
        "SendMessage", {"message": build_message(build_script("history"), contextId="shared")}, path=path
    )["task"]
    assert get_reply_text(task) == "[]"
    assert [
        each["id"] for each in peer.call_method("ListTasks", {"contextId": "shared"}, path=path)["tasks"]
    ] == [task["id"]]
    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert peer.send_rpc(method, {"id": other_id}, path=path)["error"]["code"] == -32001
    assert "another agent" in peer.send_rpc("SendMessage", {"message": sent}, path=path)["error"]["message"]
    assert peer.send_rpc("ListTasks", {"tenant": "open"}, path=path)["error"]["code"] == -32602


def test_an_agents_card_has_its_own_fields_and_endpoint(gateway):
    card = httpx.get(
        f"{gateway.url}/a2a/agents/orders/.well-known/agent-card.json", headers={"A2A-Version": "1.0"}
    ).json()
    ParseDict(card, official.AgentCard())
    assert {each["url"] for each in card["supportedInterfaces"]} == {f"{gateway.url}/a2a/agents/orders"}
    assert (card["version"], card["provider"]) == (
        "2.1",
        {"organization": "Acme", "url": "https://acme.example"},
    )
    assert [(each["id"], each["tags"], each["examples"]) for each in card["skills"]] == [
        ("track", ["orders"], ["Where is 42?"])
    ]


def test_a_hidden_agent_looks_unknown_except_to_a_peer_that_may_use_it(gateway, peers):
    listed = httpx.get(f"{gateway.url}/a2a/agents").json()["agents"]
    assert [each["id"] for each in listed] == ["echo", "front", "open", "orders"]
    assert all(httpx.get(each["cardUrl"]).is_success for each in listed)
    hidden, unknown = (
        peers["plain"].get(f"/a2a/agents/{name}/.well-known/agent-card.json") for name in ("vault", "nobody")
    )
    assert (hidden.status_code, hidden.text) == (404, unknown.text)
    granted = peers["granted"].get("/a2a/agents/vault/.well-known/agent-card.json")
    assert (granted.json()["name"], granted.headers["cache-control"]) == ("vault", "no-store")
    skills = peers["granted"].call_method("GetExtendedAgentCard")["skills"]
    assert [each["id"] for each in skills] == ["front", "open", "orders", "vault"]


@pytest.mark.parametrize(("origin", "expected"), [(ORIGIN, ORIGIN), ("https://elsewhere.example", None)])
def test_cards_allow_any_origin_and_operations_only_the_listed_ones(gateway, peers, origin, expected):
    headers = {"Origin": origin}
    preflight = httpx.options(
        f"{gateway.url}/a2a/v1", headers=headers | {"Access-Control-Request-Method": "POST"}
    )
    with peers["plain"].stream(
        "POST", "/a2a/v1/message:stream", json={"message": build_message("hi")}, headers=headers
    ) as stream:
        responses = [preflight, stream, peers["plain"].get("/a2a/v1/tasks", headers=headers)]
    assert [each.headers.get("access-control-allow-origin") for each in responses] == [expected] * 3
    assert preflight.is_success == bool(expected)
    card = httpx.get(f"{gateway.url}/.well-known/agent-card.json", headers=headers)
    assert card.headers["access-control-allow-origin"] == "*"


def test_a_removed_grant_stops_the_answer_to_a_question_too(gateway):
    peer = gateway.add_peer("revoked")
    gateway.run_command("peer", "grant", "revoked", "orders")
    task = peer.call_method(
        "SendMessage", {"message": build_message(build_script(("ask", "which?"))), "tenant": "orders"}
    )["task"]
    gateway.run_command("peer", "grant", "revoked", "orders", "--remove")
    wait_until(lambda: "error" in peer.send_rpc("ListTasks", {"tenant": "orders"}))
    refusal = peer.send_rpc("SendMessage", {"message": build_message("this one", taskId=task["id"])})
    assert refusal["error"]["data"][0]["reason"] == "AGENT_NOT_AVAILABLE"


def test_a_removed_grant_ends_the_tasks_that_are_waiting(gateway):
    peer = gateway.add_peer("queued")
    gateway.run_command("peer", "grant", "queued", "orders")

    def send_to_orders(text, is_blocking=False, **fields):
        params = {"tenant": "orders", "configuration": {"returnImmediately": not is_blocking}}
        message = build_message(text, contextId="c", **fields)
        return peer.call_method("SendMessage", params | {"message": message})["task"]["id"]

    continued_id = send_to_orders(build_script(("ask", "which?")), is_blocking=True)
    running_id, new_id = send_to_orders(build_script(("sleep", 60))), send_to_orders("next")
    send_to_orders("this one", taskId=continued_id)
    gateway.run_command("peer", "grant", "queued", "orders", "--remove")
    wait_until(lambda: "error" in peer.send_rpc("ListTasks", {"tenant": "orders"}))
    time.sleep(1)  # The limit that the docs give for an operator's change to take effect.
    peer.call_method("CancelTask", {"id": running_id})

    def get_status(task_id):
        return peer.call_method("GetTask", {"id": task_id})["status"]

    wait_until(lambda: get_status(continued_id)["state"] != "TASK_STATE_WORKING")
    reason = "The operator removed this peer's access to the agent before the task"
    assert [
        (each["state"], each["message"]["parts"]) for each in map(get_status, [new_id, continued_id])
    ] == [
        ("TASK_STATE_REJECTED", [{"text": f"{reason} started."}]),
        ("TASK_STATE_FAILED", [{"text": f"{reason} continued."}]),
    ]
    assert (
        gateway.run_function(lambda: sum(each.runs for each in DailyUsage.objects.filter(peer_name="queued")))
        == 2
    )
