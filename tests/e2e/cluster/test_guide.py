"""Each configuration in docs/deployment.md."""

import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest
from django.core.exceptions import ImproperlyConfigured

from openclaw_a2a.conf import parse_settings
from openclaw_a2a.models import Peer, Task
from tests.e2e.project.http_requests import send_with_h2c_offer
from tests.support.agents import build_script
from tests.support.gateway import (
    Client,
    build_message,
    find_free_port,
    get_reply_text,
    get_state,
    get_status_text,
    wait_until,
)
from tests.support.services import require_dependency

from .guide import PROGRAM_DIRECTORY, build_shell_command, read_example, run_example

NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    {site}
}}
"""


def find_program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    require_dependency(path, f"{name} is not installed")
    return path


def add_agent_and_peer(gateway):
    gateway.add_scripted_agent("--default")
    return gateway.add_peer()


def start_hanging_stream(peer):
    """Return the task id and the remaining events, once the agent's first text has arrived."""
    events = peer.stream_events(
        "SendStreamingMessage", {"message": build_message(build_script(("text", "started"), "block"))}
    )
    task_id = next(event["artifactUpdate"]["taskId"] for _, event in events if "artifactUpdate" in event)
    return task_id, events


@contextmanager
def run_nginx(directory, port, gateways, token):
    """Yield a peer that connects through it."""
    certificate = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    files = ["-keyout", "privkey.pem", "-out", "fullchain.pem"]
    subprocess.run(
        [find_program("openssl"), "req", *certificate, *files], cwd=directory, capture_output=True, check=True
    )
    replacements = {
        ":18789": f":{gateways[0].port}",
        ":18790": f":{gateways[1].port}",
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/agents.example.com": directory,
    }
    (directory / "nginx.conf").write_text(NGINX_CONFIG.format(site=read_example("nginx", replacements)))
    peer = Client(f"https://127.0.0.1:{port}", token)

    def is_ready():
        assert process.poll() is None
        with suppress(httpx.ConnectError):
            return peer.get("/a2a/readyz").is_success

    with subprocess.Popen(
        [find_program("nginx"), "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    ) as process:
        try:
            wait_until(is_ready)
            yield peer
        finally:
            process.kill()


def test_nginx_in_front_of_two_replicas(make_gateway, tmp_path):
    first, port = make_gateway(start=False, migrated=True), find_free_port()
    url = f"https://127.0.0.1:{port}"
    dotenv = read_example("Settings", {"https://agents.example.com": url})
    (first.data_directory / ".env").write_text(dotenv.partition("# For PostgreSQL")[0])
    gateways = [first.start(), make_gateway(replica_of=first)]
    with run_nginx(tmp_path, port, gateways, add_agent_and_peer(first).token) as peer:
        card = peer.get("/.well-known/agent-card.json").json()
        assert card["supportedInterfaces"][0]["url"] == f"{url}/a2a/v1"
        assert peer.get("/admin/login/").status_code == 200

        task_id, events = start_hanging_stream(peer)
        peer.call_method("CancelTask", {"id": task_id})
        assert get_state(list(events)[-1][1]["statusUpdate"]) == "canceled"

        first.stop()
        assert [get_reply_text(peer.send_message(word)) for word in "abcd"] == list("abcd")


def test_the_nginx_read_timeout_exceeds_the_longest_reply_timeout():
    timeout_s = int(re.search(r"proxy_read_timeout (\d+)s", read_example("nginx"))[1])
    with pytest.raises(ImproperlyConfigured):
        parse_settings({"REPLY_TIMEOUT_MS": timeout_s * 1000})


def test_the_systemd_unit(make_gateway, tmp_path):
    unit = read_example("systemd", {"/opt/openclaw-gateway/bin": PROGRAM_DIRECTORY})
    (path := tmp_path / "openclaw-gateway@18789.service").write_text(unit)
    result = subprocess.run([find_program("systemd-analyze"), "verify", path], capture_output=True, text=True)
    assert (result.returncode, "openclaw" in result.stderr) == (0, False), result.stderr

    gateway = make_gateway(start=False, migrated=True)
    gateway.start(re.search("ExecStart=(.*)", unit)[1].replace("%i", str(gateway.port)).split())
    assert gateway.stop() == 0


@pytest.mark.parametrize("server", ["Daphne", "uvicorn"])
def test_another_server_serves_and_drains(make_gateway, server):
    gateway = make_gateway(start=False, migrated=True, A2A_DRAIN_S=0.2)
    gateway.start(build_shell_command(server, {"18789": gateway.port}))
    peer = add_agent_and_peer(gateway)
    assert send_with_h2c_offer(gateway, peer, "hello") == "hello"
    assert peer.get("/admin/login/").status_code == 200
    assert peer.post("/a2a/v1", content=b" " * 1_048_577).status_code == 413

    task_id, events = start_hanging_stream(peer)
    gateway.stop()
    assert gateway.run_function(lambda: Task.objects.get(pk=task_id).state) == "TASK_STATE_FAILED"
    if server == "uvicorn":
        assert "shut down" in get_status_text(list(events)[-1][1]["statusUpdate"])


@pytest.mark.parametrize(("database", "program"), [("SQLite", "sqlite3"), ("PostgreSQL", "pg_dump")])
def test_backup_and_restore(request, make_gateway, tmp_path, database, program):
    find_program(program)
    url = (
        request.getfixturevalue("create_cluster_installation")()[1]["DATABASE_URL"]
        if program == "pg_dump"
        else ""
    )
    gateway = make_gateway(DATABASE_URL=url, A2A_LEASE_S=2)
    (tmp_path / "data").symlink_to(gateway.data_directory)
    peer = add_agent_and_peer(gateway)
    finished, running_id = peer.send_message("kept"), start_hanging_stream(peer)[0]
    run_example(f"Back up {database}", tmp_path, gateway)
    later = peer.send_message("after the backup")
    gateway.kill()
    run_example(f"Restore {database}", tmp_path, gateway)
    gateway.start()

    assert peer.get_task(finished["id"]) == finished
    assert peer.send_rpc("GetTask", {"id": later["id"]})["error"]["code"] == -32001
    assert get_reply_text(peer.send_message("new")) == "new"
    assert get_state(peer.wait_for_task(running_id)) == "failed"


def test_rotating_a_generated_secret_key(make_gateway):
    before = make_gateway(start=False, migrated=True, SECRET_KEY="", OUTBOUND="a-secret-for-the-remote-peer")
    before.run_command("migrate")
    before.run_command(
        "peer", "add", "remote", "--url", "http://peer.invalid/a2a", "--outbound-token-env", "OUTBOUND"
    )

    after = make_gateway(replica_of=before, start=False, SECRET_KEY="the-new-key")
    assert after.run_command("reencrypt_secrets", check=False).returncode == 1
    after.run_command(
        "reencrypt_secrets", SECRET_KEY_FALLBACKS=(before.data_directory / "secret_key").read_text()
    )
    assert after.run_function(lambda: Peer.objects.get().outbound_token) == "a-secret-for-the-remote-peer"
