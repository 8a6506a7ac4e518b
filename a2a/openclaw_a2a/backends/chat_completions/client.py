"""Sends requests to a server that has OpenAI's `/chat/completions` endpoint."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field

import aiohttp
import msgspec
from yarl import URL

from ...agents import Output
from ...domain.text import redact_secret, to_single_line
from ...outbound.errors import SendError, parse_retry_after
from ...outbound.transport import open_request, read_body
from ...protocol import limits
from ...protocol.types import JsonObject
from ...telemetry import client_spans, tracing
from .errors import LOG_ADVICE, URL_ADVICE, IdleTimeoutError, ServerConnectionError, ServerError
from .reply import ReplyDecoder
from .retries import compute_retry_delay_s, replace_refused_parameter

CHAT_PATH = "chat/completions"

_TOKEN_ADVICE = "Give the agent the token that the server expects."
_ADVICE_BY_STATUS = {401: _TOKEN_ADVICE, 403: _TOKEN_ADVICE, 404: URL_ADVICE, 405: URL_ADVICE}


class _Model(msgspec.Struct):
    id: str


class _ModelList(msgspec.Struct):
    data: list[_Model]


@dataclass(frozen=True, repr=False)
class ChatClient:
    """Every failure is a `ServerError`, whose text contains neither `token` nor any of `secrets`."""

    target: str
    _: KW_ONLY
    token: str = ""
    # Empty for a bearer token in Authorization.
    token_header: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    advice_by_status: Mapping[int, str] = field(default_factory=dict)
    idle_timeout_s: float | None = None
    # Leave at 0 if a request has side effects.
    max_retries: int = 0

    def build_url(self, path: str) -> URL:
        target = URL(self.target)
        base_path = target.path.rstrip("/").removesuffix(f"/{CHAT_PATH}") or "/v1"
        return target.with_path(f"{base_path}/{path}", keep_query=True)

    async def list_models(self) -> list[str]:
        async with self.request("GET", "models") as response:
            body = await _read_text(response)
        try:
            return [model.id for model in msgspec.json.decode(body, type=_ModelList).data]
        except msgspec.DecodeError, RecursionError:
            raise ServerError(f"The list is unreadable: {self._sanitize_excerpt(body)}", URL_ADVICE) from None

    async def stream_reply(self, body: JsonObject) -> AsyncGenerator[Output]:
        """Yield the reply's text and then its usage, which a failed or canceled reply yields too.

        A None in `body` omits that parameter. Closing the generator closes the connection, which stops
        the server.
        """
        stream_options = {"include_usage": True} if body.get("stream", True) else None
        body = {"stream": True, "stream_options": stream_options} | body
        body = {name: value for name, value in body.items() if value is not None}
        retry_count = 0
        while True:
            decoder = ReplyDecoder(self._sanitize_excerpt)
            try:
                async with aclosing(self._read_reply(body, decoder)) as texts:
                    async for text in texts:
                        yield text
            except (ServerError, asyncio.CancelledError) as error:
                if usage := decoder.get_reported_usage() or decoder.estimate_usage(body["messages"]):
                    yield usage
                if not isinstance(error, ServerError) or decoder.has_text:
                    raise
                if adapted_body := replace_refused_parameter(body, error):
                    body = adapted_body
                    continue
                if (
                    retry_count >= self.max_retries
                    or (delay_s := compute_retry_delay_s(error, retry_count)) is None
                ):
                    raise
                retry_count += 1
                await asyncio.sleep(delay_s)
            else:
                if usage := decoder.get_reported_usage():
                    yield usage
                return

    @asynccontextmanager
    async def request(
        self, method: str, path: str, body: JsonObject | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises `ServerError` unless the status is 200."""
        data = None if body is None else msgspec.json.encode(body)
        url, headers = self.build_url(path), self._build_headers()
        try:
            async with open_request(
                method, url, headers, data, timeout_s=self.idle_timeout_s, is_stream=True
            ) as response:
                if response.status != 200:
                    raise await self._build_status_error(response)
                yield response
        except SendError as error:
            if isinstance(error.__context__, aiohttp.SocketTimeoutError):
                raise IdleTimeoutError(f"The server sent nothing for {self.idle_timeout_s:g} s") from None
            error_class = ServerConnectionError if error.is_transient else ServerError
            raise error_class(self._sanitize_excerpt(str(error)), error.advice or LOG_ADVICE) from None

    async def _read_reply(self, body: JsonObject, decoder: ReplyDecoder) -> AsyncGenerator[str]:
        with client_spans.start_chat_span(str(body.get("model", "")), URL(self.target)) as span:
            try:
                async with self.request("POST", CHAT_PATH, body) as response:
                    if response.content_type == "text/event-stream":
                        while not decoder.is_done and (data := await response.content.readany()):
                            for text in decoder.decode_stream(data):
                                yield text
                    else:
                        for text in decoder.decode_body(await _read_text(response)):
                            yield text
            except ServerConnectionError, IdleTimeoutError:
                # After the finish reason, only the usage can be missing.
                if not decoder.finish_reason:
                    raise
            finally:
                if span:
                    client_spans.record_finish_reason(span, decoder.finish_reason)
                    if usage := decoder.get_reported_usage():
                        tracing.record_usage(span, usage.input_tokens, usage.output_tokens)
        decoder.require_normal_finish()

    async def _build_status_error(self, response: aiohttp.ClientResponse) -> ServerError:
        status, body = response.status, ""
        with suppress(aiohttp.ClientError):
            body = await _read_text(response)
        return ServerError(
            f"HTTP {status}: {self._sanitize_excerpt(body)}",
            {**_ADVICE_BY_STATUS, **self.advice_by_status}.get(status, LOG_ADVICE),
            status,
            retry_after_s=parse_retry_after(response.headers),
        )

    def _build_headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json", **self.headers}
        if self.token and self.token_header.lower() in ("", "authorization"):
            headers["Authorization"] = f"Bearer {self.token}"
        elif self.token:
            headers[self.token_header] = self.token
        return headers

    def _sanitize_excerpt(self, text: str) -> str:
        """Return one short, printable line without secrets."""
        for secret in (self.token, *self.secrets):
            text = redact_secret(text, secret)
        return to_single_line(text)


async def _read_text(response: aiohttp.ClientResponse) -> str:
    """Stops reading shortly after `limits.RESPONSE_BYTES`."""
    return (await read_body(response, limits.RESPONSE_BYTES)).decode(errors="replace")
