import json
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

from django import db
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import User
from django.db.models import F

from openclaw_a2a.models import Agent, Approval, AuditEntry, Delivery, HourlyErrorCount, Peer, Task
from openclaw_a2a.outbound import send
from openclaw_a2a.services.approvals import decide_approval
from openclaw_a2a.services.peers import set_binding
from openclaw_a2a.storage.retention import delete_task_batch
from tests.support.gateway import build_message, get_reply_text, get_state, wait_until
from tests.support.model_server import ModelServer, PlainResponse

# It is in the erased peer's name, and in every text and id that the peer sends.
MARKER = "zebra7"


def dump_tables():
    with db.connection.cursor() as cursor:
        names = db.connection.introspection.table_names()
        return {name: repr(cursor.execute(f'SELECT * FROM "{name}"').fetchall()) for name in names}


def find_marked_tables(gateway):
    tables = gateway.run_function(dump_tables)
    return {name.removeprefix("openclaw_a2a_") for name, rows in tables.items() if MARKER in rows}


def run_approved_task(gateway, peer, text):
    task_id = peer.send_message(f"approve {text}", wait=False, messageId=text)["id"]

    def approve():
        approval = wait_until(Approval.objects.filter_pending().filter(task=task_id).first)
        decide_approval(approval.pk, approved=True, actor="operator")

    gateway.run_function(approve)
    return peer.wait_for_task(task_id)["id"]


def add_operator_records(peer_name, pruned_task_id):
    peer = Peer.objects.get(name=peer_name)
    set_binding(peer, Agent.objects.get(pk="spender"), actor="operator", context_id=f"{MARKER}-bound")
    LogEntry.objects.log_actions(User.objects.create(username="operator").pk, [peer], CHANGE, MARKER)
    AuditEntry.create_entry(
        "operator", "configuration imported", "file", f"peer {peer}: added\npeer other: added"
    )
    send(peer_name, f"to {MARKER}", wait=False)
    delete_task_batch(Task.objects.filter(pk=pruned_task_id), timedelta(hours=1))
    wait_until(HourlyErrorCount.objects.filter(peer_name=peer_name).exists)


def test_erase_stops_the_work_and_leaves_none_of_the_peers_text(replicas):
    gateway = replicas[0]
    with ModelServer() as server:
        server.set_response(PlainResponse(400, {"error": "refused"}))
        gateway.run_command("peer", "add", "remote", "--url", server.url)
        peer = gateway.add_peer(f"{MARKER}-peer", "--url", server.url, "--webhook-prefix", server.url)
        other = gateway.add_peer()
        other_task_id = run_approved_task(gateway, other, "unrelated")
        other.send_message("forward unrelated")
        assert "error" in peer.send_rpc("GetTask", {"id": MARKER})
        pruned_task_id = run_approved_task(gateway, peer, f"{MARKER}-pruned")
        run_approved_task(gateway, peer, f"{MARKER}-stored")
        for action in ("attach", "fail", "ask", "forward"):
            peer.send_message(f"{action} {MARKER}", contextId=f"{MARKER}-{action}", metadata={MARKER: MARKER})
        for _ in ("running", "queued"):
            params = {
                "message": build_message(f"block {MARKER}", contextId=f"{MARKER}-block"),
                "configuration": {
                    "returnImmediately": True,
                    "taskPushNotificationConfig": {"url": f"{server.url}/{MARKER}"},
                },
            }
            peer.connect_to(replicas[-1]).call_method("SendMessage", params)
        peer_name = peer.name
        gateway.run_function(lambda: add_operator_records(peer_name, pruned_task_id))
        assert find_marked_tables(gateway) >= {
            *("approval", "artifact", "auditentry", "binding", "dailyusage", "delivery", "django_admin_log"),
            *("event", "hourlyerrorcount", "hourlytaskstats", "job", "message", "prunedmessage", "webhook"),
        }

        output = gateway.run_command("peer", "erase", peer.name, "--no-input").stderr

    assert "and its 7 tasks" in output
    assert "did not confirm" not in output
    assert peer.post("/a2a/v1", json={}).status_code == 401
    assert find_marked_tables(gateway) == {"auditentry"}
    entries = gateway.run_function(lambda: [*AuditEntry.objects.values_list("action", "subject", "detail")])
    assert [each for each in entries if MARKER in repr(each)] == [("peer erased", peer.name, "7 tasks")]
    assert ("configuration imported", "file", "peer other: added") in entries
    assert any("approve unrelated" in detail for _, _, detail in entries)
    assert gateway.run_function(lambda: [each.text for each in Delivery.objects.all()]) == [
        "forward unrelated"
    ]
    assert (
        get_state(other.get_task(other_task_id)) == get_state(other.send_message("complete")) == "completed"
    )
    if len(replicas) == 1:
        assert "may remain" not in output
        file_bytes = b"".join(path.read_bytes() for path in gateway.data_directory.glob("gateway.sqlite3*"))
        assert b"unrelated" in file_bytes
        assert file_bytes.count(MARKER.encode()) == 1


