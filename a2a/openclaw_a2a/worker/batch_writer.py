"""Group commit: one thread stores all waiting writes in one transaction, with no timer."""

import asyncio
import logging
import os
import queue
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any

from django.db import Error, reset_queries

from ..conf import get_settings
from ..db import executor, sqlite
from ..protocol.errors import A2AError, ErrorCode, WriteConflictError, build_unavailable_error
from ..storage import leases
from ..storage.scheduler import Scheduler, request_scheduling
from ..storage.transaction import TaskTransaction, begin_transaction
from .blocked_writes import BlockedWrites, Write, split_by_partition

# Takes all the waiting items of its kind, and returns a result or an error for each. It may be run again.
type WriteHandler[Item, Result] = Callable[[TaskTransaction, list[Item]], list[Result | A2AError]]
type CommitListener = Callable[[TaskTransaction], None]

logger = logging.getLogger(__name__)

_MAX_BATCH_SIZE = 512
_RETRY_DELAY_S = 0.1
# How long a batch waits for another process's lock before the blocked writes are set aside.
_LOCK_TIMEOUT_MS = 50
# Retries use a 2 ms timeout. Every 20th uses the full one, so that a busy lock cannot starve them.
_RETRY_LOCK_TIMEOUTS_MS = (*[2] * 19, _LOCK_TIMEOUT_MS)


class WriteRefusedError(A2AError):
    """The database was reached, and definitely did not store the write."""


