"""A real gateway process, its management commands, and a client for its peers."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

import httpx
import psutil

from .fork_server import ForkedScript, ProcessFactory

ROOT = Path(__file__).resolve().parents[2]
UNLIMITED = {"A2A_RATE_LIMIT_PER_MINUTE": "0", "A2A_IP_RATE_LIMIT_PER_MINUTE": "0"}
SCRIPTED_AGENT = "tests.support.agents.scripted"
_process_factory_lock = threading.Lock()


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=30, interval=0.02):
    """Return the first true value of `condition()`. A long wait polls less often, to save CPU time."""
    started_at = time.monotonic()
    while not (value := condition()):
        elapsed_s = time.monotonic() - started_at
        assert elapsed_s < timeout, f"still false after {timeout} s: {condition}"
        time.sleep(max(interval, min(elapsed_s / 10, 5 * interval, 0.1)))
    return value


def build_token(peer_name):
    return peer_name.ljust(16, "-")


def build_message(text, **fields):
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def get_reply_text(task):
    artifacts = task.get("artifacts", [])
    return "".join(each["parts"][0]["text"] for each in artifacts if each["artifactId"] == "text-delta")


def iter_sse_events(response):
    """Yield (id, decoded data) for each event of a streaming httpx response."""
    event_id, buffer = None, b""
    for chunk in response.iter_bytes():
        *lines, buffer = (buffer + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"id: "):
                event_id = int(line[4:])
            elif line.startswith(b"data: "):
                yield event_id, json.loads(line[6:])


def _has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


class Gateway:
    """Gateways made on the same `data_directory` (or DATABASE_URL) are replicas of one installation."""

    # Under pytest, `start()` without a command forks `serve`, which skips the import of the libraries.
    is_forking_enabled = False

    def __init__(self, data_directory, **environment):
        self.data_directory = Path(data_directory)
        self.data_directory.mkdir(parents=True, exist_ok=True)
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_path = self.data_directory / f"serve-{self.port}.log"
        self.process = None
        self._process_factory = None
        # Without cached bytecode, every process would compile the whole project again.
        excluded = ("A2A_", "DATABASE_URL", "REDIS_URL", "PYTHONDONTWRITEBYTECODE")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(excluded)}
        self.environment = {
            **inherited,
            "DJANGO_SETTINGS_MODULE": "tests.support.server_settings",
            "PYTHONPATH": str(ROOT),
            "A2A_DATA_DIR": str(self.data_directory),
            "A2A_PYTHON_AGENTS": SCRIPTED_AGENT,
            **UNLIMITED,
            **{key: str(value) for key, value in environment.items()},
        }

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def build_command(self, *arguments):
        return [sys.executable, str(ROOT / "manage.py"), *map(str, arguments)]

    def start(self, command=None, wait=True):
        self._close_process_factory()
        serve_command = self.build_command("serve", "--port", self.port)
        if command is None and self._can_fork():
            self.process = ForkedScript(
                serve_command[1:], self.environment, self.data_directory, self.log_path
            )
        else:
            with self.log_path.open("ab") as log:
                self.process = subprocess.Popen(
                    command or serve_command,
                    env=self.environment,
                    cwd=self.data_directory,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )
        return self.wait_until_ready() if wait else self

    def _can_fork(self):
        """Only a new interpreter reads the `PYTHON*` variables."""
        defaults = {**os.environ, "PYTHONPATH": str(ROOT)}
        return self.is_forking_enabled and all(
            defaults.get(name) == value
            for name, value in self.environment.items()
            if name.startswith("PYTHON")
        )

    def wait_until_ready(self):
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), timeout=90, interval=0.05)
        assert self.process.poll() is None, self.log
        return self

    def is_ready(self):
        prefix = self.environment.get("A2A_PATH_PREFIX", "/a2a")
        try:
            return httpx.get(f"{self.url}{prefix}/readyz", verify=False).is_success
        except httpx.TransportError:
            return False

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def signal_all(self, signal_number):
        """Signal the server and its worker processes."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def get_processes(self):
        """Return the server's main process and its descendants, as `psutil.Process` objects."""
        with suppress(psutil.NoSuchProcess):
            main_process = psutil.Process(self.process.pid)
            return [main_process, *main_process.children(recursive=True)]
        return []

    def kill(self):
        self._close_process_factory()
        if self.process:
            processes = self.get_processes() if self.process.poll() is None else []
            self.signal_all(signal.SIGKILL)
            self.process.wait()
            wait_until(lambda: all(map(_has_exited, processes)))

    @property
    def log(self):
        return self.log_path.read_text()

    def run_command(self, *arguments, check=True, **environment):
        """Run a management command. To test the interpreter's start or exit, use `build_command()`."""
        with self._open_process_factory(environment) as factory:
            result = factory.run_script(self.build_command(*arguments)[1:])
        assert result.returncode == 0 or not check, result.stderr
        return result

    def run_function(self, function):
        """Call `function()` in a process that has the gateway's settings and database. Return its result.

        `django.db.connection` cannot be pickled, so refer to it as `db.connection`.
        """
        with self._open_process_factory({}) as factory:
            return factory.run_function(function)

    def add_scripted_agent(self, *options):
        self.run_command(
            "agent", "add", "scripted", "--backend", "python", "--target", SCRIPTED_AGENT, *options
        )

    def add_peer(self, name=None, *options):
        name = name or f"peer-{uuid.uuid4().hex[:8]}"
        return Client(self.url, self.run_command("peer", "add", name, *options).stdout.strip(), name)

    def get_peer(self, name):
        """Return a client for a peer that was created with `build_token(name)`."""
        return Client(self.url, build_token(name), name)

    def _open_process_factory(self, overrides):
        """While the server runs its settings cannot change, so they are read once for all processes."""
        is_running = self.process and self.process.poll() is None
        with _process_factory_lock:
            if is_running and not overrides:
                self._process_factory = self._process_factory or ProcessFactory(
                    self.environment, self.data_directory, set_up_django=True
                )
                if self._process_factory.environment == self.environment:
                    return nullcontext(self._process_factory)
        return closing(ProcessFactory(self.environment | overrides, self.data_directory))

    def _close_process_factory(self):
        if self._process_factory:
            self._process_factory.close()
            self._process_factory = None


