"""One run of an agent, from its claim to the state in which it leaves its tasks."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, Literal

from ..agents import AgentError, Checkpoint, HistoryItem, Output, Usage
from ..agents.turn import ApprovalRequest, CancelHandler, create_turn
from ..backends.base import Backend
from ..conf import Timers, get_settings
from ..db.executor import retry_until_available, run_query
from ..db.ttl_cache import AsyncTTLCache
from ..domain.jobs import Claim, JobState
from ..protocol.content import is_usable
from ..protocol.errors import A2AError
from ..protocol.states import State
from ..storage.cancellation import refuse_cancel
from ..storage.history import load_history
from ..storage.jobs import get_job_state
from ..storage.leases import get_claimed_task_ids
from ..telemetry import tracing
from ..telemetry.run_spans import trace_run
from .approval_broker import ApprovalBroker
from .background import BackgroundTasks
from .batch_writer import BatchWriter
from .flush_scheduler import FlushScheduler
from .outcomes import CANCELED, COMPLETED, Outcome
from .output_buffer import OutputBuffer
from .task_output import TaskOutput
from .unpersisted_results import UnpersistedResultCache

logger = logging.getLogger(__name__)

_OUTPUTS_PER_LOOP_ITERATION = 512
_LEASE_LOST = Outcome.from_reason("The run's lease was lost.")
_SHUT_DOWN = Outcome.from_reason("The gateway shut down before the run finished.")
# Leaves the tasks working, for another process to resume.
_DETACHED = Outcome(State.WORKING)


@dataclass(frozen=True, kw_only=True)
class RunDependencies:
    writer: BatchWriter
    flush_scheduler: FlushScheduler
    unpersisted_results: UnpersistedResultCache
    approval_broker: ApprovalBroker
    # By agent id: the agent's backend, and the installation key.
    backends: AsyncTTLCache[str, tuple[Backend[Any], str]]
    # By peer id and agent id: whether the peer may name the agent.
    agent_access: AsyncTTLCache[tuple[int, str], Literal[True]]
    background: BackgroundTasks
    timers: Timers


class Run:
    """It is also the `TurnHost` of its turn."""

    def __init__(
        self, claim: Claim, dependencies: RunDependencies, on_finished: Callable[[Run], None]
    ) -> None:
        self.task_ids = [task.id for task in claim.tasks]
        self.cancel_handler: CancelHandler | None = None
        self._claim = claim
        self._dependencies = dependencies
        self._on_finished = on_finished
        self._buffers = [
            OutputBuffer(
                TaskOutput(task, counts_usage=index == 0, started_at=claim.started_at, run_sequence=job_id),
                dependencies.writer,
                dependencies.flush_scheduler,
                dependencies.unpersisted_results,
                self.handle_lease_loss,
            )
            for index, (task, job_id) in enumerate(zip(claim.tasks, claim.job_ids, strict=True))
        ]
        self._is_resumable = claim.is_resumed
        # Set when the run is interrupted. It replaces whatever outcome the agent then gives.
        self._forced_outcome: Outcome | None = None
        self._was_cancel_delivered = False
        self._agent_task: asyncio.Task[Any] | None = None
        self._cancel_task: asyncio.Task[None] | None = None
        self._has_ended = False

    @property
    def is_detached(self) -> bool:
        return self._is_resumable and self._forced_outcome in (_DETACHED, _LEASE_LOST)

    async def execute_claim(self) -> None:
        if not tracing.is_enabled():
            return await self._run_agent()
        with trace_run(self._claim) as record_result:
            buffer = self._buffers[0]
            await self._run_agent()
            return record_result(buffer.committed_task)

    async def _run_agent(self) -> None:
        self._agent_task = asyncio.current_task()
        remaining_s = get_settings().run_timeout_s - (self._claim.age_s if self._claim.is_resumed else 0)
        timer = asyncio.get_running_loop().call_later(max(remaining_s, 0), self._handle_timeout)
        try:
            outcome = self._forced_outcome or await self._consume_outputs()
        except BaseException as error:
            outcome = self._forced_outcome or self._handle_exception(error)
        timer.cancel()
        await self._store_outcome(self._forced_outcome or outcome)

    def request_cancel(self) -> None:
        # Until a resumed run has a handler, nothing here can stop its remote work.
        if not self._cancel_task and (self.cancel_handler or not self._claim.is_resumed):
            self._cancel_task = self._dependencies.background.spawn_task(self._process_cancel())

    def handle_shutdown(self) -> None:
        self._interrupt_agent(_DETACHED if self._is_resumable else _SHUT_DOWN)

    def handle_lease_loss(self) -> None:
        """Another process has ended or taken over these tasks, so nothing more of this run can be stored."""
        self._interrupt_agent(_LEASE_LOST)

    async def get_history(self, limit: int) -> list[HistoryItem]:
        if (first_task := self._claim.tasks[0]).opens_conversation:
            return []
        return await retry_until_available(lambda: run_query(load_history, first_task, limit))

    async def request_approval(self, request: ApprovalRequest) -> bool:
        # An asyncio task that the agent leaked may call this after the run.
        if self._has_ended:
            return False
        return await self._dependencies.approval_broker.request_approval(self.task_ids[-1], request)

    async def _consume_outputs(self) -> Outcome:
        if self._claim.needs_grant and not await self._has_agent_access():
            return Outcome.from_removed_access(is_continuation=self._claim.tasks[0].is_continuation)
        outputs = await self._start_backend()
        if self._claim.age_s >= get_settings().lease_s / 2 and not await self._holds_claim():
            return _LEASE_LOST
        buffers, output_count = self._buffers, 0
        async with aclosing(outputs):
            async for output in outputs:
                # An interrupted backend may still report what the run has cost.
                if self._forced_outcome and (self._has_ended or not isinstance(output, Usage)):
                    return self._forced_outcome
                outcome = None
                for buffer in buffers:
                    outcome = buffer.append_output(output)
                if outcome:
                    return outcome
                if type(output) is Checkpoint and output.resumable:
                    self._is_resumable = True
                    for buffer in buffers:
                        await buffer.wait_until_stored()
                # A backend that never awaits must not starve the event loop, or outrun the database.
                if (output_count := output_count + 1) % _OUTPUTS_PER_LOOP_ITERATION == 0:
                    await asyncio.sleep(0)
                    while buffers[0].is_full:
                        await buffers[0].wait_for_commit()
        return COMPLETED

    async def _start_backend(self) -> AsyncGenerator[Output]:
        claim, task = self._claim, self._claim.tasks[-1]
        loaded = await retry_until_available(lambda: self._dependencies.backends.get(task.agent_id))
        if loaded is None:
            raise AgentError(f"Agent {task.agent_id} no longer exists")
        backend, installation_key = loaded
        messages, file_types = [each.history[-1] for each in claim.tasks], backend.agent.accepted_file_types
        turn = create_turn(
            [part for message in messages for part in message.parts if is_usable(part, file_types)],
            host=self,
            peer=task.peer_name,
            session_identity=task.session_identity,
            installation_key=installation_key,
            agent_id=task.agent_id,
            metadata=claim.request_context.metadata | (messages[-1].metadata or {}),
            message_id=messages[-1].message_id,
            task_id=task.id,
            context_id=task.context_id,
            checkpoint=task.checkpoint,
            claims=claim.request_context.claims,
        )
        return backend.resume(turn, task.artifacts) if claim.is_resumed else backend.run(turn)

    async def _has_agent_access(self) -> bool:
        key = (self._claim.tasks[0].peer_id, self._claim.tasks[0].agent_id)
        return bool(await retry_until_available(lambda: self._dependencies.agent_access.get(key)))

    async def _holds_claim(self) -> bool:
        """A claim can reach its process late, after the task has failed and the next run has started."""
        writer = self._dependencies.writer
        claimed_ids = await writer.run_in_transaction(
            lambda transaction: get_claimed_task_ids(transaction, writer.worker_id), survives_outage=True
        )
        return self.task_ids[0] in claimed_ids

    def _handle_exception(self, error: BaseException) -> Outcome:
        if isinstance(error, asyncio.CancelledError) and (self._cancel_task or self._was_cancel_delivered):
            return CANCELED
        outcome, task = Outcome.from_exception(error), self._claim.tasks[-1]
        with suppress(Exception):  # Logging can fail too, while file descriptors are exhausted.
            if isinstance(error, AgentError):
                logger.error("Agent %s failed on task %s: %r", task.agent_id, task.id, outcome.error_summary)
            else:
                logger.error("Agent %s failed on task %s", task.agent_id, task.id, exc_info=error)
        return outcome

    def _handle_timeout(self) -> None:
        timeout_s = get_settings().run_timeout_s
        reason = f"The run was stopped after {timeout_s:g} s, the limit set by RUN_TIMEOUT_S."
        self._interrupt_agent(Outcome.from_reason(reason))

    def _interrupt_agent(self, outcome: Outcome) -> None:
        """If the agent suppresses `CancelledError`, store CANCELED only after it exits.

        Store any other outcome after `stop_grace_period_s`.
        """
        if self._has_ended:
            return
        self._forced_outcome = self._forced_outcome or outcome
        if self._agent_task:
            self._agent_task.cancel()
            if outcome is not CANCELED:
                self._agent_task.get_loop().call_later(
                    self._dependencies.timers.stop_grace_period_s, self._force_outcome, outcome
                )

    def _force_outcome(self, outcome: Outcome) -> None:
        self._forced_outcome = outcome
        self._dependencies.background.spawn_task(self._store_outcome(outcome))

    async def _store_outcome(self, outcome: Outcome) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        closing = [buffer.close(outcome) for buffer in self._buffers]
        try:
            await (closing[0] if len(closing) == 1 else asyncio.gather(*closing))
        finally:
            self._on_finished(self)
            self._buffers = []  # They refer to the run, and the cycle would keep its content in memory.

    async def _process_cancel(self) -> None:
        try:
            # The poll that reported the request may predate its refusal.
            states = [await run_query(get_job_state, task_id) for task_id in self.task_ids]
            if (
                JobState.CANCEL_REQUESTED in states
                and not await self._attempt_cancel()
                and not self._has_ended
            ):
                await self._dependencies.writer.run_in_transaction(
                    lambda transaction: refuse_cancel(transaction, self.task_ids), survives_outage=True
                )
        except A2AError:
            pass  # The next poll reports the request again.
        finally:
            self._cancel_task = None

    async def _attempt_cancel(self) -> bool:
        """Return False if the run continues, to its own outcome."""
        timeout_s = self._dependencies.timers.cancel_timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                if self.cancel_handler and not await self.cancel_handler():
                    return False
        except TimeoutError:
            return False
        except Exception:
            logger.exception("The cancel handler of task %s failed", self.task_ids[0])
            return False
        self._was_cancel_delivered = True
        self._interrupt_agent(CANCELED)
        if self._agent_task:
            await asyncio.wait([self._agent_task], timeout=timeout_s)
        if self._has_ended or not self._agent_task:
            return True
        # The agent has suppressed `CancelledError`.
        if self._forced_outcome is CANCELED:
            self._forced_outcome = None
        return False
