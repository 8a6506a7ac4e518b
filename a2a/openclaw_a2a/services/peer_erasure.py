"""Stops a peer's work, then deletes the peer and all of its content."""

import time
from dataclasses import dataclass
from typing import Literal

from django.db import transaction

from ..conf import get_timers
from ..db.free_space import overwrite_deleted_rows, purge_free_space
from ..models import AuditEntry, Peer
from ..outbound.outbox import unblock_stalled_queues
from ..protocol.states import TERMINAL, State
from ..storage import erasure
from ..storage.task_queries import load_task
from ..storage.transaction import begin_operator_transaction
from .bulk_cancellation import request_cancels
from .changes import lock_row, require_no_blockers
from .peers import get_agent_blockers, set_enabled

# What to do with approval descriptions that may belong to the erased peer or to another one.
type UnattributedPolicy = Literal["clear", "keep"]

# Within this time every process has dropped the peer's cached credentials and saved its request counters.
PROPAGATION_DELAY_S = 3.0
_POLL_INTERVAL_S = 0.1


@dataclass
class ErasureResult:
    task_count: int = 0
    # Runs that did not confirm their cancel. They can store nothing more, but may still be executing.
    unconfirmed_run_count: int = 0
    # False if deleted text may remain in the database's free space, as it always may on PostgreSQL.
    is_free_space_purged: bool = False


def get_erasure_blockers(peer: Peer, unattributed: UnattributedPolicy | None = None) -> list[str]:
    """Return one sentence for each reason why `erase_peer` would fail."""
    blockers = get_agent_blockers(peer)
    if unattributed is None and (entry_count := erasure.select_unattributed_decisions(peer).count()):
        blockers.append(
            f"Approval descriptions from 0.1.0 that may be this peer's or another's: {entry_count}. "
            "The audit trail marks them [unknown peer]. "
            f"Run `peer erase {peer}` with `--unattributed clear` or `--unattributed keep`."
        )
    return blockers


def erase_peer(peer: Peer, *, actor: str, unattributed: UnattributedPolicy | None = None) -> ErasureResult:
    """Call it outside a transaction. If it is interrupted, the peer stays disabled and it can be repeated.

    `unattributed` is required only if `erasure.select_unattributed_decisions` finds entries.
    """
    require_no_blockers(peer, get_erasure_blockers(peer, unattributed))
    set_enabled(peer, False, actor=actor)
    time.sleep(PROPAGATION_DELAY_S)
    result = ErasureResult()
    with overwrite_deleted_rows():
        # First, because the selection depends on statistics that `delete_content` deletes.
        if unattributed == "clear":
            erasure.select_unattributed_decisions(peer).update(detail="")
        is_deleted = False
        # A request that was authenticated before the peer was disabled may still add a task.
        while not is_deleted:
            result.unconfirmed_run_count += _stop_work(peer, actor)
            result.task_count += erasure.delete_content(peer)
            is_deleted = _delete_if_empty(peer, actor, result.task_count)
    unblock_stalled_queues()
    result.is_free_space_purged = purge_free_space()
    return result


def _stop_work(peer: Peer, actor: str) -> int:
    """End every unfinished task, and return how many did not confirm their cancel."""
    unfinished = peer.tasks.filter(state__in=set(State) - TERMINAL).values_list("pk", flat=True)
    request_cancels(list(unfinished.all()), actor=actor)
    deadline = time.monotonic() + get_timers().cancel_timeout_s + PROPAGATION_DELAY_S
    while unfinished.exists() and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_S)
    return sum(map(_fail_task, list(unfinished.all())))


def _fail_task(task_id: str) -> bool:
    """The update fences the task's worker, and lets the backend abandon its remote work."""
    with begin_operator_transaction() as operator_transaction:
        operator_transaction.lock_tasks([task_id], fences_worker=True)
        task = load_task(task_id)
        if task is None or task.state in TERMINAL:
            return False
        state = State.FAILED if task.state is State.WORKING else State.CANCELED
        operator_transaction.apply_updates([task.build_status_update(state)])
        return state is State.FAILED


@transaction.atomic
def _delete_if_empty(peer: Peer, actor: str, task_count: int) -> bool:
    current = lock_row(peer, for_delete=True)
    require_no_blockers(current, get_erasure_blockers(current, "keep"))
    if current.tasks.exists():
        return False
    erasure.delete_audit_entries(current)
    AuditEntry.create_entry(actor, "peer erased", peer, f"{task_count} tasks")
    current.delete()
    return True