class BatchWriter:
    """Every commit renews this worker's lease and, while `is_claiming`, claims the jobs that are ready."""

    def __init__(self, worker_id: str, scheduler: Scheduler) -> None:
        self.worker_id = worker_id
        self.is_claiming = True
        # Called on the event loop after each commit.
        self.commit_listeners: list[CommitListener] = []
        self._worker_name = f"{socket.gethostname()}:{os.getpid()}"
        self._lease_s = get_settings().lease_s
        self._scheduler = scheduler
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[Write | None] = queue.SimpleQueue()
        self._postponed: list[Write] = []
        self._blocked = BlockedWrites()
        self._commit_number = 0
        self._thread = threading.Thread(target=self._run_thread, name="a2a-writer", daemon=True)
        self._thread.start()

    def post_write[Item, Result](
        self, handler: WriteHandler[Item, Result], item: Item, callback: Callable[[Result | A2AError], None]
    ) -> None:
        """Queue a write that survives an outage, without the cost of a future."""
        self._queue.put(Write(handler, item, callback, survives_outage=True))

    async def submit_write[Item, Result](
        self, handler: WriteHandler[Item, Result], item: Item, *, survives_outage: bool = False
    ) -> Result:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._queue.put(Write(handler, item, partial(_resolve_future, future), survives_outage, future))
        if survives_outage:
            return await future
        timer = self._loop.call_later(executor.QUERY_TIMEOUT_S, _time_out_future, future)
        try:
            return await future
        finally:
            timer.cancel()

    async def run_in_transaction[Result](
        self, function: Callable[[TaskTransaction], Result], *, survives_outage: bool = False
    ) -> Result:
        """Run `function` in the next commit. If it raises an `A2AError`, it must have written nothing."""
        result: Result = await self.submit_write(_call_functions, function, survives_outage=survives_outage)
        return result

    async def release_lease(self) -> None:
        """Expire the lease now, so that other processes recover the remaining runs without waiting."""
        self._lease_s = 0
        await self.run_in_transaction(lambda _: None)

    def close(self) -> None:
        """Stop the thread, which closes its connection. Waiting writes are dropped."""
        self._queue.put(None)
        self._thread.join(executor.QUERY_TIMEOUT_S)

    def _run_thread(self) -> None:
        sqlite.is_main_writer.set(True)
        retry_lock_timeouts = cycle(_RETRY_LOCK_TIMEOUTS_MS)
        while (batch := self._take_batch()) is not None:
            if batch := self._blocked.defer_blocked_writes(batch):
                self._store_batch(batch, _LOCK_TIMEOUT_MS)
            if due_writes := self._blocked.take_due_writes():
                self._store_batch(due_writes, next(retry_lock_timeouts))
                self._blocked.postpone_retry()
        executor.drop_connection()

    def _take_batch(self) -> list[Write] | None:
        batch, self._postponed = self._postponed, []
        with suppress(queue.Empty):
            while len(batch) < _MAX_BATCH_SIZE:
                if (write := self._queue.get(block=not batch, timeout=self._blocked.retry_delay_s)) is None:
                    return None
                batch.append(write)
        return [write for write in batch if not write.is_abandoned]

    def _store_batch(self, batch: list[Write], lock_timeout_ms: int, *, is_retry: bool = False) -> None:
        was_connected = executor.has_network_connection()
        try:
            self._commit_batch(batch, lock_timeout_ms)
        except Exception as error:
            if executor.is_lock_conflict(error):
                return self._isolate_conflict(batch)
            executor.drop_connection()
            if executor.is_transient_error(error):
                # A connection from before a database restart fails once, although the database is back.
                if was_connected and not is_retry:
                    return self._store_batch(batch, lock_timeout_ms, is_retry=True)
                self._postponed += self._fail_requests(batch, error)
            elif len(batch) > 1:
                for write in batch:  # One invalid write must not fail the others.
                    if self._blocked.defer_blocked_writes([write]):
                        self._store_batch([write], lock_timeout_ms)
            else:
                self._call_on_loop(_run_callbacks, [(batch[0], _build_refused_error(error))])

    def _isolate_conflict(self, batch: list[Write]) -> None:
        halves = split_by_partition(batch)
        if len(halves) == 1:
            self._blocked.add_writes(batch)
            return
        for half in halves:
            self._store_batch(half, _RETRY_LOCK_TIMEOUTS_MS[0])

    def _commit_batch(self, batch: list[Write], lock_timeout_ms: int) -> None:
        writes_by_handler: dict[WriteHandler[Any, Any], list[Write]] = defaultdict(list)
        for write in batch:
            writes_by_handler[write.handler].append(write)
        results: list[tuple[Write, Any]] = []
        reached_commit = False
        self._commit_number += 1
        try:
            with begin_transaction(lock_timeout_ms) as transaction:
                transaction.forbid_scanning_joins()
                leases.renew_lease(
                    transaction, self.worker_id, self._worker_name, self._commit_number, self._lease_s
                )
                # All at once, so that two batches take their locks in the same order.
                transaction.locks.acquire_locks(
                    name for write in batch for name in getattr(write.item, "lock_names", ())
                )
                for handler, writes in writes_by_handler.items():
                    results += zip(
                        writes, handler(transaction, [write.item for write in writes]), strict=True
                    )
                if self.is_claiming and transaction.changed_agent_ids:
                    self._scheduler.claim_jobs(transaction)
                reached_commit = True
        except Error as error:
            if executor.is_lock_conflict(error) or not (
                reached_commit and self._resolve_unknown_commit(batch)
            ):
                raise
        if transaction.sql.connection.queries_logged:
            reset_queries()
        self._call_on_loop(self._publish_commit, transaction, self._defer_conflicts(transaction, results))

    def _defer_conflicts(
        self, transaction: TaskTransaction, results: list[tuple[Write, Any]]
    ) -> list[tuple[Write, Any]]:
        """Return the results that are final."""
        if agent_ids := transaction.contended_agent_ids:
            scheduling = partial(request_scheduling, agent_ids)
            self._blocked.add_writes(
                [Write(_call_functions, scheduling, lambda _: None, survives_outage=False)]
            )
        self._blocked.add_writes(write for write, result in results if type(result) is WriteConflictError)
        return [(write, result) for write, result in results if type(result) is not WriteConflictError]

    def _resolve_unknown_commit(self, batch: list[Write]) -> bool:
        """Return whether a failed COMMIT took effect."""
        while True:
            executor.drop_connection()
            try:
                with begin_transaction() as transaction:
                    last_commit_number = leases.get_last_commit_number(transaction, self.worker_id)
                return last_commit_number == self._commit_number
            except Error as error:
                queued = [write for _ in range(self._queue.qsize()) if (write := self._queue.get())]
                self._postponed = self._fail_requests(self._postponed + queued, error)
                self._fail_requests(batch, error)

    def _fail_requests(self, batch: list[Write], error: Exception) -> list[Write]:
        """Return the writes that survive the outage."""
        failures = [(write, executor.report_error(error)) for write in batch if not write.survives_outage]
        self._call_on_loop(_run_callbacks, failures)
        time.sleep(_RETRY_DELAY_S)
        return [write for write in batch if write.survives_outage]

    def _publish_commit(self, transaction: TaskTransaction, results: list[tuple[Write, Any]]) -> None:
        _run_callbacks(results)
        for listener in self.commit_listeners:
            listener(transaction)

    def _call_on_loop(self, callback: Callable[..., None], *args: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *args)


def _run_callbacks(results: list[tuple[Write, Any]]) -> None:
    for write, result in results:
        try:
            write.callback(result)
        except Exception:  # One task's error must not prevent the other callbacks.
            logger.exception("The callback of a write failed")


def _resolve_future(future: asyncio.Future[Any], result: Any) -> None:
    if not future.done():
        (future.set_exception if isinstance(result, A2AError) else future.set_result)(result)


def _time_out_future(future: asyncio.Future[Any]) -> None:
    _resolve_future(future, build_unavailable_error("The database did not answer"))


def _call_functions(
    transaction: TaskTransaction, functions: list[Callable[[TaskTransaction], Any]]
) -> list[Any]:
    results = []
    for function in functions:
        try:
            results.append(function(transaction))
        except A2AError as error:
            results.append(error)
    return results


def _build_refused_error(error: Exception) -> WriteRefusedError:
    if isinstance(error, Error):
        public_error = executor.report_error(error)
        return WriteRefusedError(
            public_error.error_code, public_error.message, retry_after=public_error.retry_after
        )
    logger.error("A write failed", exc_info=error)
    return WriteRefusedError(ErrorCode.INTERNAL_ERROR, "Internal error")
