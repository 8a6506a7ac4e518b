"""Remote servers for tests: an agent on the official SDK, and an HTTP server that follows a script."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

import uvicorn
from a2a.helpers.proto_helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.gateway import wait_until
from tests.support.http_server import BackgroundServer

SDK_ROUTES = ["streaming", "polling", "legacy"]


class SdkAgent(AgentExecutor):
    """The first word of a message says what to do."""

    def __init__(self):
        self.started = []
        self.canceled = []
        self.released = set()

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text == "message":
            return await event_queue.enqueue_event(new_text_message("a bare message"))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        self.started.append(text)
        match text.split()[0]:
            case "ask":
                await task.add_artifact([Part(text="So far. ")], "answer")
                return await task.requires_input(new_text_message("Which city?"))
            case "fail":
                return await task.failed(new_text_message("out of disk"))
            case "reject":
                return await task.reject(new_text_message("not my job"))
            case "status":
                return await task.complete(new_text_message("only in the status"))
            case "block":
                await asyncio.Event().wait()
            case "raise":
                raise RuntimeError("failed after its side effects")
            case "wait":
                await task.add_artifact([Part(text="one ")], "answer")
                while text not in self.released:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                await task.add_artifact([Part(text="two")], "answer", append=True)
            case "context":
                await task.add_artifact([Part(text=context.context_id)])
            case _:
                await task.add_artifact(
                    [Part(text="You said: ")], "answer", append=bool(context.current_task)
                )
                await asyncio.sleep(0.3)
                await task.add_artifact([Part(text=text)], "answer", append=True, last_chunk=True)
                await task.add_artifact([new_data_part({"city": "Oslo"})], "facts", name="facts")
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.canceled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@contextmanager
def serve_sdk_agent():
    """Yields an `SdkAgent` that is served at `agent.url` under each of `SDK_ROUTES`."""
    agent = SdkAgent()

    def build_route(path, streaming):
        card = AgentCard(name="sdk", capabilities=AgentCapabilities(streaming=streaming))
        handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
        return create_jsonrpc_routes(handler, path, enable_v0_3_compat=True)[0]

    both_versions = build_route("/both", True)

    async def serve_only_legacy(request):
        if "/" in (await request.json())["method"]:
            return await both_versions.endpoint(request)
        return JSONResponse(build_rpc_error(-32601, "Method not found"))

    routes = [
        build_route("/streaming", True),
        build_route("/polling", False),
        Route("/legacy", serve_only_legacy, methods=["POST"]),
    ]
    server = uvicorn.Server(
        uvicorn.Config(Starlette(routes=routes), log_config=None, timeout_graceful_shutdown=1)
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield agent
        finally:
            server.should_exit = True
            thread.join(10)


def build_rpc_error(code, text):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": text}}


def build_rpc_result(result):
    return {"jsonrpc": "2.0", "id": 1, "result": result}


def build_remote_task(state, text=None, **fields):
    artifacts = [{"artifactId": "a", "parts": [{"text": text}]}] if text else []
    return {"id": "t1", "status": {"state": f"TASK_STATE_{state}"}, "artifacts": artifacts, **fields}


@dataclass
class Reply:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    release_event: threading.Event | None = None


def build_sse_reply(*results):
    body = "".join(f"data: {json.dumps(build_rpc_result(result))}\r\n\r\n" for result in results)
    return Reply(body.encode(), headers={"Content-Type": "text/event-stream"})


@dataclass
class Request:
    headers: object
    json: dict
    status: int


class Stub(BackgroundServer):
    def __init__(self, ssl_context=None):
        super().__init__(StubHandler, ssl_context)
        self.scripts, self.requests, self.by_method = {}, {}, {}

    def set_replies(self, path, *replies, by_method=None):
        """`path` gives these replies in order, and repeats the last. A callable gets the request's JSON.

        Returns its list of requests."""
        self.scripts[path] = [each if isinstance(each, Reply) else Reply(each) for each in replies or [b""]]
        self.requests[path], self.by_method = [], by_method or {}
        return self.requests[path]


class StubHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or b"{}")
        script = self.server.scripts.get(self.path, [Reply(status=404)])
        if fixed := self.server.by_method.get(body.get("method")):
            script = [Reply(fixed)]
        reply = script.pop(0) if len(script) > 1 else script[0]
        self.server.requests.setdefault(self.path, []).append(Request(self.headers, body, reply.status))
        if reply.release_event:
            reply.release_event.wait(90)
        content = reply.body(body) if callable(reply.body) else reply.body
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        with suppress(OSError):
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(content), **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass
