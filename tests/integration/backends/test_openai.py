import asyncio
import time
from unittest.mock import ANY

import pytest

from openclaw_a2a.agents import HistoryItem, Part, TaskMetadata, Usage
from openclaw_a2a.backends.chat_completions import retries
from openclaw_a2a.models import Agent
from tests.support.gateway import find_free_port, wait_until
from tests.support.model_server import (
    DISCONNECT,
    DONE,
    HANG,
    ModelServer,
    PlainResponse,
    build_stream,
    encode_delta,
    encode_event,
    encode_finish,
    encode_usage,
)

from .running import TOKEN, collect_failure, collect_outputs, start_run

pytestmark = pytest.mark.usefixtures("client_session")


OVERFLOW = PlainResponse(400, {"error": {"type": "exceed_context_size_error"}})


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_S", 0.001)


@pytest.fixture
def agent(server):
    return Agent(id="model", backend="openai", config={"target": server.url, "model": "tiny", "token": TOKEN})


def build_history(*texts):
    """History, from texts that start with > for the peer and < for the agent."""
    return [HistoryItem("user" if text[0] == ">" else "agent", text[1:], ()) for text in texts]


def build_whole_reply(content, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return PlainResponse(200, {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 1}})


def set_response_sequence(server, *answers):
    remaining_answers = iter(answers)
    server.build_response = lambda request: next(remaining_answers)


def get_sent_contents(server):
    return [each["content"] for each in server.requests[-1].body["messages"]]


