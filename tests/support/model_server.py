"""A scripted OpenAI-compatible server on a real socket."""

import json
import select
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler

from .http_server import BackgroundServer

DONE = b"data: [DONE]\n\n"
DISCONNECT = "close the connection"
HANG = "wait until the client disconnects"


def encode_event(**fields):
    return f"data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode()


def encode_delta(text):
    return encode_event(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": None}])


def encode_finish(reason="stop"):
    return encode_event(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])


def encode_usage(prompt_tokens, completion_tokens):
    return encode_event(
        choices=[], usage={"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    )


def build_stream(*texts):
    return [*map(encode_delta, texts), encode_finish(), encode_usage(11, 7), DONE]


@dataclass
class PlainResponse:
    """A response that is not a stream."""

    status: int
    body: object
    headers: tuple = ()


@dataclass
class Request:
    path: str
    headers: Message
    body: dict | None
    abandoned: bool = False


class ModelServer(BackgroundServer):
    """`build_response(request)` returns a `PlainResponse` or stream steps: bytes, `DISCONNECT`, `HANG`."""

    def __init__(self):
        super().__init__(_Handler)
        self.requests = []
        self.models = PlainResponse(200, {"data": [{"id": "tiny"}, {"id": "openclaw/main"}]})
        self.build_response = lambda request: build_stream("Hello", " there")

    def set_response(self, response):
        self.build_response = lambda request: response


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests.append(Request(self.path, self.headers, None))
        self._send_plain(self.server.models)

    def do_POST(self):
        request = Request(
            self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        self.server.requests.append(request)
        response = self.server.build_response(request)
        if isinstance(response, PlainResponse):
            self._send_plain(response)
        else:
            self._send_stream(request, response)

    def _send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_plain(self, response):
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **dict(response.headers)}
        self._send_headers(response.status, headers)
        self.wfile.write(body)

    def _send_stream(self, request, steps):
        self._send_headers(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for step in steps:
            if step is HANG:
                request.abandoned = bool(select.select([self.connection], [], [], 170)[0])
            if step is HANG or step is DISCONNECT:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step))
        self.wfile.write(b"0\r\n\r\n")
