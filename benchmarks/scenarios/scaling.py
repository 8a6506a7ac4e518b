"""Throughput with more processes, and latency while other work is waiting."""

import socket
from contextlib import contextmanager
from functools import partial
from itertools import batched

from django.db import transaction

from tests.support.gateway import build_message
from tests.support.services import Postgres, Redis
lazy from openclaw_a2a.models import Agent, Grant, Peer
lazy from openclaw_a2a.outbound import send

from .. import servers
from ..load.workloads import BATCH, JSON_RPC
from ..load.wrk import measure_interleaved
from ..programs.streaming_agent import HOLD
from ..results import compare_rates

COMMIT_DELAY_US = 5_000
JOBS_PER_BUSY_AGENT = 3
DELIVERIES_PER_CONVERSATION = 100


def measure_processes(environment):
    """Several processes against one."""

    def compare_with_one_process(work, workers, create_urls, at_least=None):
        def run_gateway(count):
            return servers.run_gateway(
                "serve", environment.create_directory(), workers=count, **create_urls()
            )

        with run_gateway(1) as one, run_gateway(workers) as several:
            reference, load = measure_interleaved([(one, JSON_RPC), (several, JSON_RPC)], environment.sizes)
        return compare_rates(work, load, "one process", reference, at_least=at_least)

    with Postgres(commit_delay=COMMIT_DELAY_US, commit_siblings=0) as postgres, Redis() as redis:
        yield compare_with_one_process(
            "Send, four processes on PostgreSQL",
            4,
            lambda: {"database_url": postgres.create_database(), "redis_url": redis.create_database()},
            at_least=0.9,
        )
    yield compare_with_one_process("Send, two processes on SQLite", 2, dict)


def measure_backlogs(environment):
    """Another peer's sends on one connection, while work is waiting."""
    sizes = environment.sizes
    backlogs = {
        f"{sizes.queued_tasks:,} queued tasks": partial(_queue_tasks, 1, sizes.queued_tasks + 1),
        f"{sizes.busy_agents:,} busy agents": partial(_queue_tasks, sizes.busy_agents, JOBS_PER_BUSY_AGENT),
        f"{sizes.pending_deliveries:,} pending deliveries": partial(
            _queue_deliveries, sizes.pending_deliveries
        ),
    }
    for database, create_url in {
        "SQLite": lambda: "",
        "PostgreSQL": environment.postgres.create_database,
    }.items():

        def run_gateway(create_url=create_url):
            return servers.run_gateway("serve", environment.create_directory(), database_url=create_url())

        with run_gateway() as idle:
            for name, create_backlog in backlogs.items():
                with run_gateway() as busy, create_backlog(busy):
                    busy.wait_until_idle()
                    reference, load = measure_interleaved([(idle, JSON_RPC), (busy, JSON_RPC)], sizes, 1)
                yield compare_rates(
                    f"Send with {name}, on {database}", load, "idle", reference, at_least=0.67
                )


@contextmanager
def _queue_tasks(agent_count, tasks_per_agent, server):
    """Each agent has one slot, which a task that never ends holds."""
    agent_ids = [f"busy-{index}" for index in range(agent_count)]

    server.gateway.run_function(partial(_create_agents, agent_ids))
    with server.create_client("streaming") as client:
        for tenants in batched(agent_ids * tasks_per_agent, BATCH, strict=False):
            responses = client.post("/a2a/v1", json=[*map(_build_send_request, tenants)]).json()
            assert all("result" in each for each in responses), responses
    yield


def _create_agents(agent_ids):
    fields = {"backend": "python", "config": {"target": servers.STREAMING_AGENT}, "max_concurrency": 1}
    agents = Agent.objects.bulk_create(Agent(id=each, exposed=False, **fields) for each in agent_ids)
    peer = Peer.objects.get(name="streaming")
    Grant.objects.bulk_create(Grant(peer=peer, agent=agent) for agent in agents)


def _build_send_request(tenant):
    params = {"tenant": tenant, "message": build_message(HOLD), "configuration": {"returnImmediately": True}}
    return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}


@contextmanager
def _queue_deliveries(count, server):
    """The recipient's port is bound but not listening, so it refuses every connection."""

    with socket.socket() as recipient:
        recipient.bind(("127.0.0.1", 0))
        server.gateway.add_peer("offline", "--url", f"http://127.0.0.1:{recipient.getsockname()[1]}/")
        server.gateway.run_function(partial(_send_messages, count))
        yield


def _send_messages(count):
    for indexes in batched(range(count), DELIVERIES_PER_CONVERSATION, strict=False):
        with transaction.atomic():
            for _ in indexes:
                send("offline", "Hello", context_id=f"conversation-{indexes[0]}", wait=False)
