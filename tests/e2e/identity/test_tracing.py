import functools
import json
import secrets

import pytest

from openclaw_a2a.models import Peer, Task
from tests.support.agents import build_script
from tests.support.gateway import (
    ROOT,
    Client,
    build_message,
    get_reply_text,
    get_state,
    wait_until,
)
from tests.support.model_server import PlainResponse, build_stream

from .conftest import GATEWAY_TOKEN

CALLER_SPAN_ID = "00f067aa0ba902b7"
HIDE_OPENTELEMETRY = """
import importlib.metadata, sys
sys.modules["opentelemetry"] = None
importlib.metadata.entry_points = lambda **_: []
"""


def send_traced(client, text, context_id, flags="01", **configuration):
    """Return the trace id and the task."""
    trace_id = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace_id}-{CALLER_SPAN_ID}-{flags}", "tracestate": "vendor=value"}
    params = {"message": build_message(text, contextId=context_id), "configuration": configuration}
    return trace_id, client.call_method("SendMessage", params, headers=headers)["task"]


def wait_for_span(receiver, trace_id, name):
    """Return the span, and the "service: name" of each span from the caller's child down to it."""

    def find_path():
        spans = {span.span_id: span for span in receiver.get_trace(trace_id)}
        path = [span for span in spans.values() if span.name == name][:1]
        while path and path[0].parent_id in spans:
            path.insert(0, spans[path[0].parent_id])
        return path and path[0].parent_id == CALLER_SPAN_ID and path

    path = wait_until(find_path)
    return path[-1], [f"{span.service}: {span.name}" for span in path]


def test_one_trace_spans_two_gateways_and_the_model(front, alice, receiver, model):
    model.set_response(build_stream("Hello"))
    trace_id, task = send_traced(alice, "Hi", "back-model")
    chat_span, path = wait_for_span(receiver, trace_id, "chat tiny")
    assert path == [
        "front: SendMessage",
        "front: invoke_agent back-model",
        "front: POST",
        "back: SendMessage",
        "back: invoke_agent model",
        "back: chat tiny",
    ]
    assert chat_span.attributes.items() >= {
        ("gen_ai.request.model", "tiny"),
        ("gen_ai.usage.input_tokens", 11),
        ("gen_ai.usage.output_tokens", 7),
    }
    assert chat_span.attributes["gen_ai.response.finish_reasons"] == ["stop"]
    assert wait_for_span(receiver, trace_id, "queue model")[1][-2] == "back: SendMessage"
    headers = model.requests[-1].headers
    assert (headers["traceparent"].split("-")[1], headers["tracestate"]) == (trace_id, "vendor=value")
    assert trace_id in front.run_function(lambda: Task.objects.get(pk=task["id"]).traceparent)


def test_the_trace_continues_through_the_outbox(alice, receiver):
    trace_id, _ = send_traced(alice, "Hi", "consult")
    assert wait_for_span(receiver, trace_id, "invoke_agent scripted")[1] == [
        "front: SendMessage",
        "front: invoke_agent consult",
        "front: deliver message",
        "front: POST",
        "back: SendMessage",
        "back: invoke_agent scripted",
    ]


def test_an_agents_spans_and_log_records_belong_to_its_run(front, alice, receiver):
    trace_id, task = send_traced(alice, "Hi", "spans")
    path = wait_for_span(receiver, trace_id, "look up")[1]
    assert path == ["front: SendMessage", "front: invoke_agent spans", "front: plan", "front: look up"]
    records = [json.loads(line) for line in front.log.splitlines() if task["id"] in line]
    assert {(record["logger"], record["trace_id"]) for record in records} == {
        ("tests.e2e.identity.agents", trace_id),
        ("openclaw_a2a.tasks", trace_id),
    }


def test_no_span_holds_content_or_secrets(alice, receiver, model):
    webhook = {"url": f"{model.url}/secret-path?key=secret-query", "token": "secret-webhook-token"}
    model.build_response = lambda request: (
        build_stream("secret-reply") if "chat" in request.path else PlainResponse(200, {})
    )
    trace_id, task = send_traced(alice, "secret-prompt", "back-model", taskPushNotificationConfig=webhook)
    assert get_reply_text(task) == "secret-reply"
    wait_for_span(receiver, trace_id, "chat tiny")
    assert wait_for_span(receiver, trace_id, "deliver notification")[1] == [
        "front: SendMessage",
        "front: deliver notification",
    ]
    assert (
        trace_id in next(each for each in model.requests if "secret-path" in each.path).headers["traceparent"]
    )
    model.build_response = lambda request: PlainResponse(
        400 if "chat" in request.path else 200, {"error": "secret-error"}
    )
    for context_id, text, name in [
        ("back-model", "secret-prompt", "chat tiny"),
        ("scripted", build_script(("fail", "secret-exception")), "invoke_agent scripted"),
    ]:
        trace_id, task = send_traced(alice, text, context_id)
        assert get_state(task) == "failed" and wait_for_span(receiver, trace_id, name)[0].is_failed
    exported = b"".join(receiver.bodies)
    assert b"secret" not in exported and b"s3cret" not in exported and GATEWAY_TOKEN.encode() not in exported