async def test_a_reply_is_streamed_with_its_usage(server, agent):
    agent.config["system_prompt"] = "Be brief."
    assert await collect_outputs(agent, history=build_history(">One", "<Two")) == [
        "Hello",
        " there",
        Usage(11, 7),
    ]
    [request] = server.requests
    assert request.headers["Authorization"] == f"Bearer {TOKEN}"
    assert request.body == {
        "model": "tiny",
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "One"},
            {"role": "assistant", "content": "Two"},
            {"role": "user", "content": "Hi"},
        ],
    }


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/openai/x?api-version=1", "/openai/x/chat/completions?api-version=1"),
    ],
)
async def test_target_formats(server, agent, base, path):
    agent.config["target"] += base
    await collect_outputs(agent)
    assert server.requests[0].path == path


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([encode_delta("a"), encode_finish()], ["a"]),
        ([encode_delta("a"), DONE, HANG], ["a"]),
        ([encode_delta("a"), encode_finish(), DISCONNECT], ["a"]),
        ([encode_delta("a"), encode_finish("eos_token"), DONE], ["a"]),
        (
            [
                encode_event(choices=[], prompt_filter_results=[]),
                encode_delta("a"),
                encode_finish(),
                encode_finish(""),
                DONE,
            ],
            ["a"],
        ),
        ([encode_delta([{"type": "thinking", "thinking": []}, {"type": "text", "text": "a"}]), DONE], ["a"]),
        (
            [
                encode_delta("a"),
                encode_event(choices=[{"message": {"content": "a"}, "finish_reason": "stop"}]),
            ],
            ["a"],
        ),
        (
            [
                encode_delta("a"),
                encode_event(usage={"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 9}),
                DONE,
            ],
            ["a", Usage(5, 4)],
        ),
        (build_whole_reply("a"), ["a", Usage(3, 1)]),
        (
            build_whole_reply([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]),
            ["ab", Usage(3, 1)],
        ),
        (
            [
                b": ping\n\n",
                b"event: ping\ndata: 1\n\n",
                encode_event(choices=None),
                encode_delta(None),
                encode_delta("a"),
                DONE,
            ],
            ["a"],
        ),
        ([encode_event(choices=[{"delta": {"reasoning_content": "hm"}}]), encode_delta("a"), DONE], ["a"]),
        ([encode_usage(5, 1), encode_delta("a"), encode_usage(5, 2), DONE], ["a", Usage(5, 2)]),
        ([bytes([byte]) for byte in (encode_delta("é🦀") + DONE).replace(b"\n", b"\r\n")], ["é🦀"]),
    ],
)
async def test_reply_formats(server, agent, steps, expected):
    server.set_response(steps)
    assert await collect_outputs(agent) == expected


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ([DISCONNECT], "connection was cut"),
        ([], "stream was cut"),
        ([encode_event(error={"message": "out of memory"}), DONE], "out of memory"),
        ([encode_event(object="error", message="out of memory"), DONE], "out of memory"),
        ([b"event: error\ndata: overloaded\n\n", DONE], "overloaded"),
        ([encode_finish(), encode_event(error="late"), DONE], "late"),
        ([encode_event(type="error", message="overloaded"), DONE], "overloaded"),
        ([encode_event(choices=[{"error": {"code": 502, "message": "upstream"}}]), DONE], "upstream"),
        ([b'error: {"message": "slot failed"}\n\n' + DONE], "slot failed"),
        ([b'[{"error": {"message": "bare JSON"}}]\n', DONE], "bare JSON"),
        ([encode_finish("content_filter"), encode_finish(), DONE], "content_filter"),
        ([encode_finish("length"), DONE], "length"),
        ([encode_finish("function_call"), DONE], "function_call"),
        ([encode_finish("newly_invented"), DONE], "newly_invented"),
        (
            [encode_event(choices=[{"delta": {"tool_calls": [{"id": "1"}]}}]), encode_finish(), DONE],
            "tool_calls",
        ),
        ([b"data: {broken\n\n", DONE], "unreadable"),
        ([b"data: " + b"x" * 5_000_000, HANG], "larger than"),
    ],
)
async def test_a_broken_stream_fails_after_its_partial_text(server, agent, ending, cause):
    server.set_response([encode_delta("Part"), encode_usage(3, 1), *ending])
    outputs, error = await collect_failure(agent)
    assert outputs == ["Part", Usage(3, 1)]
    assert cause in str(error)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (PlainResponse(401, {"error": f"bad key {TOKEN}"}), "bad key [token]"),
        (PlainResponse(404, {"error": "no such model"}), "model's name"),
        (PlainResponse(500, b"\x1b[2J\n" + TOKEN.encode() + b"x" * 3_000_000), r"HTTP 500: \x1b[2J [token]x"),
        (PlainResponse(200, b"<html>"), "unreadable: <html>"),
        ([encode_event(error=TOKEN)], "[token]"),
    ],
)
async def test_an_error_is_one_short_line_without_the_token(server, agent, answer, cause):
    server.set_response(answer)
    error = str((await collect_failure(agent))[1])
    assert cause in error
    assert "sk-secret" not in error
    assert error.isprintable() and len(error) < 700


async def test_a_redirect_is_not_followed(server, agent):
    with ModelServer() as other_server:
        server.set_response(
            PlainResponse(307, b"", [("Location", f"{other_server.url}/v1/chat/completions")])
        )
        assert "not followed" in str((await collect_failure(agent))[1])
        assert not other_server.requests


async def test_no_cookie_passes_between_runs(server, agent):
    agent.config["target"] = server.url.replace(
        "127.0.0.1", "localhost"
    )  # aiohttp keeps none for an address anyway.
    server.set_response(PlainResponse(500, b"", [("Set-Cookie", "session=first")]))
    await collect_failure(agent)
    await collect_failure(agent)
    assert "Cookie" not in server.requests[1].headers


async def test_a_server_that_is_down(agent):
    agent.config["target"] = f"http://127.0.0.1:{find_free_port()}"
    assert "server is running" in str((await collect_failure(agent))[1])


async def test_streams_are_not_capped_and_closing_one_disconnects(server, agent):
    server.set_response([encode_delta("a"), HANG])
    runs = [start_run(agent) for _ in range(110)]
    assert await asyncio.gather(*map(anext, runs)) == ["a"] * 110
    for run in runs:
        await run.aclose()
    await asyncio.to_thread(wait_until, lambda: all(request.abandoned for request in server.requests))


