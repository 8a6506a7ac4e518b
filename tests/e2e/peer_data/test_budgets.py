import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice

import pytest

from tests.support.gateway import build_message, get_state, wait_until
from tests.support.model_server import DONE, ModelServer, encode_delta, encode_finish, encode_usage


def get_totals(gateway, peer):
    output = gateway.run_command(
        "usage", "--peer", peer.name, "--group-by", "peer", "--format", "json"
    ).stdout
    return next(iter(json.loads(output)), None)


def is_refused(response):
    return "error" in response and response["error"]["data"][0]["reason"] == "BUDGET_EXCEEDED"


def test_processes_share_one_budget_and_the_report_equals_the_models_count(replicas):
    gateway, counts = replicas[0], []

    def respond(request):
        prompt_tokens = len(request.body["messages"][-1]["content"])
        counts.append((prompt_tokens, 50))
        return [encode_delta("Hello"), encode_finish(), encode_usage(prompt_tokens, 50), DONE]

    def send_until_refused(client, text):
        return any(
            is_refused(client.send_rpc("SendMessage", {"message": build_message(text)})) for _ in range(30)
        )

    with ModelServer() as server, ThreadPoolExecutor(4) as pool:
        server.build_response = respond
        options = f"--backend openai --target {server.url} --model tiny --input-price 3 --output-price 15"
        gateway.run_command("agent", "add", "model", *options.split())
        peer = gateway.add_peer(None, "--agent", "model", "--token-budget", "2k/month")
        clients = [peer.connect_to(each) for each in islice(cycle(replicas), 4)]
        assert all(pool.map(send_until_refused, clients, ["x" * length for length in (20, 30, 40, 50)]))

    input_tokens, output_tokens = map(sum, zip(*counts, strict=True))
    # Each of the four clients has one run of at most 100 tokens in flight.
    assert 2000 <= input_tokens + output_tokens < 2000 + 4 * 100
    assert get_totals(gateway, peer) == {
        "peer": peer.name,
        "runs": len(counts),
        "runs_without_usage": 0,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cost": pytest.approx((3 * input_tokens + 15 * output_tokens) / 1e6),
        "unpriced_tokens": 0,
    }


def test_an_exhausted_budget_refuses_only_new_work(replicas):
    gateway = replicas[0]
    peer = gateway.add_peer(None, "--cost-budget", "0.5/day").connect_to(replicas[-1])
    accepted = build_message("complete")
    completed = peer.call_method("SendMessage", {"message": accepted})["task"]
    failed, asking, running = (
        peer.send_message("fail"),
        peer.send_message("ask"),
        peer.send_message("block", wait=False),
    )
    assert get_state(failed) == "failed"
    # The running task's tokens count before it ends.
    wait_until(lambda: get_totals(gateway, peer)["input_tokens"] == 240)

    refusal = peer.send_rpc("SendMessage", {"message": build_message("complete")})
    assert is_refused(refusal)
    assert f"resets at {datetime.now(UTC) + timedelta(days=1):%F}T00:00:00Z" in refusal["error"]["message"]
    assert is_refused(peer.send_rpc("SendMessage", {"message": build_message("answer", taskId=asking["id"])}))
    response = peer.post("/a2a/message:send", json={"message": build_message("complete")})
    assert (response.status_code, int(response.headers["Retry-After"]) <= 86400) == (429, True)

    assert peer.call_method("SendMessage", {"message": accepted})["task"] == completed
    assert get_state(peer.get_task(asking["id"])) == "input_required"
    assert get_state(peer.call_method("CancelTask", {"id": running["id"]})) == "canceled"
    assert len(peer.call_method("ListTasks")["tasks"]) == 4
    totals = get_totals(gateway, peer)
    assert (totals["runs"], totals["output_tokens"], totals["cost"]) == (4, 160, pytest.approx(0.56))

    gateway.run_command("prune_tasks", "--hours", "0")
    assert completed["id"] not in [task["id"] for task in peer.call_method("ListTasks")["tasks"]]
    assert get_totals(gateway, peer) == totals
    assert is_refused(peer.send_rpc("SendMessage", {"message": build_message("complete")}))

    gateway.run_command("peer", "set", peer.name, "--cost-budget", "")
    wait_until(lambda: not is_refused(peer.send_rpc("SendMessage", {"message": build_message("complete")})))


def test_a_run_that_reports_no_usage_is_unknown(gateway):
    peer = gateway.add_peer()
    peer.send_message("unreported")
    totals = get_totals(gateway, peer)
    assert (totals["runs"], totals["input_tokens"], totals["cost"]) == (1, None, None)
