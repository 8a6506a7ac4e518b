"""The lifecycle of a job: one message that waits for its run, or is in it.

Admission creates a job in AWAITING_APPROVAL or QUEUED. `storage.jobs.transition_jobs` makes every other
change, by this table. In any state, the row is deleted when its task leaves TASK_STATE_WORKING.
"""

from datetime import UTC, datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

import msgspec

from .snapshots import RequestContext, TaskSnapshot


class JobState(StrEnum):
    AWAITING_APPROVAL = auto()
    QUEUED = auto()
    RUNNING = auto()
    CANCEL_REQUESTED = auto()
    # Running, after at least one refused cancel.
    CANCEL_REFUSED = auto()


class JobEvent(Enum):
    APPROVE = auto()
    CLAIM = auto()
    REQUEST_CANCEL = auto()
    REFUSE_CANCEL = auto()


class JobTransition(NamedTuple):
    sources: tuple[JobState, ...]
    target: JobState


JOB_TRANSITIONS = {
    JobEvent.APPROVE: JobTransition((JobState.AWAITING_APPROVAL,), JobState.QUEUED),
    JobEvent.CLAIM: JobTransition((JobState.QUEUED,), JobState.RUNNING),
    JobEvent.REQUEST_CANCEL: JobTransition(
        (JobState.RUNNING, JobState.CANCEL_REFUSED), JobState.CANCEL_REQUESTED
    ),
    JobEvent.REFUSE_CANCEL: JobTransition((JobState.CANCEL_REQUESTED,), JobState.CANCEL_REFUSED),
}
# In these states the job has a worker.
STARTED_STATES = frozenset({JobState.RUNNING, JobState.CANCEL_REQUESTED, JobState.CANCEL_REFUSED})


class Claim(msgspec.Struct, kw_only=True):
    """A run that a worker must now execute: one task or, in collect mode, several."""

    tasks: list[TaskSnapshot]
    job_ids: list[int]
    started_at: datetime
    request_context: RequestContext
    is_resumed: bool = False

    @property
    def needs_grant(self) -> bool:
        """Whether the peer named the agent, and the run has yet to start."""
        return not self.is_resumed and self.tasks[0].needs_grant

    @property
    def age_s(self) -> float:
        return (datetime.now(UTC) - self.started_at).total_seconds()
