"""Each invariant, with one writer frozen just before its commit while another writes. PostgreSQL only."""

import asyncio
import threading
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest
from django.db import connection
from django.db.transaction import on_commit

from openclaw_a2a.db.batch_sql import BatchSql
from openclaw_a2a.db.executor import run_query
from openclaw_a2a.domain.calls import AgentRoute, CallContext
from openclaw_a2a.models import Agent, Approval, AuditEntry, Job, Peer, Task
from openclaw_a2a.protocol.errors import A2AError, ErrorCode
from openclaw_a2a.protocol.states import State
from openclaw_a2a.protocol.types import Message, Part, SendRequest
from openclaw_a2a.storage import approvals, leases
from openclaw_a2a.storage.admission import Submission, admit_messages
from openclaw_a2a.storage.cancellation import attempt_cancel
from openclaw_a2a.storage.principals import build_principal
from openclaw_a2a.storage.retention import prune_store
from openclaw_a2a.storage.scheduler import Scheduler, request_scheduling
from openclaw_a2a.storage.transaction import begin_transaction
from openclaw_a2a.worker.batch_writer import BatchWriter

pytestmark = pytest.mark.django_db(transaction=True)


class FreezableWorker(Scheduler):
    def __init__(self, worker_id):
        super().__init__(worker_id)
        self.writer, self.claimed_tasks = BatchWriter(worker_id, self), asyncio.Queue()
        self.writer.commit_listeners.append(self._record_claims)
        self._frozen, self._thawed = threading.Event(), threading.Event()
        self._thawed.set()

    def claim_jobs(self, transaction):
        super().claim_jobs(transaction)
        if not self._thawed.is_set():
            transaction.sql.fetch_rows("SELECT set_config('idle_in_transaction_session_timeout', '0', true)")
            self._frozen.set()
            self._thawed.wait()

    async def freeze_during(self, coroutine):
        self._thawed.clear()
        task = asyncio.create_task(coroutine)
        await asyncio.to_thread(self._frozen.wait)
        return task

    def thaw_writer(self):
        self._thawed.set()

    async def send_message(self, principal, message_id, context_id="", task_id=""):
        message = Message(message_id=message_id, context_id=context_id, task_id=task_id, parts=[Part("hi")])
        submission = Submission(CallContext(principal, None), SendRequest(message))
        return (await self.writer.submit_write(admit_messages, submission)).task

    async def complete_task(self, task):
        await self.writer.run_in_transaction(
            lambda each: each.apply_updates([task.build_status_update(State.COMPLETED)])
        )

    def _record_claims(self, transaction):
        for claim in transaction.claims:
            self.claimed_tasks.put_nowait(claim.tasks[0])


@pytest.fixture
def principals(request, transactional_db):
    if not request.config.getoption("cluster"):
        pytest.skip("SQLite has one writer at a time")
    Agent.objects.create(id="echo", backend="echo", is_default=True, max_concurrency=3)
    return [build_principal(Peer.objects.create(name=name), "test", name) for name in ("alice", "bob")]


@pytest.fixture
async def workers(principals):
    yield (pair := (FreezableWorker("first"), FreezableWorker("second")))
    for worker in pair:
        worker.thaw_writer()
        await asyncio.to_thread(worker.writer.close)


async def start_blocked_task(coroutine, worker, other_principal):
    """Starts `coroutine`, and shows that it waits while a later send of another peer commits."""
    task = asyncio.Task(coroutine, loop=asyncio.get_running_loop(), eager_start=True)
    await worker.send_message(other_principal, "unrelated")
    assert not task.done()
    return task


async def start_until_lock_wait(function):
    """Starts `function` in a database thread, and returns its task once it waits for a lock."""
    query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    task = asyncio.create_task(run_query(function))
    while not await run_query(lambda: BatchSql().fetch_rows(query)):
        assert not task.done()
    return task


async def test_sends_and_results_overlap_even_for_one_peer_and_agent(principals, workers):
    (alice, _), (first, second) = principals, workers
    tasks = [await worker.send_message(alice, f"m{index}") for index, worker in enumerate(workers)]
    frozen = await first.freeze_during(first.complete_task(tasks[0]))
    await second.complete_task(tasks[1])
    await second.send_message(alice, "next")
    assert second.claimed_tasks.qsize() == 2 and not frozen.done()


