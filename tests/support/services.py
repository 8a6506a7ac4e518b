"""Real PostgreSQL and Redis servers, each on a free loopback port and in a temporary directory."""

import functools
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from .gateway import find_free_port, wait_until


def require_dependency(condition, reason):
    """Skip the test if `condition` is false. In CI, fail it instead."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


class Service:
    """The port and the directory outlive `stop`, so a restarted server is the same server to its clients."""

    graceful_signal = signal.SIGTERM
    immediate_signal = signal.SIGKILL

    def __init__(self):
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-"))
        self.log_path = self.directory / "server.log"
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop(immediate=True)
        shutil.rmtree(self.directory)

    def start(self):
        with self.log_path.open("ab") as log:
            self.process = self._start_process(cwd=self.directory, stdout=log, stderr=log)
        wait_until(self._is_ready, timeout=60)
        return self

    def stop(self, immediate=False):
        """`immediate` is a crash: the server saves nothing first."""
        if self.process:
            self.process.send_signal(self.immediate_signal if immediate else self.graceful_signal)
            self.process.wait(60)

    def restart(self, immediate=False):
        self.stop(immediate)
        return self.start()

    def _is_ready(self):
        assert self.process.poll() is None, self.log_path.read_text()
        return self._is_responding()


@functools.cache
def _find_postgres_directory():
    directories = [Path(found).resolve().parent for found in [shutil.which("initdb")] if found]
    if shutil.which("pg_config"):
        result = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        directories.append(Path(result.stdout.strip()))
    debian_directories = Path("/usr/lib/postgresql").glob("*/bin")
    directories += sorted(
        debian_directories, key=lambda directory: float(directory.parent.name), reverse=True
    )
    return next((directory for directory in directories if (directory / "postgres").is_file()), None)


class Postgres(Service):
    """Keywords are server settings, such as `fsync="off"`."""

    # PostgreSQL's "fast" and "immediate" modes. SIGTERM would wait for every client to disconnect.
    graceful_signal = signal.SIGINT
    immediate_signal = signal.SIGQUIT

    def __init__(self, **settings):
        super().__init__()
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            **settings,
        }
        # PostgreSQL refuses to run as root.
        self._account = {"user": "postgres"} if os.geteuid() == 0 else {}
        if self._account:
            shutil.chown(self.directory, "postgres")

    @staticmethod
    def is_available():
        return _find_postgres_directory() is not None

    def get_version(self):
        return (self.directory / "data/PG_VERSION").read_text().strip()

    def create_database(self, template="template1"):
        """Create a database, empty by default, and return its URL."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        self.run_program("createdb", *self._address, f"--template={template}", name)
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    @property
    def _address(self):
        return ["--host=127.0.0.1", f"--port={self.port}", "--username=postgres"]

    def _start_process(self, **options):
        if not (self.directory / "data").exists():
            initdb_options = ["--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            self.run_program("initdb", "--username=postgres", *initdb_options, "data")
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        command = [_find_postgres_directory() / "postgres", "-D", "data", *settings]
        return subprocess.Popen(command, **self._account, **options)

    def _is_responding(self):
        return self.run_program("pg_isready", *self._address, check=False).returncode == 0

    def run_program(self, program, *arguments, check=True, input=None):
        command = [_find_postgres_directory() / program, *arguments]
        result = subprocess.run(
            command, input=input, cwd=self.directory, capture_output=True, text=True, **self._account
        )
        assert result.returncode == 0 or not check, result.stderr
        return result


class Redis(Service):
    """Keeps nothing on disk, so every restart empties it."""

    def __init__(self):
        super().__init__()
        self._database_numbers = itertools.count(1)

    @staticmethod
    def is_available():
        return shutil.which("redis-server") is not None

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def create_database(self):
        """Return the URL of an unused keyspace."""
        return f"redis://127.0.0.1:{self.port}/{next(self._database_numbers)}"

    def _start_process(self, **options):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return subprocess.Popen([*command, "--databases", "1024"], **options)

    def _is_responding(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(16).startswith(b"+PONG")
        except OSError:
            return False
