"""Maps each local conversation to the `contextId` that a remote agent issued for it."""

import hashlib
import re
import uuid
from datetime import timedelta
from typing import NamedTuple

import msgspec
from django.db import transaction
from django.utils import timezone

from ..call_batcher import CallBatcher
from ..db.batch_sql import BatchSql
from ..db.executor import retry_until_available, run_query
from ..models import Peer, RemoteConversation, Task
from ..protocol.errors import ErrorCode
from ..protocol.types import StreamResponse
from .errors import SendError
from .jsonrpc import TASK_NOT_FOUND_CODE

# The key of the messages that are sent for no turn. Any other key is a turn's `session_key`.
DEFAULT_KEY = "default"

_USED_AT_RESOLUTION = timedelta(hours=1)
_CONVERSATIONS_QUERY = """
    SELECT remote_peer_id, key, encoded_context_id, used_at FROM {remoteconversation}
    WHERE remote_peer_id IN {integer_list} AND key IN {list}
"""
_GENERATING_PEERS_QUERY = """
    SELECT id FROM {peer} p WHERE id IN {integer_list}
        AND EXISTS (SELECT 1 FROM {remoteconversation} WHERE remote_peer_id = p.id AND is_generated = {true})
"""
_HOLDERS_QUERY = """
    SELECT remote_peer_id, context_digest, key FROM {remoteconversation}
    WHERE remote_peer_id IN {integer_list} AND context_digest IN {list}
"""
_NAMES_CONTEXT = re.compile(
    r"context.?id|(context|thread|conversation)\b.*\bnot (found|exist)", re.IGNORECASE
)


class _IssuedContext(NamedTuple):
    remote_peer_id: int
    key: str
    context_id: str
    local_task_id: str


async def load_context_id(remote_peer_id: int, key: str, task_id: str) -> str:
    """Return the `contextId` to send on behalf of the local task `task_id`: empty for a new conversation."""
    if (context_id := await _context_readers.submit_item((remote_peer_id, key))) is not None:
        return context_id
    return await retry_until_available(lambda: run_query(_load_context_id, remote_peer_id, key, task_id))


async def save_context_id(remote_peer_id: int, key: str, reply: StreamResponse, task_id: str) -> bool:
    """Store the id that the remote issued for a new conversation. Return False if `reply` holds none.

    If it has issued that id before, every new conversation with it gets a generated id from now on. Raises
    `SendError` if the earlier one was another caller's, because the reply may then draw on its history.
    """
    event = reply.task or reply.message or reply.status_update or reply.artifact_update
    if not (context_id := event.context_id if event else ""):
        return False
    if not await _context_writers.submit_item(_IssuedContext(remote_peer_id, key, context_id, task_id)):
        await retry_until_available(
            lambda: run_query(_resolve_repeated_id, remote_peer_id, key, context_id, task_id)
        )
    return True


async def delete_if_refused(remote_peer_id: int, key: str, error: SendError) -> None:
    """If `error` says that the remote does not know the `contextId`, let the next message start anew."""
    codes = (ErrorCode.INVALID_PARAMS.jsonrpc_code, TASK_NOT_FOUND_CODE)
    if error.code in codes and _NAMES_CONTEXT.search(str(error)):
        conversation = RemoteConversation.objects.filter(remote_peer=remote_peer_id, key=key)
        await retry_until_available(lambda: run_query(conversation.delete))


def adopt_openclaw_conversation(peer: Peer) -> None:
    """Continue the default conversation that OpenClaw had with `peer`."""
    RemoteConversation.objects.get_or_create(
        remote_peer=peer, key=DEFAULT_KEY, defaults=_build_id_fields(f"ctx-oc-{peer.name}")
    )


def _load_context_id(remote_peer_id: int, key: str, task_id: str) -> str:
    conversations = RemoteConversation.objects.filter(remote_peer=remote_peer_id)
    if conversation := conversations.filter(key=key).first():
        if conversation.used_at < timezone.now() - _USED_AT_RESOLUTION:
            conversations.filter(key=key).update(used_at=timezone.now())
        return conversation.context_id
    if conversations.filter(is_generated=True).exists():
        return _create_conversation(remote_peer_id, key, _get_calling_peer_id(task_id)).context_id
    return ""


