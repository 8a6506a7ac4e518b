"""Scripted models: functions from a `ModelServer` request to its response."""

import json
import re

from tests.support.model_server import DONE, PlainResponse, encode_event

INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
_USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}
_COMPLETION_FIELDS = {"created": 1, "model": "scripted"}


def answer_order_question(request):
    """Chat Completions. Calls the tool on the first turn, and repeats the conversation on later turns."""
    messages = request.body["messages"]
    if messages[-1]["role"] == "tool":
        return _stream_completion(request, re.findall(r"\S+\s*", messages[-1]["content"]))
    if len(messages) == 1:
        function = {"name": "get_order_status", "arguments": json.dumps({"order_id": "42"})}
        return _stream_completion(request, ["Let me ", "check."], function)
    return _stream_completion(request, ["You asked: ", messages[0]["content"]])


def delegate_to_remote_agent(request):
    """Chat Completions for CrewAI. Delegates once, and then returns the remote agent's text unchanged."""
    prompt = request.body["messages"][-1]["content"]
    history = [json.loads(text) for text in re.findall(r"^{\n(?:  .*\n)+}$", prompt, re.MULTILINE)]
    parts = [part for entry in history if entry.get("role") == "agent" for part in entry["parts"]]
    if replies := [part.get("data", part)["text"] for part in parts]:
        decision = {"a2a_ids": [], "message": "".join(replies), "is_a2a": False}
    else:
        card_url = re.search(r"http://[\w.:/]+/\.well-known/agent-card\.json", json.dumps(request.body))[0]
        decision = {"a2a_ids": [card_url], "message": "Hello", "is_a2a": True}
    message = {"role": "assistant", "content": json.dumps(decision)}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    fields = {"id": "completion", "object": "chat.completion", **_COMPLETION_FIELDS}
    return PlainResponse(200, {**fields, "choices": choices, "usage": _USAGE})


def answer_refund_request(request):
    """Gemini. As `answer_order_question`, with reasoning before every answer."""
    contents = request.body["contents"]
    parts = [{"text": "The user has a request.", "thought": True}]
    if response := contents[-1]["parts"][0].get("functionResponse"):
        parts += [{"text": text} for text in response["response"].values()]
    elif len(contents) == 1:
        parts += [{"functionCall": {"name": "refund_order", "args": {"order_id": "42"}}}]
    else:
        parts += [{"text": f"You asked: {contents[0]['parts'][0]['text']}"}]
    return PlainResponse(
        200, {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
    )


def _stream_completion(request, texts, function=None):
    completion_id = f"completion-{len(request.body['messages'])}"
    fields = {"id": completion_id, "object": "chat.completion.chunk", **_COMPLETION_FIELDS}
    deltas = [{"role": "assistant", "content": text} for text in texts]
    if function:
        deltas.append(
            {"tool_calls": [{"index": 0, "id": "call-1", "type": "function", "function": function}]}
        )
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if function else "stop"})
    events = [encode_event(**fields, choices=[choice]) for choice in choices]
    if request.body.get("stream_options", {}).get("include_usage"):
        events.append(encode_event(**fields, choices=[], usage=_USAGE))
    return [*events, DONE]
