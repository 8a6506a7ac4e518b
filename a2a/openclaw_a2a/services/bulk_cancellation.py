"""Cancels tasks for an operator, without waiting for their runs to stop."""

from collections import Counter
from collections.abc import Collection
from enum import StrEnum
from itertools import batched

from ..domain.jobs import JobState
from ..models import AuditEntry, Job, Task
from ..protocol.states import TERMINAL, State
from ..storage.cancellation import attempt_cancel
from ..storage.transaction import begin_operator_transaction

# Bounds how long one transaction holds the write lock.
_BATCH_SIZE = 20


class CancelResult(StrEnum):
    CANCELED = "canceled"
    REQUESTED = "asked to stop"
    ALREADY_FINISHED = "already finished"
    # Its run now includes a task that is not among the given ones.
    SKIPPED = "skipped, because its run now includes other tasks"


def find_collected_tasks(task_ids: Collection[str]) -> set[str]:
    """Return the other tasks that share a run with one of `task_ids`. A cancel stops the whole run."""
    selected_ids = set(task_ids)
    return {each for run in _list_shared_runs() if run & selected_ids for each in run} - selected_ids


def request_cancels(task_ids: Collection[str], *, actor: str) -> Counter[CancelResult]:
    """Cancel the tasks that have no run, and ask the workers to stop the others. A repeat changes nothing."""
    results: Counter[CancelResult] = Counter()
    selected_ids = set(task_ids)
    # Newest first, so that a queued task is canceled before the end of an earlier run can start it.
    for batch in batched(sorted(selected_ids, reverse=True), _BATCH_SIZE, strict=False):
        with begin_operator_transaction() as transaction:
            unconfirmed_ids = {each for run in _list_shared_runs() if run - selected_ids for each in run}
            for task_id, state, job_state in Task.objects.filter(pk__in=batch).values_list(
                "pk", "state", "job__state"
            ):
                if state == State.CANCELED:
                    results[CancelResult.CANCELED] += 1
                elif state in TERMINAL:
                    results[CancelResult.ALREADY_FINISHED] += 1
                elif task_id in unconfirmed_ids:
                    results[CancelResult.SKIPPED] += 1
                else:
                    if job_state != JobState.CANCEL_REQUESTED:
                        AuditEntry.create_entry(actor, "cancel requested", task_id)
                    canceled_task = attempt_cancel(transaction, task_id, is_first_attempt=True)
                    results[CancelResult.CANCELED if canceled_task else CancelResult.REQUESTED] += 1
    return results


def _list_shared_runs() -> list[set[str]]:
    """A conversation has at most one run, so its started jobs all belong to that run."""
    runs: dict[tuple[int, str], set[str]] = {}
    for task_id, peer_id, context_id in Job.objects.filter_running().values_list(
        "task", "peer", "context_id"
    ):
        runs.setdefault((peer_id, context_id), set()).add(task_id)
    return [task_ids for task_ids in runs.values() if len(task_ids) > 1]
