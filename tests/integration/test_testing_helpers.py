"""`openclaw_a2a.testing`, used as the tutorial shows."""

import os
import re
import subprocess
import sys

from openclaw_a2a.agents import Artifact, Ask, HistoryItem, Part, Progress
from openclaw_a2a.protocol.states import State
from openclaw_a2a.testing import make_turn, run_agent
from tests.support.gateway import ROOT


async def write_report(turn):
    yield Progress("Looking")
    if await turn.approve("Read the table"):
        yield "Here "
        yield "it is."
        yield Artifact([Part(data={"rows": 3})], name="result")
    else:
        yield Ask("Public data instead?")


async def test_run_agent_reports_state_text_artifacts_and_progress():
    result = await run_agent(write_report, "text", approve=True)
    assert (result.state, result.text, result.progress) == (State.COMPLETED, "Here it is.", ["Looking"])
    assert [(each.name, each.parts[0].data) for each in result.artifacts] == [("result", {"rows": 3})]


async def test_run_agent_reports_a_question_and_an_exception():
    asked = await run_agent(write_report, "text")
    assert (asked.state, asked.status_text) == (State.INPUT_REQUIRED, "Public data instead?")
    failed = await run_agent(lambda turn: 1 / 0)
    assert (failed.state, type(failed.exception)) == (State.FAILED, ZeroDivisionError)


async def test_make_turn_gives_history_and_one_session_per_peer_and_context():
    history = [HistoryItem("user", "earlier", ())]
    turn = make_turn("hi", parts=[Part(data=[1])], history=history, context_id="c")
    assert (turn.text, await turn.history()) == ("hi\n[1]", history)
    assert (
        turn.session_key
        == make_turn(context_id="c").session_key
        != make_turn(context_id="c", peer="x").session_key
    )


def write_documented_files(page, directory):
    blocks = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    for name, source in blocks:
        (directory / name).write_text(source)


def run_pytest(directory, *arguments):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "PYTEST_"))
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_documented_unit_test_needs_no_settings(tmp_path):
    write_documented_files("docs/backends/python.md", tmp_path)
    (tmp_path / "conftest.py").unlink()
    assert "1 passed" in run_pytest(tmp_path, "test_my_agents.py")


def test_the_documented_fixture_calls_the_gateway_in_process(tmp_path):
    write_documented_files("docs/backends/python.md", tmp_path)
    (tmp_path / "host_settings.py").write_text(
        "SECRET_KEY = 'test'\nINSTALLED_APPS = ['openclaw_a2a']\n"
        "A2A = {'PYTHON_AGENTS': ['my_agents.reply']}\n"
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db.sqlite3'}}\n"
    )
    assert "2 passed" in run_pytest(tmp_path, "--ds=host_settings", "test_through_the_gateway.py")
