"""Batches of any size, and prepared statements across errors."""

import pytest
from django.db import DataError, connection

from openclaw_a2a.db import pipeline
from openclaw_a2a.models import Worker
from openclaw_a2a.storage.transaction import begin_transaction
from tests.support.snapshots import WORKING_TASK

pytestmark = pytest.mark.django_db(transaction=True)

NAME = "100% of \\ 'names' $1 %s ? {list} é"


@pytest.fixture
def require_postgres():
    if connection.vendor != "postgresql":
        pytest.skip("Only PostgreSQL has the pipeline")


def fetch_value(statement, *params):
    with begin_transaction() as transaction:
        return transaction.sql.fetch_rows(statement, *params)[0][0]


@pytest.mark.parametrize("row_count", [1, 2, 3, 63, 64, 65, 255])
def test_every_row_is_inserted_and_only_those_with_the_expected_version_are_updated(row_count):
    ids = [f"{index:03}" for index in range(row_count)]
    with begin_transaction() as transaction:
        sql = transaction.sql
        expires_at = sql.to_db_time(WORKING_TASK.created_at)
        rows = [(each, NAME, index % 3, expires_at) for index, each in enumerate(ids)]
        sql.insert_rows(Worker, "id name last_commit lease_expires_at", rows)
        updates = [(each, 0, each) for each in [*ids, "missing"]]
        assert sorted(sql.update_rows_if(Worker, "last_commit", "name", updates)) == ids[::3]
    assert list(Worker.objects.order_by("id").values_list("name", "lease_expires_at")) == [
        (NAME if index % 3 else each, WORKING_TASK.created_at) for index, each in enumerate(ids)
    ]


def test_statements_work_after_an_error_between_two_new_ones(require_postgres):
    with pytest.raises(DataError), begin_transaction() as transaction:
        transaction.sql.execute_statement("SELECT 6 / %s", 0)
        transaction.sql.execute_statement("SELECT 7 %% %s", 4)
    assert (fetch_value("SELECT 6 / %s", 2), fetch_value("SELECT 7 %% %s", 4)) == (3, 3)


def test_expired_statements_are_prepared_again_and_those_of_the_host_are_kept(require_postgres, monkeypatch):
    monkeypatch.setattr(pipeline, "_MAX_PLAN_AGE_S", 0)
    pipeline._sessions.clear()
    with connection.cursor() as cursor:
        cursor.execute("PREPARE of_the_host AS SELECT 1")
        assert [fetch_value("SELECT 'first'") for _ in range(2)] == ["first", "first"]
        statements = fetch_value("SELECT string_agg(statement, ' ') FROM pg_prepared_statements")
        assert "of_the_host" in statements and "first" not in statements
        cursor.execute("DEALLOCATE of_the_host")
