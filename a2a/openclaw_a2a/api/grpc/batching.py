"""Groups concurrent sends, so that they share a commit.

grpcio delivers one call per loop iteration and releases the GIL for each, so the writer would otherwise
commit them almost one by one. The fixed cost of a commit is more than that of a whole send.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ..calls import Call

_MIN_CONCURRENT_SENDS = 3
_IDLE_TIMEOUT_S = 0.002
_MAX_DELAY_S = 0.025


class SendBatcher:
    def __init__(self, send_message: Callable[[Call], Awaitable[Any]]) -> None:
        self._send_message = send_message
        self._open_send_count = 0
        self._batch_released: asyncio.Event | None = None
        # Of the batch that is being collected, or else of the last one.
        self._batch_size = 0

    async def send_message(self, call: Call) -> Any:
        self._open_send_count += 1
        try:
            # The last batch counts, because its callers return one by one, and the first finds none open.
            if max(self._open_send_count, self._batch_size) >= _MIN_CONCURRENT_SENDS or self._batch_released:
                await self._join_batch().wait()
            return await self._send_message(call)
        finally:
            self._open_send_count -= 1

    def _join_batch(self) -> asyncio.Event:
        if not self._batch_released:
            loop = asyncio.get_running_loop()
            self._batch_released, self._batch_size = asyncio.Event(), 0
            loop.call_later(_IDLE_TIMEOUT_S, self._release_if_idle, 1, loop.time() + _MAX_DELAY_S)
        self._batch_size += 1
        return self._batch_released

    def _release_if_idle(self, previous_size: int, deadline: float) -> None:
        loop = asyncio.get_running_loop()
        if self._batch_size > previous_size and loop.time() < deadline:
            loop.call_later(_IDLE_TIMEOUT_S, self._release_if_idle, self._batch_size, deadline)
        elif self._batch_released:
            self._batch_released.set()
            self._batch_released = None
