import functools
import json

import httpx
import pytest

from openclaw_a2a.models import Delivery, Peer
from openclaw_a2a.outbound import send
from tests.support.agents import build_script
from tests.support.gateway import get_reply_text, get_state, wait_until
from tests.support.oidc_provider import CLIENT_SECRET


@pytest.fixture
def discard_cached_token(provider, gateways):
    """A function after which the back gateway refuses the access token that the front one has cached."""

    def discard_token():
        provider.update_state(rotate_key=True, retire_old_keys=True)
        headers = {"Authorization": f"Bearer {provider.fetch_token()}"}
        assert httpx.get(f"{gateways[1].url}/a2a/v1/tasks", headers=headers, verify=False).is_success

    return discard_token


def test_the_backend_and_the_outbox_share_one_cached_token(alice, provider):
    claims = json.loads(get_reply_text(alice.send_message("Who calls?", contextId="back-claims")))["claims"]
    assert (claims["sub"], claims["scope"]) == ("front", "tasks")
    count_before = provider.count_requests("token/")
    assert get_reply_text(alice.send_message("by the backend", contextId="back")) == "by the backend"
    assert get_reply_text(alice.send_message("by the outbox", contextId="consult")) == "by the outbox"
    assert provider.count_requests("token/") == count_before


def test_a_token_that_a_key_rotation_invalidates_is_replaced(alice, provider, discard_cached_token):
    assert get_reply_text(alice.send_message("before", contextId="consult")) == "before"
    discard_cached_token()
    count_before = provider.count_requests("token/")
    assert get_reply_text(alice.send_message("after", contextId="consult")) == "after"
    assert provider.count_requests("token/") == count_before + 1


def test_a_remote_task_outlives_the_token_that_started_it(alice, provider, discard_cached_token):
    discard_cached_token()
    provider.update_state(lifetime_s=3)
    task = alice.send_message(
        build_script(("text", "first, "), ("sleep", 4), ("text", "second")), contextId="back"
    )
    assert (get_state(task), get_reply_text(task)) == ("completed", "first, second")


def test_a_message_waits_for_a_token_endpoint_that_is_down(front, provider):
    def set_scope(scope):
        front.run_function(lambda: Peer.objects.filter(name="back").update(outbound_scope=scope))

    set_scope("tasks tasks")  # No token is cached for this spelling.
    provider.update_state(is_down=True)
    delivery_id = front.run_function(lambda: send("back", "delayed", wait=False).pk)

    def load_delivery():
        return front.run_function(lambda: Delivery.objects.get(pk=delivery_id))

    failed = wait_until(lambda: (delivery := load_delivery()).error and delivery, interval=0.3)
    assert (failed.status, failed.error) == ("pending", "The token endpoint gave no access token: HTTP 502")
    provider.update_state(is_down=False)
    wait_until(lambda: load_delivery().answer == "delayed", timeout=60, interval=0.5)
    set_scope("tasks")


def test_peer_check_tests_the_client_secret_and_the_access_token(front, provider):
    report = front.run_command("peer", "check", "back").stdout
    assert "The token was issued" in report and "The peer accepted the call" in report

    def copy_peer(name, client_id, secret):
        peer = Peer.objects.get(name="back")
        peer.pk, peer.name, peer.outbound_client_id, peer.outbound_token = None, name, client_id, secret
        peer.save()

    for name, client_id, secret, expected in [
        ("wrong-secret", "front", "a-wrong-secret", "HTTP 401: invalid_client"),
        ("wrong-client", "unregistered", CLIENT_SECRET, "The peer refused the access token"),
        ("no-client", "", CLIENT_SECRET, "no client ID"),
    ]:
        front.run_function(functools.partial(copy_peer, name, client_id, secret))
        result = front.run_command("peer", "check", name, check=False)
        assert result.returncode and expected in result.stdout
        assert secret not in result.stdout + result.stderr + front.log
