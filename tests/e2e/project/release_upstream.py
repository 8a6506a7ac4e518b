"""The servers that a release dump refers to: a model, a remote agent and a webhook, on one port."""

import json
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler

from tests.support.http_server import BackgroundServer


@dataclass
class Request:
    path: str
    headers: Message
    body: dict


class Upstream(BackgroundServer):
    """Until `is_upgraded`, paths under `/offline` answer 503 and the remote task `slow` keeps working."""

    def __init__(self, *, is_upgraded):
        super().__init__(_Handler)
        self.is_upgraded = is_upgraded
        self.requests = []

    def get_requests(self, path_prefix):
        return [request for request in self.requests if request.path.startswith(path_prefix)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Request(self.path, self.headers, body))
        if self.path.startswith("/offline") and not self.server.is_upgraded:
            self.send_error(503)
        elif self.path.endswith("/chat/completions"):
            chunk = {"choices": [{"index": 0, "delta": {"content": "Hello"}, "finish_reason": "stop"}]}
            self._send_body("text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        elif self.path.endswith("/hook"):
            self._send_body("application/json", "{}")
        else:
            response = json.dumps({"jsonrpc": "2.0", "id": body["id"], "result": self._build_result(body)})
            if body["method"] == "SendStreamingMessage":
                self._send_body("text/event-stream", f"data: {response}\n\n")
            else:
                self._send_body("application/json", response)

    def _build_result(self, body):
        slow_state = "COMPLETED" if self.server.is_upgraded else "WORKING"
        if not (message := body["params"].get("message")):
            return _build_task("slow", "context-of-slow", slow_state, "Late")
        text = message["parts"][0]["text"]
        context_id = message.get("contextId") or f"context-of-{text}"
        if message.get("taskId"):
            return {"task": _build_task(message["taskId"], context_id, "COMPLETED", f"So far. {text}")}
        state = {"ask": "INPUT_REQUIRED", "slow": slow_state}.get(text, "COMPLETED")
        return {"task": _build_task(text, context_id, state, "" if text == "slow" else "So far. ")}

    def _send_body(self, content_type, text):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _build_task(task_id, context_id, state, text):
    return {
        "id": task_id,
        "contextId": context_id,
        "status": {"state": f"TASK_STATE_{state}"},
        "artifacts": [{"artifactId": "reply", "parts": [{"text": text}]}] if text else [],
    }
