"""OpenClaw's auth modes, device pairing, and the chat transport, which depends on them."""

import json
import re

import pytest

from tests.support.gateway import Gateway, build_message, get_reply_text, get_state, wait_until
from tests.support.model_server import HANG, PlainResponse, encode_delta

from .instance import GATEWAY_TOKEN
from .tasks import start_task

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
USER_HEADER = "x-forwarded-user"


def add_agent(gateway, agent_id, openclaw, *options, **environment):
    common_options = ("--backend", "openclaw", "--target", openclaw.url, "--model", "main")
    gateway.run_command("agent", "add", agent_id, *common_options, *options, **environment)


def check_agent(gateway, agent_id):
    result = gateway.run_command("agent", "check", agent_id, check=False)
    return result.returncode == 0, result.stdout


@pytest.fixture(scope="module")
def proxied_openclaw(create_openclaw):
    """Uses trusted-proxy auth, and has one agent, which is not declared."""
    instance = create_openclaw(["alice"])
    proxy = {"userHeader": USER_HEADER, "allowLoopback": True, "allowUsers": ["openclaw-gateway"]}
    auth = {"mode": "trusted-proxy", "trustedProxy": proxy, "password": "local-password-0123456789"}
    instance.config["gateway"] |= {"trustedProxies": ["127.0.0.1"], "auth": auth}
    with instance:
        yield instance


@pytest.fixture(scope="module")
def chat_peer(gateway, proxied_openclaw):
    add_agent(
        gateway, "chat", proxied_openclaw, "--proxy-user-header", USER_HEADER, "--file-types", "image/*"
    )
    with gateway.add_peer("chat-peer", "--agent", "chat") as peer:
        yield peer
    gateway.run_command("peer", "disable", "chat-peer")


def test_wrong_gateway_token_is_reported(gateway, openclaw):
    add_agent(gateway, "wrong-token", openclaw, "--token-env", "TOKEN", TOKEN="not-the-token")
    is_ok, report = check_agent(gateway, "wrong-token")
    assert not is_ok and "gateway.auth token" in report and "not-the-token" not in report


def test_pairing_names_the_command_to_run(create_installation, proxied_openclaw):
    data_directory, environment = create_installation()
    gateway = Gateway(data_directory, **environment)
    gateway.run_command("import_config", proxied_openclaw.config_path)
    # With the proxy headers instead of the password, OpenClaw sees a remote client.
    gateway.run_command("agent", "set", "main", "--proxy-user-header", USER_HEADER)
    is_ok, report = check_agent(gateway, "main")
    assert not is_ok
    proxied_openclaw.run_command(*re.search(r"run: openclaw (devices approve \S+)", report)[1].split())
    assert check_agent(gateway, "main")[0]


def test_trusted_proxy_import_uses_the_local_password(create_installation, proxied_openclaw):
    data_directory, environment = create_installation()
    gateway = Gateway(data_directory, **environment)
    gateway.run_command("import_config", proxied_openclaw.config_path)
    is_ok, report = check_agent(gateway, "main")
    assert is_ok, report


def test_chat_refuses_the_owners_token_unless_tools_are_restricted(gateway, openclaw):
    add_agent(gateway, "owner", openclaw, "--transport", "chat", "--token-env", "TOKEN", TOKEN=GATEWAY_TOKEN)
    is_ok, report = check_agent(gateway, "owner")
    assert not is_ok and "owner's privileges" in report
    gateway.run_command("agent", "set", "owner", "--tools-restricted")
    assert check_agent(gateway, "owner")[0]


def test_chat_check_passes_and_names_the_limitations(gateway, chat_peer):
    is_ok, report = check_agent(gateway, "chat")
    assert is_ok and "do not get the owner's privileges" in report and "toolsBySender" in report


def test_chat_carries_images_and_keeps_the_conversation(chat_peer, model):
    parts = [{"text": "marker-image"}, {"raw": PIXEL, "mediaType": "image/png"}]
    task = chat_peer.call_method("SendMessage", {"message": build_message("", parts=parts)})["task"]
    assert "data:image/" in json.dumps(model.get_requests("marker-image")[0].body)
    assert (
        get_reply_text(chat_peer.send_message("marker-next", contextId=task["contextId"]))
        == "Saw: marker-image marker-next"
    )


def test_chat_reports_failure_and_cancels(chat_peer, model):
    assert (
        get_state(chat_peer.send_message(model.add_script(PlainResponse(400, {"error": "Refused"}))))
        == "failed"
    )
    marker = model.add_script([encode_delta("Never ends"), HANG])
    task = start_task(chat_peer, marker, "Never ends")
    assert get_state(chat_peer.call_method("CancelTask", {"id": task["id"]})) == "canceled"
    wait_until(lambda: model.get_requests(marker)[0].abandoned)
