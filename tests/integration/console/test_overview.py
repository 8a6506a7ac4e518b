import html
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from openclaw_a2a.models import Agent, HourlyErrorCount, Peer
from openclaw_a2a.protocol.states import State
from openclaw_a2a.storage.statistics import get_current_hour

from .pages import ROOT, extract_text, list_primary_keys
from .sample_data import count_in_statistics, create_delivery, create_sample_rows, create_task

pytestmark = pytest.mark.django_db


def test_the_overview_leads_to_the_first_task(admin_client):
    def get_next_step():
        match = re.search(r'a2a-next">\s*<h3>(.*?)<', admin_client.get("/admin/").text)
        return match and match[1]

    assert get_next_step() == "Add an agent"
    Agent.objects.create(id="echo", backend="echo")
    assert get_next_step() == "Add a peer"
    Peer.objects.create(name="first")
    assert get_next_step() == "Send a message"
    create_sample_rows()
    assert get_next_step() is None


def test_the_overview_sums_the_counters(admin_client):
    create_sample_rows("hermes"), create_sample_rows("atlas")
    response = admin_client.get(ROOT)
    text = extract_text(response)
    assert "2 Finished and 4 deleted by retention" in text
    assert "Median up to 1 s" in text
    assert "hermes 3 3 500 ms 7 1,200 34" in text
    assert "atlas Peer limit 7" in text
    assert re.search(r':00: 6 failed">.*? y="0.00%" height="100.00%"', response.text)


def test_each_tile_equals_its_list_including_the_oldest_hour(admin_client):
    rows = create_sample_rows()
    for age in (timedelta(hours=23, minutes=59), timedelta(hours=26)):
        time = timezone.now() - age
        create_task(rows.peer, rows.agent, state=State.COMPLETED, updated_at=time)
        count_in_statistics(rows.peer, rows.agent, State.COMPLETED, 1, time)
    for job_state in ("running", "queued", "queued"):
        create_task(rows.peer, rows.agent, state=State.WORKING, job_state=job_state)
    for state in (State.INPUT_REQUIRED, State.AUTH_REQUIRED):
        create_task(rows.peer, rows.agent, state=state)
    for status, failure_count in (("pending", 0), ("pending", 1), ("unknown", 0), ("withdrawn", 1)):
        create_delivery(rows.peer, status=status, failure_count=failure_count)
    response = admin_client.get(ROOT)
    tiles = re.findall(r'<a href="([^"]*\?[^"]*)"><b[^>]*>(\d+)</b> ([\w ]*\w)', response.text)
    expected = {
        "Running": 1,
        "Queued": 2,
        "Waiting for input": 2,
        "Finished": 2,
        "Failed": 1,
        "Failing deliveries": 4,
    }
    assert {label: int(count) for _, count, label in tiles} == expected
    assert {
        label: len(list_primary_keys(admin_client, html.unescape(url))) for url, _, label in tiles
    } == expected
    assert "1 completed" in extract_text(response)


def test_a_truncated_table_says_so(admin_client):
    create_sample_rows()
    HourlyErrorCount.objects.bulk_create(
        HourlyErrorCount(hour=get_current_hour(), reason=f"REASON_{number}", request_count=1)
        for number in range(11)
    )
    assert "Showing the first 10 of 12 rows." in admin_client.get(ROOT).text
