"""Runs scripts and functions in new processes, forked from one that has already imported the libraries.

Importing the libraries and setting Django up are most of a command's CPU time.
"""

import multiprocessing
import os
import pickle
import runpy
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from tempfile import TemporaryFile

import cloudpickle
import django
from django.apps import apps
from django.core import checks
from django.db import connections

# Only modules that read neither Django's settings nor the environment when they are imported.
_PRELOADED_MODULES = [
    "__main__",
    __name__,
    "concurrent.futures.process",
    "cryptography.fernet",
    "django.contrib.admin",
    "django.core.management.commands.migrate",
    "django.db.backends.sqlite3.base",
    "django.test.signals",
    "dotenv",
    "environ",
    "filelock",
    "granian",
    "httpx",
    "limits",
    "msgspec",
    "psutil",
    "psycopg",
    "pytest",
    "rest_framework.compat",
    "uvloop",
    "yarl",
]
_MAX_CONCURRENT_PROCESSES = 16
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(_PRELOADED_MODULES)


class ProcessFactory:
    """Forks processes that have `environment` and `working_directory`.

    With `set_up_django`, Django is set up before the fork, so the settings are read once and not per process.
    """

    def __init__(self, environment, working_directory, set_up_django=False):
        self.environment = dict(environment)
        self._executor = ProcessPoolExecutor(
            _MAX_CONCURRENT_PROCESSES,
            _context,
            initializer=_prepare_parent,
            initargs=(self.environment, working_directory, set_up_django),
        )

    def close(self):
        self._executor.kill_workers()

    def run_script(self, arguments):
        """Like `subprocess.run([sys.executable, *arguments], capture_output=True, text=True)`."""
        return_code, stdout, stderr = self._run_forked(_execute_script, arguments)
        return subprocess.CompletedProcess(arguments, return_code, stdout, stderr)

    def run_function(self, function):
        """Call `function` after `django.setup()`. An exception in it becomes an `AssertionError` here."""
        pickled_result, _, stderr = self._run_forked(_call_function, cloudpickle.dumps(function))
        assert pickled_result is not None, stderr
        return pickle.loads(pickled_result)

    def _run_forked(self, function, argument):
        return self._executor.submit(_run_in_child, function, argument).result()


class ForkedScript:
    """The part of `subprocess.Popen` that tests use, for a script in a new process group."""

    def __init__(self, arguments, environment, working_directory, log_path):
        log_path.touch()
        self._process = _context.Process(
            target=_run_logged_script, args=(arguments, environment, working_directory, log_path)
        )
        self._process.start()
        self.pid = self._process.pid
        # Until then, a signal to the group would not reach it.
        with suppress(ProcessLookupError):
            while os.getpgid(self.pid) != self.pid:
                time.sleep(0.001)

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.poll()

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run_logged_script(arguments, environment, working_directory, log_path):
    os.setpgid(0, 0)
    with log_path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    _enter_environment(environment, working_directory)
    sys.exit(_execute_script(arguments))


def _enter_environment(environment, working_directory):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(working_directory)
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    sys.dont_write_bytecode = False


def _prepare_parent(environment, working_directory, set_up_django):
    _enter_environment(environment, working_directory)
    if set_up_django:
        django.setup()
        # Each command runs the checks again. These import the most, and open no database connection.
        checks.run_checks(tags=[checks.Tags.urls, checks.Tags.templates])


def _run_in_child(function, argument):
    """Return `function(argument)`, and the standard output and error of the child that called it."""
    with TemporaryFile() as result, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:

        def call_and_store_result():
            threading.Thread(target=_exit_with_parent, daemon=True).start()
            os.dup2(stdout.fileno(), 1)
            os.dup2(stderr.fileno(), 2)
            pickle.dump(function(argument), result)
            result.flush()
            for connection in connections.all(initialized_only=True):
                connection.close()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)  # A normal exit would wait for the threads that `function` left.

        child = multiprocessing.get_context("fork").Process(target=call_and_store_result)
        child.start()
        child.join()
        for file in (result, stdout, stderr):
            file.seek(0)
        assert child.exitcode == 0, f"exit status {child.exitcode}: {stderr.read()}"
        return pickle.load(result), stdout.read(), stderr.read()


def _exit_with_parent():
    """After a test's timeout, `ProcessFactory.close` kills only the parent."""
    multiprocessing.parent_process().join()
    os._exit(1)


def _execute_script(arguments):
    sys.argv = arguments
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as error:
        if isinstance(error.code, int | None):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def _call_function(pickled_function):
    try:
        if not apps.ready:
            django.setup()
        return pickle.dumps(pickle.loads(pickled_function)())
    except BaseException:  # pytest's failures are not instances of `Exception`.
        traceback.print_exc()
        return None
