"""The stores in which several processes share their rate limit windows."""

import asyncio
import sqlite3
import time
from abc import ABC, abstractmethod
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

# Lazy, to keep them out of the start-up of a gateway that has no Redis.
lazy from limits import RateLimitItemPerMinute
lazy from limits.aio.storage import RedisStorage
lazy from limits.aio.strategies import MovingWindowRateLimiter

from ..call_batcher import CallBatcher

WINDOW_S = 60
STORE_TIMEOUT_S = 1

_WINDOW_QUERY = """
    SELECT time, first_number,
        (SELECT last_number FROM hits WHERE key = :key ORDER BY time DESC, first_number DESC LIMIT 1)
    FROM hits WHERE key = :key AND time > :start ORDER BY time, first_number LIMIT 1
"""


class Hits(NamedTuple):
    key: str
    limit: int
    hit_count: int


class Verdict(NamedTuple):
    """If the hits do not all fit, the earliest are accepted, and the others must wait `wait_s`."""

    accepted_count: int
    wait_s: float


class WindowStore(ABC):
    """Concurrent hits share one round trip."""

    label: ClassVar[str]

    def __init__(self) -> None:
        self._batcher = CallBatcher(self._count_batch)

    async def count_hit(self, key: str, limit: int) -> float:
        """Return 0, or, if `limit` refuses the hit, the seconds to wait."""
        return await self._batcher.submit_item((key, limit))

    @abstractmethod
    async def _store_hits(self, batch: list[Hits]) -> list[Verdict]: ...

    async def _count_batch(self, windows: list[tuple[str, int]]) -> list[float]:
        counts = Counter(windows)
        async with asyncio.timeout(STORE_TIMEOUT_S):
            verdicts = await self._store_hits([Hits(*window, count) for window, count in counts.items()])
        waits = {
            window: iter([0.0] * accepted_count + [wait_s] * (count - accepted_count))
            for (window, count), (accepted_count, wait_s) in zip(counts.items(), verdicts, strict=True)
        }
        return [next(waits[window]) for window in windows]


class RedisWindows(WindowStore):
    label = "Redis"

    def __init__(self, url: str) -> None:
        super().__init__()
        # redis-py calls a Unix socket `unix://`, and `limits` calls it `redis+unix://`.
        url = f"redis+{url}" if url.startswith("unix:") else url
        storage = RedisStorage(f"async+{url}", implementation="redispy", max_connections=10_000)
        self._limiter = MovingWindowRateLimiter(storage)

    async def _store_hits(self, batch: list[Hits]) -> list[Verdict]:
        return await asyncio.gather(*map(self._acquire_entries, batch))

    async def _acquire_entries(self, hits: Hits) -> Verdict:
        rate = RateLimitItemPerMinute(hits.limit, namespace="openclaw_a2a")
        accepted_count, wait_s = hits.hit_count, 0.0
        while accepted_count and not await self._limiter.hit(rate, hits.key, cost=accepted_count):
            stats = await self._limiter.get_window_stats(rate, hits.key)
            accepted_count = max(0, min(accepted_count - 1, stats.remaining))
            wait_s = max(0.1, stats.reset_time - time.time())
        return Verdict(accepted_count, wait_s)


class FileWindows(WindowStore):
    """Hits are numbered per key, and a row holds the range of numbers that one batch took.

    So the hits in a window are counted by two index lookups, at any limit.
    """

    label = "The workers' rate limit file"

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._executor = ThreadPoolExecutor(1, "a2a-rate-windows")
        self._pruned_at = time.monotonic()

    async def _store_hits(self, batch: list[Hits]) -> list[Verdict]:
        return await asyncio.wrap_future(self._executor.submit(self._insert_batch, batch))

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=STORE_TIMEOUT_S, isolation_level=None)
        connection.executescript(
            "PRAGMA synchronous=OFF; PRAGMA journal_mode=PERSIST;"
            "CREATE TABLE IF NOT EXISTS hits (key, time, first_number, last_number, "
            "PRIMARY KEY (key, time, first_number)) WITHOUT ROWID"
        )
        return connection

    def _insert_batch(self, batch: list[Hits]) -> list[Verdict]:
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            # All processes of one machine share this clock.
            now = time.monotonic()
            if now - self._pruned_at > WINDOW_S:
                self._pruned_at = now
                connection.execute("DELETE FROM hits WHERE time <= ?", [now - WINDOW_S])
            return [self._insert_hits(hits, now) for hits in batch]

    def _insert_hits(self, hits: Hits, now: float) -> Verdict:
        window = self._connection.execute(_WINDOW_QUERY, {"key": hits.key, "start": now - WINDOW_S})
        oldest_time, first_number, last_number = window.fetchone() or (now, 1, 0)
        accepted_count = max(0, min(hits.hit_count, hits.limit - (last_number - first_number + 1)))
        if accepted_count:
            row = [hits.key, now, last_number + 1, last_number + accepted_count]
            self._connection.execute("INSERT INTO hits VALUES (?, ?, ?, ?)", row)
        return Verdict(accepted_count, oldest_time + WINDOW_S - now)
