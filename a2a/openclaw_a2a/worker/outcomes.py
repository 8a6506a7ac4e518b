"""How a run ends."""

import traceback
from collections.abc import Sequence

import msgspec

from ..agents import AgentError
from ..domain.text import sanitize_text
from ..protocol.states import State
from ..protocol.types import JsonObject, Part

GENERIC_FAILURE_REASON = "Agent run failed"
_MAX_SUMMARY_LENGTH = 4_000
_MAX_TRACEBACK_LENGTH = 20_000


class Outcome(msgspec.Struct, frozen=True):
    state: State
    # The status message, which the peer sees.
    parts: Sequence[Part] = ()
    metadata: JsonObject | None = None
    # For operators only.
    error_summary: str = ""
    cause: str = ""
    exception: BaseException | None = None
    # If False, the run does not count in the usage.
    has_agent_started: bool = True

    @classmethod
    def from_reason(cls, reason: str) -> Outcome:
        """A failure that the gateway itself causes, and that the peer may read."""
        return cls(State.FAILED, [Part(reason)], error_summary=reason)

    @classmethod
    def from_removed_access(cls, *, is_continuation: bool) -> Outcome:
        """A task that has run before fails, because REJECTED would say that nothing was done."""
        state, verb = (State.FAILED, "continued") if is_continuation else (State.REJECTED, "started")
        reason = f"The operator removed this peer's access to the agent before the task {verb}."
        return cls(state, [Part(reason)], error_summary=reason, has_agent_started=False)

    @classmethod
    def from_exception(cls, error: BaseException) -> Outcome:
        """Never raises, whatever `error` is."""
        if isinstance(error, AgentError):
            public_reason, summary, cause = (
                str(getattr(error, "public_reason", "") or ""),
                _get_message(error),
                "",
            )
        else:
            public_reason, summary, cause = (
                "",
                "\n".join(_summarize_exception(error)),
                _format_traceback(error),
            )
        return cls(
            State.FAILED,
            [Part(sanitize_text(public_reason, 1000) or GENERIC_FAILURE_REASON)],
            error_summary=sanitize_text(summary, _MAX_SUMMARY_LENGTH),
            cause=sanitize_text(cause[-_MAX_TRACEBACK_LENGTH:], _MAX_TRACEBACK_LENGTH),
            exception=error,
        )


COMPLETED = Outcome(State.COMPLETED)
CANCELED = Outcome(State.CANCELED)


def _summarize_exception(error: BaseException, depth: int = 0) -> list[str]:
    """One `Type: message` for `error`, and an indented one for each member if it is a group."""
    message = _get_message(error)
    lines = [f"{'  ' * depth}{type(error).__name__}{': ' if message else ''}{message}"]
    if isinstance(error, BaseExceptionGroup) and depth < 10:
        lines += [line for member in error.exceptions for line in _summarize_exception(member, depth + 1)]
    return lines


def _get_message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _format_traceback(error: BaseException) -> str:
    try:
        return "".join(traceback.format_exception(error))
    except Exception:  # Formatting imports modules, which fails while file descriptors are exhausted.
        return ""
