"""The cancel loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..conf import Timers
from ..domain.snapshots import TaskSnapshot
from ..protocol.errors import A2AError, ErrorCode
from ..storage.cancellation import attempt_cancel, refuse_cancel
from ..storage.transaction import TaskTransaction

type TransactionRunner = Callable[[Callable[[TaskTransaction], Any]], Awaitable[Any]]

_POLL_INTERVAL_S = 0.05
# The worker allows `cancel_timeout_s` for the handler, and again for the agent's exit. This covers its poll.
_WORKER_RESPONSE_MARGIN_S = 3


async def cancel_and_wait(
    task_id: str, run_in_transaction: TransactionRunner, timers: Timers, notify_workers: Callable[[], None]
) -> TaskSnapshot:
    """Return the task once it is canceled. After a refusal, which raises, the run keeps its own outcome."""
    deadline = time.monotonic() + 2 * timers.cancel_timeout_s + _WORKER_RESPONSE_MARGIN_S
    is_first_attempt = True
    while time.monotonic() < deadline:
        attempt = partial(attempt_cancel, task_id=task_id, is_first_attempt=is_first_attempt)
        task: TaskSnapshot | None = await run_in_transaction(attempt)
        if task:
            return task
        is_first_attempt = False
        notify_workers()
        await asyncio.sleep(_POLL_INTERVAL_S)
    await run_in_transaction(partial(refuse_cancel, task_ids=[task_id]))
    raise A2AError(
        ErrorCode.UNSUPPORTED_OPERATION,
        "The process that runs this task did not answer the cancel. "
        "If it had already begun to stop the run, the task will still end as canceled",
    )
