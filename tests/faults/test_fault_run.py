import pytest

from tests.support.services import Postgres, Redis, require_dependency

from .bindings import BINDINGS
from .cluster import FAULTS
from .run import run_with_faults

MAX_ATTEMPTS = 4

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(autouse=True)
def require_servers():
    require_dependency(
        Postgres.is_available() and Redis.is_available(), "PostgreSQL or Redis is not installed"
    )


def assert_rules_are_violated(tmp_path, expected_rules, **options):
    """A removed guard shows only if a race occurs, so the run is repeated until each has."""
    remaining_rules = set(expected_rules)
    for attempt_number in range(MAX_ATTEMPTS):
        (directory := tmp_path / str(attempt_number)).mkdir()
        report = run_with_faults(directory, **options)
        if not (remaining_rules := remaining_rules - report.violated_rules):
            return
    pytest.fail(f"Not detected: {remaining_rules}\n{report}")


def test_every_invariant_holds_through_each_kind_of_fault(tmp_path):
    report = run_with_faults(tmp_path, tasks=1000, faults=len(FAULTS), rate=150)
    assert not report.violated_rules, str(report)
    assert report.counts["TASK_STATE_COMPLETED"] > 500
    assert all(report.counts[f"{kind}: {name}"] for kind in ("tasks", "streams") for name in BINDINGS)
    assert report.counts["TASK_STATE_CANCELED"]
    assert report.counts["streams resumed"]
    assert report.counts["requests retried"]
    assert report.counts["runs reattached"]
    assert report.counts["requests refused by MAX_OPEN_PER_PEER"]
    assert report.counts["messages for an agent without a grant"]


def test_the_checker_detects_removed_guards(tmp_path):
    """Only the guards whose removal needs no fault to show."""
    rules = {
        "deduplication": "no message runs twice",
        "conversation_order": "a conversation runs in order and alone",
        "stream_cursor": "no stream has a gap or a repeat",
        "grants": "a task runs only on the permitted agent that it named",
        "agent_concurrency": "an agent stays within its max_concurrency",
        "peer_reservations": "a peer stays within MAX_OPEN_PER_PEER",
        "lock_retry": "no deadlock or lock timeout reaches a peer",
        "counter_sums": "each finished task is counted once",
        "ownership": "nothing reaches the wrong peer",
    }
    # A short timeout, because without deduplication every retry adds a task.
    assert_rules_are_violated(
        tmp_path, rules.values(), tasks=1000, faults=0, without=list(rules), timeout_s=10
    )


def test_the_checker_detects_a_restarted_run_and_concurrent_claims_of_one_slot(tmp_path):
    """With little other traffic and slow commits, the replicas' claims overlap."""
    assert_rules_are_violated(
        tmp_path,
        [
            "no message runs twice",
            "a reply has no gap or repeat",
            "an agent stays within its max_concurrency",
        ],
        tasks=200,
        faults=1,
        kinds=["kill"],
        activities=["stream_resumable_task", "send_to_limited_agent"],
        commit_delay_ms=30,
        without=["single_start", "agent_reservations"],
    )


def test_the_checker_detects_a_commit_that_a_database_crash_loses(tmp_path):
    options = {"kinds": ["postgres_restart"], "without": ["durable_commit"], "timeout_s": 15}
    assert_rules_are_violated(tmp_path, ["no acknowledged task is lost"], tasks=0, faults=1, **options)
