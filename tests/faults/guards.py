"""Patches that each remove one of the gateway's guards, to show that the checker detects the result."""

import os
from collections import Counter

from django.apps import AppConfig
from django.db import OperationalError

lazy from openclaw_a2a.db.batch_sql import BatchSql
lazy from openclaw_a2a.db.locks import Reservations
lazy from openclaw_a2a.domain.calls import AgentRoute, CallContext
lazy from openclaw_a2a.domain.jobs import Claim
lazy from openclaw_a2a.services import streaming, tasks
lazy from openclaw_a2a.storage import leases, scheduler
lazy from openclaw_a2a.worker import batch_writer

lazy from .agent import ResumableBackend

REMOVED_GUARDS_VARIABLE = "TEST_REMOVED_GUARDS"


class GuardRemovalConfig(AppConfig):
    name = "tests.faults"

    def ready(self):
        for name in os.environ[REMOVED_GUARDS_VARIABLE].split():
            GUARDS[name]()


def remove_deduplication():
    _alter_inserts("Message", lambda row: row | {"message_id": None})


def remove_conversation_order():
    _alter_inserts("Job", lambda row: row | {"context_id": row["task_id"], "is_head": True})


def remove_lease():
    """An update succeeds even if `last_event` has changed."""
    update_if, insert = BatchSql.update_rows_if, BatchSql.insert_rows

    def update_unconditionally(sql, model, guard, columns, rows):
        current = dict(model.objects.filter(pk__in=[row[0] for row in rows]).values_list("pk", guard))
        return update_if(sql, model, guard, columns, [(pk, current[pk], *rest) for pk, _, *rest in rows])

    BatchSql.update_rows_if = update_unconditionally
    BatchSql.insert_rows = lambda sql, model, columns, rows, on_conflict="": insert(
        sql, model, columns, rows, on_conflict or "DO NOTHING"
    )


def remove_recovery():
    _replace_attribute(leases, "recover_orphaned_runs", lambda transaction, worker_id: None)


def remove_ownership():
    _replace_attribute(tasks, "require_task_owner", lambda task, context: task)


def remove_grants():
    select_route = CallContext.select_route
    _replace_attribute(CallContext, "require_agent_access", lambda context: None)
    _replace_attribute(Claim, "needs_grant", False)
    CallContext.select_route = lambda context, context_id: (
        select_route(context, context_id) or AgentRoute(context.agent_id, [])
    )


def remove_agent_concurrency():
    """The scheduler does not count the running jobs."""
    load_run_counts = scheduler._load_run_counts
    scheduler._load_run_counts = lambda transaction: {key: Counter() for key in load_run_counts(transaction)}
    _replace_attribute(
        scheduler, "_FREE_SLOTS_QUERY", "SELECT id, max_concurrency FROM {agent} WHERE id IN {list}"
    )


def remove_agent_reservations():
    _ignore_reservations("agent/")


def remove_peer_reservations():
    _ignore_reservations("peer/")


def remove_lock_retry():
    """A lock timeout, which comes sooner, fails the requests of its batch."""

    def fail_batch(writer, batch):
        writer._postponed += writer._fail_requests(batch, OperationalError("lock timeout"))

    _replace_attribute(batch_writer, "_LOCK_TIMEOUT_MS", 1)
    _replace_attribute(batch_writer.BatchWriter, "_isolate_conflict", fail_batch)


def remove_stream_cursor():
    """A resumed stream starts one event early."""
    build_stream = streaming.StreamingService._build_stream

    def build_early_stream(service, context, task, cursor, *snapshot_arguments):
        cursor = cursor if snapshot_arguments else max(0, cursor - 1)
        return build_stream(service, context, task, cursor, *snapshot_arguments)

    streaming.StreamingService._build_stream = build_early_stream


def remove_counter_sums():
    """An increment is lost if its row exists."""
    insert = BatchSql.insert_rows
    BatchSql.insert_rows = lambda sql, model, columns, rows, on_conflict="": insert(
        sql, model, columns, rows, "DO NOTHING" if model.__name__ == "HourlyTaskStats" else on_conflict
    )


def remove_durable_commit():
    os.environ["PGOPTIONS"] = "-c synchronous_commit=off"


def remove_reattachment():
    """Recovery fails resumable runs too."""
    started_job = leases._StartedJob
    leases._StartedJob = lambda *row: started_job(*row)._replace(resumable=False)


def remove_resume_position():
    """A resumed run is not given the committed output."""
    resume = ResumableBackend.resume
    ResumableBackend.resume = lambda backend, turn, artifacts: resume(backend, turn, [])


def remove_single_start():
    """A run that is taken over starts again instead of resuming."""
    take_over_run = leases._take_over_run

    def restart_run(*arguments):
        claim = take_over_run(*arguments)
        claim.is_resumed = False
        return claim

    leases._take_over_run = restart_run


GUARDS = {
    name.removeprefix("remove_"): value for name, value in globals().items() if name.startswith("remove_")
}


def _replace_attribute(target, name, value):
    assert hasattr(target, name), f"{target} has no attribute {name}"
    setattr(target, name, value)


def _ignore_reservations(prefix):
    """Transactions no longer see how much of a limit concurrent transactions are about to use."""
    get_amount = Reservations.get_reserved_amount
    Reservations.get_reserved_amount = lambda reservations, resource: (
        0 if resource.startswith(prefix) else get_amount(reservations, resource)
    )


def _alter_inserts(model_name, alter_row):
    insert = BatchSql.insert_rows

    def insert_altered_rows(sql, model, columns, rows, *rest):
        if model.__name__ == model_name:
            rows = [list(alter_row(dict(zip(columns.split(), row, strict=True))).values()) for row in rows]
        insert(sql, model, columns, rows, *rest)

    BatchSql.insert_rows = insert_altered_rows
