import threading

import pytest

from openclaw_a2a.models import Delivery, Peer, Webhook
from tests.support.agents import build_script
from tests.support.gateway import build_message, wait_until

from .conftest import create_client
from .servers import Reply

SECRETS = {
    "token": "receiver-token",
    "authentication": {"scheme": "Bearer", "credentials": "receiver-secret"},
}


def build_send_params(text, url, **fields):
    return {
        "message": build_message(text),
        "configuration": {"taskPushNotificationConfig": {"url": url, **fields}},
    }


def get_accepted_events(requests):
    return [each.json for each in requests if each.status == 200]


def has_completed(requests):
    return any("TASK_STATE_COMPLETED" in str(event) for event in get_accepted_events(requests))


@pytest.fixture
def paused_task_id(alice):
    return alice.send_message(build_script(("ask", "Go on?")))["id"]


def test_a_webhook_that_stalls_and_then_fails_twice_gets_coalesced_events_in_order(alice, stub):
    release_event = threading.Event()
    stall = Reply(status=504, release_event=release_event)
    slow = stub.set_replies("/hooks/slow", stall, Reply(status=500), Reply(status=503), Reply())
    quick = stub.set_replies("/hooks/quick")
    params = build_send_params(
        build_script(("progress", "soon"), ("count", 5), ("data", 1)), f"{stub.url}/hooks/slow", **SECRETS
    )
    task = alice.call_method("SendMessage", params)["task"]
    wait_until(lambda: slow)
    alice.call_method("SendMessage", build_send_params("hi", f"{stub.url}/hooks/quick"))
    wait_until(lambda: has_completed(quick))
    assert len(slow) == 1, "the task and the other receiver were both served during the stall"
    wait_until(lambda: has_completed(slow), timeout=60)
    release_event.set()
    events = get_accepted_events(slow)
    artifacts = [each["artifactUpdate"]["artifact"] for each in events if "artifactUpdate" in each]
    assert artifacts == task["artifacts"], "each artifact is sent once and whole, not per token"
    assert "statusUpdate" in events[0]
    assert events[-1]["statusUpdate"]["status"] == task["status"]
    assert slow[-1].headers["Authorization"] == "Bearer receiver-secret"
    assert slow[-1].headers["X-A2A-Notification-Token"] == "receiver-token"
    assert "Authorization" not in quick[0].headers


def test_configurations_over_json_rpc(alice, stub, paused_task_id):
    config = {"taskId": paused_task_id, "url": f"{stub.url}/hooks/kept", **SECRETS}
    kept, dropped = stub.set_replies("/hooks/kept"), stub.set_replies("/hooks/dropped")
    created = alice.call_method("CreateTaskPushNotificationConfig", config)
    assert created == config | {"id": created["id"]}
    alice.call_method(
        "CreateTaskPushNotificationConfig", config | {"id": "x", "url": f"{stub.url}/hooks/dropped"}
    )
    assert (
        alice.call_method("GetTaskPushNotificationConfig", {"taskId": paused_task_id, "id": created["id"]})
        == created
    )
    for _ in range(2):
        alice.call_method("DeleteTaskPushNotificationConfig", {"taskId": paused_task_id, "id": "x"})
    assert (
        alice.send_rpc("GetTaskPushNotificationConfig", {"taskId": paused_task_id, "id": "x"})["error"][
            "code"
        ]
        == -32001
    )
    assert alice.call_method("ListTaskPushNotificationConfigs", {"taskId": paused_task_id})["configs"] == [
        created
    ]
    alice.send_message("yes", taskId=paused_task_id)
    wait_until(lambda: has_completed(kept))
    assert not dropped


def test_configurations_over_http_json(alice, stub, paused_task_id):
    path = f"/a2a/v1/tasks/{paused_task_id}/pushNotificationConfigs"
    created = alice.post(path, json={"id": "mine", "url": f"{stub.url}/hooks"}).json()
    assert (
        alice.get(f"{path}/mine").json()
        == created
        == {"id": "mine", "taskId": paused_task_id, "url": f"{stub.url}/hooks"}
    )
    assert alice.get(path).json()["configs"] == [created]
    assert alice.delete(f"{path}/mine").is_success
    assert alice.get(f"{path}/mine").status_code == 404


