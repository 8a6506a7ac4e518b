"""Makes a large store quickly: a few real tasks go through the gateway, and SQL clones their rows."""

import os
import sqlite3
import time
from contextlib import closing

from tests.support.agents import build_script
from tests.support.gateway import SCRIPTED_AGENT

SCRIPTED = {"id": "scripted", "backend": "python", "target": SCRIPTED_AGENT}
PEERS = dict.fromkeys(["hermes", "atlas", "juno"], SCRIPTED)
# The clones finished at even steps between these ages.
OLDEST_HOURS, NEWEST_HOURS = 170, 2
# One clone in this many is extra, for `prune` to measure a small prune on first.
EXTRA_CLONE_INTERVAL = 100

# Ids sort by time, as the gateway's do. Five tasks share each conversation, and message ids are random.
CREATE_CLONES = """
CREATE TEMP TABLE clone AS
WITH RECURSIVE step(n, ms) AS (
    SELECT 0, :first_ms UNION ALL SELECT n + 1, :first_ms + (n + 1) * :span_ms / :count FROM step LIMIT :count
)
SELECT
    original.id AS old_id, original.context_id AS old_context,
    printf('%08x-%04x-7000-a000-%012x', ms >> 16, ms & 65535, n) AS id,
    printf('context-%x-%x', n / :originals / 5, n % :originals) AS context_id,
    lower(hex(randomblob(18))) AS message_id,
    strftime('%Y-%m-%d %H:%M:%f', ms / 1000.0, 'unixepoch') || '001' AS at
FROM step CROSS JOIN original ON original.rowid = n % :originals + 1
"""
INSERT_STATISTICS = """
INSERT INTO openclaw_a2a_hourlytaskstats
    (shard, hour, peer_name, agent_name, state, bucket, task_count, total_duration_s,
     input_tokens, output_tokens)
SELECT 0, substr(updated_at, 1, 13) || ':00:00', peer.name, agent_id, state, 0, count(*), 0, 0, 0
FROM openclaw_a2a_task AS task JOIN openclaw_a2a_peer AS peer ON peer.id = peer_id
WHERE task.id NOT IN (SELECT id FROM original) GROUP BY 2, 3, 4, 5
"""


def _replace_ids(column):
    return f"replace(replace(old.{column}, old_id, clone.id), old_context, clone.context_id)"


# For each table: the column that names the task, and the columns in which a clone differs.
TABLES = {
    "task": (
        "id",
        {
            "context_id": "clone.context_id",
            "status_message": _replace_ids("status_message"),
            **dict.fromkeys(["created_at", "started_at", "updated_at"], "clone.at"),
        },
    ),
    "message": (
        "task_id",
        {
            "message_id": "clone.message_id",
            "body": f"replace({_replace_ids('body')}, old.message_id, clone.message_id)",
        },
    ),
    "artifact": ("task_id", {}),
    "event": ("task_id", {"created_at": "clone.at", "entries": _replace_ids("entries")}),
}


def fill_store(server, count):
    _send_originals(server)
    server.gateway.stop()
    with connect_to_database(server.gateway) as database:
        clone_finished_tasks(database, count + count // EXTRA_CLONE_INTERVAL)
        database.execute(INSERT_STATISTICS)
    server.restart()


def clone_finished_tasks(database, count):
    """It works on the schema of 0.1.0 too."""
    database.executescript(
        "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-2000000;"
        "PRAGMA temp_store=MEMORY;"
        "CREATE TEMP TABLE original AS SELECT id, context_id FROM openclaw_a2a_task "
        "WHERE state NOT IN ('TASK_STATE_WORKING', 'TASK_STATE_INPUT_REQUIRED');"
    )
    values = {
        "count": count,
        "originals": database.execute("SELECT count(*) FROM original").fetchone()[0],
        "first_ms": int((time.time() - OLDEST_HOURS * 3600) * 1000),
        "span_ms": (OLDEST_HOURS - NEWEST_HOURS) * 3_600_000,
    }
    database.execute(CREATE_CLONES, values)
    for table, (key, changes) in TABLES.items():
        _clone_rows(database, f"openclaw_a2a_{table}", key, changes)
    database.execute("PRAGMA journal_mode=WAL")
    # Otherwise the system would be writing all this out during the measurements.
    os.sync()


def connect_to_database(gateway):
    return closing(
        sqlite3.connect(gateway.data_directory / "gateway.sqlite3", isolation_level=None, timeout=30)
    )


def _send_originals(server):
    """Half are the measured peer's. Most complete, and some fail, are rejected or are canceled."""
    with server.create_client() as client:
        for number in range(15):
            client.send_message(f"What is the status of order {number}?")
    for name in PEERS:
        with server.create_client(name) as client:
            client.send_message(build_script(("progress", "Looking it up"), ("count", 5)))
            client.send_message(build_script(("text", "Here it is."), ("data", {"rows": 3})))
            client.send_message(build_script(("text", "Starting"), "fail"))
            client.send_message(build_script(("reject", "Not for this agent.")))
            client.call_method(
                "CancelTask", {"id": client.send_message(build_script("block"), wait=False)["id"]}
            )


def _clone_rows(database, table, key, changes):
    names = [name for _, name, *_ in database.execute(f"PRAGMA table_info({table})") if name != "id"]
    columns = {name: changes.get(name, f'old."{name}"') for name in names} | {key: "clone.id"}
    database.executescript(
        f"""
        CREATE TEMP TABLE old AS SELECT * FROM {table};
        CREATE INDEX old_by_task ON old({key});
        INSERT INTO {table} ("{'", "'.join(columns)}")
        SELECT {", ".join(columns.values())} FROM clone CROSS JOIN old ON old.{key} = old_id;
        DROP TABLE old;
        """
    )
