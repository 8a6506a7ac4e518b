"""Runs an agent on a task that is never stored, for the playground and for `openclaw_a2a.testing`."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from datetime import UTC, datetime

from ..agents import Output, Turn
from ..domain.snapshots import TaskSnapshot, TaskUpdate
from ..protocol.log import Entry
from ..protocol.states import State
from ..protocol.types import ProtocolVersion
from .outcomes import COMPLETED, Outcome
from .task_output import TaskOutput


async def run_local_turn(
    turn: Turn, run_agent: Callable[[Turn], AsyncGenerator[Output]], handle_entry: Callable[[Entry], None]
) -> TaskUpdate:
    """Call `handle_entry` with each log entry while the task is working, and return the final update."""
    now = datetime.now(UTC)
    task = TaskSnapshot(
        id=turn.task_id,
        peer_id=0,
        peer_name=turn.peer,
        agent_id="",
        context_id=turn.context_id,
        protocol_version=ProtocolVersion.V1,
        created_at=now,
        updated_at=now,
        state=State.WORKING,
        checkpoint=turn.checkpoint,
    )
    task_output, outcome = TaskOutput(task), None
    try:
        async with aclosing(run_agent(turn)) as outputs:
            async for output in outputs:
                try:
                    outcome = task_output.handle_output(output)
                finally:
                    for entry in task_output.take_update().entries:
                        handle_entry(entry)
                if outcome:
                    break
    except BaseException as error:
        if (
            isinstance(error, asyncio.CancelledError)
            and (current := asyncio.current_task())
            and current.cancelling()
        ):
            raise
        outcome = Outcome.from_exception(error)
    return task_output.build_final_update(outcome or COMPLETED)
