"""Commits one task's output during one run. `buffer_states` has its state machine."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle

from msgspec.structs import replace

from ..domain.snapshots import TaskSnapshot, TaskUpdate
from ..protocol.errors import A2AError
from ..protocol.states import State
from ..storage.transaction import TaskTransaction
from .batch_writer import BatchWriter, WriteRefusedError
from .buffer_states import BUFFER_TRANSITIONS, BufferEvent, BufferState
from .flush_scheduler import FlushScheduler
from .outcomes import Outcome
from .task_output import TaskOutput
from .unpersisted_results import RESULT_LOST_REASON, RESULT_UNPERSISTED_REASON, UnpersistedResultCache

_MAX_PENDING_ENTRIES = 512
_RETRY_DELAY_S = 1


class OutputBuffer:
    def __init__(
        self,
        output: TaskOutput,
        writer: BatchWriter,
        flush_scheduler: FlushScheduler,
        unpersisted_results: UnpersistedResultCache,
        on_conflict: Callable[[], None],
    ) -> None:
        """`on_conflict` is called if another process has changed the task."""
        self.state = BufferState.IDLE
        self._output = output
        self._writer = writer
        self._flush_scheduler = flush_scheduler
        self._unpersisted_results = unpersisted_results
        self._on_conflict = on_conflict
        self._is_first_flush = True
        self._commit_waiter: asyncio.Future[None] | None = None

    @property
    def committed_task(self) -> TaskSnapshot:
        return self._output.task

    @property
    def is_full(self) -> bool:
        """While the database refuses writes, the agent is not held up: the output limits bound the memory."""
        return (
            len(self._output.pending_entries) >= _MAX_PENDING_ENTRIES
            and self.state is not BufferState.BACKING_OFF
        )

    def append_output(self, output: object) -> Outcome | None:
        """Return the outcome if `output` ends the run."""
        outcome = self._output.handle_output(output)
        if self.state is BufferState.IDLE:
            self._schedule_flush()
        return outcome

    async def wait_for_commit(self) -> None:
        """Wait for the result of the commit that is in flight, or else of the next one."""
        if self.state is BufferState.FLUSH_SCHEDULED:
            self._flush_output()
        if not self._commit_waiter:
            self._commit_waiter = asyncio.get_running_loop().create_future()
        await asyncio.shield(self._commit_waiter)

    async def wait_until_stored(self) -> None:
        while self.state not in (BufferState.IDLE, BufferState.CLOSED):
            await self.wait_for_commit()

    async def close(self, outcome: Outcome) -> None:
        """Store the remaining output with `outcome`. A WORKING outcome leaves the run to another process."""
        if self._apply_event(BufferEvent.CLOSE) is BufferState.CLOSING:
            await self.wait_for_commit()
        if outcome.state is State.WORKING:
            with suppress(WriteRefusedError):
                await self._commit_update(self._output.take_update())
            return
        try:
            await self._commit_update(self._output.build_final_update(outcome))
        except WriteRefusedError:
            await self._fail_with_unpersisted_result()

    def _apply_event(self, event: BufferEvent) -> BufferState:
        self.state = BUFFER_TRANSITIONS[self.state][event]
        return self.state

    def _schedule_flush(self) -> None:
        if self._output.has_changes:
            self._apply_event(BufferEvent.APPEND)
            self._flush_scheduler.schedule_flush(
                self._output.task.id, self._flush_output, is_first=self._is_first_flush
            )
            self._is_first_flush = not self._output.pending_entries and self._is_first_flush

    def _flush_output(self) -> None:
        # A timer may fire after `wait_for_commit` has flushed, or after the buffer has closed.
        if BufferEvent.FLUSH in BUFFER_TRANSITIONS[self.state]:
            self._apply_event(BufferEvent.FLUSH)
            update = self._output.take_update()
            self._writer.post_write(_apply_updates, update, partial(self._handle_commit, update))

    def _handle_commit(self, update: TaskUpdate, result: bool | A2AError) -> None:
        if self._commit_waiter:
            self._commit_waiter.set_result(None)
            self._commit_waiter = None
        if isinstance(result, A2AError):
            self._output.restore_update(update)
            self._apply_event(BufferEvent.REFUSED)
            asyncio.get_running_loop().call_later(_RETRY_DELAY_S, self._flush_output)
            return
        self._record_result(update, result)
        if self._apply_event(BufferEvent.COMMITTED) is BufferState.IDLE and result:
            self._schedule_flush()

    async def _commit_update(self, update: TaskUpdate) -> None:
        self._record_result(
            update, await self._writer.submit_write(_apply_updates, update, survives_outage=True)
        )

    def _record_result(self, update: TaskUpdate, is_stored: bool) -> None:
        if is_stored:
            self._output.task = update.after
        else:
            self._on_conflict()

    async def _fail_with_unpersisted_result(self) -> None:
        served = self._output.build_final_update(Outcome.from_reason(RESULT_UNPERSISTED_REASON))
        served.after = replace(served.after, direct_reply=False)
        self._unpersisted_results.add_result(served)
        # The failure alone may still fit. It takes the sequence number under which it was served.
        failure = self._output.task.build_status_update(
            State.FAILED, RESULT_LOST_REASON, error_summary="The database refused the result."
        )
        for artifacts in cycle([self._output.fold_committed_artifacts(), []]):
            failure.after = replace(failure.after, last_event=served.after.last_event, artifacts=artifacts)
            try:
                await self._commit_update(failure)
                break
            except WriteRefusedError:
                await asyncio.sleep(_RETRY_DELAY_S)
        self._unpersisted_results.mark_evictable(served.after.id)


def _apply_updates(transaction: TaskTransaction, updates: list[TaskUpdate]) -> list[bool | A2AError]:
    return [*transaction.apply_updates(updates)]
