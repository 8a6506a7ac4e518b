"""Turns the events of a submitted message's run into outputs, and recovers missed events from the history."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress

import msgspec

from ....agents import AgentError, Checkpoint, Output, ReplaceText, Usage
from ....domain.text import to_single_line
from .approvals import ApprovalRelay
from .endpoint import ChannelEndpoint
from .payloads import ApprovalEvent, ChatEvent, Frame, Message, MessageEvent, RunResult, convert_payload
from .session import Session, Transcript, retry_while_unavailable

# How long a run waits for OpenClaw to become reachable again.
RECONNECT_TIMEOUT_S = 120
# How long a session may stay idle while the submitted message has no outcome.
IDLE_TIMEOUT_S = 30

_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 2, 16
_NORMAL_STOP_REASONS = (None, "stop", "end_turn")
# After a subagent, OpenClaw sends the finished reply to the entry's `url`. Without one, it reports this.
_NO_OUTBOUND_URL_ERROR = "has no url configured for outbound A2A"
_LOG_ADVICE = "See OpenClaw's log."


class RunState(msgspec.Struct, kw_only=True):
    """Stored as the task's checkpoint."""

    session_key: str
    context_id: str
    message_id: str
    # On OpenClaw's clock.
    started_at_ms: int
    # Changes when OpenClaw restarts.
    boot_id: str
    previous_run_id: str | None
    # The runs that ended in order to wait for a subagent.
    yielded_run_ids: list[str] = []
    # The sequence number of the last message whose usage has been reported.
    usage_sequence: int = 0

    def may_have_reply(self, run_id: str) -> bool:
        return run_id not in ("", self.previous_run_id, *self.yielded_run_ids)

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