def _read_context_ids(conversations: list[tuple[int, str]]) -> list[str | None]:
    """Return None for a conversation that needs a write, which `_load_context_id` makes."""
    sql, peer_ids = BatchSql(), list({peer_id for peer_id, _ in conversations})
    stale_before = timezone.now() - _USED_AT_RESOLUTION
    stored = {
        (peer_id, key): msgspec.json.decode(encoded_id) if sql.from_db_time(used_at) >= stale_before else None
        for peer_id, key, encoded_id, used_at in sql.fetch_rows(
            _CONVERSATIONS_QUERY, peer_ids, [key for _, key in conversations]
        )
    }
    generating_ids = {row[0] for row in sql.fetch_rows(_GENERATING_PEERS_QUERY, peer_ids)}
    return [stored.get(each, None if each[0] in generating_ids else "") for each in conversations]


@transaction.atomic
def _insert_context_ids(contexts: list[_IssuedContext]) -> list[bool]:
    """Return False for an id that another conversation holds. A conversation keeps its first id."""
    sql = BatchSql()
    task_ids = [each.local_task_id for each in contexts]
    calling_peer_ids = dict(sql.fetch_rows("SELECT id, peer_id FROM {task} WHERE id IN {list}", task_ids))
    used_at, id_fields = (
        sql.to_db_time(timezone.now()),
        [_build_id_fields(each.context_id) for each in contexts],
    )
    rows = [
        (
            each.remote_peer_id,
            each.key,
            calling_peer_ids.get(each.local_task_id),
            *fields.values(),
            False,
            used_at,
        )
        for each, fields in zip(contexts, id_fields, strict=True)
    ]
    columns = "remote_peer_id key calling_peer_id encoded_context_id context_digest is_generated used_at"
    sql.insert_rows(RemoteConversation, columns, rows, "DO NOTHING")
    digests = [fields["context_digest"] for fields in id_fields]
    holders = {
        (row[0], row[1]): row[2]
        for row in sql.fetch_rows(_HOLDERS_QUERY, list({row[0] for row in rows}), digests)
    }
    return [
        holders.get((each.remote_peer_id, digest), each.key) == each.key
        for each, digest in zip(contexts, digests, strict=True)
    ]


_context_readers = CallBatcher[tuple[int, str], str | None](
    lambda items: retry_until_available(lambda: run_query(_read_context_ids, items))
)
_context_writers = CallBatcher[_IssuedContext, bool](
    lambda items: retry_until_available(lambda: run_query(_insert_context_ids, items))
)


def _resolve_repeated_id(remote_peer_id: int, key: str, context_id: str, task_id: str) -> None:
    calling_peer_id = _get_calling_peer_id(task_id)
    with transaction.atomic():
        holder = RemoteConversation.objects.filter(
            remote_peer=remote_peer_id, context_digest=_compute_digest(context_id)
        ).first()
        # None if a concurrent call has already replaced it.
        if holder:
            holder.delete()
            _create_conversation(remote_peer_id, holder.key, holder.calling_peer_id)
        _create_conversation(remote_peer_id, key, calling_peer_id)
    if holder is None or holder.calling_peer_id != calling_peer_id:
        raise SendError(
            "The peer put the message in another caller's context, so its reply is withheld. "
            "From now on each conversation with it gets a generated contextId."
        )


def _create_conversation(remote_peer_id: int, key: str, calling_peer_id: int | None) -> RemoteConversation:
    fields = {"calling_peer_id": calling_peer_id, "is_generated": True, **_build_id_fields(str(uuid.uuid4()))}
    return RemoteConversation.objects.get_or_create(remote_peer_id=remote_peer_id, key=key, defaults=fields)[
        0
    ]


def _get_calling_peer_id(task_id: str) -> int | None:
    return Task.objects.filter(pk=task_id).values_list("peer", flat=True).first() if task_id else None


def _build_id_fields(context_id: str) -> dict[str, str]:
    return {
        "encoded_context_id": msgspec.json.encode(context_id).decode(),
        "context_digest": _compute_digest(context_id),
    }


def _compute_digest(context_id: str) -> str:
    return hashlib.sha256(context_id.encode()).hexdigest()
