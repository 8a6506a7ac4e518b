"""Two `SlidingWindows` objects stand for two processes."""

import asyncio
import os
import random
import subprocess
import sys
from unittest.mock import patch

import pytest
from channels_redis.core import RedisChannelLayer

from openclaw_a2a.auth import rate_windows, window_stores
from openclaw_a2a.auth.rate_windows import SlidingWindows
from openclaw_a2a.db.worker_group import create_worker_group
from openclaw_gateway.environment import build_channel_layers
from tests.support.gateway import wait_until
from tests.support.services import Redis, require_dependency


@pytest.fixture
def worker_group():
    with patch.dict(os.environ), create_worker_group():
        yield


@pytest.fixture(scope="module")
def redis_socket(tmp_path_factory):
    require_dependency(Redis.is_available(), "Redis is not installed")
    path = tmp_path_factory.mktemp("redis") / "socket"
    with subprocess.Popen(["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]) as process:
        try:
            wait_until(path.exists)
            yield path
        finally:
            process.kill()


async def assert_limit_is_shared(key):
    first, second = SlidingWindows(), SlidingWindows()
    assert [await first.count_hit(key, 3) for _ in range(3)] == [0, 0, 0]
    assert second.get_local_wait(key, 3) == 0
    assert 0 < await second.count_hit(key, 3) <= 60
    # The refusal is remembered, so that the next request is refused before its token is looked up.
    assert 0 < second.get_local_wait(key, 3) <= 60
    assert await second.count_hit(f"another {key}", 3) == 0
    assert await second.count_hit(key, 4) == 0


async def test_workers_share_a_limit_without_redis(worker_group):
    await assert_limit_is_shared("key")


async def test_workers_share_a_limit_while_redis_is_down(worker_group, settings, tmp_path):
    settings.A2A = {"REDIS_URL": f"unix://{tmp_path}/missing"}
    await assert_limit_is_shared("key")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("uses_redis", [False, True])
async def test_concurrent_hits_are_accepted_in_order_up_to_the_limit(
    worker_group, redis_socket, settings, uses_redis, seed
):
    settings.A2A = {"REDIS_URL": f"unix://{redis_socket}" if uses_redis else ""}
    generator, processes = random.Random(seed), [SlidingWindows() for _ in range(3)]
    limit, waits = generator.randint(1, 40), []
    while len(waits) < 50:
        windows, batch_size = generator.choice(processes), generator.randint(1, 12)
        waits += await asyncio.gather(*(windows.count_hit(f"key-{seed}", limit) for _ in range(batch_size)))
    assert [wait_s == 0 for wait_s in waits] == [index < limit for index in range(len(waits))]
    assert max(waits) <= 60


async def test_shared_hits_expire(worker_group, monkeypatch):
    first, second = SlidingWindows(), SlidingWindows()
    assert await first.count_hit("key", 1) == 0
    monkeypatch.setattr(rate_windows, "WINDOW_S", 0)
    monkeypatch.setattr(window_stores, "WINDOW_S", 0)
    assert await second.count_hit("key", 1) == 0


@pytest.mark.parametrize("scheme", ["unix", "redis+unix"])
async def test_redis_on_a_unix_socket_shares_limits_and_messages(redis_socket, settings, scheme):
    url = f"{scheme}://{redis_socket}?db=1"
    settings.A2A = {"REDIS_URL": url}
    await assert_limit_is_shared(scheme)

    layer = RedisChannelLayer(**build_channel_layers(url)["default"]["CONFIG"])
    await layer.send("channel", {"type": "wakeup"})
    assert await layer.receive("channel") == {"type": "wakeup"}
    await layer.close_pools()


def test_one_process_holds_a_role_until_it_exits(worker_group):
    code = (
        "from openclaw_a2a.db.worker_group import *; print(acquire_group_role('role'), flush=True); input()"
    )
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"True\n"
            assert subprocess.check_output(command, input=b"\n") == b"False\n"
        finally:
            holder.kill()
    assert subprocess.check_output(command, input=b"\n") == b"True\n"
