"""Behind a real nginx, with its default buffering and a path prefix."""

import shutil
import subprocess

import httpx
import pytest

from tests.support.gateway import Client, build_token, find_free_port, wait_until
from tests.support.services import require_dependency

from .conftest import PopulatedGateway
from .endpoints import ENDPOINTS, Endpoint, read_until, summarize_event

CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port};
        location /openclaw/ {{ proxy_pass {gateway}/; }}
    }}
}}
"""


@pytest.fixture(scope="module")
def public_url(create_installation, tmp_path_factory):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    require_dependency(program, "nginx is not installed")
    port, directory = find_free_port(), tmp_path_factory.mktemp("nginx")
    url = f"http://127.0.0.1:{port}/openclaw"
    with PopulatedGateway(create_installation, A2A_PUBLIC_URL=url) as gateway:
        (directory / "nginx.conf").write_text(CONFIGURATION.format(port=port, gateway=gateway.url))
        with subprocess.Popen([program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                wait_until((directory / "nginx.pid").exists)
                yield url
            finally:
                nginx.terminate()


@pytest.mark.parametrize("name", ENDPOINTS)
def test_the_cards_urls_work_and_text_arrives_before_the_agent_ends(public_url, tmp_path, name):
    card = httpx.get(f"{public_url}/.well-known/agent-card.json", verify=False).json()
    with Client(public_url, build_token("peer-0")) as peer:
        endpoint = Endpoint(peer, name)
        endpoint.path = card["supportedInterfaces"][ENDPOINTS.index(name)]["url"]
        assert endpoint.path.startswith(f"{public_url}/a2a")

        events = endpoint.stream_script(
            ("text", "First"), ("wait_for_file", str(tmp_path / "gate")), ("text", "Last")
        )
        assert summarize_event(read_until(events, "artifactUpdate")[-1][1]) == ("First", False, False)
        (tmp_path / "gate").touch()
        assert [summarize_event(event) for _, event in events] == [("Last", True, True), "completed"]