async def test_history_leaves_out_what_was_never_answered(server, agent):
    await collect_outputs(agent, history=build_history(">too long", ">One", "<Two", ">denied"))
    assert get_sent_contents(server) == ["One", "Two", "Hi"]


async def test_history_is_bounded_in_size(server, agent):
    await collect_outputs(
        agent, history=build_history(">old", "<old", ">big", "<" + "x" * 64_000, ">new", "<newer")
    )
    assert get_sent_contents(server) == ["new", "newer", "Hi"]


async def test_history_can_be_turned_off(server, agent):
    agent.config["history_turns"] = 0
    await collect_outputs(agent, history=build_history(">One", "<Two"))
    assert get_sent_contents(server) == ["Hi"]


async def test_an_image_goes_as_a_data_url_and_stays_in_the_history(server, agent):
    agent.file_types = "image/*"
    parts = (
        Part(raw=b"png", media_type="image/PNG; x=1"),
        Part(raw=b"not accepted", media_type="text/plain"),
    )
    await collect_outputs(
        agent, text="", parts=parts, history=[HistoryItem("user", "See", parts), *build_history("<Seen")]
    )
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    assert get_sent_contents(server) == [[{"type": "text", "text": "See"}, image], "Seen", [image]]


async def test_other_files_go_as_text_so_the_server_fetches_nothing(server, agent):
    agent.file_types = "*/*"
    server.set_response(build_stream("ok"))
    parts = [
        Part(url=f"{server.url}/a.png", media_type="image/png"),
        Part(raw=b"a,b", filename="t.csv", media_type="text/csv"),
        Part(raw=b"PK", filename="z.zip", media_type="application/zip"),
    ]
    await collect_outputs(agent, parts=parts)
    assert get_sent_contents(server)[0].split("\n\n") == [
        "Hi",
        f"[File without a name (image/png) is at {server.url}/a.png]",
        "[File t.csv (text/csv)]\na,b",
        "[File z.zip (application/zip) was sent, but cannot be shown]",
    ]


@pytest.mark.parametrize(
    ("answer", "public_reason"),
    [
        ([encode_finish(), DONE], "empty"),
        ([encode_delta(" \n"), encode_finish(), DONE], "empty"),
        (build_whole_reply(None), "empty"),
        (PlainResponse(200, {}), "empty"),
        ([encode_event(choices=[{"delta": {"refusal": "No."}}]), encode_finish(), DONE], "refused"),
        (build_whole_reply("a", "content_filter"), "content filter"),
        (
            [encode_event(choices=[{"delta": {"reasoning": "hm"}}]), encode_finish("length"), DONE],
            "before it began",
        ),
    ],
)
async def test_a_reply_without_an_answer_fails_even_with_max_tokens(server, agent, answer, public_reason):
    agent.config["max_tokens"] = 5
    server.set_response(answer)
    assert public_reason in (await collect_failure(agent))[1].public_reason


async def test_length_completes_only_with_max_tokens(server, agent):
    server.set_response([encode_delta("a"), encode_finish("length"), encode_usage(3, 5), DONE])
    assert "cut off" in (await collect_failure(agent))[1].public_reason
    agent.config["max_tokens"] = 5
    assert await collect_outputs(agent) == ["a", Usage(3, 5), TaskMetadata({"outputTruncated": True})]
    assert server.requests[-1].body["max_tokens"] == 5


@pytest.mark.parametrize(
    "failure",
    [
        PlainResponse(429, b""),
        PlainResponse(529, b""),
        [DISCONNECT],
        [],
        [encode_event(error={"code": 502}), DONE],
    ],
)
async def test_a_transient_failure_before_any_text_is_retried(server, agent, failure):
    set_response_sequence(server, failure, failure, build_stream("ok"))
    assert await collect_outputs(agent) == ["ok", Usage(11, 7)]


