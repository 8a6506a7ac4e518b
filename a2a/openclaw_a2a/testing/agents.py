"""Runs an agent function as the gateway would, on the caller's event loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..agents import HistoryItem, Part, Turn
from ..agents.turn import LocalHost, create_turn
from ..backends.python.functions import AgentFunction, iterate_outputs
from ..protocol.content import extract_text
from ..protocol.log import Entry, Status, get_reply_text
from ..protocol.states import State
from ..protocol.types import REPLY_ARTIFACT, Artifact, JsonObject
from ..worker.local_run import run_local_turn


@dataclass(frozen=True)
class AgentResult:
    state: State
    text: str
    # Every artifact other than the reply text.
    artifacts: list[Artifact]
    progress: list[str]
    # The question, or the reason for a rejection or a failure, as the peer would see it.
    status_text: str
    exception: BaseException | None


def make_turn(
    text: str = "",
    *,
    parts: Sequence[Part] = (),
    approve: bool | Callable[[str], bool] = False,
    history: Sequence[HistoryItem] = (),
    peer: str = "test-peer",
    metadata: JsonObject | None = None,
    message_id: str = "",
    task_id: str = "",
    context_id: str = "",
    checkpoint: str = "",
    claims: JsonObject | None = None,
) -> Turn:
    """`approve` decides every `turn.approve` call. It may be a function of the description."""
    return create_turn(
        [Part(text), *parts] if text or not parts else parts,
        host=LocalHost(history=history, decide_approval=approve if callable(approve) else lambda _: approve),
        peer=peer,
        session_identity=peer,
        metadata=metadata,
        message_id=message_id,
        task_id=task_id,
        context_id=context_id,
        checkpoint=checkpoint,
        claims=claims,
    )


async def run_agent(function: AgentFunction, text: str = "", **turn_options: Any) -> AgentResult:
    """`turn_options` are those of `make_turn`. An exception gives a FAILED result, as in the gateway."""
    entries: list[Entry] = []
    update = await run_local_turn(
        make_turn(text, **turn_options), partial(iterate_outputs, function), entries.append
    )
    task = update.after
    return AgentResult(
        state=task.state,
        text=get_reply_text(task.artifacts),
        artifacts=[each for each in task.artifacts if each.artifact_id != REPLY_ARTIFACT],
        progress=[
            extract_text(each.message.parts) for each in entries if isinstance(each, Status) and each.message
        ],
        status_text=extract_text(task.status_message.parts) if task.status_message else "",
        exception=update.exception,
    )
