import httpx

from openclaw_a2a.models import HourlyErrorCount, Token
from tests.support.gateway import wait_until

from .conftest import METRICS_TOKEN


def test_probes_need_no_token_or_host_name(shared_gateway):
    for path in ("healthz", "readyz"):
        assert httpx.get(f"{shared_gateway.url}/a2a/{path}", headers={"Host": "balancer"}).status_code == 200


def test_metrics_are_off_by_default(gateway):
    assert httpx.get(f"{gateway.url}/a2a/metrics").status_code == 404


def test_metrics_need_their_own_token(shared_gateway, get_peer):
    peer = get_peer("coroutine")
    peer.send_message("count me")
    assert peer.get("/a2a/metrics").status_code == 401
    text = peer.get("/a2a/metrics", headers={"Authorization": f"Bearer {METRICS_TOKEN}"}).text
    assert 'a2a_task_duration_seconds_count{agent="coroutine",state="completed"}' in text
    assert "a2a_queued_tasks " in text


def test_errors_and_token_use_are_counted_in_bounded_space(shared_gateway, get_peer):
    with httpx.Client() as client:
        for number in range(30):
            client.put(
                f"{shared_gateway.url}/.well-known/agent.json", headers={"Authorization": f"Bearer {number}"}
            )
    get_peer("describe2").send_message("hi")

    def load_counters():
        rows = HourlyErrorCount.objects.filter(peer_name="", reason="HTTP_METHOD_NOT_ALLOWED")
        last_used_at = Token.objects.get(peer__name="describe2").last_used_at
        return rows.count() <= 2, sum(row.request_count for row in rows), bool(last_used_at)

    wait_until(lambda: shared_gateway.run_function(load_counters) == (True, 30, True), interval=1)
