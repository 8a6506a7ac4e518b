"""Decodes one reply, streamed or whole, and decides whether the model finished normally."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ...agents import Usage
from ...protocol.sse import SseParser
from ...protocol.types import JsonObject
from .errors import ServerConnectionError, ServerError, TruncatedReplyError
from .messages import count_characters

# OpenAI's `stop`, and the synonyms that other servers pass through from their engines.
_NORMAL_FINISH_REASONS = frozenset({"stop", "eos", "eos_token", "end_turn", "stop_sequence"})
_CHARACTERS_PER_TOKEN = 4
# An `error:` field or bare JSON in a stream. An SSE parser ignores both, but servers report errors in them.
_ERROR_LINE = re.compile(rb"\n(?:error:|[\[{])")


class _Block(msgspec.Struct):
    type: str = "text"
    text: Any = None


class _Message(msgspec.Struct):
    content: str | list[_Block | str] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: Any = None


class _Choice(msgspec.Struct):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    # Without `error`, these mark an error in the formats of vLLM, Anthropic and FastAPI.
    object: str | None = None
    type: str | None = None
    detail: Any = None
    code: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class ReplyDecoder:
    """`quote` makes the server's text safe to put in an error."""

    def __init__(self, quote: Callable[[str], str]) -> None:
        self.is_done = False
        self.has_text = False
        self.finish_reason = ""
        self._sanitize_excerpt = quote
        self._parser = SseParser()
        self._previous_bytes = b"\n"
        self._has_answer = False
        self._is_refusal = False
        self._generated_character_count = 0
        self._usage: _Usage | None = None

    def decode_stream(self, data: bytes) -> Iterator[str]:
        """Yield the text of the events that `data` completes."""
        window = self._previous_bytes + data
        self._previous_bytes = window[-len("error:") :]
        for event in self._parser.feed(data):
            if event.event == "error":
                raise self._build_error(event.data)
            if event.data.strip() == "[DONE]":
                self.is_done = True
                break
            if event.event == "message" and event.data:
                yield from self._decode_document(event.data)
        if match := _ERROR_LINE.search(window):
            raise self._build_error(window[match.start() :].decode(errors="replace"))

    def decode_body(self, body: str) -> Iterator[str]:
        """Yield the text of a reply that is not streamed."""
        yield from self._decode_document(body)
        self.is_done = True

    def require_normal_finish(self) -> None:
        if not (self.finish_reason or self.is_done):
            raise ServerConnectionError("The stream was cut before the reply had ended")
        if self._is_refusal:
            raise ServerError("The model refused to answer", "", public_reason="The model refused to answer.")
        if self.finish_reason == "length":
            if self._has_answer:
                raise TruncatedReplyError
            raise ServerError(
                "The model reached its length limit before it began to answer",
                "Raise the limit on output tokens. Reasoning counts toward it.",
                public_reason="The model reached its length limit before it began to answer.",
            )
        if self.finish_reason and self.finish_reason not in _NORMAL_FINISH_REASONS:
            is_filtered = self.finish_reason == "content_filter"
            raise ServerError(
                f"The reply ended with finish_reason {self._sanitize_excerpt(self.finish_reason)}",
                public_reason="The reply was stopped by a content filter." if is_filtered else "",
            )
        if not self._has_answer:
            raise ServerError("The reply held no text", public_reason="The model's reply was empty.")

    def get_reported_usage(self) -> Usage | None:
        if not (usage := self._usage):
            return None
        input_tokens = max(usage.prompt_tokens or 0, 0)
        # Some servers count reasoning tokens only in the total.
        return Usage(
            input_tokens, max(usage.completion_tokens or 0, (usage.total_tokens or 0) - input_tokens, 0)
        )

    def estimate_usage(self, request_messages: list[JsonObject]) -> Usage | None:
        """For an interrupted reply: most servers report usage only in the last chunk."""
        if not self._generated_character_count:
            return None
        return Usage(
            math.ceil(count_characters(request_messages) / _CHARACTERS_PER_TOKEN),
            math.ceil(self._generated_character_count / _CHARACTERS_PER_TOKEN),
        )

    def _decode_document(self, document: str) -> Iterator[str]:
        try:
            chunk = _decode_chunk(document)
        except msgspec.DecodeError, RecursionError:
            raise ServerError(f"The reply is unreadable: {self._sanitize_excerpt(document)}") from None
        self._usage = chunk.usage or self._usage  # Some servers repeat a running total.
        error = chunk.error or chunk.detail or "error" in (chunk.object, chunk.type)
        for choice in chunk.choices or ():
            error = error or choice.error
            # Some servers repeat the whole reply as `message` in the last chunk.
            message = choice.delta or (None if self.has_text else choice.message)
            if message and (text := self._read_message(message)):
                self.has_text = True
                self._has_answer = self._has_answer or not text.isspace()
                yield text
            if choice.finish_reason:
                self._set_finish_reason(choice.finish_reason.lower())
        if error:
            raise self._build_error(document, error.get("code") if isinstance(error, dict) else chunk.code)

    def _read_message(self, message: _Message) -> str:
        content = message.content or ""
        text = content if isinstance(content, str) else "".join(map(_get_block_text, content))
        if message.refusal:
            self._is_refusal = True
            text += message.refusal
        if message.tool_calls:  # Gemini ends a streamed tool call with `stop`.
            self._set_finish_reason("tool_calls")
        self._generated_character_count += len(text) + len(
            str(message.reasoning_content or message.reasoning or "")
        )
        return text

    def _set_finish_reason(self, finish_reason: str) -> None:
        """A later `stop` never replaces an abnormal reason."""
        if not self.finish_reason or self.finish_reason in _NORMAL_FINISH_REASONS:
            self.finish_reason = finish_reason

    def _build_error(self, document: str, code: object = None) -> ServerError:
        status = code if isinstance(code, int) else None
        return ServerError(f"The server reported an error: {self._sanitize_excerpt(document)}", status=status)


def _get_block_text(block: _Block | str) -> str:
    if isinstance(block, str):
        return block
    return block.text if block.type in ("text", "output_text") and isinstance(block.text, str) else ""
