"""Calls each kind of agent function."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable
from typing import Any

from ...agents import Output, Turn

type AgentFunction = Callable[[Turn], Any]


def iterate_outputs(function: AgentFunction, turn: Turn) -> AsyncGenerator[Output]:
    return function(turn) if inspect.isasyncgenfunction(function) else _yield_result(function, turn)


async def _yield_result(function: AgentFunction, turn: Turn) -> AsyncGenerator[Output]:
    if inspect.iscoroutinefunction(function):
        result = await function(turn)
    else:
        turn.on_cancel(_refuse_cancel)
        result = await asyncio.to_thread(function, turn)
    if result is not None:
        yield result


async def _refuse_cancel() -> bool:
    """A thread cannot be interrupted."""
    return False
