import sqlite3
import time
from contextlib import closing

from tests.support.agents import build_script
from tests.support.gateway import get_reply_text, get_state, wait_until

CREATE_FAILING_TRIGGER = """
CREATE TRIGGER refuse BEFORE INSERT ON openclaw_a2a_event WHEN new.entries LIKE '%["t",%'
BEGIN SELECT raise(ABORT, 'injected failure'); END
"""


def test_refused_output_is_retried_once_a_second_and_then_stored_whole(make_gateway, tmp_path):
    gateway = make_gateway(DATABASE_URL="", REDIS_URL="")
    gateway.add_scripted_agent("--default")
    peer, emitted, gate = gateway.add_peer(), tmp_path / "emitted", tmp_path / "gate"
    steps = [("text", "a"), ("sleep", 0.002)] * 1500
    with closing(
        sqlite3.connect(gateway.data_directory / "gateway.sqlite3", isolation_level=None)
    ) as database:
        database.execute(CREATE_FAILING_TRIGGER)
        started = time.monotonic()
        task = peer.send_message(
            build_script(*steps, ("log_task_id", str(emitted)), ("wait_for_file", str(gate))), wait=False
        )
        wait_until(emitted.exists)
        assert get_reply_text(peer.get_task(task["id"])) == ""
        database.execute("DROP TRIGGER refuse")
        wait_until(lambda: get_reply_text(peer.get_task(task["id"])) == "a" * 1500)
        [attempts] = database.execute("SELECT last_commit FROM openclaw_a2a_worker").fetchone()
    assert attempts < 8 + 2 * (time.monotonic() - started)  # The lease and the counters add a few commits.
    gate.touch()
    assert get_state(peer.wait_for_task(task["id"])) == "completed"
