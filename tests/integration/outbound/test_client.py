"""What the client, `check_peer` and `read_card` make of each kind of reply."""

import asyncio
import ssl
import subprocess
from dataclasses import astuple

import pytest

from openclaw_a2a.models import Peer
from openclaw_a2a.outbound import SendError, network
from openclaw_a2a.outbound.cards import CARD_PATH, read_card
from openclaw_a2a.outbound.check import check_peer
from openclaw_a2a.outbound.jsonrpc import MAX_REPLY_BYTES, Endpoint
from openclaw_a2a.outbound.remote import RemoteAgent
from openclaw_a2a.outbound.session import close_session
from openclaw_a2a.protocol.replies import extract_answer
from openclaw_a2a.protocol.types import Message, Part
from tests.e2e.outbound.servers import (
    Reply,
    Stub,
    build_remote_task,
    build_rpc_error,
    build_rpc_result,
    serve_sdk_agent,
)
from tests.support.gateway import find_free_port

COMPLETED = build_rpc_result({"task": build_remote_task("COMPLETED", "ok")})


def build_peer(url, **fields):
    peer = Peer(name="remote", url=url, **fields)
    peer.outbound_token = "s3cret"
    return peer


def send_message(url, **fields):
    async def send_and_close():
        try:
            remote = RemoteAgent(Endpoint.from_peer(build_peer(url, **fields)))
            return extract_answer(await remote.send_message(Message(message_id="m", parts=[Part("hi")])))
        finally:
            await close_session()

    return asyncio.run(send_and_close())


def check_url(url, **fields):
    return check_peer(build_peer(url, **fields))


@pytest.fixture
def set_network_variable(monkeypatch):
    def set_variable(name, value):
        monkeypatch.setenv(name, str(value))
        network.get_proxy_url.cache_clear()
        network.get_ssl_context.cache_clear()

    yield set_variable
    network.get_proxy_url.cache_clear()
    network.get_ssl_context.cache_clear()


ENVOY_RESET = (
    b"upstream connect error or disconnect/reset before headers. reset reason: connection termination"
)


