"""A new peer or agent inherits nothing from a removed one of the same name."""

import json

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.management import CommandError
from django.utils.timezone import now

from openclaw_a2a.models import Agent, DailyUsage, HourlyErrorCount, HourlyTaskStats
from openclaw_a2a.services import statistics
from openclaw_a2a.services.usage import get_budget_statuses
from openclaw_a2a.storage.statistics import get_current_hour

from .commands import run_command
from .test_usage import add_usage

pytestmark = pytest.mark.django_db


def add_error_count(peer_name):
    HourlyErrorCount.objects.create(
        hour=get_current_hour(), peer_name=peer_name, reason="PEER_LIMIT", request_count=1
    )


def add_counters(peer_name, agent_name, token_count):
    add_usage(peer_name, agent_name, now().date(), input_tokens=token_count)
    add_error_count(peer_name)
    HourlyTaskStats.objects.create(
        hour=get_current_hour(),
        peer_name=peer_name,
        agent_name=agent_name,
        state="TASK_STATE_FAILED",
        bucket=0,
        task_count=1,
        total_duration_s=1,
        input_tokens=token_count,
        output_tokens=0,
    )


def get_tokens(dimension):
    records = json.loads(run_command(f"usage --format json --group-by {dimension}"))
    return {record[dimension]: record["input_tokens"] for record in records}


def test_a_new_peer_starts_with_its_whole_budget_and_no_statistics():
    for token_count in (100, 7):
        run_command("peer add a")
        add_counters("a", "a", token_count)
        run_command("peer remove a")
    with pytest.raises(CommandError, match=r"is under .*'a \(removed\)'"):
        run_command("usage --peer a")
    add_error_count("a")  # A process saves its buffered counts after the removal.
    run_command("peer add a --token-budget 100/day")

    assert [status.spent for status in get_budget_statuses()] == [0]
    assert get_tokens("peer") == {"a (removed)": 100, "a (removed 2)": 7}
    assert get_tokens("agent") == {"a": 107}
    activity = statistics.list_peer_activity(statistics.PERIODS["day"].start)
    assert {(row["peer_name"], row["task_count"], row["refusal_count"]) for row in activity} == {
        ("a (removed)", 1, 1),
        ("a (removed 2)", 1, 1),
    }


def test_a_removed_agents_usage_still_counts_against_its_peers_budget():
    run_command("agent add a --backend echo")
    run_command("peer add a --token-budget 100/day")
    add_counters("a", "a", 100)
    run_command("agent remove a")
    run_command("agent add a --backend echo")

    assert get_tokens("agent") == {"a (removed)": 100}
    failing_agents = statistics.list_failing_agents(statistics.PERIODS["day"].start)
    assert [row["agent_name"] for row in failing_agents] == ["a (removed)"]
    assert [status.spent for status in get_budget_statuses()] == [100]


def test_a_new_agent_has_an_empty_history_page(admin_client, admin_user):
    url = "/admin/openclaw_a2a/agent/a/history/"
    run_command("agent add a --backend echo")
    LogEntry.objects.log_actions(admin_user.pk, [Agent.objects.get()], CHANGE, "An earlier change")
    assert "An earlier change" in admin_client.get(url).text
    run_command("agent remove a")
    run_command("agent add a --backend echo")
    assert "An earlier change" not in admin_client.get(url).text
    assert admin_client.get("/admin/").status_code == 200


def test_the_labels_of_long_names_fit_the_column_and_differ():
    for name in ("x" * 63 + "1", "x" * 63 + "2"):
        run_command(f"peer add {name}")
        add_counters(name, "main", 1)
        run_command(f"peer remove {name}")
    assert {row.peer_name for row in DailyUsage.objects.all()} == {
        "x" * 54 + " (removed)",
        "x" * 52 + " (removed 2)",
    }
