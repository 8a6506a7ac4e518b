"""The poller's stateless jobs."""

from collections.abc import Callable
from functools import partial

from ..db.executor import run_query
from ..storage.approvals import expire_approvals
from ..storage.jobs import PendingWork, mark_remotely_read
from ..storage.task_queries import load_task_versions
from .batch_writer import BatchWriter
from .run_executor import RunExecutor
from .subscriptions import TopicRegistry


async def refresh_remote_topics(registry: TopicRegistry, run_executor: RunExecutor, _: PendingWork) -> None:
    """Wake the subscribers of tasks that another process has updated."""
    if task_ids := [task_id for task_id in registry.topics if task_id not in run_executor.runs]:
        for task_id, last_event, state, is_unread in await run_query(load_task_versions, task_ids):
            if topic := registry.topics.get(task_id):
                topic.observe_version(last_event, state)
                if is_unread and topic.has_stream:
                    registry.unannounced_task_ids.add(task_id)
                    registry.request_poll()


async def announce_remote_streams(
    registry: TopicRegistry, writer: BatchWriter, notify_workers: Callable[[], None], _: PendingWork
) -> None:
    """Tell the workers of those tasks that a stream reads their output."""
    if task_ids := [*registry.unannounced_task_ids]:
        registry.unannounced_task_ids.clear()
        await writer.run_in_transaction(partial(mark_remotely_read, task_ids))
        notify_workers()


async def expire_overdue_approvals(writer: BatchWriter, pending: PendingWork) -> None:
    if pending.has_expired_approvals:
        await writer.run_in_transaction(expire_approvals)
