"""Lets requests wait for task updates. The database is the record: a topic only wakes, and saves reads."""

import asyncio
from collections.abc import Callable, Iterator

from ..domain.calls import Principal
from ..domain.snapshots import TaskSnapshot, TaskUpdate
from ..protocol.errors import A2AError, ErrorCode
from ..protocol.log import Entry, NumberedEntry, number_entries
from ..protocol.states import TERMINAL_OR_INTERRUPTED, State
from ..storage.jobs import PendingWork

_MAX_CACHED_ENTRIES = 1024


class TaskTopic:
    """What this process knows to be committed of one task."""

    __slots__ = (
        "_recent_entries",
        "final_snapshot",
        "last_event",
        "reference_count",
        "state",
        "subscriptions",
    )

    def __init__(self) -> None:
        self.last_event = 0
        self.state = State.WORKING
        # The whole task, if this process has just ended its run.
        self.final_snapshot: TaskSnapshot | None = None
        self.reference_count = 0
        self.subscriptions: set[Subscription] = set()
        self._recent_entries: list[Entry] = []

    @property
    def has_stream(self) -> bool:
        return any(subscription.is_stream for subscription in self.subscriptions)

    def publish_update(self, update: TaskUpdate) -> None:
        after = update.after
        if after.last_event >= self.last_event:
            if update.before.last_event != self.last_event:
                self._recent_entries.clear()
            del self._recent_entries[:-_MAX_CACHED_ENTRIES]
            self._recent_entries += update.entries
            self._set_version(
                after.last_event, after.state, after if after.state in TERMINAL_OR_INTERRUPTED else None
            )

    def observe_version(self, last_event: int, state: State) -> None:
        """Record a version that was read from the database, without its entries."""
        if last_event > self.last_event:
            self._recent_entries.clear()
            self._set_version(last_event, state, None)

    def get_entries_after(self, cursor: int) -> list[NumberedEntry] | None:
        """Return None if they must be read from the database."""
        is_cached = self.last_event - cursor <= len(self._recent_entries)
        return number_entries(self._recent_entries, self.last_event, cursor) if is_cached else None

    def _set_version(self, last_event: int, state: State, final_snapshot: TaskSnapshot | None) -> None:
        self.last_event, self.state, self.final_snapshot = last_event, state, final_snapshot
        for subscription in self.subscriptions:
            subscription.wake_waiter()


class Subscription:
    """One request's reference to a topic, for the duration of a `with` block."""

    __slots__ = (
        "_is_revoked",
        "_registry",
        "_task_id",
        "_timer",
        "_waiter",
        "is_stream",
        "principal",
        "topic",
    )

    def __init__(
        self, registry: TopicRegistry, task_id: str, principal: Principal, *, is_stream: bool = False
    ) -> None:
        self.principal, self.is_stream = principal, is_stream
        self._registry, self._task_id = registry, task_id
        self._is_revoked = False
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Subscription:
        self.topic = self._registry.acquire_topic(self._task_id)
        self.topic.subscriptions.add(self)
        # A run of this process would hold a reference too.
        if self.is_stream and self.topic.reference_count == 1:
            self._registry.request_poll()
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        self.topic.subscriptions.remove(self)
        self._registry.release_topic(self._task_id)

    def mark_revoked(self) -> None:
        self._is_revoked = True
        self.wake_waiter()

    def require_valid_credential(self) -> None:
        if self._is_revoked:
            raise A2AError(ErrorCode.UNAUTHENTICATED, "The token is no longer valid")

    def wait_for_update(self, timeout_s: float) -> asyncio.Future[None]:
        """May return early: the timer of an earlier wait is reused, so that a busy stream sets few timers."""
        loop = self._registry.loop
        self._timer = self._timer or loop.call_later(timeout_s, self._handle_timeout)
        self._waiter = loop.create_future()
        return self._waiter

    def wake_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _handle_timeout(self) -> None:
        self._timer = None
        self.wake_waiter()


class TopicRegistry:
    def __init__(self, request_poll: Callable[[], None]) -> None:
        self.request_poll = request_poll
        self.loop = asyncio.get_running_loop()
        self.topics: dict[str, TaskTopic] = {}
        self.is_closed = False
        # Tasks that a stream here reads, whose worker in another process has not been told.
        self.unannounced_task_ids: set[str] = set()
        self._remotely_read_ids: set[str] = set()

    def is_streamed(self, task_id: str) -> bool:
        """Whether a stream, in any process, is known to read a task that runs here."""
        return task_id in self._remotely_read_ids or (
            (topic := self.topics.get(task_id)) is not None and topic.has_stream
        )

    def has_only_local_readers(self, task_id: str) -> bool:
        """Whether a request here waits for the task, and no stream elsewhere is known to read it."""
        topic = self.topics.get(task_id)
        return topic is not None and bool(topic.subscriptions) and task_id not in self._remotely_read_ids

    async def update_remote_readers(self, pending: PendingWork) -> None:
        self._remotely_read_ids = set(pending.remotely_read)

    def acquire_topic(self, task_id: str) -> TaskTopic:
        if (topic := self.topics.get(task_id)) is None:
            topic = self.topics[task_id] = TaskTopic()
        topic.reference_count += 1
        return topic

    def release_topic(self, task_id: str) -> None:
        topic = self.topics[task_id]
        topic.reference_count -= 1
        if not topic.reference_count:
            del self.topics[task_id]

    def publish_update(self, update: TaskUpdate) -> None:
        if topic := self.topics.get(update.after.id):
            topic.publish_update(update)

    def iterate_subscriptions(self) -> Iterator[Subscription]:
        return (subscription for topic in self.topics.values() for subscription in topic.subscriptions)

    def close(self) -> None:
        self.is_closed = True
        for subscription in self.iterate_subscriptions():
            subscription.wake_waiter()
