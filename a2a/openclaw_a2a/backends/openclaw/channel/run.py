"""The lifecycle of one run on the channel transport: submission, cancellation and cleanup."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec

from ....agents import AgentError, Checkpoint, Output, Reject, Turn
from ....protocol.ids import generate_id
from ..config import OpenClawConfig
from .approvals import ApprovalRelay
from .connection import get_connection
from .endpoint import ChannelEndpoint, RateLimitError
from .entries import resolve_destination
from .observer import RunObserver, RunState
from .payloads import History
from .session import POLL_INTERVAL_S, Session, retry_while_unavailable

logger = logging.getLogger(__name__)

# How long a new run waits for the session's previous run, before it aborts that run.
_BUSY_SESSION_TIMEOUT_S = 30
# OpenClaw's rate limit is a sliding window of 60 s.
_RATE_LIMIT_RETRY_COUNT, _RATE_LIMIT_RETRY_DELAY_S = 32, 2
# A failed run waits this long for its cleanup, which then continues in the background.
_CLEANUP_WAIT_S = 4
_CLEANUP_TIMEOUT_S = 3600


async def start_run(config: OpenClawConfig, turn: Turn) -> AsyncGenerator[Output]:
    if any(part.is_file for part in turn.parts):
        yield Reject("This agent cannot receive files.")
        return
    for remaining_retry_count in reversed(range(_RATE_LIMIT_RETRY_COUNT + 1)):
        try:
            async with aclosing(_attempt_run(config, turn)) as outputs:
                async for output in outputs:
                    yield output
            return
        except RateLimitError:
            if not remaining_retry_count:
                raise
        await asyncio.sleep(_RATE_LIMIT_RETRY_DELAY_S)


async def resume_run(config: OpenClawConfig, turn: Turn, text: str) -> AsyncGenerator[Output]:
    """Never submits the message again. `text` is the reply text that the task already has."""
    state = msgspec.json.decode(turn.checkpoint, type=RunState)
    with Session(get_connection(config), state.session_key) as session:
        # Resuming is the same as recovering from a lost connection.
        session.events.put_nowait(None)
        async with aclosing(_Run(session, state, turn, text=text).stream_outputs()) as outputs:
            async for output in outputs:
                yield output


async def _attempt_run(config: OpenClawConfig, turn: Turn) -> AsyncGenerator[Output]:
    connection = get_connection(config)
    destination = await resolve_destination(config, connection, turn)
    with Session(connection, destination.session_key) as session:
        previous_run_id = (await _acquire_idle_session(session)).session_info.last_run_id
        state = RunState(
            session_key=session.key,
            context_id=destination.context_id,
            message_id=generate_id(),
            started_at_ms=(await session.subscribe()).updated_at_ms,
            boot_id=connection.server.boot_id,
            previous_run_id=previous_run_id,
        )
        # Committed first, so that no crash leaves a run in OpenClaw that the gateway cannot find.
        yield Checkpoint(state.to_json(), resumable=True)
        run = _Run(session, state, turn, endpoint=ChannelEndpoint(config.base_url, destination.entry))
        async with aclosing(run.stream_outputs()) as outputs:
            async for output in outputs:
                yield output


async def _acquire_idle_session(session: Session) -> History:
    """OpenClaw would merge a message into the session's active run."""
    with suppress(TimeoutError):
        return await asyncio.wait_for(session.wait_until_idle(), _BUSY_SESSION_TIMEOUT_S)
    return await session.wait_until_idle(abort=True)


class _Run:
    def __init__(
        self,
        session: Session,
        state: RunState,
        turn: Turn,
        *,
        endpoint: ChannelEndpoint | None = None,
        text: str = "",
    ) -> None:
        """The message is submitted to `endpoint`. A resumed run has none."""
        self._session = session
        self._state = state
        self._turn = turn
        self._endpoint = endpoint
        self._approvals = ApprovalRelay(session.connection, turn)
        self._observer = RunObserver(session, state, self._approvals, endpoint, text)
        # Held during a submission or a cancel.
        self._lock = asyncio.Lock()
        self._may_be_submitted = True
        self._is_canceled = False

    async def stream_outputs(self) -> AsyncGenerator[Output]:
        self._turn.on_cancel(self._cancel_run)
        try:
            if self._endpoint:
                await self._submit_message(self._endpoint)
            async with aclosing(self._observer.stream_outputs()) as outputs:
                async for output in outputs:
                    yield output
        except BaseException as error:
            if isinstance(error, AgentError):
                await self._raise_if_canceled()
            if self._may_be_submitted and not (self._is_canceled or self._turn.is_detached):
                cleanup = self._session.connection.spawn_task(self._stop_abandoned_work())
                await asyncio.wait([cleanup], timeout=_CLEANUP_WAIT_S)
            raise
        finally:
            await self._approvals.close()

    async def _submit_message(self, endpoint: ChannelEndpoint) -> None:
        async with self._lock:
            try:
                await endpoint.send_message(self._state.message_id, self._state.context_id, self._turn.text)
            except AgentError:
                self._may_be_submitted = False
                raise

    async def _cancel_run(self) -> bool:
        """Return False if the run has already finished, or if OpenClaw cannot be reached."""
        async with self._lock:
            with suppress(AgentError):
                self._is_canceled = not self._may_be_submitted or await self._abort_submitted_run()
            return self._is_canceled

    async def _abort_submitted_run(self) -> bool:
        """Just after a submission, OpenClaw may have no run to abort yet."""
        session, state = self._session, self._state
        while not (await session.abort_run() or self._observer.is_waiting_for_subagent):
            transcript = await session.load_transcript(state.message_id)
            if transcript.replies is not None and not transcript.is_active:
                return False
            await asyncio.sleep(POLL_INTERVAL_S)
        await session.stop_work(state.started_at_ms)
        return True

    async def _raise_if_canceled(self) -> None:
        """Wait for a cancel in progress, because the abort that it causes is not a failure."""
        async with self._lock:
            if self._is_canceled:
                raise asyncio.CancelledError

    async def _stop_abandoned_work(self) -> None:
        """OpenClaw would continue the run of a failed task, even after its own restart."""

        async def stop_work() -> None:
            transcript = await self._session.load_transcript(self._state.message_id)
            if not (transcript.is_superseded or self._session.has_other_subscriber):
                await self._session.stop_work(self._state.started_at_ms)

        try:
            async with asyncio.timeout(_CLEANUP_TIMEOUT_S):
                await retry_while_unavailable(stop_work, _CLEANUP_TIMEOUT_S)
        except (AgentError, TimeoutError) as error:
            logger.warning("OpenClaw may still be running task %s: %r", self._turn.task_id, error)
