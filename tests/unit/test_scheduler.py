"""The job state table, and fair selection among peers."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from openclaw_a2a.domain.jobs import JOB_TRANSITIONS, STARTED_STATES, JobEvent, JobState
from openclaw_a2a.storage.scheduler import ReadyJob, Scheduler


def build_jobs(peer_ids):
    return [ReadyJob(index, peer_id, f"task-{index}", "") for index, peer_id in enumerate(peer_ids)]


def test_a_job_starts_only_by_a_claim_from_the_queue_and_never_returns_to_it():
    for event, (sources, target) in JOB_TRANSITIONS.items():
        for source in sources:
            starts = source not in STARTED_STATES and target in STARTED_STATES
            assert starts == ((event, source) == (JobEvent.CLAIM, JobState.QUEUED))
            assert source not in STARTED_STATES or target in STARTED_STATES
    assert set(JOB_TRANSITIONS) == set(JobEvent)


def test_a_slot_goes_to_the_peer_with_the_fewest_runs():
    selected = Scheduler("w").select_jobs(build_jobs([1, 1, 1, 2, 2]), Counter({1: 2}), free_slots=3)
    assert [job.id for job in selected] == [3, 4, 0]


def test_a_single_slot_rotates_among_peers():
    scheduler, jobs = Scheduler("w"), build_jobs([1, 1, 2, 3])
    assert [scheduler.select_jobs(jobs, Counter(), 1)[0].peer_id for _ in range(6)] == [1, 2, 3, 1, 2, 3]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 4), max_size=30), st.integers(1, 20))
def test_selection_fills_the_slots_in_each_peers_order_and_starves_nobody(peer_ids, free_slots):
    jobs = build_jobs(peer_ids)
    selected = Scheduler("w").select_jobs(jobs, Counter(), free_slots)
    counts = Counter(job.peer_id for job in selected)
    assert len(selected) == min(free_slots, len(jobs))
    for peer_id in set(peer_ids):
        queue = [job for job in jobs if job.peer_id == peer_id]
        assert [job for job in selected if job.peer_id == peer_id] == queue[: counts[peer_id]]
        assert counts[peer_id] == len(queue) or counts[peer_id] >= max(counts.values()) - 1
