"""Attempts due deliveries: one at a time for each ordering key, and different keys concurrently."""

import asyncio
import contextvars
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from django.db.models import Q
from django.utils import timezone

from ..conf import get_settings
from ..db.executor import retry_until_available, run_query
from ..models import Delivery
from ..protocol.errors import A2AError
from ..wakeup import Wakeup
from . import outbox
from .errors import SendError
from .outbox import Outcome
from .wakeups import dispatcher_wakeups

# Commands that send nothing start without the HTTP client.
lazy from .attempts import attempt_delivery

logger = logging.getLogger(__name__)

POLL_INTERVAL_S = 1
BATCH_SIZE = 100
# Attempts in flight from one process. No limit spans peers, so a stalled receiver delays nobody else.
MAX_ATTEMPTS_PER_RECEIVER = 16
MAX_ATTEMPTS_PER_PEER = 256
_REPAIR_INTERVAL_S = 300
# An interrupted send has an unknown outcome, so at shutdown it gets this long to finish.
_SHUTDOWN_GRACE_PERIOD_S = 1
_FINAL_WRITE_TIMEOUT_S = 2

# A peer's id, and a URL.
type Receiver = tuple[int, str]

_serving_dispatchers: set[Dispatcher] = set()


async def run_dispatcher() -> None:
    """Dispatch every delivery, until cancelled."""
    _serving_dispatchers.add(dispatcher := Dispatcher(Q()))
    try:
        await dispatcher.run_forever()
    finally:
        _serving_dispatchers.remove(dispatcher)


def is_serving() -> bool:
    return bool(_serving_dispatchers)


class Dispatcher:
    def __init__(self, scope: Q) -> None:
        self._scope = scope
        self._wakeup = Wakeup()
        self._in_flight: dict[int, tuple[Receiver, asyncio.Task[None]]] = {}
        # One write at a time, which leaves the database's threads and its write lock to the tasks.
        self._write_lock = asyncio.Lock()
        self._next_repair_at = 0.0

    async def run_forever(self) -> None:
        dispatcher_wakeups.add(self._wakeup)
        try:
            await self._poll_outbox()
        finally:
            dispatcher_wakeups.remove(self._wakeup)
            if tasks := [task for _, task in self._in_flight.values()]:
                await asyncio.wait(tasks, timeout=_SHUTDOWN_GRACE_PERIOD_S)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _poll_outbox(self) -> None:
        is_failing = False
        while True:
            try:
                if time.monotonic() >= self._next_repair_at:
                    await run_query(outbox.unblock_stalled_queues)
                    self._next_repair_at = time.monotonic() + _REPAIR_INTERVAL_S
                await self._start_due_deliveries()
            except Exception as error:
                if not is_failing:
                    logger.warning("The outbox cannot be read, and will be retried: %r", error)
                is_failing = True
                await asyncio.sleep(POLL_INTERVAL_S)
            else:
                is_failing = False
                await self._wakeup.wait(POLL_INTERVAL_S)

    async def _start_due_deliveries(self) -> None:
        receiver_counts = Counter(receiver for receiver, _ in self._in_flight.values())
        peer_counts = Counter(peer_id for peer_id, _ in receiver_counts.elements())
        due = Delivery.objects.filter_due().filter(self._scope).exclude(pk__in=list(self._in_flight))
        for (peer_id, url), count in receiver_counts.items():
            if peer_counts[peer_id] >= MAX_ATTEMPTS_PER_PEER:
                due = due.exclude(peer=peer_id)
            elif count >= MAX_ATTEMPTS_PER_RECEIVER:
                due = due.exclude(peer=peer_id, url=url)
        batch = due.order_by("due_at").values_list("pk", "peer", "url")[:BATCH_SIZE]
        rows = await run_query(lambda: list(batch))
        for delivery_id, peer_id, url in rows:
            if (
                receiver_counts[peer_id, url] < MAX_ATTEMPTS_PER_RECEIVER
                and peer_counts[peer_id] < MAX_ATTEMPTS_PER_PEER
            ):
                receiver_counts[peer_id, url] += 1
                peer_counts[peer_id] += 1
                task = asyncio.create_task(self._process_delivery(delivery_id), context=contextvars.Context())
                self._in_flight[delivery_id] = (peer_id, url), task
        if len(rows) == BATCH_SIZE:
            self._wakeup.notify()

    async def _process_delivery(self, delivery_id: int) -> None:
        try:
            if delivery := await self._claim_delivery(delivery_id):
                await self._attempt_under_lease(delivery)
        except Exception as error:
            logger.warning("Delivery %s was postponed: %r", delivery_id, error)
            await asyncio.sleep(POLL_INTERVAL_S)
        finally:
            del self._in_flight[delivery_id]
            self._wakeup.notify()

    async def _claim_delivery(self, delivery_id: int) -> Delivery | None:
        async with self._write_lock:
            if self._wakeup not in dispatcher_wakeups:  # The shutdown has begun.
                return None
            claim = asyncio.ensure_future(run_query(outbox.claim_delivery, delivery_id))
            try:
                return await asyncio.shield(claim)
            except asyncio.CancelledError:
                async with _limit_final_write():
                    if delivery := await claim:
                        await run_query(outbox.release_claim, delivery, was_attempted=False)
                raise

    async def _attempt_under_lease(self, delivery: Delivery) -> None:
        started_at = timezone.now()
        attempt = asyncio.create_task(_run_attempt(delivery))
        try:
            while not (await asyncio.wait([attempt], timeout=get_settings().lease_s / 3))[0]:
                with suppress(A2AError):
                    if not await run_query(outbox.renew_lease, delivery):
                        return
            await self._record_outcome(delivery, attempt.result(), started_at)
        except asyncio.CancelledError:
            async with _limit_final_write():
                if attempt.cancel() or attempt.cancelled():
                    await run_query(outbox.release_claim, delivery, was_attempted=True)
                else:
                    await run_query(outbox.record_outcome, delivery, attempt.result(), started_at)
            raise
        finally:
            attempt.cancel()

    async def _record_outcome(self, delivery: Delivery, outcome: Outcome, started_at: datetime) -> None:
        """Waits for a database that is down, because a lost outcome becomes an unknown one."""
        async with self._write_lock:
            await retry_until_available(
                lambda: run_query(outbox.record_outcome, delivery, outcome, started_at)
            )
        if outcome.error and not delivery.failure_count:
            logger.warning("Delivery %s for peer %s: %s", delivery.pk, delivery.peer.name, outcome.error)
        if outcome.poll_delay_s and outcome.poll_delay_s < POLL_INTERVAL_S:
            asyncio.get_running_loop().call_later(outcome.poll_delay_s, self._wakeup.notify)


@asynccontextmanager
async def _limit_final_write() -> AsyncIterator[None]:
    """For ending a claim at shutdown. If that fails, the next process waits for the lease to expire."""
    with suppress(A2AError, TimeoutError):
        async with asyncio.timeout(_FINAL_WRITE_TIMEOUT_S):
            yield


async def _run_attempt(delivery: Delivery) -> Outcome:
    try:
        return await attempt_delivery(delivery)
    except Exception as error:
        logger.exception("Delivery %s raised an unexpected exception", delivery.pk)
        text = f"An internal error in the gateway ({type(error).__name__}); see its log."
        return Outcome(text, SendError(text, may_be_accepted=True))