def test_export_prints_each_of_the_peers_tasks_on_one_line(gateway):
    peer, other = gateway.add_peer(), gateway.add_peer()
    other.send_message("complete")
    tasks = [peer.send_message(f"complete {index} \N{LINE SEPARATOR}\n\x1b é") for index in range(22)]
    tasks.append(peer.send_message("unreported"))
    records = [*map(json.loads, gateway.run_command("peer", "export", peer.name).stdout.splitlines())]
    assert [{key: record[key] for key in task} for record, task in zip(records, tasks, strict=True)] == tasks
    assert [(each["agentId"], each["inputTokens"]) for each in records[-2:]] == [
        ("spender", 60),
        ("spender", None),
    ]


def test_a_peers_retention_replaces_the_default(gateway):
    peers = [gateway.add_peer(None, "--retention-hours", hours) for hours in ("1", "", "100")]
    task_ids = {age: [peer.send_message("complete")["id"] for peer in peers] for age in (2, 30)}

    def backdate_tasks():
        for age, ids in task_ids.items():
            Task.objects.filter(pk__in=ids).update(updated_at=F("updated_at") - timedelta(hours=age))

    gateway.run_function(backdate_tasks)
    assert [peer.call_method("ListTasks")["totalSize"] for peer in peers] == [0, 1, 2]
    responses = [
        peer.send_rpc("GetTask", {"id": each}) for peer, each in zip(peers, task_ids[2], strict=True)
    ]
    assert ["result" in response for response in responses] == [False, True, True]
    gateway.run_command("prune_tasks")
    names = [peer.name for peer in peers]
    assert gateway.run_function(lambda: [Task.objects.filter(peer__name=each).count() for each in names]) == [
        0,
        1,
        2,
    ]


def test_a_backup_of_a_serving_gateway_is_complete(replicas, make_gateway):
    gateway = replicas[0]
    restored = make_gateway(start=False, DATABASE_URL="")
    path = restored.data_directory / "gateway.sqlite3"
    if len(replicas) > 1:
        assert "use pg_dump" in gateway.run_command("backup", path, check=False).stderr
        return
    peer = gateway.add_peer()
    task = peer.send_message("complete before the backup")
    with ThreadPoolExecutor(1) as pool:
        backup = pool.submit(gateway.run_command, "backup", path)
        while not backup.done():
            assert get_state(peer.send_message("complete")) == "completed"
        backup.result()
    assert [each.name for each in restored.data_directory.iterdir()] == [path.name]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with closing(sqlite3.connect(path)) as copy:
        assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert copy.execute("PRAGMA foreign_key_check").fetchall() == []
    assert "already exists" in gateway.run_command("backup", path, check=False).stderr
    assert "Cannot write" in gateway.run_command("backup", path.parent / "missing/copy", check=False).stderr
    restored.environment["SECRET_KEY"] = (gateway.data_directory / "secret_key").read_text().strip()
    assert (
        get_reply_text(peer.connect_to(restored.start()).get_task(task["id"])) == "complete before the backup"
    )
