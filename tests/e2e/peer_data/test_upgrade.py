"""What the migration derives from a store of 0.1.0."""

import json

import pytest

from openclaw_a2a.models import AuditEntry, HourlyErrorCount, Peer
from openclaw_a2a.storage.erasure import select_unattributed_decisions
from tests.e2e.project.release_loading import load_dump
from tests.e2e.project.snapshot_release import ENVIRONMENT, RELEASES
from tests.support.gateway import Gateway

# The dump's peers were created, and the tasks of `hermes` finished, on 2027-01-05 between 18:00 and 19:00.
ADDED_ROWS = """
    UPDATE openclaw_a2a_tally SET input_tokens = 100, output_tokens = 10 WHERE state = 'TASK_STATE_COMPLETED';
    UPDATE openclaw_a2a_tally SET hour = '2027-01-04 23:00:00' WHERE state = 'TASK_STATE_FAILED';
    UPDATE openclaw_a2a_task SET input_tokens = 5, output_tokens = 1
        WHERE state = 'TASK_STATE_INPUT_REQUIRED';
    INSERT INTO openclaw_a2a_tally
        (hour, peer_name, agent_name, state, bucket, tasks, seconds, input_tokens, output_tokens)
        VALUES ('2027-01-06 10:00:00', 'mirror', 'former', 'TASK_STATE_COMPLETED', 0, 1, 1, 3, 4);
    INSERT INTO openclaw_a2a_refusal (hour, peer_name, reason, requests) VALUES
        ('2027-01-05 18:00:00', 'former', 'PEER_LIMIT', 1), ('2027-01-05 18:00:00', '', 'UNAUTHENTICATED', 1);
    UPDATE openclaw_a2a_delivery SET task_id = 'notified', kind = 'notification', peer_id = 1;
    INSERT INTO openclaw_a2a_auditentry (at, actor, action, subject, detail) VALUES
        ('2027-01-05 18:30:00', 'operator', 'approval denied', (SELECT min(id) FROM openclaw_a2a_task),
            '[mirror] stored task'),
        ('2027-01-05 18:30:00', 'operator', 'approval denied', 'held', 'Run this task from mirror'),
        ('2027-01-05 18:30:00', 'operator', 'approval denied', 'notified', 'stored notification'),
        ('2027-01-06 10:30:00', 'operator', 'approval denied', 'late', 'one candidate'),
        ('2027-01-05 18:30:00', 'operator', 'approval denied', 'early', '[mirror] two candidates');
"""


@pytest.fixture(scope="module", params=["create_sqlite_installation", "create_cluster_installation"])
def gateway(request):
    data_directory, environment = request.getfixturevalue(request.param)(migrated=False)
    gateway = Gateway(data_directory, **ENVIRONMENT | environment)
    dump = (RELEASES / "0.1.0.sql").read_text() + ADDED_ROWS
    gateway.run_function(lambda: load_dump(dump))
    gateway.run_command("migrate")
    return gateway


def test_token_counts_appear_in_the_report_and_those_of_removed_names_are_labeled(gateway):
    records = json.loads(gateway.run_command("usage", "--format", "json").stdout)
    assert [[*record.values()] for record in records] == [
        ["2027-01-04", "hermes (removed)", "scripted (removed)", 1, 1, None, None, None, 0],
        ["2027-01-05", "hermes", "scripted", 6, 1, 210, 22, None, 232],
        ["2027-01-06", "mirror", "former (removed)", 1, 0, 3, 4, None, 7],
    ]
    names = gateway.run_function(lambda: {*HourlyErrorCount.objects.values_list("peer_name", flat=True)})
    assert names == {"", "former (removed)"}


def test_approval_decisions_name_their_peer_if_the_store_determines_it(gateway):
    def load_details():
        entries = AuditEntry.objects.filter(action="approval denied").order_by("pk")
        return [entry.detail for entry in entries]

    def count_unattributed_decisions():
        return {peer.name: select_unattributed_decisions(peer).count() for peer in Peer.objects.all()}

    assert gateway.run_function(load_details) == [
        "[hermes] [mirror] stored task",
        "[mirror] Run this task from mirror",
        "[demo] stored notification",
        "[mirror] one candidate",
        "[unknown peer] [mirror] two candidates",
    ]
    assert gateway.run_function(count_unattributed_decisions) == {"demo": 0, "hermes": 1, "mirror": 1}