async def test_a_duplicate_waits_for_the_original_and_delays_no_other_peer(principals, workers):
    (alice, bob), (first, second) = principals, workers
    original = await first.freeze_during(first.send_message(alice, "same"))
    duplicate = await start_blocked_task(second.send_message(alice, "same"), second, bob)
    first.thaw_writer()
    assert (await original).id == (await duplicate).id


async def test_a_conversation_runs_one_task_at_a_time_in_arrival_order(principals, workers):
    (alice, bob), (first, second) = principals, workers
    earlier = await first.freeze_during(first.send_message(alice, "earlier", "context"))
    later = await start_blocked_task(second.send_message(alice, "later", "context"), second, bob)
    first.thaw_writer()
    earlier, later = await earlier, await later
    assert await run_query(lambda: Job.objects.get(task=later.id).state) == "queued"
    await first.complete_task(earlier)
    assert [first.claimed_tasks.get_nowait().id for _ in range(2)] == [earlier.id, later.id]


async def test_an_open_transaction_counts_against_max_open_per_peer(principals, workers, settings):
    settings.A2A = {"ENABLED": True, "MAX_OPEN_PER_PEER": 1}
    (alice, bob), (first, second) = principals, workers
    await first.freeze_during(first.send_message(alice, "one"))
    excess = await start_blocked_task(second.send_message(alice, "two"), second, bob)
    first.thaw_writer()
    with pytest.raises(A2AError) as raised:
        await excess
    assert raised.value.error_code is ErrorCode.PEER_LIMIT


async def test_an_open_transactions_claims_count_against_the_agents_concurrency(principals, workers):
    (alice, bob), (first, second) = principals, workers
    frozen = await first.freeze_during(first.send_message(alice, "one"))
    for index in range(3):
        await second.send_message(bob, f"m{index}")
    first.thaw_writer()
    await frozen
    assert await run_query(
        lambda: (Job.objects.filter_running().count(), Job.objects.filter_queued().count())
    ) == (3, 1)


async def test_a_cancel_that_races_a_claim_asks_the_worker_instead_of_ending_the_task(principals, workers):
    (alice, bob), (first, second) = principals, workers
    second.writer.is_claiming = False
    task = await second.send_message(alice, "queued")
    await first.freeze_during(first.writer.run_in_transaction(partial(request_scheduling, ["echo"])))
    attempt = partial(attempt_cancel, task_id=task.id, is_first_attempt=True)
    cancel = await start_blocked_task(second.writer.run_in_transaction(attempt), second, bob)
    first.thaw_writer()
    assert await cancel is None
    assert await run_query(lambda: Task.objects.values_list("state", "job__state").get(pk=task.id)) == (
        State.WORKING,
        "cancel_requested",
    )


async def test_an_unknown_commit_is_resolved_only_after_its_transaction_has_ended(principals, workers):
    (alice, bob), (first, second) = principals, workers

    def read_last_commit():
        with begin_transaction() as transaction:
            return leases.get_last_commit_number(transaction, "first")

    await first.freeze_during(first.send_message(alice, "one"))
    reading = await start_blocked_task(run_query(read_last_commit), second, bob)
    first.thaw_writer()
    assert await reading == 1


@pytest.mark.parametrize("is_expiry_first", [False, True])
async def test_a_decision_and_an_expiry_close_an_approval_once(
    principals, workers, monkeypatch, is_expiry_first
):
    alice, first = principals[0], workers[0]
    task = await first.send_message(replace(alice, require_approval=True), "held")
    approval = await run_query(Approval.objects.get)

    def decide_in_time(transaction):
        request_scheduling(["echo"], transaction)
        monkeypatch.setattr(approvals, "now", lambda: approval.expires_at - timedelta(seconds=1))
        approvals.decide_approval(transaction, approval.pk, True, "operator")

    def expire_when_due(transaction):
        monkeypatch.setattr(approvals, "now", lambda: approval.expires_at)
        approvals.expire_approvals(transaction)

    winner, loser = (
        (expire_when_due, decide_in_time) if is_expiry_first else (decide_in_time, expire_when_due)
    )
    frozen = await first.freeze_during(first.writer.run_in_transaction(winner))

    def run_loser():
        """Not in a writer, which would give up on the lock and start again."""
        with begin_transaction() as transaction:
            loser(transaction)

    blocked = await start_until_lock_wait(run_loser)
    first.thaw_writer()
    await asyncio.gather(frozen, blocked)

    def load_outcome():
        decisions = AuditEntry.objects.filter(subject=task.id).values_list("action", flat=True)
        return Approval.objects.get().status, Task.objects.get(pk=task.id).state, [*decisions]

    status, state = ("expired", State.REJECTED) if is_expiry_first else ("approved", State.WORKING)
    assert await run_query(load_outcome) == (status, state, [f"approval {status}"])


