import asyncio

import pytest

from openclaw_a2a.storage.jobs import PendingWork
from openclaw_a2a.worker import poller
from openclaw_a2a.worker.background import BackgroundTasks

PENDING = PendingWork(False, False, False, [])


@pytest.fixture
async def start_poller(monkeypatch):
    monkeypatch.setattr(poller, "find_pending_work", lambda worker_id: PENDING)
    # Only `request_poll` can cause a second poll.
    monkeypatch.setattr(poller, "_IDLE_INTERVAL_S", 3600)
    tasks = []

    def start_poller(read_jobs, write_jobs=()):
        started = poller.Poller(
            "w", BackgroundTasks(), read_jobs=read_jobs, write_jobs=write_jobs, is_busy=lambda: False
        )
        tasks.append(asyncio.create_task(started.run_forever()))
        return started

    yield start_poller
    for task in tasks:
        task.cancel()


async def test_a_blocked_write_job_delays_no_read_job_and_is_not_started_twice(start_poller):
    reads, writes, release = asyncio.Queue(), [], asyncio.Event()

    async def block_on_write(pending):
        writes.append(pending)
        await release.wait()

    started = start_poller([reads.put], [block_on_write])
    for _ in range(3):
        assert await reads.get() == PENDING
        started.request_poll()
    assert writes == [PENDING]
    release.set()


async def test_a_failing_job_is_logged_and_the_next_still_runs(start_poller, caplog):
    async def raise_error(pending):
        raise ValueError("broken job")

    reads = asyncio.Queue()
    start_poller([raise_error, reads.put])
    await reads.get()
    assert "broken job" in caplog.text
