"""OpenClaw's model. Each test registers a script, and sends the marker that selects it."""

import json
import re
import threading
import uuid

from tests.support.model_server import (
    DONE,
    ModelServer,
    build_stream,
    encode_delta,
    encode_event,
    encode_finish,
    encode_usage,
)


def find_markers(request):
    user_messages = [each for each in request.body["messages"] if each["role"] == "user"]
    return re.findall(r"marker-\w+", json.dumps(user_messages))


def get_tool_results(request):
    return [each["content"] for each in request.body["messages"] if each["role"] == "tool"]


def call_tool(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return [
        encode_event(choices=[{"index": 0, "delta": {"tool_calls": [call]}}]),
        encode_finish("tool_calls"),
        encode_usage(5, 3),
        DONE,
    ]


class ScriptedModel(ModelServer):
    """Without a script, it lists the conversation's markers, which shows whose history it was given."""

    def __init__(self):
        super().__init__()
        self.build_response = self._answer_request
        self._scripts = {}

    def add_script(self, script):
        """`script` is an answer, or a function from a request to one. Return its marker."""
        marker = f"marker-{uuid.uuid4().hex}"
        self._scripts[marker] = script
        return marker

    def add_command(self, command, final_answer=None, **options):
        """The script runs `command` with the exec tool, then gives `final_answer`."""

        def build_response(request):
            if get_tool_results(request):
                return final_answer or build_stream("Finished")
            return call_tool("exec", command=command, **options)

        return self.add_script(build_response)

    def add_paused_reply(self, first_text, last_text):
        """Return the marker, and the event that releases `last_text`."""
        release = threading.Event()

        def build_response(request):
            yield encode_delta(first_text)
            release.wait(170)
            yield from build_stream(last_text)

        return self.add_script(build_response), release

    def get_requests(self, marker):
        return [request for request in self.requests if request.body and marker in find_markers(request)]

    def _answer_request(self, request):
        markers = find_markers(request)
        script = self._scripts.get(markers[-1] if markers else None)
        if script is None:
            return build_stream("Saw: ", " ".join(sorted(set(markers))))
        return script(request) if callable(script) else script
