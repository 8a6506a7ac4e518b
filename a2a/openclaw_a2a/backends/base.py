"""The base class of all backends."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import ClassVar, cast

from .. import agents
from ..agents import AgentError, Output, Part, Turn
from ..agents.turn import LocalHost, create_turn
from ..domain.checks import CheckStep
from ..protocol.ids import generate_id
from ..protocol.types import Artifact
from .config import BackendConfig, decode_config
lazy from ..models import Agent

# A local server may have to load its model first.
CHECK_TIMEOUT_S = 90
CHECK_PROMPT = "This is a connection check. Reply with the word OK, and use no tools."

# Consumes a run, and returns a description of its result or raises `AgentError`.
type OutputDescriber = Callable[[AsyncGenerator[Output]], Awaitable[str]]


class Backend[ConfigT: BackendConfig](ABC):
    """Runs the tasks of one agent. Its coroutines run on the server's event loop, and must not block.

    An instance serves concurrent runs, and is replaced about twice a second, so keep no state in it.
    """

    # The value of `agent add --backend`. It is stored with each agent.
    name: ClassVar[str]
    label: ClassVar[str]
    config_class: ClassVar[type[BackendConfig]] = BackendConfig

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.config = cast(ConfigT, decode_config(self.config_class, agent.config))

    @abstractmethod
    def run(self, turn: Turn) -> AsyncGenerator[Output]:
        """Yield the outputs of one run. An exception fails the task. Cancellation must stop the work."""

    def resume(self, turn: Turn, artifacts: Sequence[Artifact]) -> AsyncGenerator[Output]:
        """Reattach to a run that yielded `Checkpoint(..., resumable=True)` in a process that has stopped.

        `artifacts` is the task's committed output, with the reply text as `text-delta`. Yield the rest.
        The run can be canceled once this has called `turn.on_cancel`.
        """
        raise AgentError(f"The {self.name} backend yielded a resumable checkpoint, but has no resume method")

    async def check(self) -> list[CheckStep]:
        """Report whether a task would run. By default, send one short message."""
        return [await self.check_reply("Send a message")]

    def abandon(self, task_id: str, checkpoint: str) -> None:  # noqa: B027
        """Called in the transaction that ends a task that has a checkpoint and did not complete."""

    @classmethod  # noqa: B027
    async def close(cls) -> None:
        """Release the resources that this backend's agents share on the running event loop."""

    async def check_reply(self, action: str, describe_outputs: OutputDescriber | None = None) -> CheckStep:
        """Run the agent on `CHECK_PROMPT` to its end, because a run can fail after its first text."""
        turn = create_turn([Part(CHECK_PROMPT)], host=LocalHost(), peer="", session_identity=generate_id())
        try:
            async with asyncio.timeout(CHECK_TIMEOUT_S), aclosing(self.run(turn)) as outputs:
                return CheckStep(action, await (describe_outputs or _describe_reply)(outputs), True)
        except AgentError as error:
            return CheckStep(action, error.problem, False, error.advice)
        except TimeoutError:
            return CheckStep(action, f"No answer within {CHECK_TIMEOUT_S} s", False, "See the server's log.")
        except Exception as error:  # It would fail a task in the same way.
            return CheckStep(action, f"{type(error).__name__}: {error}", False)


async def _describe_reply(outputs: AsyncGenerator[Output]) -> str:
    text, has_artifact = "", False
    async for output in outputs:
        match output:
            case str():
                text += output
            case agents.ReplaceText():
                text = output.text
            case agents.Artifact():
                has_artifact = True
            case agents.Ask() | agents.DirectMessage():
                return f"The reply began {output.text[:80]!r}"
            case agents.Reject():
                raise AgentError(f"The message was rejected: {output.text}")
    if text.strip():
        return f"The reply began {text[:80]!r}"
    if has_artifact:
        return "The reply was an artifact"
    raise AgentError("The reply held no text", "See the server's log.")