async def create_interrupted_task(worker, principal):
    task = await worker.send_message(principal, "question")
    update = task.build_status_update(State.INPUT_REQUIRED, "Which one?")
    await worker.writer.run_in_transaction(lambda each: each.apply_updates([update]))
    return task


async def test_pruning_spares_a_task_whose_answer_is_being_committed(principals, workers):
    alice, first = principals[0], workers[0]
    task = await create_interrupted_task(first, alice)
    answer = await first.freeze_during(first.send_message(alice, "answer", task_id=task.id))
    pruning = await start_until_lock_wait(partial(prune_store, hours=0))
    first.thaw_writer()
    await answer
    assert (await pruning).canceled_tasks == 0
    assert await run_query(lambda: Task.objects.get(pk=task.id).state) == State.WORKING


async def test_an_answer_is_refused_if_the_cancel_of_its_task_is_being_committed(principals, workers):
    (alice, bob), (first, second) = principals, workers
    task = await create_interrupted_task(first, alice)

    def cancel_task(transaction):
        request_scheduling(["echo"], transaction)
        attempt_cancel(transaction, task.id, is_first_attempt=True)

    await first.freeze_during(first.writer.run_in_transaction(cancel_task))
    answer = await start_blocked_task(second.send_message(alice, "answer", task_id=task.id), second, bob)
    first.thaw_writer()
    with pytest.raises(A2AError, match="The task is canceled"):
        await answer


@pytest.mark.parametrize("is_analyzed", [False, True])
@pytest.mark.parametrize(("queue_mode", "busy_context_id"), [("followup", ""), ("collect", "one")])
async def test_a_send_reads_few_rows_beside_a_long_queue(
    principals, workers, is_analyzed, queue_mode, busy_context_id
):
    """The statistics show either empty tables, or jobs that all have one peer and one agent."""
    (alice, bob), worker = principals, workers[0]
    await run_query(Agent.objects.create, id="busy", backend="echo", max_concurrency=1)
    await run_query(Agent.objects.filter(pk="echo").update, queue_mode=queue_mode)
    busy = replace(bob, routes={"": AgentRoute("busy", [])})
    await asyncio.gather(
        *(worker.send_message(busy, f"queued-{index}", busy_context_id) for index in range(250))
    )

    if is_analyzed:
        await run_query(lambda: connection.cursor().execute("ANALYZE"))

    def count_rows_read(transaction):
        query = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE %s"
        return transaction.sql.fetch_rows(query, "%a2a%")[0][0]

    def send_and_complete(transaction):
        count_before = count_rows_read(transaction)
        request = SendRequest(Message(parts=[Part("hi")]))
        [admission] = admit_messages(transaction, [Submission(CallContext(alice, None), request)])
        worker.claim_jobs(transaction)
        transaction.apply_updates([admission.task.build_status_update(State.COMPLETED)])
        return len(transaction.claims), count_rows_read(transaction) - count_before

    def advance_queue(transaction):
        count_before = count_rows_read(transaction)
        transaction.apply_updates([running_task.build_status_update(State.COMPLETED)])
        worker.claim_jobs(transaction)
        return len(transaction.claims), count_rows_read(transaction) - count_before

    running_task = await worker.claimed_tasks.get()
    for function in (send_and_complete, advance_queue):
        claim_count, row_count = await worker.writer.run_in_transaction(function)
        assert claim_count == 1
        assert 0 < row_count < 100


async def test_a_send_succeeds_after_other_code_has_deallocated_the_statements(principals, workers):
    """psycopg does that at a rollback, if the host project has it prepare statements."""
    (alice, _), worker = principals, workers[0]
    await worker.send_message(alice, "before")

    def deallocate_after_commit(transaction):
        on_commit(partial(transaction.sql.connection.connection.execute, "DEALLOCATE ALL"))

    await worker.writer.run_in_transaction(deallocate_after_commit)
    assert (await worker.send_message(alice, "after")).state is State.WORKING
