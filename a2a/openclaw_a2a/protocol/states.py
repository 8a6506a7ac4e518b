"""Task states, and every move between them."""

from enum import StrEnum
from functools import cached_property


class State(StrEnum):
    # In the order of their protobuf numbers, which ProtoJSON accepts in place of names.
    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"

    @cached_property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


TERMINAL = frozenset({State.COMPLETED, State.FAILED, State.CANCELED, State.REJECTED})
# The task waits for another message from its peer.
INTERRUPTED = frozenset({State.INPUT_REQUIRED, State.AUTH_REQUIRED})
# A send returns, and a stream closes, at one of these.
TERMINAL_OR_INTERRUPTED = TERMINAL | INTERRUPTED

# A task is working from the moment it is accepted, queued or not, so `submitted` is never stored.
TRANSITIONS: dict[State, frozenset[State]] = {
    State.SUBMITTED: frozenset({State.WORKING}),
    State.WORKING: TERMINAL_OR_INTERRUPTED | {State.WORKING},
    **dict.fromkeys(INTERRUPTED, frozenset({State.WORKING, State.CANCELED})),
}
STORED = tuple(state for state in State if state in TRANSITIONS[State.WORKING])


class IllegalTransition(Exception):
    """A fault in the gateway, never in a request."""


def require_transition(old: State, new: State) -> None:
    if new not in TRANSITIONS.get(old, ()):
        raise IllegalTransition(f"A task cannot go from {old.label} to {new.label}")
