"""The examples of docs/clients.md, sent to an agent that replies in several chunks."""

import json
import os
import sys

import pytest

from tests.support.agents import build_script
from tests.support.doc_examples import read_example
from tests.support.environments import run_program
from tests.support.gateway import get_reply_text

PROMPT = build_script(
    ("progress", "Looking"), ("text", "Good "), ("text", "morn"), ("sleep", 0.05), ("text", "ing")
)


@pytest.fixture
def run_example(peer):
    def run_code(command, heading, language, url, **options):
        code = read_example("clients.md", heading, language)
        code = code.replace("http://127.0.0.1:18789", url).replace('"Hello"', json.dumps(PROMPT))
        return run_program(command, input=code, env=os.environ | {"TOKEN": peer.token}, **options)

    return run_code


def test_curl_example_returns_task(run_example, gateway):
    output = run_example(["sh"], "Send a message", "sh", gateway.url)
    assert get_reply_text(json.loads(output)["task"]) == "Good morning"


def test_curl_example_overrides_stream_mode(run_example, gateway):
    output = run_example(["sh"], "Stream modes", "sh", gateway.url)
    assert output.count("artifactUpdate") == 1
    assert '"Good morning"' in output


def test_python_example_honours_append(run_example, base_url):
    output = run_example([sys.executable, "-I"], "Python client", "python", base_url)
    assert output == "TASK_STATE_COMPLETED Good morning\n"


@pytest.mark.timeout(600)
def test_javascript_example_honours_append(run_example, node_directory, base_url):
    output = run_example(
        ["node", "--input-type=module"], "JavaScript client", "js", base_url, cwd=node_directory
    )
    assert output == "TASK_STATE_COMPLETED Good morning\n"
