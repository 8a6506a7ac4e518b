"""One fault run. The seed fixes the messages and the faults; their timing varies."""

import asyncio
import itertools
import random
import time
from collections import Counter
from dataclasses import dataclass

import uvloop

from .agent import read_executions
from .bindings import BINDINGS
from .checker import Checker
from .cluster import FAULTS, Cluster
from .sampler import OpenTaskSampler
from .traffic import ACTIVITIES, Traffic

_MAX_EXAMPLES = 3


@dataclass
class Report:
    counts: dict
    violations: dict

    @property
    def violated_rules(self):
        return {rule for rule, found in self.violations.items() if found}

    def __str__(self):
        lines = [f"{count:>9,}  {name}" for name, count in self.counts.items()]
        for rule, found in self.violations.items():
            lines.append(f"{f'{len(found):,} FAIL' if found else 'ok':>9}  {rule}")
            lines += [f"{'':>11}{example[:600]}" for example in found[:_MAX_EXAMPLES]]
        return "\n".join(lines)


def run_with_faults(
    directory,
    *,
    tasks,
    faults,
    seed=1,
    rate=250,
    kinds=FAULTS,
    activities=ACTIVITIES,
    without=(),
    commit_delay_ms=0,
    timeout_s=90,
    report_progress=print,
):
    """Run until there have been at least `tasks` tasks and `faults` faults."""
    started_at = time.monotonic()
    with Cluster.start(directory, without, commit_delay_ms) as cluster:
        traffic = Traffic(cluster.replicas, seed, rate, timeout_s)
        client_log, sampler = traffic.log, OpenTaskSampler(cluster.database_url)

        def inject_faults():
            rng = random.Random(seed)
            # Each kind comes once in every round.
            rounds = (rng.sample(kinds, len(kinds)) for _ in itertools.count())
            for number, fault in enumerate(
                itertools.islice(itertools.chain.from_iterable(rounds), faults), 1
            ):
                time.sleep(rng.uniform(0.5, 1.5))
                cluster.inject_fault(fault, rng)
                progress = f"{len(client_log.messages):,} messages, {time.monotonic() - started_at:.0f} s"
                report_progress(f"fault {number} of {faults}: {fault}, at {progress}")
            cluster.wait_until_ready()

        async def run_traffic():
            injection = asyncio.create_task(asyncio.to_thread(inject_faults))

            def is_finished():
                if injection.done():
                    injection.result()  # Raises if a replica has exited by itself.
                return injection.done() and len(client_log.messages) >= tasks

            sampling = asyncio.create_task(sampler.sample_until_canceled())
            await traffic.generate_load(activities, is_finished)
            assert sampling.cancel(), sampling.exception()

        uvloop.run(run_traffic())
        task_counters = cluster.read_task_counters()
        deadlock_count = cluster.postgres.log_path.read_text().count("deadlock detected")
    executions = read_executions(directory)
    violations = Checker(client_log, executions, cluster, sampler.max_counts, task_counters).find_violations()
    # channels_redis logs its own traceback if Redis stops during its clean-up task.
    tracebacks = (entry for replica in cluster.replicas for entry in replica.log.split("Traceback")[1:])
    violations["the gateway's code logs no traceback"] = [
        each for each in tracebacks if "/openclaw_a2a/" in each
    ]
    outcomes = Counter(f"{view.state} {view.reason}".strip() for view in client_log.final_views.values())
    counts = {
        "tasks": len(client_log.final_views),
        **dict(outcomes.most_common()),
        **_count_by_binding(client_log),
        "runs": sum(not each.is_resumed for each in executions),
        "runs reattached": sum(each.is_resumed for each in executions),
        **client_log.counts,
        "unfinished tasks of one peer, at most": max(sampler.max_counts.values()),
        "deadlocks that PostgreSQL reported": deadlock_count,
        **{f"faults: {name}": count for name, count in cluster.fault_counts.items()},
        "seconds": round(time.monotonic() - started_at),
    }
    return Report(counts, violations)


def _count_by_binding(client_log):
    acknowledged = [sent for sent in client_log.messages if sent.task_ids]
    counters = {
        "tasks": Counter(sent.binding for sent in acknowledged),
        "streams": Counter(sent.binding for sent in acknowledged if sent.events),
        "cancels": Counter(sent.binding for sent in acknowledged if sent.canceled_at),
    }
    return {f"{kind}: {name}": counter[name] for kind, counter in counters.items() for name in BINDINGS}