def test_a_legacy_receiver_gets_legacy_tasks(alice, stub):
    requests = stub.set_replies("/hooks/old")
    old = {
        "kind": "message",
        "role": "user",
        "parts": [{"kind": "text", "text": build_script(("ask", "Go on?"))}],
    }
    task_id = alice.call_method("message/send", {"message": old})["id"]
    config = {"url": f"{stub.url}/hooks/old", "authentication": {"schemes": ["Basic"], "credentials": "eDp5"}}
    created = alice.call_method(
        "tasks/pushNotificationConfig/set", {"taskId": task_id, "pushNotificationConfig": config}
    )
    assert alice.call_method("tasks/pushNotificationConfig/get", {"id": task_id}) == created
    alice.call_method(
        "message/send", {"message": old | {"taskId": task_id, "parts": [{"kind": "text", "text": "yes"}]}}
    )
    last = wait_until(lambda: [each for each in requests if each.json["status"]["state"] == "completed"])[0]
    assert last.json["artifacts"][0]["parts"] == [{"kind": "text", "text": "yes"}]
    assert (last.json["kind"], last.headers["Authorization"]) == ("task", "Basic eDp5")


@pytest.mark.parametrize("verb", ["Create", "Get", "Delete", "List"])
def test_another_peers_task_is_an_unknown_one(bob, stub, paused_task_id, verb):
    method = f"{verb}TaskPushNotificationConfig{'s' * (verb == 'List')}"
    theirs, unknown = (
        bob.send_rpc(method, {"taskId": each, "id": "x", "url": f"{stub.url}/hooks"})
        for each in (paused_task_id, "\0")
    )
    assert theirs == unknown
    assert theirs["error"]["code"] == -32001


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/elsewhere", {}), ("/hooks", {"token": "a\r\nb"}), ("/hooks", {"authentication": {"scheme": "a b"}})],
)
def test_a_bad_inline_configuration_starts_nothing(bob, stub, path, fields):
    before = bob.call_method("ListTasks")["totalSize"]
    assert (
        bob.send_rpc("SendMessage", build_send_params("hi", stub.url + path, **fields))["error"]["code"]
        == -32602
    )
    assert bob.call_method("ListTasks")["totalSize"] == before


def test_a_task_has_at_most_ten_configurations(alice, stub, paused_task_id):
    config = {"taskId": paused_task_id, "url": f"{stub.url}/hooks"}
    replies = [alice.send_rpc("CreateTaskPushNotificationConfig", config) for _ in range(11)]
    assert ["result" in reply for reply in replies] == [True] * 10 + [False]


def test_secrets_are_encrypted_and_a_withdrawn_prefix_stops_delivery(front, stub):
    carol = create_client(front, "carol")
    requests = stub.set_replies("/hooks/withdrawn")
    task_id = carol.send_message(build_script(("ask", "Go on?")))["id"]
    carol.call_method(
        "CreateTaskPushNotificationConfig",
        {"taskId": task_id, "url": f"{stub.url}/hooks/withdrawn", **SECRETS},
    )
    prefix = f"{stub.url}/hooks/other"
    front.run_function(lambda: Peer.objects.filter(name="carol").update(webhook_prefixes=prefix))
    carol.send_message("yes", taskId=task_id)
    wait_until(lambda: "no longer under" in front.log)
    rows = front.run_function(lambda: str([*Webhook.objects.values(), *Delivery.objects.values()]))
    assert "no longer under" in rows
    assert "receiver-" not in rows + front.log
    assert not requests


def test_an_approval_notifies_the_chat_tool_with_a_link_and_no_content(front, alice, stub):
    redirect = Reply(status=308, headers={"Location": "/chat/secret-path/"})
    requests = stub.set_replies("/chat/secret-path", Reply(status=503), redirect)
    task = alice.send_message(build_script(("approve", "confidential command")), wait=False)
    wait_until(lambda: len(requests) == 2)
    alice.call_method("CancelTask", {"id": task["id"]})
    assert list(requests[0].json) == ["text"]
    assert " https://gateway.example/admin/openclaw_a2a/approval/" in requests[0].json["text"]
    rows = wait_until(
        lambda: front.run_function(
            lambda: [*Delivery.objects.filter(status="failed", kind="approval").values()]
        )
    )
    assert rows[0]["task_id"] == task["id"]
    assert "confidential" not in str(rows)
    assert "secret-path" not in str(rows) + front.log
