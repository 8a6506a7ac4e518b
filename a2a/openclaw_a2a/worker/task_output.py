"""Validates an agent's outputs, applies the size limits, and turns them into task updates. No I/O.

Runs, the playground and `openclaw_a2a.testing` all handle output here.
"""

from bisect import bisect_right
from typing import Any

import msgspec
from django.utils.functional import Promise
from msgspec.structs import replace

from .. import agents
from ..agents import AgentError
from ..domain.snapshots import TaskSnapshot, TaskUpdate, get_encoded_size
from ..protocol import limits
from ..protocol.ids import generate_id
from ..protocol.log import Chunk, Delta, Entry, Status, fold_artifacts, get_reply_text
from ..protocol.states import State
from ..protocol.types import REPLY_ARTIFACT, Artifact, JsonObject, Part
from .outcomes import COMPLETED, Outcome

_MAX_TOKEN_COUNT = 2**40
_OUTPUT_LIMIT_REASON = f"The output passed the limit of {limits.TASK_BYTES} bytes. What fitted is kept."
_REPLACEMENT_LIMIT_REASON = (
    f"The run replaced more than the limit of {limits.REPLACED_BYTES} bytes of output."
)

_encode_json = msgspec.json.Encoder().encode


class OutputLimitError(AgentError):
    def __init__(self, reason: str = _OUTPUT_LIMIT_REASON) -> None:
        super().__init__(reason, public_reason=reason)


