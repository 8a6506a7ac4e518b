"""A Python agent with every kind of fault, and signal receivers. The message is `<fault_name> <path>`."""

import asyncio
import json
import os
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

from django.dispatch import receiver

from openclaw_a2a.agents import AgentError, Ask, Checkpoint, Progress
from openclaw_a2a.signals import task_finished, task_started

_leaked_tasks = set()


class CustomExit(BaseException):
    pass


def block_until_exists(path):
    with Path(f"{path}.started").open("a") as file:
        file.write("x")
    while not Path(path).exists():
        time.sleep(0.02)
    return "finished"


async def call_sys_exit():
    sys.exit(2)


async def approve_later(turn, path):
    await asyncio.to_thread(block_until_exists, path)
    approved = await turn.approve("too late")
    await asyncio.to_thread(Path(f"{path}.result").write_text, str(approved))


def exhaust_descriptors(path):
    """Lowers the limit instead of opening files, and restores it after the failure has been handled."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    asyncio.get_running_loop().call_later(0.3, resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    os.close(os.open(path, os.O_RDONLY))


async def simulate_fault(turn):
    fault_name, _, path = turn.text.partition(" ")
    match fault_name:
        case "exit-in-gather":
            await asyncio.gather(call_sys_exit(), asyncio.sleep(0))
        case "interrupt":
            raise KeyboardInterrupt
        case "base-exception":
            raise CustomExit
        case "cancelled-error":
            raise asyncio.CancelledError
        case "exit-in-thread":
            await asyncio.to_thread(sys.exit)
        case "no-descriptors":
            exhaust_descriptors(os.devnull)
        case "block":
            yield block_until_exists(path)
        case "thread":
            yield await asyncio.to_thread(block_until_exists, path)
        case "suppress-cancel":
            with suppress(asyncio.CancelledError):
                yield "before "
                await asyncio.Event().wait()
            while not await asyncio.to_thread(Path(path).exists):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            yield "after"
        case "return-on-cancel":
            yield "partial"
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        case "bad-reason":
            raise AgentError("problem", public_reason=ValueError("reason"))
        case "progress-loop":
            while True:
                yield Progress("again")
        case "leak":
            _leaked_tasks.add(asyncio.create_task(approve_later(turn, path)))
        case "ask":
            yield Checkpoint("saved")
            yield Ask("which?")
        case _:
            history = [item.text for item in await turn.history() if item.role == "user"]
            fields = {"task": turn.task_id, "checkpoint": turn.checkpoint, "session": turn.session_key}
            yield json.dumps(fields | {"history": history, "text": turn.text[:100]})


@receiver([task_started, task_finished])
def record_signal(signal, task_id, state=None, exception=None, **_):
    with Path(f"signals-{task_id}").open("a") as file:
        file.write("started\n" if signal is task_started else f"{state.label}:{type(exception).__name__}\n")
    raise SystemExit
