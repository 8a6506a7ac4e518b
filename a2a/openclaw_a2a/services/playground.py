"""Lets an operator try an agent, in a conversation of their own. No task is stored."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Literal

import msgspec

from ..agents import AgentError, HistoryItem, Part
from ..agents.turn import LocalHost, create_turn
from ..backends.registry import create_backend
from ..conf import get_settings, get_timers
from ..domain.snapshots import TaskUpdate
from ..models import Agent
from ..protocol.content import extract_text
from ..protocol.ids import generate_id
from ..protocol.log import Chunk, Delta, Entry, Status, get_reply_text
from ..protocol.states import INTERRUPTED, State
from ..worker.local_run import run_local_turn

logger = logging.getLogger(__name__)

# "replace" replaces the reply text so far. An empty notice is a keep-alive.
type PlaygroundEvent = tuple[Literal["text", "replace", "question", "notice", "error"], str]

_MAX_HISTORY_TURNS = 20
_MAX_HISTORY_TEXT_LENGTH = 8000


class Conversation(msgspec.Struct):
    context_id: str = msgspec.field(default_factory=generate_id)
    task_id: str = msgspec.field(default_factory=generate_id)
    checkpoint: str = ""
    # (question, answer), oldest first.
    turns: list[tuple[str, str]] = []


class PlaygroundSession:
    """Runs one turn, and updates `conversation` for the next."""

    def __init__(
        self, agent: Agent, conversation: Conversation, installation_key: str, operator: str, approves: bool
    ) -> None:
        self.conversation = conversation
        self._agent = agent
        self._installation_key = installation_key
        # No peer's name or session identity has a colon, so no peer can share this conversation.
        self._caller = f"operator:{operator}"
        self._approves = approves
        self._events: asyncio.Queue[PlaygroundEvent | None] = asyncio.Queue()
        self._has_text = False
        history = [
            item
            for question, answer in conversation.turns
            for item in (
                HistoryItem("user", question, (Part(question),)),
                HistoryItem("agent", answer, (Part(answer),)),
            )
        ]
        self._host = LocalHost(history=history, decide_approval=self._decide_approval)

    async def stream_events(self, text: str) -> AsyncGenerator[PlaygroundEvent]:
        """Closing the generator cancels the run."""
        run = asyncio.create_task(self._run_turn(text), context=contextvars.Context())
        run.add_done_callback(lambda _: self._events.put_nowait(None))
        try:
            while event := await self._wait_for_event():
                yield event
        finally:
            try:
                if self._host.cancel_handler and not run.done():
                    with suppress(Exception):
                        await asyncio.wait_for(self._host.cancel_handler(), get_timers().cancel_timeout_s)
            finally:
                run.cancel()

    async def _wait_for_event(self) -> PlaygroundEvent | None:
        try:
            return await asyncio.wait_for(self._events.get(), get_timers().keep_alive_s)
        except TimeoutError:
            return "notice", ""

    async def _run_turn(self, text: str) -> None:
        conversation = self.conversation
        turn = create_turn(
            [Part(text)],
            host=self._host,
            peer=self._caller,
            session_identity=self._caller,
            installation_key=self._installation_key,
            agent_id=self._agent.pk,
            task_id=conversation.task_id,
            context_id=conversation.context_id,
            checkpoint=conversation.checkpoint,
        )
        conversation.task_id, conversation.checkpoint = generate_id(), ""
        try:
            async with asyncio.timeout(get_settings().run_timeout_s):
                update = await run_local_turn(
                    turn, lambda each: create_backend(self._agent).run(each), self._report_entry
                )
        except TimeoutError:
            self._events.put_nowait(("error", "The run took longer than RUN_TIMEOUT_S."))
            return
        texts = (get_reply_text(update.after.artifacts), self._report_outcome(update))
        answer = "\n".join(filter(None, texts))
        latest_turn = (text[:_MAX_HISTORY_TEXT_LENGTH], answer[:_MAX_HISTORY_TEXT_LENGTH])
        conversation.turns = [*conversation.turns, latest_turn][-_MAX_HISTORY_TURNS:]
        if update.after.state in INTERRUPTED:
            conversation.task_id, conversation.checkpoint = turn.task_id, update.after.checkpoint

    def _decide_approval(self, description: str) -> bool:
        self._events.put_nowait(("notice", f"{'Approved' if self._approves else 'Denied'}: {description}"))
        return self._approves

    def _report_entry(self, entry: Entry) -> None:
        match entry:
            case Delta(text, append):
                self._events.put_nowait(("replace" if self._has_text and not append else "text", text))
                self._has_text = True
            case Chunk(artifact):
                files = [
                    f"(file {part.filename or part.url or 'with no name'})"
                    for part in artifact.parts
                    if part.is_file
                ]
                words = [f"Artifact {artifact.name or ''}:", extract_text(artifact.parts), *files]
                self._events.put_nowait(("notice", " ".join(words)))
            case Status(message=message) if message:
                self._events.put_nowait(("notice", extract_text(message.parts)))

    def _report_outcome(self, update: TaskUpdate) -> str:
        """Return the agent's question, if it asked one."""
        task = update.after
        status_text = extract_text(task.status_message.parts) if task.status_message else ""
        if task.input_tokens or task.output_tokens:
            self._events.put_nowait(
                ("notice", f"Model tokens: {task.input_tokens:,} in, {task.output_tokens:,} out")
            )
        if task.state in INTERRUPTED:
            self._events.put_nowait(("question", status_text))
            return status_text
        if task.state is State.REJECTED:
            self._events.put_nowait(("error", f"Rejected: {status_text}"))
        elif task.state is State.FAILED:
            if not isinstance(update.exception, AgentError):
                logger.error("Agent %s failed in the playground", self._agent.pk, exc_info=update.exception)
            self._events.put_nowait(("error", task.error_summary))
        return ""