class TaskOutput:
    """The output of one run for one task."""

    def __init__(self, task: TaskSnapshot, *, counts_usage: bool = True, **fields: Any) -> None:
        """`fields` are stored with the first update. In a collected run only one task `counts_usage`."""
        # The latest committed version.
        self.task = task
        self.pending_entries: list[Entry] = []
        self._fields = fields
        self._marks_resumable = False
        self._counts_usage = counts_usage
        self._earlier_artifacts = task.artifacts
        self._artifact_entries: list[Entry] = []
        self._sizes = {each.artifact_id: get_encoded_size(each) for each in task.artifacts}
        if REPLY_ARTIFACT in self._sizes:
            self._sizes[REPLY_ARTIFACT] = _get_text_size(get_reply_text(task.artifacts))
        self._output_bytes = task.output_bytes
        self._max_output_bytes = task.output_bytes + task.remaining_bytes
        self._notice_bytes = self._replaced_bytes = 0

    @property
    def has_changes(self) -> bool:
        return bool(self.pending_entries or self._marks_resumable) or any(
            getattr(self.task, name) != value for name, value in self._fields.items()
        )

    def handle_output(self, output: object) -> Outcome | None:
        """Return an outcome if `output` ends the run. Raise `AgentError` if it is invalid or too large."""
        if type(output) is str:
            self._append_text(output)
            return None
        match output:
            case str() | Promise():
                self._append_text(_to_plain_text(output))
            case agents.ReplaceText(text):
                self._discard_artifact(REPLY_ARTIFACT)
                self._append_text(_to_plain_text(text), replaces=True)
            case agents.Progress(text):
                self._report_progress(_to_plain_text(text))
            case agents.Artifact():
                self._add_artifact(output)
            case agents.Usage(input_tokens, output_tokens):
                self._add_tokens("input_tokens", input_tokens)
                self._add_tokens("output_tokens", output_tokens)
            case agents.TaskMetadata(values):
                self._add_metadata(_copy_as(values, JsonObject))
            case agents.Checkpoint(value):
                self._fields["checkpoint"] = _validate_checkpoint(_to_plain_text(value))
                self._marks_resumable |= bool(output.resumable)
            case agents.DirectMessage(text):
                self._append_text(_to_plain_text(text))
                self._fields["direct_reply"] = True
                return COMPLETED
            case agents.Ask(text, parts):
                state = (
                    State.AUTH_REQUIRED if isinstance(output, agents.AuthRequired) else State.INPUT_REQUIRED
                )
                text_parts = [Part(_to_plain_text(text))] if text or not parts else []
                all_parts = _copy_as([*text_parts, *parts], list[Part])
                return self._build_outcome(state, all_parts, _copy_as(output.metadata, JsonObject | None))
            case agents.Reject(text):
                return self._build_outcome(State.REJECTED, [Part(_to_plain_text(text))])
            case _:
                raise AgentError(f"The agent yielded a {type(output).__name__} that is not a valid output")
        return None

    def take_update(self) -> TaskUpdate:
        """Move the pending entries into an update of the working task."""
        update = self.task.build_update(self.pending_entries, output_bytes=self._output_bytes, **self._fields)
        update.resumable = self._marks_resumable
        self.pending_entries, self._marks_resumable = [], False
        return update

    def restore_update(self, update: TaskUpdate) -> None:
        """Undo `take_update`, after the database has refused `update`."""
        self.pending_entries[:0] = update.entries
        self._marks_resumable |= update.resumable

    def build_final_update(self, outcome: Outcome) -> TaskUpdate:
        entries = [*self.pending_entries]
        if outcome.state is State.COMPLETED and REPLY_ARTIFACT in self._sizes:
            if entries and isinstance(entries[-1], Delta):
                entries[-1] = replace(entries[-1], last=True)
            else:
                entries.append(Delta("", append=True, last=True))
        entries.append(self.task.build_status(outcome.state, outcome.parts, outcome.metadata))
        update = self.task.build_update(
            entries,
            artifacts=fold_artifacts(self._artifact_entries, self._earlier_artifacts),
            output_bytes=self._output_bytes,
            error_summary=outcome.error_summary,
            cause=outcome.cause,
            **self._fields,
        )
        update.exception = outcome.exception
        if self._counts_usage and outcome.has_agent_started:
            update.run_reported_usage = "input_tokens" in self._fields
        return update

    def fold_committed_artifacts(self) -> list[Artifact]:
        pending_count = sum(not isinstance(entry, Status) for entry in self.pending_entries)
        committed = self._artifact_entries[: len(self._artifact_entries) - pending_count]
        return fold_artifacts(committed, self._earlier_artifacts)

    def _append_text(self, text: str, *, replaces: bool = False) -> None:
        size = _get_text_size(text)
        if size > self._max_output_bytes - self._output_bytes:
            if fitting := _truncate_to_size(text, self._max_output_bytes - self._output_bytes):
                self._append_text(fitting, replaces=replaces)
            raise OutputLimitError
        if text or replaces:
            reply_size = self._sizes.get(REPLY_ARTIFACT)
            self._sizes[REPLY_ARTIFACT] = (reply_size or 0) + size
            self._output_bytes += size
            self._artifact_entries.append(delta := Delta(text, reply_size is not None and not replaces))
            self.pending_entries.append(delta)

    def _add_artifact(self, output: agents.Artifact) -> None:
        if output.artifact_id == REPLY_ARTIFACT or not output.parts:
            raise AgentError(f"An artifact needs at least one part, and an id other than {REPLY_ARTIFACT}")
        artifact_id = output.artifact_id or generate_id()
        artifact = _copy_as(
            Artifact(artifact_id, [*output.parts], output.name, output.description, output.metadata), Artifact
        )
        size = get_encoded_size(artifact)
        self._require_space(size - (0 if output.append else self._sizes.get(artifact_id, 0)))
        if not output.append:
            self._discard_artifact(artifact_id)
        self._sizes[artifact_id] = self._sizes.get(artifact_id, 0) + size
        self._output_bytes += size
        self._artifact_entries.append(chunk := Chunk(artifact, bool(output.append), bool(output.last_chunk)))
        self.pending_entries.append(chunk)

    def _discard_artifact(self, artifact_id: str) -> None:
        """A replaced artifact no longer counts as output, but it stays in the event log."""
        size = self._sizes.get(artifact_id, 0)
        self._replaced_bytes += size
        if self._replaced_bytes > limits.REPLACED_BYTES:
            raise OutputLimitError(_REPLACEMENT_LIMIT_REASON)
        self._output_bytes -= size
        self._sizes[artifact_id] = 0

    def _report_progress(self, text: str) -> None:
        """A notice is not output, so a limit truncates or drops it instead of failing the task."""
        if self._notice_bytes > limits.NOTICES_BYTES:
            return
        truncated = text if len(text) <= limits.NOTICE_LENGTH else f"{text[: limits.NOTICE_LENGTH - 1]}…"
        notice = self.task.build_status(State.WORKING, [Part(truncated)])
        self._notice_bytes += get_encoded_size(notice.message)
        if self._notice_bytes <= limits.NOTICES_BYTES:
            self.pending_entries.append(notice)

    def _add_tokens(self, field_name: str, count: object) -> None:
        if not (isinstance(count, int) and 0 <= count < _MAX_TOKEN_COUNT):
            raise AgentError(f"Usage.{field_name} must be an integer from 0 to {_MAX_TOKEN_COUNT - 1}")
        if self._counts_usage:
            self._fields[field_name] = self._fields.get(field_name, getattr(self.task, field_name)) + count

    def _add_metadata(self, values: JsonObject) -> None:
        previous = self._fields.get("metadata", self.task.metadata)
        merged = (previous or {}) | values
        added_bytes = get_encoded_size(merged) - get_encoded_size(previous)
        self._require_space(added_bytes)
        self._max_output_bytes -= added_bytes
        self._fields["metadata"] = merged

    def _build_outcome(self, state: State, parts: list[Part], metadata: JsonObject | None = None) -> Outcome:
        self._require_space(get_encoded_size(self.task.build_status(state, parts, metadata).message))
        return Outcome(state, parts, metadata)

    def _require_space(self, size: int) -> None:
        if self._output_bytes + size > self._max_output_bytes:
            raise OutputLimitError


def _to_plain_text(value: object) -> str:
    """msgspec encodes only exact `str`, not a subclass such as a rendered template, nor a lazy string."""
    if not isinstance(value, str | Promise):
        raise AgentError(f"The agent's output holds a {type(value).__name__} where text or JSON is required")
    return str.__str__(value if isinstance(value, str) else str(value))


def _copy_as(value: Any, value_type: Any) -> Any:
    """Round-trip through JSON, which validates `value` and isolates it from the agent's later changes."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_to_plain_text), type=value_type)


def _validate_checkpoint(value: str) -> str:
    if len(value.encode()) > limits.CHECKPOINT_BYTES or "\0" in value:
        raise AgentError(f"A checkpoint must be at most {limits.CHECKPOINT_BYTES} bytes, with no NUL")
    return value


def _truncate_to_size(text: str, max_bytes: int) -> str:
    lengths = range(min(len(text), max(max_bytes, 0)) + 1)
    length = bisect_right(lengths, max_bytes, key=lambda each: _get_text_size(text[:each])) - 1
    return text[: max(0, length)]


def _get_text_size(text: str) -> int:
    return len(_encode_json(text)) - len('""')