@contextmanager
def run_gateways(gateways):
    """Start `gateways` concurrently, yield them as a list once all are ready, and kill them afterwards."""
    gateways = list(gateways)
    with ExitStack() as stack:
        for gateway in gateways:
            stack.callback(gateway.start(wait=False).kill)
        yield [gateway.wait_until_ready() for gateway in gateways]


class Client(httpx.Client):
    """A peer's JSON-RPC client."""

    def __init__(self, url, token, name=""):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60, verify=False)
        self.token = token
        self.name = name

    def connect_to(self, gateway):
        return Client(gateway.url, self.token, self.name)

    def send_rpc(self, method, params=None, path="/a2a/v1", **options):
        """Return the whole JSON-RPC response."""
        return self.post(path, json=self._build_request(method, params), **options).json()

    def call_method(self, method, params=None, **options):
        response = self.send_rpc(method, params, **options)
        assert "result" in response, response
        return response["result"]

    def send_message(self, text, wait=True, **fields):
        """Send a message and return its task."""
        params = {"message": build_message(text, **fields), "configuration": {"returnImmediately": not wait}}
        return self.call_method("SendMessage", params)["task"]

    def get_task(self, task_id):
        return self.call_method("GetTask", {"id": task_id})

    def wait_for_task(self, task_id, timeout=30):
        def get_task_unless_working():
            task = self.get_task(task_id)
            return task["status"]["state"] != "TASK_STATE_WORKING" and task

        return wait_until(get_task_unless_working, timeout)

    def stream_events(self, method, params, path="/a2a/v1", **options):
        """Yield (id, result) for each event. Closing the generator disconnects."""
        with self.stream("POST", path, json=self._build_request(method, params), **options) as response:
            assert response.headers["content-type"].startswith("text/event-stream"), response.read()
            for event_id, data in iter_sse_events(response):
                yield event_id, data.get("result", data)

    @staticmethod
    def _build_request(method, params):
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}


def get_state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_").lower()


def get_status_text(task):
    return task["status"]["message"]["parts"][0]["text"]


def read_lines(path):
    return path.read_text().split() if path.exists() else []


def find_gateway_tracebacks(gateway):
    """Return the logged tracebacks, except those of the scripted agent's `fail` step."""
    tracebacks = re.findall(r"Traceback .*\n(?: .*\n)*.*", gateway.log)
    return [each for each in tracebacks if "tests/support/agents.py" not in each]