@pytest.mark.parametrize(
    ("reply", "text", "is_transient", "may_be_accepted"),
    [
        (Reply(status=502), "HTTP 502", True, True),
        (Reply(status=503), "HTTP 503", True, False),
        (Reply(ENVOY_RESET, status=503), "HTTP 503", True, True),
        (Reply(build_rpc_error(-32602, "invalid"), status=500), "invalid", False, False),
        (Reply(build_rpc_error(-32603, "raised"), status=400), "raised", False, True),
        (Reply(status=429), "HTTP 429", True, False),
        (Reply(status=404), "not a JSON-RPC endpoint", False, False),
        (Reply(b"{", headers={"Content-Length": 9}), "connection was cut", True, True),
        (Reply(build_rpc_error(-32603, "oops")), "oops", True, True),
        (Reply(build_rpc_error(-32000, "Peer is rate limited")), "rate limited", True, False),
        (Reply(build_rpc_error(-32000, "Response too large")), "too large", False, True),
        (Reply(build_rpc_error(-32602, "bad\0\x1b")), "bad\\x00\\x1b", False, False),
        (
            Reply(build_rpc_error(-32000, "s3cret is wrong"), status=401),
            "401: [token] is wrong",
            False,
            False,
        ),
        (Reply(b"<html>"), "not a JSON-RPC response", False, True),
        (Reply(build_rpc_result(7)), "not valid A2A", False, True),
        (Reply(b" " * (MAX_REPLY_BYTES + 1)), "larger than", False, True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_are_classified(stub, reply, text, is_transient, may_be_accepted):
    stub.set_replies("/rpc", reply)
    with pytest.raises(SendError) as raised:
        send_message(f"{stub.url}/rpc")
    assert text in str(raised.value)
    assert (raised.value.is_transient, raised.value.may_be_accepted) == (is_transient, may_be_accepted)
    assert not check_url(f"{stub.url}/rpc").ok


def test_a_refused_connection_is_certainly_not_accepted():
    url = f"http://127.0.0.1:{find_free_port()}"
    with pytest.raises(SendError) as raised:
        send_message(url)
    assert (raised.value.is_transient, raised.value.may_be_accepted) == (True, False)
    assert "is running" in check_url(url).steps[-1].advice


def test_a_redirect_is_not_followed(stub):
    stub.set_replies("/rpc", Reply(status=307, headers={"Location": "/moved"}))
    moved_requests = stub.set_replies("/moved")
    with pytest.raises(SendError, match="redirect"):
        send_message(f"{stub.url}/rpc")
    assert "never followed" in check_url(f"{stub.url}/rpc").steps[0].advice
    assert not moved_requests


def test_the_version_that_worked_is_tried_first(stub):
    requests = stub.set_replies(
        "/old", COMPLETED, by_method={"SendMessage": build_rpc_error(-32601, "unknown")}
    )
    assert [send_message(f"{stub.url}/old") for _ in range(2)] == ["ok", "ok"]
    assert [each.json["method"] for each in requests] == ["SendMessage", "message/send", "message/send"]


@pytest.mark.parametrize(
    ("header", "scheme", "expected"),
    [
        ("", "", {"Authorization": "Bearer s3cret", "X-Key": None}),
        ("", "Token", {"Authorization": "Token s3cret", "X-Key": None}),
        ("X-Key", "", {"Authorization": None, "X-Key": "s3cret"}),
    ],
)
def test_sends_and_checks_use_the_peers_header_scheme_and_tenant(stub, header, scheme, expected):
    requests = stub.set_replies("/rpc", COMPLETED)
    fields = {"outbound_header": header, "outbound_scheme": scheme, "outbound_tenant": "orders"}
    send_message(f"{stub.url}/rpc", **fields)
    assert check_url(f"{stub.url}/rpc", **fields).ok
    assert [{name: each.headers[name] for name in expected} for each in requests] == [expected] * 2
    assert [each.json["params"]["tenant"] for each in requests] == ["orders"] * 2


def test_check_finds_the_version_of_an_sdk_server_and_starts_nothing():
    with serve_sdk_agent() as sdk:
        for route, version in [("streaming", "1.0"), ("legacy", "0.3")]:
            report = check_url(f"{sdk.url}/{route}")
            assert report.ok, report.format_lines()
            assert report.steps[-1].action.endswith(version)
        assert not sdk.started


@pytest.mark.parametrize(
    ("send_replies", "get_task_code", "expected"),
    [
        ([COMPLETED], -32601, True),
        ([build_rpc_error(-32602, "bad taskId"), COMPLETED], -32601, True),
        ([build_rpc_result({"task": build_remote_task("FAILED")})], -32001, False),
        ([build_rpc_error(-32602, "bad message")], -32001, False),
    ],
)
def test_check_judges_sends_and_not_get_task(stub, send_replies, get_task_code, expected):
    stub.set_replies("/rpc", *send_replies, by_method={"GetTask": build_rpc_error(get_task_code, "no")})
    assert check_url(f"{stub.url}/rpc").ok is expected


def build_card(url, **fields):
    return {"supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "tenant": "orders"}], **fields}


def test_check_tells_a_missing_path_from_a_bad_token(stub):
    card_requests = stub.set_replies(CARD_PATH, build_card(f"{stub.url}/a2a/v1"))
    for path, advice in [("/", "lacks the path"), ("/a2a", "lacks the path"), ("/a2a/v1", "outbound token")]:
        stub.set_replies(path, Reply(status=401))
        assert advice in check_url(stub.url + path).steps[-1].advice
    assert not any(each.headers["Authorization"] for each in card_requests)


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ({"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}, ("X-Key", "")),
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, ("X-Key", "")),
        ({"httpAuthSecurityScheme": {"scheme": "bearer"}}, ("", "")),
        ({"type": "http", "scheme": "Basic"}, ("", "Basic")),
    ],
)
def test_a_card_gives_the_peers_settings(stub, scheme, expected):
    stub.set_replies(CARD_PATH, build_card(f"{stub.url}/rpc", securitySchemes={"main": scheme}))
    assert astuple(read_card(stub.url)) == (f"{stub.url}/rpc", *expected, "orders")


def test_an_origin_that_only_the_card_names_needs_the_operators_confirmation(stub):
    other_url = f"http://127.0.0.1:{find_free_port()}/rpc"
    stub.set_replies("/card.json", {"url": other_url})
    with pytest.raises(SendError, match="another origin"):
        read_card(f"{stub.url}/card.json")
    assert read_card(f"{stub.url}/card.json", endpoint_url=other_url).url == other_url


@pytest.mark.parametrize("card", [b"<html>", [], {"url": "http://127.0.0.1/", "preferredTransport": "GRPC"}])
def test_an_unusable_card_is_refused(stub, card):
    stub.set_replies(CARD_PATH, card)
    with pytest.raises(SendError, match=r"not an Agent Card|no JSON-RPC interface"):
        read_card(stub.url)


def test_sends_and_checks_use_the_proxy_of_the_environment(stub, set_network_variable):
    url = "http://peer.invalid/rpc"
    requests = stub.set_replies(url, COMPLETED)
    set_network_variable("http_proxy", stub.url)
    set_network_variable("no_proxy", "direct.invalid")
    assert network.get_proxy_url(url) == stub.url
    assert network.get_proxy_url("http://direct.invalid/") is network.get_proxy_url(stub.url) is None
    assert send_message(url) == "ok"
    assert check_url(url).ok
    assert len(requests) == 2


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_sends_and_checks_trust_the_same_certificates(tmp_path, set_network_variable, variable):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    with Stub(context) as server:
        server.set_replies("/", COMPLETED)
        with pytest.raises(SendError, match="CERTIFICATE_VERIFY_FAILED"):
            send_message(server.url)
        assert "SSL_CERT_FILE" in check_url(server.url).steps[-1].advice
        set_network_variable(variable, certificate)
        assert send_message(server.url) == "ok"
        assert check_url(server.url).ok
