"""Peers that send, retry, stream and cancel over every binding, each request to a random replica."""

import asyncio
import itertools
import random
import time
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress

import aiohttp
import grpc

from tests.e2e.bindings.clients import get_grpc_address
from tests.support.gateway import build_token

from .agent import build_instruction
from .bindings import (
    BINDINGS,
    CONNECTION_ERRORS,
    DEFAULT_BINDING,
    READ_TIMEOUT_S,
    Connection,
    UnexpectedResponse,
)
from .client_log import TERMINAL, ClientLog, SentMessage, TaskView
from .installation import LIMITED_AGENT_CONCURRENCY, LIMITED_AGENT_ID, PEERS, PERMITTED_AGENTS

_CALLERS_PER_PEER = 22
# These always have a resumable run in progress, so that each fault hits some.
_RESUMABLE_CALLERS_PER_PEER = 5
# These contend for the limited agent's slots. It is idle again within the interval.
_LIMITED_CALLERS_PER_PEER = 1
_LIMITED_SEND_INTERVAL_S = 1
_BATCH_SIZE = 30
# For a binding without batches.
_MAX_PARALLEL_SENDS = 10
_MAX_RETRY_DELAY_S = 0.5
ACTIVITIES = [
    *("send_burst", "stream_task", "cancel_task", "send_without_grant"),
    *("stream_resumable_task", "send_to_limited_agent"),
]
_CHANNEL_OPTIONS = [("grpc.initial_reconnect_backoff_ms", 200), ("grpc.max_reconnect_backoff_ms", 200)]


class Traffic:
    def __init__(self, replicas, seed, rate, timeout_s):
        self.replicas, self.seed, self.rate, self.timeout_s = replicas, seed, rate, timeout_s
        self.log = ClientLog()
        self.skipped_until = {replica.url: 0 for replica in replicas}
        self._next_at = 0

    async def generate_load(self, activities, is_finished):
        timeout = aiohttp.ClientTimeout(sock_connect=READ_TIMEOUT_S, sock_read=READ_TIMEOUT_S)
        async with AsyncExitStack() as stack:
            self.session = await stack.enter_async_context(
                aiohttp.ClientSession(timeout=timeout, connector=aiohttp.TCPConnector(limit=0))
            )
            self.channels = {
                replica.url: await stack.enter_async_context(
                    grpc.aio.insecure_channel(get_grpc_address(replica), _CHANNEL_OPTIONS)
                )
                for replica in self.replicas
            }
            callers = [Caller(self, peer, index) for peer in PEERS for index in range(_CALLERS_PER_PEER)]
            await asyncio.gather(*(caller.run_activities(activities, is_finished) for caller in callers))
            await asyncio.gather(*(Caller(self, peer, "reader").read_final_views() for peer in PEERS))

    async def wait_for_rate(self, message_count):
        """Wait for the target rate. After a stall, catch up on at most the last few seconds."""
        start = max(self._next_at, time.monotonic() - READ_TIMEOUT_S)
        self._next_at = start + message_count / self.rate
        await asyncio.sleep(start - time.monotonic())


