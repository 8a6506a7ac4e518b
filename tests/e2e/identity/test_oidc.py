import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from jwcrypto import jwk
from jwcrypto.common import base64url_encode

from openclaw_a2a.models import Peer
from tests.support.agents import build_script
from tests.support.gateway import Client, build_message, get_reply_text, wait_until
from tests.support.oidc_provider import generate_key

from .conftest import GATEWAY_TOKEN, MIN_KEY_FETCH_INTERVAL_S, PROXY_SECRET


def request_task_list(gateway, token, **headers):
    with Client(gateway.url, token) as client:
        return client.get("/a2a/v1/tasks?pageSize=1", headers=headers)


def get_status_code(gateway, token, **headers):
    return request_task_list(gateway, token, **headers).status_code


def create_peer(gateway):
    name = f"peer-{uuid.uuid4().hex[:8]}"
    gateway.run_function(lambda: Peer.objects.create(name=name, oidc_subject=f"subject of {name}").pk)
    return name


def open_stream(client):
    events = client.stream_events("SendStreamingMessage", {"message": build_message(build_script("block"))})
    assert "task" in next(events)[1]
    return events


def read_final_error(events):
    return list(events)[-1][1]["error"]["data"][0]["reason"]


def test_an_access_token_authenticates_its_peer_and_the_agent_sees_its_claims(front, alice, provider):
    with Client(front.url, provider.fetch_token()) as client:
        task = client.send_message("Who am I?", contextId="claims")
    seen = json.loads(get_reply_text(task))
    assert (seen["peer"], seen["claims"]["sub"], seen["claims"]["iss"]) == ("alice", "alice", provider.issuer)
    assert alice.get_task(task["id"])["id"] == task["id"]
    assert json.loads(get_reply_text(alice.send_message("And now?", contextId="claims")))["claims"] == {}


def build_unsigned_token(provider):
    header = {"alg": "none", "kid": provider.get_signing_key().thumbprint()}
    return f"{base64url_encode(json.dumps(header))}.{provider.sign_token().split('.')[1]}."


def build_algorithm_confusion_token(provider):
    key = provider.get_signing_key()
    secret = jwk.JWK(kty="oct", k=base64url_encode(key.export_to_pem()))
    return provider.sign_token(secret, {"alg": "HS256", "kid": key.thumbprint()})


REFUSED_TOKENS = {
    "wrong audience": lambda provider: provider.sign_token(aud="https://another.example"),
    "no audience": lambda provider: provider.sign_token(aud=None),
    "wrong issuer": lambda provider: provider.sign_token(iss=f"{provider.issuer}/another"),
    "expired": lambda provider: provider.sign_token(exp=int(time.time()) - 1),
    "no expiry": lambda provider: provider.sign_token(exp=None),
    "not yet valid": lambda provider: provider.sign_token(nbf=int(time.time()) + 300),
    "unsigned": build_unsigned_token,
    "algorithm confusion": build_algorithm_confusion_token,
    "algorithm not allowed": lambda provider: provider.sign_token(header={"alg": "PS256"}),
    "wrong key": lambda provider: provider.sign_token(
        generate_key(), {"kid": provider.get_signing_key().thumbprint()}
    ),
    "unknown key": lambda provider: provider.sign_token(generate_key()),
    "key id of another type": lambda provider: provider.sign_token(header={"kid": ["a"]}),
    "unknown subject": lambda provider: provider.fetch_token("unregistered"),
    "empty subject": lambda provider: provider.sign_token(sub=""),
    "no subject": lambda provider: provider.sign_token(sub=None),
    "subject with NUL": lambda provider: provider.sign_token(sub="alice\0"),
    "claim that is not Unicode": lambda provider: provider.sign_token(name="\ud800"),
    "malformed": lambda _: "a.b.c",
}


@pytest.mark.parametrize("kind", REFUSED_TOKENS)
def test_an_invalid_token_is_refused(front, provider, kind):
    assert get_status_code(front, provider.sign_token()) == 200
    token = REFUSED_TOKENS[kind](provider)
    response = request_task_list(front, token)
    assert (response.status_code, response.headers["www-authenticate"]) == (401, 'Bearer realm="a2a"')
    assert token not in front.log


def test_a_new_key_works_at_once_and_a_retired_key_stops_working(front, provider):
    old_token = provider.fetch_token()
    assert get_status_code(front, old_token) == 200
    provider.update_state(rotate_key=True)
    assert get_status_code(front, provider.fetch_token()) == 200
    assert get_status_code(front, old_token) == 200
    provider.update_state(rotate_key=True, retire_old_keys=True)
    assert get_status_code(front, provider.fetch_token()) == 200
    assert get_status_code(front, old_token) == 401


