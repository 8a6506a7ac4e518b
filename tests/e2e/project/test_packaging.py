"""The installed package: beside the official SDK, in a host project, and as in the container image."""

import json
import os
import re
import shutil
import site
import sys
import venv
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.agents import build_script
from tests.support.environments import run_program
from tests.support.gateway import (
    ROOT,
    SCRIPTED_AGENT,
    Client,
    Gateway,
    build_message,
    get_reply_text,
    get_status_text,
)

pytestmark = pytest.mark.timeout(600)

BUNDLED_SETTINGS = {
    "A2A_PYTHON_AGENTS": "",
    "PYTHONPATH": "",
    "DJANGO_SETTINGS_MODULE": "openclaw_gateway.settings",
}


def run_command(*command, **options):
    return run_program(list(map(str, command)), **options).strip()


def run_in_gateway_environment(gateway, *command):
    return run_command(*command, env=gateway.environment, cwd=gateway.data_directory)


def install_package(source, directory):
    """Return the `bin` directory. Dependencies come from this environment, without its editable install."""
    venv.create(directory)
    python = directory / "bin/python"
    packages = Path(run_command(python, "-c", "import site; print(site.getsitepackages()[0])"))
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source)
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    code = "import a2a.client, openclaw_a2a; print(openclaw_a2a.__file__)"
    assert Path(run_command(python, "-c", code, cwd=directory)).is_relative_to(directory)
    return directory / "bin"


def read_docker_command(instruction):
    return json.loads(
        re.search(rf"^{instruction} [^[]*(\[.*\])$", (ROOT / "Dockerfile").read_text(), re.M)[1]
    )


@pytest.fixture(scope="module")
def wheel_installation(tmp_path_factory):
    """Built from only the files that `.dockerignore` admits."""
    directory = tmp_path_factory.mktemp("wheel")
    (context := directory / "context").mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    run_command(sys.executable, "-m", "build", "--installer", "uv", "--outdir", directory, context)
    return install_package(next(directory.glob("*.whl")), directory / "venv")


@pytest.fixture
def git_installation(tmp_path):
    return install_package(f"git+{ROOT.as_uri()}", tmp_path / "venv")


@pytest.mark.parametrize("installation", ["wheel_installation", "git_installation"])
def test_the_installed_command_serves_an_agent_in_its_working_directory(request, make_gateway, installation):
    gateway = make_gateway(
        start=False, migrated=True, **BUNDLED_SETTINGS | {"A2A_PYTHON_AGENTS": "mine.reply"}
    )
    (gateway.data_directory / "mine.py").write_text("async def reply(turn):\n    yield 'mine'\n")
    program = request.getfixturevalue(installation) / "openclaw-gateway"
    gateway.start([program, "serve", "--port", str(gateway.port)])
    run_in_gateway_environment(
        gateway, program, "agent", "add", "mine", "--backend", "python", "--target", "mine.reply", "--default"
    )
    peer = Client(gateway.url, run_in_gateway_environment(gateway, program, "peer", "add", "hermes"))
    assert get_reply_text(peer.send_message("hello")) == "mine"
    for path in ("/", "/admin/login/", "/static/openclaw_gateway/landing.css"):
        assert peer.get(path).status_code == 200


def test_the_compose_service_and_the_health_check(wheel_installation, create_cluster_installation, tmp_path):
    compose = yaml.safe_load((ROOT / "compose.yaml").read_text())
    service = compose["services"]["gateway"]
    secrets = {name: f"the value of {name}, with / and @" for name in service["secrets"]}
    assert secrets.keys() == compose["secrets"].keys()
    for name, value in secrets.items():
        (tmp_path / name).write_text(value)
    environment = {
        name: re.sub(r"\$\{\w+:-\}", "", value.replace("/run/secrets", str(tmp_path)))
        for name, value in service["environment"].items()
    }
    data_directory, service_urls = create_cluster_installation()
    (data_directory / "secret_key").unlink(missing_ok=True)
    path = f"{wheel_installation}{os.pathsep}{os.environ['PATH']}"
    gateway = Gateway(
        data_directory, **environment | service_urls | BUNDLED_SETTINGS, PATH=path, SECRET_KEY=""
    )
    entry_point = read_docker_command("ENTRYPOINT")
    health_check = [*read_docker_command("HEALTHCHECK"), gateway.port]

    with pytest.raises(AssertionError, match="readyz failed"):
        run_in_gateway_environment(gateway, *health_check)
    try:
        gateway.start([*entry_point, *service["command"], "--host", "127.0.0.1", "--port", str(gateway.port)])
        run_in_gateway_environment(gateway, *health_check)
        run_in_gateway_environment(
            gateway, *entry_point, "agent", "add", "echo", "--backend", "echo", "--default"
        )
        peer = Client(gateway.url, run_in_gateway_environment(gateway, *entry_point, "peer", "add", "hermes"))
        assert get_reply_text(peer.send_message("hello")) == "hello"
        form = {"username": "admin", "password": secrets["admin_password"]}
        form["csrfmiddlewaretoken"] = peer.get("/admin/login/").cookies["csrftoken"]
        assert peer.post("/admin/login/", data=form).status_code == 302
        assert gateway.stop() == 0
    finally:
        gateway.kill()
    assert list(data_directory.iterdir()) == [gateway.log_path]
    assert {json.loads(line)["level"] for line in gateway.log.splitlines()} == {"INFO"}


def test_a_fresh_project_can_host_the_app_by_following_the_docs(wheel_installation, tmp_path):
    python = wheel_installation / "python"
    environment = {key: value for key, value in os.environ.items() if key != "DJANGO_SETTINGS_MODULE"}
    run_command(python, "-m", "django", "startproject", "mysite", tmp_path, env=environment)
    page = (ROOT / "docs/host-project.md").read_text()
    blocks = re.findall(r"```python\n# (mysite/\w+\.py)[^\n]*\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == 2
    blocks.append(("mysite/settings.py", f"A2A |= {{'DRAIN_S': 0, 'PYTHON_AGENTS': [{SCRIPTED_AGENT!r}]}}"))
    for name, code in blocks:
        (tmp_path / name).write_text(f"{(tmp_path / name).read_text()}\n{code}")

    gateway = Gateway(tmp_path, PYTHONPATH="", DJANGO_SETTINGS_MODULE="mysite.settings")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    manage = [python, "manage.py"]
    run_in_gateway_environment(gateway, *manage, "migrate")
    run_in_gateway_environment(
        gateway, *manage, "agent", "add", "a", "--backend", "python", "--target", SCRIPTED_AGENT, "--default"
    )
    peer = Client(gateway.url, run_in_gateway_environment(gateway, *manage, "peer", "add", "hermes"))
    granian = re.search(r"^granian .*", page, re.M)[0].replace("8000", str(gateway.port)).split()
    for command in ([*manage, "runserver", "--noreload", str(gateway.port)], [python, "-m", *granian]):
        try:
            gateway.start(command)
            assert get_reply_text(peer.send_message("hello")) == "hello"
            assert httpx.get(f"{gateway.url}/admin/login/").status_code == 200
            if "granian" in command:
                params = {"message": build_message(build_script(("text", "started"), "block"))}
                events = peer.stream_events("SendStreamingMessage", params)
                assert any("artifactUpdate" in event for _, event in events)
                assert gateway.stop() == 0
                assert "shut down" in get_status_text(list(events)[-1][1]["statusUpdate"])
        finally:
            gateway.kill()
