"""The runs of this process."""

import asyncio
from contextlib import suppress

from ..domain.jobs import Claim
from ..storage.jobs import PendingWork
from ..telemetry.task_events import SignalDispatcher, emit_task_started
from .run import Run, RunDependencies
from .subscriptions import TopicRegistry

# Added to `stop_grace_period_s`, for the final commits of interrupted runs.
_FINAL_WRITE_TIMEOUT_S = 2


class RunExecutor:
    def __init__(
        self, dependencies: RunDependencies, topics: TopicRegistry, dispatch_signal: SignalDispatcher
    ) -> None:
        # By task id.
        self.runs: dict[str, Run] = {}
        self._dependencies = dependencies
        self._topics = topics
        self._dispatch_signal = dispatch_signal
        self._idle = asyncio.Event()

    def start_runs(self, claims: list[Claim]) -> None:
        for claim in claims:
            run = Run(claim, self._dependencies, self._remove_run)
            for task in claim.tasks:
                self.runs[task.id] = run
                self._topics.acquire_topic(task.id).observe_version(task.last_event, task.state)
                if not claim.is_resumed:
                    emit_task_started(task, self._dispatch_signal)
            self._dependencies.background.spawn_task(run.execute_claim())

    async def deliver_cancel_requests(self, pending: PendingWork) -> None:
        for task_id in pending.cancel_requests:
            if run := self.runs.get(task_id):
                run.request_cancel()

    async def drain_runs(self, timeout_s: float) -> None:
        """Let runs finish for `timeout_s`, and then interrupt the rest."""
        await self._wait_until_idle(timeout_s)
        for run in set(self.runs.values()):
            run.handle_shutdown()
        await self._wait_until_idle(self._dependencies.timers.stop_grace_period_s + _FINAL_WRITE_TIMEOUT_S)

    def _remove_run(self, run: Run) -> None:
        for task_id in run.task_ids:
            self._topics.release_topic(task_id)
            # The task's next run may have started already.
            if self.runs.get(task_id) is run:
                del self.runs[task_id]
        if not self.runs:
            self._idle.set()

    async def _wait_until_idle(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self.runs:
                    self._idle.clear()
                    await self._idle.wait()