class RunObserver:
    def __init__(
        self,
        session: Session,
        state: RunState,
        approvals: ApprovalRelay,
        endpoint: ChannelEndpoint | None,
        text: str,
    ) -> None:
        """`text` is the reply text that the task already has."""
        self._endpoint = endpoint
        self._session = session
        self._state = state
        self._approvals = approvals
        self._text = text
        self._run_id = ""
        self._is_subscribed = True
        self._poll_interval_s = _MIN_POLL_INTERVAL_S
        self._polled_replies: list[Message] = []
        self._idle_since: float | None = None

    @property
    def is_waiting_for_subagent(self) -> bool:
        return bool(self._state.yielded_run_ids) and not self._run_id

    async def stream_outputs(self) -> AsyncGenerator[Output]:
        """Raises `AgentError` unless the run ends normally with a reply."""
        while True:
            frame, event = await self._wait_for_frame(), None
            if frame is None:
                event = await retry_while_unavailable(self._poll_session, RECONNECT_TIMEOUT_S)
                outputs = self._report_usage(self._polled_replies)
            else:
                outputs = self._handle_session_event(frame)
                event = convert_payload(frame.payload, ChatEvent) if frame.event == "chat" else None
            for output in outputs:
                yield output
            if event is None or not self._accept_event(event):
                continue
            if event.state == "error" and _NO_OUTBOUND_URL_ERROR in event.error_message:
                event = _build_final_event(event.run_id, await self._load_replies())
            for output in self._update_text(event):
                yield output
            if event.state in ("final", "error", "aborted"):
                # The event with the last message's usage can arrive after the run's final event.
                for output in self._report_usage(await self._load_replies()):
                    yield output
                _require_success(event)
                return

    async def _wait_for_frame(self) -> Frame | None:
        """Return None after a silence or a disconnection."""
        try:
            frame = await asyncio.wait_for(self._session.events.get(), self._poll_interval_s)
        except TimeoutError:
            self._poll_interval_s = min(2 * self._poll_interval_s, _MAX_POLL_INTERVAL_S)
            return None
        if frame is None:
            self._is_subscribed, self._poll_interval_s = False, _MIN_POLL_INTERVAL_S
        return frame

    def _handle_session_event(self, frame: Frame) -> Iterator[Output]:
        if frame.event == "session.approval":
            event = convert_payload(frame.payload, ApprovalEvent)
            self._approvals.handle_approval(event.approval, event.updated_at_ms)
        elif frame.event == "session.message":
            yield from self._report_usage([convert_payload(frame.payload, MessageEvent).message])

    def _accept_event(self, event: ChatEvent) -> bool:
        """The session was idle at submission, so the first new run is the submitted message's."""
        if not self._state.may_have_reply(event.run_id) or self._run_id not in ("", event.run_id):
            return False
        self._run_id, self._idle_since = event.run_id, None
        if event.yielded:
            self._state.yielded_run_ids.append(event.run_id)
            self._run_id = ""
        return not event.yielded

    def _update_text(self, event: ChatEvent) -> Iterator[Output]:
        if event.message is None or event.state == "error":
            return
        text, previous = event.message.text, self._text
        # A snapshot from the history can be newer than the events that are still queued.
        if text == previous or (event.state != "final" and previous.startswith(text)):
            return
        self._text = text
        yield text.removeprefix(previous) if text.startswith(previous) else ReplaceText(text)

    def _report_usage(self, messages: list[Message]) -> Iterator[Output]:
        state = self._state
        for message in messages:
            usage, metadata = message.usage, message.metadata
            if usage and metadata.seq > state.usage_sequence and metadata.run_id != state.previous_run_id:
                state.usage_sequence = metadata.seq
                yield Usage(usage.input + usage.cache_read + usage.cache_write, usage.output)
                yield Checkpoint(state.to_json())

    async def _load_replies(self) -> list[Message]:
        with suppress(AgentError):
            return (await self._session.load_transcript(self._state.message_id)).replies or []
        return []

    async def _poll_session(self) -> ChatEvent | None:
        """Return an event that is equivalent to those that were missed, if there is one."""
        if not self._is_subscribed:
            await self._approvals.handle_replay(await self._session.subscribe())
            self._is_subscribed = True
        transcript = await self._session.load_transcript(self._state.message_id)
        self._polled_replies = transcript.replies or []
        has_restarted = self._session.connection.server.boot_id != self._state.boot_id
        if not (has_restarted or self._session.events.empty()):
            return None
        if event := await self._recover_final_event(transcript):
            return event
        if has_restarted:
            reason = "OpenClaw restarted before the run finished"
            raise AgentError(reason, public_reason="The agent restarted before the run finished.")
        if run := transcript.history.in_flight_run:
            return ChatEvent(run_id=run.run_id, state="delta", message=Message(content=run.text))
        if transcript.is_active or await self._session.list_background_tasks(self._state.started_at_ms):
            self._idle_since = None
        else:
            await self._handle_idle_session(transcript)
        return None

    async def _recover_final_event(self, transcript: Transcript) -> ChatEvent | None:
        replies = [each for each in transcript.replies or () if each.role == "assistant"]
        info = transcript.history.session_info
        run_ids = [self._run_id, *(each.metadata.run_id for each in replies)]
        if transcript.replies is not None and not transcript.is_superseded:
            run_ids.append(info.last_run_id or "")
        run_id = next(filter(self._state.may_have_reply, run_ids), None)
        if run_id is None:
            return None
        result = await self._session.connection.call("agent.wait", RunResult, runId=run_id, timeoutMs=0)
        if result.status == "timeout":
            # OpenClaw keeps results in memory for a few minutes. The session stores that of its last run.
            if transcript.is_active or info.last_run_id != run_id or info.status == "running":
                return None
            result = RunResult(
                status="ok" if info.status == "done" else "error", error=info.last_run_error or ""
            )
        elif not self._session.events.empty():
            return None
        if result.status != "ok":
            return ChatEvent(run_id=run_id, state="error", error_message=result.error)
        event = _build_final_event(run_id, replies)
        event.yielded = result.yielded
        return event if event.message or event.yielded or not transcript.is_active else None

    async def _handle_idle_session(self, transcript: Transcript) -> None:
        """OpenClaw can refuse a message with no event."""
        if self._endpoint and (refusal := await self._endpoint.get_refusal()) is not None:
            raise AgentError(f"OpenClaw refused the message: {refusal}", _LOG_ADVICE)
        now = asyncio.get_running_loop().time()
        self._idle_since = self._idle_since or now
        if now - self._idle_since >= IDLE_TIMEOUT_S:
            problem = "started no run" if transcript.replies is None else "reported no outcome"
            raise AgentError(f"OpenClaw {problem} for the message in {self._session.key}", _LOG_ADVICE)


def _build_final_event(run_id: str, messages: list[Message]) -> ChatEvent:
    """Reconstruct the run's final event from the history."""
    answers = [
        each
        for each in messages
        if each.metadata.run_id == run_id and each.stop_reason not in (None, "toolUse", "error")
    ]
    if not answers:
        return ChatEvent(run_id=run_id, state="final")
    if any(each.metadata.truncated for each in answers):
        raise AgentError("The run's final event was missed, and OpenClaw's history truncates its reply")
    message = Message(content="\n\n".join(each.text.strip() for each in answers))
    return ChatEvent(run_id=run_id, state="final", message=message, stop_reason=answers[-1].stop_reason)


def _require_success(event: ChatEvent) -> None:
    reason = to_single_line(event.error_message)
    if event.state == "error":
        raise AgentError(f"OpenClaw's run failed: {reason or 'no reason was given'}", _LOG_ADVICE)
    if event.state == "aborted":
        raise AgentError(f"OpenClaw's run was aborted, or gave an empty reply. {reason}".strip(), _LOG_ADVICE)
    if event.stop_reason == "length":
        reason = "The reply was truncated at the model's output limit."
        raise AgentError(reason, "Raise the model's maxTokens in openclaw.json.", public_reason=reason)
    if event.stop_reason not in _NORMAL_STOP_REASONS:
        raise AgentError(f"OpenClaw's run ended with stopReason {event.stop_reason!r}", _LOG_ADVICE)
    if not (event.message and event.message.text.strip()):
        raise AgentError("OpenClaw's run ended with no reply text", _LOG_ADVICE)
