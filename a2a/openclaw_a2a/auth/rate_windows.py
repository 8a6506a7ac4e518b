"""Sliding one-minute windows. They are shared through Redis, or else among the workers of one `serve`."""

import asyncio
import logging
import math
import time
from collections import OrderedDict, deque

from ..conf import get_settings
from ..db.worker_group import get_group_directory
from .window_stores import STORE_TIMEOUT_S, WINDOW_S, FileWindows, RedisWindows, WindowStore

logger = logging.getLogger(__name__)

_STORE_RETRY_DELAY_S = 5


class SlidingWindows:
    def __init__(self) -> None:
        # In the order of their latest hit, so that idle keys are dropped from the front.
        self._hits: OrderedDict[str, deque[float]] = OrderedDict()
        # For each (key, limit) that a shared store has refused, the time at which the refusal ends.
        self._refusals: OrderedDict[tuple[str, int], float] = OrderedDict()
        # The shared stores in order of preference, each with the time until which it is skipped.
        self._stores: dict[WindowStore, float] = {}
        if url := get_settings().redis_url:
            self._stores[RedisWindows(url)] = 0
        if directory := get_group_directory():
            self._stores[FileWindows(directory / "rate-windows.sqlite3")] = 0

    async def count_hit(self, key: str, limit: int) -> int:
        """Count one request. Return 0, or, if `limit` refuses it, the seconds to wait."""
        if not limit:
            return 0
        # A local refusal is sufficient, so a flood never reaches a shared store.
        if wait_s := self.get_local_wait(key, limit):
            return wait_s
        if self._stores:
            if shared_wait_s := await self._count_shared_hit(key, limit):
                self._record_refusal(key, limit, shared_wait_s)
            if wait_s := self.get_local_wait(key, limit):
                return wait_s
        self._record_hit(key)
        return 0

    def get_local_wait(self, key: str, limit: int) -> int:
        """The seconds to wait, from this process's hits and the refusals that it has seen."""
        hits, now = self._hits.get(key), time.monotonic()
        while hits and hits[0] <= now - WINDOW_S:
            hits.popleft()
        own_wait_s = hits[-limit] + WINDOW_S - now if hits and len(hits) >= limit else 0
        return math.ceil(max(own_wait_s, self._refusals.get((key, limit), now) - now))

    async def _count_shared_hit(self, key: str, limit: int) -> float:
        for store in self._stores:
            if time.monotonic() < self._stores[store]:
                continue
            try:
                async with asyncio.timeout(STORE_TIMEOUT_S):
                    return await store.count_hit(key, limit)
            except Exception as error:
                if time.monotonic() >= self._stores[store]:
                    logger.warning("%s failed (%s); limiting without it", store.label, type(error).__name__)
                self._stores[store] = time.monotonic() + _STORE_RETRY_DELAY_S
        return 0

    def _record_hit(self, key: str) -> None:
        now = time.monotonic()
        if key not in self._hits:
            while self._hits and (
                not (hits := next(iter(self._hits.values()))) or hits[-1] <= now - WINDOW_S
            ):
                self._hits.popitem(last=False)
            self._hits[key] = deque()
        self._hits[key].append(now)
        self._hits.move_to_end(key)

    def _record_refusal(self, key: str, limit: int, wait_s: float) -> None:
        now = time.monotonic()
        while self._refusals and next(iter(self._refusals.values())) <= now:
            self._refusals.popitem(last=False)
        self._refusals[key, limit] = now + min(wait_s, WINDOW_S)
        self._refusals.move_to_end((key, limit))