def test_unknown_key_ids_share_rate_limited_fetches(front, provider):
    key = provider.get_signing_key()
    tokens = [provider.sign_token(key, {"kid": f"unknown-{index}"}) for index in range(40)]
    started_at, count_before = time.monotonic(), provider.count_requests("jwks.json")
    with ThreadPoolExecutor(20) as threads:
        assert set(threads.map(lambda token: get_status_code(front, token), tokens)) == {401}
    fetch_count = provider.count_requests("jwks.json") - count_before
    assert 1 <= fetch_count <= 1 + (time.monotonic() - started_at) / MIN_KEY_FETCH_INTERVAL_S


def test_a_provider_outage_is_503_and_only_for_tokens_whose_key_is_unknown(front, provider):
    known_token = provider.fetch_token()
    assert get_status_code(front, known_token) == 200
    provider.update_state(rotate_key=True)
    new_token, count_before = provider.fetch_token(), provider.count_requests("openid-configuration")
    provider.update_state(is_hanging=True, is_down=True)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(request_task_list, front, new_token)
        wait_until(lambda: provider.count_requests("openid-configuration") > count_before)
        assert get_status_code(front, GATEWAY_TOKEN) == get_status_code(front, known_token) == 200
        provider.update_state(is_hanging=False)
    assert (waiting.result().status_code, waiting.result().headers["retry-after"]) == (503, "5")
    assert get_status_code(front, known_token) == 200
    provider.update_state(is_down=False)
    wait_until(lambda: get_status_code(front, new_token) == 200, interval=0.1)


def test_expiry_ends_an_open_stream_and_the_cached_token(front, provider):
    token = provider.sign_token(exp=int(time.time()) + 4)
    with Client(front.url, token) as client:
        assert read_final_error(open_stream(client)) == "UNAUTHENTICATED"
    assert get_status_code(front, token) == 401


@pytest.mark.parametrize("changes", [{"enabled": False}, {"oidc_subject": ""}], ids=str)
def test_disabling_a_peer_or_changing_its_subject_ends_its_streams(front, provider, changes):
    name = create_peer(front)
    with Client(front.url, provider.sign_token(sub=f"subject of {name}")) as client:
        events = open_stream(client)
        front.run_function(lambda: Peer.objects.filter(name=name).update(**changes))
        assert read_final_error(events) == "UNAUTHENTICATED"
        wait_until(lambda: get_status_code(front, client.token) == 401)


def test_the_documented_authenticator_admits_only_an_enabled_peer(front):
    name = create_peer(front)
    headers = {"X-Proxy-Secret": PROXY_SECRET, "X-Client-Name": name}
    assert get_status_code(front, "none", **headers | {"X-Proxy-Secret": "wrong"}) == 401
    assert get_status_code(front, "none", **headers | {"X-Client-Name": "nobody"}) == 401
    with Client(front.url, "none") as client:
        client.headers = headers
        events = open_stream(client)
        front.run_function(lambda: Peer.objects.filter(name=name).update(enabled=False))
        assert read_final_error(events) == "UNAUTHENTICATED"
    wait_until(lambda: get_status_code(front, "none", **headers) == 401)


def test_a_custom_subject_claim_works_from_a_flooded_address_and_keys_are_refreshed(make_gateway, provider):
    gateway = make_gateway(
        **provider.gateway_settings,
        A2A_OIDC_SUBJECT_CLAIM="azp",
        A2A_IP_RATE_LIMIT_PER_MINUTE=300,
        TEST_TIMERS=json.dumps({"key_refresh_age_s": 1, "min_key_fetch_interval_s": 0.2}),
    )
    subject = f"subject of {create_peer(gateway)}"
    assert get_status_code(gateway, provider.sign_token(sub=subject)) == 401
    with Client(gateway.url, provider.sign_token(azp="unknown")) as client:
        wait_until(lambda: client.get("/a2a/v1/tasks").status_code == 429, timeout=60, interval=0)
    token = provider.sign_token(azp=subject)
    # Longer than the keys may be used without a refresh.
    time.sleep(2)
    assert get_status_code(gateway, token) == 200
    provider.update_state(rotate_key=True, retire_old_keys=True)
    wait_until(lambda: get_status_code(gateway, token) in (401, 429), interval=0.2)