def test_an_unsampled_trace_is_passed_on_and_not_recorded(alice, receiver, model):
    model.set_response(build_stream("Hello"))
    trace_id, task = send_traced(alice, "Hi", "back-model", flags="00")
    chat_request = [each for each in model.requests if "chat" in each.path][-1]
    assert chat_request.headers["traceparent"].split("-")[1::2] == [trace_id, "00"]
    # Spans are exported in order.
    wait_for_span(receiver, send_traced(alice, "Hi", "back-model")[0], "chat tiny")
    assert not receiver.get_trace(trace_id)
    assert task["id"].encode() not in b"".join(receiver.bodies)


@pytest.mark.parametrize("traceparent", ["", "nonsense", f"00-{'0' * 32}-{CALLER_SPAN_ID}-01"])
def test_a_request_without_a_valid_traceparent_starts_a_trace(alice, receiver, traceparent):
    task = alice.call_method(
        "SendMessage", {"message": build_message("Hi")}, headers={"traceparent": traceparent}
    )["task"]

    def find_spans():
        spans = {
            each.name: each for each in receiver.spans if each.attributes.get("a2a.task.id") == task["id"]
        }
        return len(spans) == 2 and spans

    spans = wait_until(find_spans)
    assert spans["SendMessage"].parent_id == ""
    assert spans["invoke_agent scripted"].parent_id == spans["SendMessage"].span_id


def test_another_process_continues_the_trace_and_a_shutdown_flushes_it(make_gateway, receiver, model):
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": 600_000}
    first = make_gateway(**settings, OTEL_SERVICE_NAME="first", A2A_DRAIN_S=0, A2A_PUSH_NOTIFICATIONS="on")
    first.add_scripted_agent("--default")
    model.set_response(PlainResponse(200, {}))
    with first.add_peer("caller") as client:
        first.run_function(functools.partial(set_webhook_prefixes, model.url))
        client.send_message(build_script("block"), wait=False, contextId="shared")
        webhook = {"url": f"{model.url}/hook"}
        trace_id, task = send_traced(
            client, "queued", "shared", returnImmediately=True, taskPushNotificationConfig=webhook
        )
    assert first.stop() == 0
    second = make_gateway(replica_of=first, start=False, OTEL_SERVICE_NAME="second")
    second.start(second.build_command("serve", "--port", second.port, "--workers", 2))
    with Client(second.url, client.token) as client:
        assert get_reply_text(client.wait_for_task(task["id"])) == "queued"
    wait_until(
        lambda: any(task["id"] in str(each.body) and "COMPLETED" in str(each.body) for each in model.requests)
    )
    assert second.stop() == 0
    assert wait_for_span(receiver, trace_id, "invoke_agent scripted")[1] == [
        "first: SendMessage",
        "second: invoke_agent scripted",
    ]
    assert ("second", "deliver notification") in {
        (span.service, span.name) for span in receiver.get_trace(trace_id)
    }


def set_webhook_prefixes(prefixes):
    Peer.objects.update(webhook_prefixes=prefixes)


def test_without_the_otel_extra_the_gateway_works_unless_export_is_requested(
    make_gateway, tmp_path, receiver, model
):
    (tmp_path / "sitecustomize.py").write_text(HIDE_OPENTELEMETRY)
    gateway = make_gateway(PYTHONPATH=f"{tmp_path}:{ROOT}", A2A_LOG_FORMAT="json")
    gateway.run_command(
        "agent", "add", "model", "--backend", "openai", "--target", model.url, "--model", "tiny", "--default"
    )
    model.set_response(build_stream("Hello"))
    with gateway.add_peer() as client:
        assert get_reply_text(send_traced(client, "Hi", "any")[1]) == "Hello"
    assert gateway.stop() == 0 and "Traceback" not in gateway.log
    gateway.environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
    assert gateway.start(wait=False).process.wait(60) == 1
    assert "Install openclaw-gateway[otel]" in gateway.log and "Traceback" not in gateway.log
