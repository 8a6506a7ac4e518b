import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Annotated, override

import msgspec

from ...agents import AgentError, Ask, Output, Reject, Turn
from ...db.executor import retry_until_available, run_query
from ...domain.checks import CheckStep
from ...models import Agent, Delivery, Peer, Task
from ...outbound import outbox
from ...outbound.errors import SendError
from ...outbound.hops import build_hop_metadata
from ...protocol.ids import generate_id
from ...protocol.states import State
from ...protocol.types import Artifact, Message, Role
from ...telemetry.tracing import build_trace_context
from ..base import Backend
from ..config import BackendConfig, Option
from .checkpoint import RemoteCheckpoint
from .relay import Relay
from .remote_task import RemoteTask
lazy from ...outbound.check import check_peer

_LIMIT_REJECTION = "The remote agent's limit on requests or unfinished tasks was reached. Try again later."


class A2AConfig(BackendConfig, frozen=True, kw_only=True):
    target: Annotated[str, Option("A peer that has a URL.", label="Remote peer", peer=True)]


class A2ABackend(Backend[A2AConfig]):
    name = "a2a"
    label = "Another A2A agent"
    config_class = A2AConfig

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        # Loaded once for each instance, and so about twice a second.
        self._peer: Peer | None = None
        self._peer_lock = asyncio.Lock()

    @override
    def run(self, turn: Turn) -> AsyncGenerator[Output]:
        return self._follow_remote_task(turn, None)

    @override
    def resume(self, turn: Turn, artifacts: Sequence[Artifact]) -> AsyncGenerator[Output]:
        return self._follow_remote_task(turn, artifacts)

    @override
    async def check(self) -> list[CheckStep]:
        try:
            report = await asyncio.to_thread(check_peer, await run_query(self._load_peer))
        except AgentError as error:
            return [CheckStep("Find the remote peer", error.problem, False, error.advice)]
        if not report.ok:
            return report.steps
        return [*report.steps, await self.check_reply("Run a task", _describe_task)]

    @override
    def abandon(self, task_id: str, checkpoint: str) -> None:
        remote = RemoteCheckpoint.from_json(checkpoint)
        # A run is canceled only after the remote agent has confirmed its own cancel.
        if remote.is_finished or (
            remote.is_running and Task.objects.filter(pk=task_id, state=State.CANCELED).exists()
        ):
            return
        peer_id = self._load_peer().pk
        traceparent = Task.objects.filter(pk=task_id).values_list("traceparent", flat=True).first()
        cancel = Delivery(
            kind=Delivery.Kind.CANCEL,
            peer_id=peer_id,
            ordering_key=f"cancels:{peer_id}",
            body=msgspec.json.encode(remote.task_id).decode(),
            task_id=task_id,
            trace_context=build_trace_context(traceparent),
        )
        outbox.enqueue_deliveries([cancel])

    async def _follow_remote_task(
        self, turn: Turn, committed: Sequence[Artifact] | None
    ) -> AsyncGenerator[Output]:
        """Send the turn's message, unless `committed` is given: then reattach to the remote task."""
        checkpoint, message = RemoteCheckpoint.from_json(turn.checkpoint), None
        if committed is None:
            checkpoint = RemoteCheckpoint() if checkpoint.is_finished else checkpoint
            try:
                message = _build_message(turn, checkpoint)
            except SendError as error:
                yield Reject(str(error))
                return
        async with self._peer_lock:
            peer = self._peer = self._peer or await retry_until_available(lambda: run_query(self._load_peer))
        try:
            task = RemoteTask(peer, turn, Relay(checkpoint, committed))
            turn.on_cancel(task.cancel_task)
            if message and checkpoint.task_id and checkpoint.reply_text is None:
                await task.skip_relayed_output()
            async with aclosing(task.relay_outputs(message)) as outputs:
                async for output in outputs:
                    yield output
        except SendError as error:
            if not error.is_rate_limited:
                raise AgentError(f"Peer {peer.name}: {error}", error.advice) from None
            yield Reject(_LIMIT_REJECTION)

    def _load_peer(self) -> Peer:
        if peer := Peer.objects.filter(name=self.config.target).first():
            return peer
        raise AgentError(f"There is no peer named {self.config.target!r}", "Correct the agent's target.")


async def _describe_task(outputs: AsyncGenerator[Output]) -> str:
    """Unlike a model, a remote agent may complete with no text."""
    description = "It completed"
    try:
        async for output in outputs:
            if isinstance(output, Reject):
                raise AgentError(f"It was rejected: {output.text}")
            if isinstance(output, Ask):
                description = "It paused for input or authentication"
    except AgentError as error:
        raise AgentError(error.problem, error.advice or "See the peer's log.") from None
    return description


def _build_message(turn: Turn, checkpoint: RemoteCheckpoint) -> Message:
    return Message(
        message_id=generate_id(),
        context_id=checkpoint.context_id,
        task_id=checkpoint.task_id,
        role=Role.USER,
        parts=list(turn.parts),
        metadata=build_hop_metadata(turn),
    )