@pytest.mark.parametrize(
    ("failure", "request_count"),
    [
        (PlainResponse(503, b""), 4),
        (PlainResponse(400, b""), 1),
        (PlainResponse(429, b"", [("Retry-After", "600")]), 1),
    ],
)
async def test_retries_are_limited(server, agent, failure, request_count):
    server.set_response(failure)
    await collect_failure(agent)
    assert len(server.requests) == request_count


async def test_a_retry_waits_for_retry_after(server, agent):
    set_response_sequence(server, PlainResponse(429, b"", [("Retry-After", "1")]), build_stream("ok"))
    started_at = time.monotonic()
    await collect_outputs(agent)
    assert time.monotonic() - started_at >= 0.99


@pytest.mark.parametrize(
    "overflow",
    [
        OVERFLOW,
        PlainResponse(400, {"error": {"code": "context_length_exceeded"}}),
        PlainResponse(
            400, {"object": "error", "message": "This model's maximum context length is 2048 tokens."}
        ),
        PlainResponse(400, {"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}}),
        PlainResponse(400, [{"error": {"message": "The input token count (9) exceeds the maximum allowed"}}]),
        PlainResponse(413, b""),
        PlainResponse(500, {"error": {"message": "Context size has been exceeded."}}),
        [encode_event(error={"code": 400, "message": "the request exceeds the available context size"})],
    ],
)
async def test_context_overflow_is_retried_with_less_history(server, agent, overflow):
    server.build_response = lambda request: (
        overflow if len(request.body["messages"]) > 3 else build_stream("ok")
    )
    history = build_history(*(f"{role}{index}" for index in range(4) for role in "><"))
    assert await collect_outputs(agent, history=history) == ["ok", Usage(11, 7)]
    assert [len(request.body["messages"]) for request in server.requests] == [9, 5, 3]
    assert get_sent_contents(server) == ["3", "3", "Hi"]


async def test_a_message_that_overflows_without_history_fails(server, agent):
    server.set_response(OVERFLOW)
    _, error = await collect_failure(agent, history=build_history(">One", "<Two"))
    assert "too long" in error.public_reason
    assert get_sent_contents(server) == ["Hi"]


@pytest.mark.parametrize("steps", [[HANG], [encode_delta("a"), HANG]])
async def test_a_silent_server_fails_after_the_idle_timeout(server, agent, steps):
    agent.config["idle_timeout"] = 0.3
    server.set_response(steps)
    assert "0.3 s" in str((await collect_failure(agent))[1])
    assert len(server.requests) <= 1


async def test_refused_parameters_are_replaced(server, agent):
    agent.config["max_tokens"] = 5
    set_response_sequence(
        server,
        PlainResponse(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}),
        PlainResponse(
            400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens'."}}
        ),
        PlainResponse(400, {"error": {"param": "stream", "code": "unsupported_value"}}),
        build_whole_reply("ok"),
    )
    assert await collect_outputs(agent) == ["ok", Usage(3, 1)]
    assert server.requests[-1].body == {
        "model": "tiny",
        "messages": ANY,
        "stream": False,
        "max_completion_tokens": 5,
    }


async def test_extra_headers_and_parameters(server, agent):
    agent.config |= {
        "token_header": "api-key",
        "extra_headers": {"X-Proxy-Auth": "Bearer proxy-secret"},
        "extra_body": {"temperature": 0, "stream_options": None},
    }
    server.set_response(PlainResponse(401, {"error": "proxy-secret is wrong"}))
    assert "[token] is wrong" in str((await collect_failure(agent))[1])
    [request] = server.requests
    assert (request.headers["api-key"], request.headers["X-Proxy-Auth"]) == (TOKEN, "Bearer proxy-secret")
    assert "Authorization" not in request.headers
    assert request.body == {"model": "tiny", "messages": ANY, "stream": True, "temperature": 0}


async def test_usage_of_an_interrupted_reply_is_estimated_if_none_was_reported(server, agent):
    server.set_response([encode_delta("x" * 8), DISCONNECT])
    assert (await collect_failure(agent, text="y" * 40))[0] == ["x" * 8, Usage(10, 2)]
