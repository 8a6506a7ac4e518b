"""Three replicas on their own PostgreSQL and Redis, and the faults that can be injected into them."""

import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psutil
import psycopg

from tests.support.databases import create_migrated_database
from tests.support.gateway import Gateway, find_free_port, run_gateways, wait_until
from tests.support.services import Postgres, Redis

from . import agent
from .guards import REMOVED_GUARDS_VARIABLE
from .installation import MAX_OPEN_PER_PEER, create_agents_and_peers

LEASE_S = 2
# The documented bound on how long a dead replica's runs stay working.
_RECOVERY_S = LEASE_S + 5
# After an outage, a replica may answer UNAVAILABLE for this long.
_RECONNECT_S = 5
_SETTINGS = {
    "DJANGO_SETTINGS_MODULE": "tests.faults.settings",
    "A2A_PYTHON_AGENTS": agent.PYTHON_TARGET,
    "A2A_BACKENDS": agent.BACKEND_PATH,
    "A2A_MCP": "on",
    "A2A_LEASE_S": LEASE_S,
    "A2A_DRAIN_S": 0.5,
    # Never reached, but counted in Redis.
    "A2A_RATE_LIMIT_PER_MINUTE": 1_000_000,
    "A2A_MAX_OPEN_PER_PEER": MAX_OPEN_PER_PEER,
}
_RESUMABLE_WORKERS_QUERY = """
    SELECT worker.name FROM openclaw_a2a_job job
    JOIN openclaw_a2a_worker worker ON worker.id = job.worker JOIN openclaw_a2a_task task ON task.id = task_id
    WHERE job.resumable AND task.output_bytes > 0 AND task.agent_id <> 'limited'
    GROUP BY 1 ORDER BY count(*) DESC
"""
_COUNTERS_QUERY = (
    "SELECT peer_name, state, sum(task_count)::int FROM openclaw_a2a_hourlytaskstats GROUP BY 1, 2"
)
_WAL_WRITER_QUERY = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
_WAL_WRITER_PAUSE_S = 1
FAULTS = ["kill", "pause", "sigterm", "postgres_restart", "redis_restart"]


class Outage(NamedTuple):
    """A period in which an injected fault explains a replica's UNAVAILABLE responses."""

    url: str
    started_at: float
    ended_at: float


class Cluster:
    def __init__(self, directory, postgres, redis, removed_guards):
        self.postgres, self.redis = postgres, redis
        environment = {
            "DATABASE_URL": create_migrated_database(postgres),
            "REDIS_URL": redis.url,
            **_SETTINGS,
        }
        environment[REMOVED_GUARDS_VARIABLE] = " ".join(removed_guards)
        self.replicas = [Gateway(directory, **environment, A2A_GRPC_PORT=find_free_port()) for _ in range(3)]
        self.database_url = environment["DATABASE_URL"]
        self.fault_counts = Counter()
        self.exit_times = {}
        self.paused_groups = set()
        self.outages = []
        self._newest_replica = None

    @classmethod
    @contextmanager
    def start(cls, directory, removed_guards=(), commit_delay_ms=0):
        with ExitStack() as stack:
            postgres = stack.enter_context(Postgres(commit_delay=commit_delay_ms * 1000, commit_siblings=0))
            cluster = cls(directory, postgres, stack.enter_context(Redis()), removed_guards)
            stack.enter_context(run_gateways(cluster.replicas))
            cluster.replicas[0].run_function(create_agents_and_peers)
            yield cluster

    def inject_fault(self, fault, rng):
        """A pause or a Redis restart may come while the last fault's replica is still starting."""
        if fault not in ("pause", "redis_restart"):
            self.wait_until_ready()
        getattr(self, f"_inject_{fault}")(rng)
        self.fault_counts[fault] += 1

    def wait_until_ready(self):
        for replica in self.replicas:
            replica.wait_until_ready()

    def read_task_counters(self):
        """Return the console's number of finished tasks, by (peer, state)."""
        with psycopg.connect(self.database_url) as database:
            return Counter({(peer, state): count for peer, state, count in database.execute(_COUNTERS_QUERY)})

    def _inject_kill(self, rng):
        """Every other kill hits the replica with the most resumable runs that have output."""
        replica = rng.choice(self.replicas)
        if self.fault_counts["kill"] % 2 == 0:
            replica = wait_until(self._find_replica_with_resumable_runs, timeout=60, interval=0.1)
        replica.kill()
        self._restart_replica(replica)

    def _find_replica_with_resumable_runs(self):
        with psycopg.connect(self.database_url) as database:
            process_ids = [
                int(name.rpartition(":")[2]) for (name,) in database.execute(_RESUMABLE_WORKERS_QUERY)
            ]
        replicas = {replica.process.pid: replica for replica in self.replicas}
        return next((replicas[pid] for pid in process_ids if pid in replicas), None)

    def _inject_pause(self, rng):
        replica = rng.choice([replica for replica in self.replicas if replica is not self._newest_replica])
        self.paused_groups.add(replica.process.pid)
        with self._record_outage([replica]):
            replica.signal_all(signal.SIGSTOP)
            time.sleep(_RECOVERY_S + rng.random())
            replica.signal_all(signal.SIGCONT)

    def _inject_sigterm(self, rng):
        """One step of a rolling restart: each replica in turn."""
        replica = self.replicas[self.fault_counts["sigterm"] % len(self.replicas)]
        with self._record_outage([replica]):
            assert replica.stop() == 0, replica.log[-5000:]
        self._restart_replica(replica)

    def _inject_postgres_restart(self, rng):
        with self._record_outage(self.replicas):
            if crash := self.fault_counts["postgres_restart"] % 2 == 0:
                self._kill_wal_writer()
            self._restart_server(self.postgres, rng, crash)

    def _kill_wal_writer(self):
        """It is paused first. As in a power failure, recent commits survive only if they flushed the WAL."""
        with psycopg.connect(self.database_url) as database:
            [(process_id,)] = database.execute(_WAL_WRITER_QUERY)
        wal_writer = psutil.Process(process_id)
        wal_writer.suspend()
        time.sleep(_WAL_WRITER_PAUSE_S)
        wal_writer.kill()

    def _inject_redis_restart(self, rng):
        self._restart_server(self.redis, rng, crash=True)

    @contextmanager
    def _record_outage(self, replicas):
        started_at = time.monotonic()
        yield
        self.outages += [Outage(each.url, started_at, time.monotonic() + _RECONNECT_S) for each in replicas]

    def _restart_replica(self, replica):
        self.exit_times[replica.process.pid] = time.monotonic()
        self._newest_replica = replica.start(wait=False)

    def _restart_server(self, server, rng, crash):
        server.stop(immediate=crash)
        time.sleep(rng.uniform(0, 1.5 * LEASE_S))
        server.start()
