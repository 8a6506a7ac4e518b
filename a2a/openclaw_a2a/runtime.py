"""The composition root: it builds the objects of one serving process, and starts and stops them.

Only entry points import this module. Every other object receives its collaborators from here.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from .auth.authentication import Authentication
from .auth.authenticators import Authenticator, TokenAuthenticator
from .auth.authorization import Authorizer
from .auth.identities import import_authenticator
from .auth.rate_limits import RateLimiter
from .auth.rate_windows import SlidingWindows
from .backends.registry import close_backends
from .conf import Timers, get_settings, get_timers
from .db.ttl_cache import AsyncTTLCache
from .domain.snapshots import TaskUpdate
from .outbound import dispatcher
from .protocol.errors import A2AError
from .protocol.ids import generate_id
from .services.catalogue import CatalogueService
from .services.container import Services
from .services.health import HealthService
from .services.push_configs import PushConfigService
from .services.streaming import StreamingService
from .services.tasks import TaskService
from .storage.agents import load_backend
from .storage.principals import load_agent_access
from .storage.scheduler import Scheduler
from .storage.transaction import TaskTransaction
from .telemetry import tracing
from .telemetry.task_events import BackgroundDispatcher
from .worker import poll_jobs
from .worker.approval_broker import ApprovalBroker
from .worker.background import BackgroundTasks
from .worker.batch_writer import BatchWriter
from .worker.cluster_notifier import ClusterNotifier
from .worker.flush_scheduler import FlushScheduler
from .worker.heartbeat import Heartbeat
from .worker.poller import Poller
from .worker.pruning import prune_periodically
from .worker.queue_scanner import QueueScanner
from .worker.request_activity import RequestActivity
from .worker.run import RunDependencies
from .worker.run_executor import RunExecutor
from .worker.subscriptions import TopicRegistry
from .worker.unpersisted_results import UnpersistedResultCache
lazy from .auth.key_sets import ProviderKeySet
lazy from .auth.oidc import OidcAuthenticator
lazy from .outbound.session import close_session

_LOOP_EXIT_TIMEOUT_S = 2


class Runtime:
    _current: ClassVar[Runtime | None] = None

    @classmethod
    def get_current(cls) -> Runtime:
        """Starts one on first use, because not every ASGI server sends lifespan events."""
        if cls._current is None or not cls._current._loop.is_running():
            if cls._current:
                cls._current.close()
            cls._current = cls()
        return cls._current

    def __init__(self) -> None:
        worker_id, timers = generate_id(), get_timers()
        self._loop = asyncio.get_running_loop()
        self._shutdown_task: asyncio.Task[None] | None = None
        # Awaited at shutdown, after runs have drained and streams have been told to end.
        self.shutdown_callbacks: list[Callable[[], Awaitable[None]]] = []
        self._dispatch_signal = BackgroundDispatcher()
        background = self._background = BackgroundTasks()
        writer = self._writer = BatchWriter(worker_id, Scheduler(worker_id))
        writer.commit_listeners.append(self._handle_commit)
        topics = self._topics = TopicRegistry(lambda: self._poller.request_poll())
        unpersisted_results = self._unpersisted_results = UnpersistedResultCache(topics.publish_update)
        approval_broker = ApprovalBroker(writer, background)
        run_dependencies = RunDependencies(
            writer=writer,
            flush_scheduler=FlushScheduler(topics.is_streamed),
            unpersisted_results=unpersisted_results,
            approval_broker=approval_broker,
            backends=AsyncTTLCache(load_backend),
            agent_access=AsyncTTLCache(load_agent_access),
            background=background,
            timers=timers,
        )
        run_executor = self._run_executor = RunExecutor(run_dependencies, topics, self._dispatch_signal)
        heartbeat = Heartbeat(writer, run_executor, timers)

        activity = RequestActivity(writer)
        rate_limiter = RateLimiter(SlidingWindows())
        authentication = Authentication(
            _create_authenticators(activity, background, timers), rate_limiter, topics
        )
        authorizer = Authorizer(rate_limiter)
        tasks = TaskService(authorizer, writer, topics, unpersisted_results, self._notify_workers, timers)
        self.services = Services(
            authentication=authentication,
            rate_limiter=rate_limiter,
            activity=activity,
            tasks=tasks,
            streaming=StreamingService(authorizer, tasks, topics, unpersisted_results, timers),
            push_configs=PushConfigService(authorizer),
            catalogue=CatalogueService(authorizer),
            health=HealthService(writer),
            timers=timers,
        )

        self._cluster_notifier = ClusterNotifier(worker_id, topics.request_poll)
        self._poller = Poller(
            worker_id,
            background,
            read_jobs=[
                run_executor.deliver_cancel_requests,
                topics.update_remote_readers,
                authentication.revalidate_subscriptions,
                partial(poll_jobs.refresh_remote_topics, topics, run_executor),
                approval_broker.deliver_decisions,
            ],
            write_jobs=[
                heartbeat.renew_lease,
                heartbeat.recover_orphans,
                partial(poll_jobs.expire_overdue_approvals, writer),
                QueueScanner(writer).claim_ready_jobs,
                partial(
                    poll_jobs.announce_remote_streams,
                    topics,
                    writer,
                    self._cluster_notifier.notify_other_processes,
                ),
                activity.save_if_due,
            ],
            is_busy=lambda: bool(topics.topics),
        )
        loops: list[Callable[[], Coroutine[Any, Any, None]]] = [
            self._poller.run_forever,
            self._cluster_notifier.run_forever,
            dispatcher.run_dispatcher,
            partial(prune_periodically, timers),
        ]
        self._loop_tasks = [background.spawn_task(run_loop()) for run_loop in loops]

    def shut_down(self) -> asyncio.Task[None]:
        """Let runs finish for `DRAIN_S`, interrupt the rest, and then end every open stream and wait."""
        self._shutdown_task = self._shutdown_task or self._background.spawn_task(self._drain_and_close())
        return self._shutdown_task

    def close(self) -> None:
        """Release the writer's thread, in a process that outlives this runtime."""
        self._writer.close()

    async def _drain_and_close(self) -> None:
        self._writer.is_claiming = False
        with suppress(A2AError):  # A commit that is in flight may still deliver claims.
            await self._writer.run_in_transaction(lambda _: None)
        await self._run_executor.drain_runs(get_settings().drain_s)
        self._topics.close()
        for callback in self.shutdown_callbacks:
            await callback()
        with suppress(A2AError):
            await self.services.activity.save_counts()
            await self._writer.release_lease()
        for task in self._loop_tasks:
            task.cancel()
        await asyncio.wait(self._loop_tasks, timeout=_LOOP_EXIT_TIMEOUT_S)
        await close_backends()
        await close_session()
        await tracing.flush_spans()

    def _notify_workers(self) -> None:
        self._poller.request_poll()
        self._cluster_notifier.notify_other_processes()

    def _handle_commit(self, transaction: TaskTransaction) -> None:
        for update in transaction.updates:
            if not self._unpersisted_results.get_update(update.after.id):
                self._topics.publish_update(update)
        self._run_executor.start_runs(transaction.claims)
        if any(map(self._may_concern_other_processes, transaction.updates)):
            self._cluster_notifier.notify_other_processes()
        # After the responses that this commit has released.
        self._loop.call_soon(transaction.emit_telemetry, self._dispatch_signal)

    def _may_concern_other_processes(self, update: TaskUpdate) -> bool:
        """A notification makes every process poll. One that is omitted costs a reader one poll interval."""
        if not self._writer.is_claiming:  # Another process must start the jobs that this commit has left.
            return True
        return bool(update.before.last_event) and not self._topics.has_only_local_readers(update.after.id)


def _create_authenticators(
    activity: RequestActivity, background: BackgroundTasks, timers: Timers
) -> list[Authenticator]:
    """OIDC is first, so that a JWT costs no token lookup. A host's classes never see a valid token."""
    settings = get_settings()
    authenticators: list[Authenticator] = []
    if settings.oidc_issuer:
        authenticators.append(
            OidcAuthenticator(settings, ProviderKeySet(settings.oidc_issuer, background, timers))
        )
    authenticators.append(TokenAuthenticator(activity.record_token_use))
    return authenticators + [import_authenticator(path)() for path in settings.authenticators]
