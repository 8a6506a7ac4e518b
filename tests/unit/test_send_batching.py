import asyncio

import pytest

from openclaw_a2a.api.grpc import batching


@pytest.fixture
async def batcher():
    """Its operation takes an event, appends it to `started`, and waits for it."""

    async def wait_for_event(event):
        started.append(event)
        await event.wait()

    started = []
    batcher = batching.SendBatcher(wait_for_event)
    batcher.started = started
    return batcher


def start_send(batcher, event):
    return asyncio.create_task(batcher.send_message(event), eager_start=True)


async def test_only_overlapping_sends_wait_and_a_canceled_one_affects_no_other(batcher):
    event = asyncio.Event()
    sends = [start_send(batcher, event) for _ in range(6)]
    assert len(batcher.started) == 2
    sends.pop(2).cancel()
    event.set()
    await asyncio.gather(*sends)
    assert len(batcher.started) == 5

    # The first send after a batch expects another. It stays alone, so the next does not wait.
    send = start_send(batcher, event)
    assert not send.done()
    await send
    assert start_send(batcher, event).done()


async def test_continuous_arrivals_do_not_hold_a_batch_forever(batcher):
    event, sends = asyncio.Event(), []
    async with asyncio.timeout(30):
        while len(batcher.started) <= 2:
            sends.append(start_send(batcher, event))
            await asyncio.sleep(0)
    event.set()
    await asyncio.gather(*sends)
    assert len(batcher.started) == len(sends)
