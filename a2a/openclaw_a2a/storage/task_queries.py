"""Reads tasks. Each task comes from one statement, so it is never seen partly updated."""

from collections.abc import Iterable
from typing import Any

import msgspec

from ..db.batch_sql import BatchSql
from ..domain.snapshots import TaskSnapshot
from ..protocol.ids import TASK_ID
from ..protocol.log import Entry, NumberedEntry, decode_entries, fold_artifacts, number_entries
from ..protocol.states import State
from ..protocol.types import Artifact, Message, ProtocolVersion

_ROWS_PER_PAGE = 64
# A stream holds its page for as long as its client does not read, and one row may have hundreds of entries.
_MAX_ENTRIES_AFTER_FIRST_ROW = 256

_decode_message = msgspec.json.Decoder(Message).decode
_decode_messages = msgspec.json.Decoder(list[Message]).decode
_decode_artifacts = msgspec.json.Decoder(list[Artifact]).decode
_decode_event_rows = msgspec.json.Decoder(list[list[Entry]]).decode

_TASKS_QUERY = f"""
    SELECT t.id, t.peer_id, p.name, p.session_identity, t.agent_id, t.context_id, t.protocol_version,
        t.created_at, t.updated_at, t.started_at, t.run_sequence, t.state, t.status_message, t.metadata,
        t.direct_reply, t.error_summary, t.cause, t.checkpoint, t.input_tokens, t.output_tokens,
        t.history_bytes, t.output_bytes, t.last_event,
        CASE WHEN %s THEN (SELECT {{join}}(body, ',') FROM
            (SELECT body FROM {{message}} WHERE task_id = t.id ORDER BY id) messages) END,
        CASE WHEN NOT %s THEN NULL
        WHEN t.state = '{State.WORKING}' THEN (SELECT {{join}}(entries, ',') FROM
            (SELECT entries FROM {{event}} WHERE task_id = t.id ORDER BY last_sequence) events)
        ELSE (SELECT {{join}}(body, ',') FROM
            (SELECT body FROM {{artifact}} WHERE task_id = t.id ORDER BY position) artifacts) END,
        t.needs_grant, t.traceparent, p.retention_hours
    FROM {{task}} t JOIN {{peer}} p ON p.id = t.peer_id WHERE t.id IN {{list}}
"""
_LOG_PAGE_QUERY = f"""
    SELECT last_sequence, entries FROM {{event}} WHERE task_id = %s AND last_sequence > %s
        AND last_sequence <= {_MAX_ENTRIES_AFTER_FIRST_ROW}
            + (SELECT min(last_sequence) FROM {{event}} WHERE task_id = %s AND last_sequence > %s)
    ORDER BY last_sequence LIMIT {_ROWS_PER_PAGE}
"""


def load_tasks(
    task_ids: Iterable[str], *, history: bool = True, artifacts: bool = True
) -> dict[str, TaskSnapshot]:
    if not (valid_ids := [each for each in task_ids if TASK_ID.match(each)]):
        return {}
    sql = BatchSql()
    return {
        row[0]: _build_snapshot(sql, row)
        for row in sql.fetch_rows(_TASKS_QUERY, history, artifacts, valid_ids)
    }


def load_task(task_id: str) -> TaskSnapshot | None:
    return load_tasks([task_id]).get(task_id)


def load_log_page(task_id: str, cursor: int) -> list[NumberedEntry]:
    """The next entries of a task's log, after sequence number `cursor`."""
    rows = BatchSql().fetch_rows(_LOG_PAGE_QUERY, task_id, cursor, task_id, cursor)
    return [each for last, entries in rows for each in number_entries(decode_entries(entries), last, cursor)]


def load_task_versions(task_ids: list[str]) -> list[tuple[str, int, State, bool]]:
    """Return each task's id, `last_event`, state, and whether it has a job without `has_remote_reader`."""
    rows = BatchSql().fetch_rows(
        "SELECT t.id, t.last_event, t.state, NOT j.has_remote_reader "
        "FROM {task} t LEFT JOIN {job} j ON j.task_id = t.id WHERE t.id IN {list}",
        task_ids,
    )
    return [(row[0], row[1], State(row[2]), bool(row[3])) for row in rows]


def _build_snapshot(sql: BatchSql, row: Any) -> TaskSnapshot:
    state, outputs = State(row[11]), f"[{row[24] or ''}]"
    if state is State.WORKING:
        artifacts = fold_artifacts(
            [entry for entries in _decode_event_rows(outputs) for entry in entries], []
        )
    else:
        artifacts = _decode_artifacts(outputs)
    return TaskSnapshot(
        id=row[0],
        peer_id=row[1],
        peer_name=row[2],
        session_identity=row[3],
        agent_id=row[4],
        context_id=row[5],
        protocol_version=ProtocolVersion(row[6]),
        created_at=sql.from_db_time(row[7]),
        updated_at=sql.from_db_time(row[8]),
        started_at=row[9] and sql.from_db_time(row[9]),
        run_sequence=row[10],
        state=state,
        status_message=_decode_message(row[12]) if row[12] else None,
        metadata=msgspec.json.decode(row[13]) if row[13] else None,
        direct_reply=bool(row[14]),
        error_summary=row[15],
        cause=row[16],
        checkpoint=row[17],
        input_tokens=row[18],
        output_tokens=row[19],
        history_bytes=row[20],
        output_bytes=row[21],
        last_event=row[22],
        history=_decode_messages(f"[{row[23] or ''}]"),
        artifacts=artifacts,
        needs_grant=bool(row[25]),
        traceparent=row[26],
        retention_hours=row[27],
    )