class Caller:
    """All peers use the same context and message ids, so that the checker detects confused peers."""

    def __init__(self, traffic, peer, name):
        self.traffic, self.log, self.peer, self.name = traffic, traffic.log, peer, name
        self.message_rng = random.Random(f"{traffic.seed}/{peer}/{name}")
        # Separate, so that the sequence of messages does not depend on the number of retries.
        self.retry_rng = random.Random(self.message_rng.random())
        self.message_indexes = itertools.count()
        # The name of the binding of the current activity.
        self.binding = DEFAULT_BINDING

    async def run_activities(self, enabled_names, is_finished):
        activities = [*[self.send_burst] * 2, self.stream_task, self.cancel_task, self.send_without_grant]
        if self.name < _RESUMABLE_CALLERS_PER_PEER:
            activities = [self.stream_resumable_task]
        elif self.name < _RESUMABLE_CALLERS_PER_PEER + _LIMITED_CALLERS_PER_PEER:
            activities = [self.send_to_limited_agent]
        activities = [each for each in activities if each.__name__ in enabled_names]
        while activities and not is_finished():
            activity = self.message_rng.choice(activities)
            self.select_binding()
            try:
                async with asyncio.timeout(self.traffic.timeout_s):
                    await activity()
            except* (UnexpectedResponse, TimeoutError) as group:
                self.log.unexpected_responses.append(
                    f"{self.peer}, {self.binding}, {activity.__name__}: {group.exceptions[0]!r}"
                )

    def select_binding(self):
        self.binding = self.message_rng.choice([*BINDINGS])

    async def send_burst(self):
        """Queue up to three messages in each of many conversations, and wait for the last."""
        max_width = _BATCH_SIZE if BINDINGS[self.binding].supports_batches else _MAX_PARALLEL_SENDS
        depth, width = self.message_rng.randint(1, 3), self.message_rng.randint(max_width // 3, max_width)
        await self.traffic.wait_for_rate(depth * width)
        batches = []
        for level in range(1, depth + 1):
            delays = self.message_rng.choices([0, 0.01, 0.2], [6, 3, 1], k=width)
            batches.append(
                [
                    self.create_message(conversation_index, 2, delay_s)
                    for conversation_index, delay_s in enumerate(delays)
                ]
            )
            await self.send_messages(batches[-1], wait=level == depth)
        if self.message_rng.random() < 0.3:
            repeated = self.message_rng.choice(batches)
            self.log.counts["messages repeated on purpose"] += len(repeated)
            self.select_binding()
            await self.send_messages(repeated, wait=False)

    async def stream_task(self):
        await self.traffic.wait_for_rate(1)
        sent = self.create_message(
            self.message_rng.randrange(_BATCH_SIZE), self.message_rng.randint(5, 30), 0.04
        )
        await self._follow_stream(sent)

    async def stream_resumable_task(self):
        sent = self.create_message(0, self.message_rng.randint(10, 20), 0.1)
        sent.tenant = self.message_rng.choice(PERMITTED_AGENTS[self.peer][1:])
        await self._follow_stream(sent)

    async def _follow_stream(self, sent):
        self.log.counts["streams"] += 1
        for connection in itertools.count():
            self.log.counts["streams resumed"] += bool(connection and sent.events)
            with suppress(*CONNECTION_ERRORS):
                await self._read_stream(sent, disconnect_after=self.retry_rng.randint(2, 25))
            if sent.events and sent.events[-1].state in TERMINAL:
                break
            await asyncio.sleep(0.05)
        await self.send_messages([sent], wait=False)

    async def cancel_task(self):
        await self.traffic.wait_for_rate(1)
        sent = self.create_message(
            self.message_rng.randrange(_BATCH_SIZE), 2, self.message_rng.choice([0.1, 2])
        )
        await self.send_messages([sent], wait=False)
        await asyncio.sleep(self.message_rng.random() / 3)
        other_peer = self.message_rng.choice([peer for peer in PEERS if peer != self.peer])
        # Only an agent that the other peer may use, so that nothing but the task's owner refuses it.
        target = {"id": min(sent.task_ids), "tenant": "shared" if sent.tenant == "shared" else ""}
        for reply in await self.send_batch([("GetTask", target), ("CancelTask", target)], peer=other_peer):
            self.log.counts["requests for another peer's task"] += 1
            if _get_reason(reply) != "TASK_NOT_FOUND":
                self.log.leaks.append(f"{other_peer} asked for {self.peer}'s task and got {reply}")
        calls = [("CancelTask", target | {"tenant": sent.tenant})]
        # This reason means that the run has not stopped yet.
        while _get_reason(reply := (await self.send_batch(calls))[0]) == "UNSUPPORTED_OPERATION":
            pass
        if _get_reason(reply) != "TASK_NOT_CANCELABLE":
            self.log.record_reply(sent, _require_success(reply))
            sent.canceled_at = time.monotonic()

    async def send_to_limited_agent(self):
        """These callers all send at the same instant, so that several replicas see the same free slots."""
        await asyncio.sleep(-time.monotonic() % _LIMITED_SEND_INTERVAL_S)
        batch = [self.create_message(index, 2, 0.1) for index in range(LIMITED_AGENT_CONCURRENCY)]
        for sent in batch:
            sent.tenant = LIMITED_AGENT_ID
        await self.send_messages(batch, wait=True)

    async def send_without_grant(self):
        other_peer = self.message_rng.choice([peer for peer in PEERS if peer != self.peer])
        sent = self.create_message(self.message_rng.randrange(_BATCH_SIZE), 2, 0)
        sent.tenant = f"for-{other_peer}"
        self.log.counts["messages for an agent without a grant"] += 1
        [reply] = await self.send_batch([("SendMessage", _build_send_params(sent, wait=False))])
        if _get_reason(reply) != "AGENT_NOT_AVAILABLE":
            raise UnexpectedResponse(reply)

    async def read_final_views(self):
        with suppress(TimeoutError):
            async with asyncio.timeout(self.traffic.timeout_s):
                while (await self._list_tasks(status="TASK_STATE_WORKING", pageSize=1))["tasks"]:  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
        token = ""
        while True:
            page = await self._list_tasks(pageSize=100, includeArtifacts=True, pageToken=token)
            self.log.final_views |= {
                (self.peer, task["id"]): TaskView.from_task(task) for task in page["tasks"]
            }
            if not (token := page.get("nextPageToken")):
                return

    def create_message(self, conversation_index, chunk_count, delay_s):
        index = next(self.message_indexes)
        sent = SentMessage(
            self.peer,
            f"{self.name}.{conversation_index}",
            f"{self.name}-{index}",
            build_instruction(chunk_count, delay_s),
            index,
            self.message_rng.choice(["", "", *PERMITTED_AGENTS[self.peer]]),
            self.binding,
        )
        self.log.messages.append(sent)
        return sent

    async def send_messages(self, batch, wait):
        replies = await self.send_batch([("SendMessage", _build_send_params(sent, wait)) for sent in batch])
        for sent, reply in zip(batch, replies, strict=True):
            self.log.record_reply(sent, _require_success(reply))

    async def send_batch(self, calls, peer=None):
        """Send one batch, and repeat all of it until no entry has a retryable error."""
        binding = BINDINGS[self.binding]
        if len(calls) > 1 and not binding.supports_batches:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self.send_batch([call], peer)) for call in calls]
            return [task.result()[0] for task in tasks]
        delay_s = 0
        while True:
            with suppress(*CONNECTION_ERRORS), self._select_replica(peer) as connection:
                replies = await binding.call_operations(connection, calls)
                if not self._record_retryable_errors(connection, replies):
                    return replies
            self.log.counts["requests retried"] += 1
            delay_s = min(delay_s + 0.1, _MAX_RETRY_DELAY_S)
            await asyncio.sleep(delay_s * self.retry_rng.uniform(0.5, 1.5))

    async def _list_tasks(self, **params):
        return _require_success((await self.send_batch([("ListTasks", params)]))[0])

    async def _read_stream(self, sent, disconnect_after):
        binding = BINDINGS[self.binding]
        if is_subscription := sent.task_ids and self.retry_rng.random() < 0.7:
            call = "SubscribeToTask", {"id": min(sent.task_ids), "tenant": sent.tenant}
        else:
            call = "SendStreamingMessage", _build_send_params(sent, wait=True)
        last_event_id = next((event.id for event in reversed(sent.events) if event.id is not None), 0)
        max_event_count = len(sent.events) + disconnect_after
        # Without a last event id, a task that has ended refuses a subscription.
        allowed_reason = is_subscription and not binding.has_event_ids and "UNSUPPORTED_OPERATION"
        with self._select_replica() as connection:
            async with aclosing(binding.iter_replies(connection, *call, last_event_id)) as events:
                async for event_id, event in events:
                    if _get_reason(event) == allowed_reason or self._record_retryable_errors(
                        connection, [event]
                    ):
                        return
                    self.log.record_event(sent, event_id, _require_success(event))
                    if len(sent.events) >= max_event_count:
                        return

    def _record_retryable_errors(self, connection, replies):
        """Return whether there is any."""
        errors = {_get_reason(each): each for each in replies}
        if reply := errors.get("UNAVAILABLE"):
            self.log.unavailable_errors.append((connection.url, time.monotonic(), reply["error"]["message"]))
        self.log.counts["requests refused by MAX_OPEN_PER_PEER"] += "PEER_LIMIT" in errors
        return "UNAVAILABLE" in errors or "PEER_LIMIT" in errors

    @contextmanager
    def _select_replica(self, peer=None):
        """Like a load balancer, skip a replica for a while after it has timed out."""
        traffic, urls = self.traffic, [*self.traffic.channels]
        url = self.retry_rng.choice(
            [url for url in urls if traffic.skipped_until[url] < time.monotonic()] or urls
        )
        try:
            yield Connection(url, traffic.session, traffic.channels[url], build_token(peer or self.peer))
        except TimeoutError:
            traffic.skipped_until[url] = time.monotonic() + READ_TIMEOUT_S
            raise


def _build_send_params(sent, wait):
    ids = {"messageId": sent.message_id, "contextId": sent.context_id}
    message = {**ids, "role": "ROLE_USER", "parts": [{"text": sent.text}]}
    return {"tenant": sent.tenant, "message": message, "configuration": {"returnImmediately": not wait}}


def _get_reason(reply):
    return reply["error"]["reason"] if "error" in reply else None


def _require_success(reply):
    if "error" in reply:
        raise UnexpectedResponse(reply)
    return reply
