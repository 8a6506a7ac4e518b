"""The same calls have the same outcomes and errors on every binding."""

from contextlib import ExitStack

import pytest

from tests.support.agents import build_script
from tests.support.gateway import build_message, build_token, get_reply_text, get_state

from .clients import CLIENT_CLASSES, CallError


class Caller:
    """Calls over the binding under test. `peers` prepare tasks over JSON-RPC."""

    def __init__(self, connect, peers):
        self._connect, self.peers = connect, peers

    def send_text(self, text, peer="plain", tenant=None, **fields):
        params = {"message": build_message(text, **fields)} | ({"tenant": tenant} if tenant else {})
        return self._connect(peer).call_method("SendMessage", params)["task"]

    def get_task(self, task_id, peer="plain"):
        return self._connect(peer).call_method("GetTask", {"id": task_id})

    def cancel_task(self, task_id, peer="plain"):
        return self._connect(peer).call_method("CancelTask", {"id": task_id})

    def create_task(self, *steps, wait=True):
        return self.peers["plain"].send_message(build_script(*steps), wait)["id"]

    def resend_message(self, **options):
        original = self.peers["granted"].send_message("first")
        return self.send_text("second", "granted", messageId=original["history"][0]["messageId"], **options)


SAY, ASK = ("text", "Hi"), ("ask", "Which?")
CASES = {
    "reply": (lambda caller: caller.send_text("Héllo 📦"), ("completed", "Héllo 📦")),
    "question": (lambda caller: caller.send_text(build_script(ASK)), ("input_required", "")),
    "answer": (lambda caller: caller.send_text("A", taskId=caller.create_task(ASK)), ("completed", "A")),
    "failure": (lambda caller: caller.send_text(build_script(SAY, "fail")), ("failed", "Hi")),
    "rejection": (lambda caller: caller.send_text(build_script(("reject", "No"))), ("rejected", "")),
    "command": (lambda caller: caller.send_text("/reset"), ("rejected", "")),
    "duplicate": (lambda caller: caller.resend_message(), ("completed", "first")),
    "granted agent": (lambda caller: caller.send_text("Hi", "granted", "orders"), ("completed", "Hi")),
    "get": (lambda caller: caller.get_task(caller.create_task(SAY)), ("completed", "Hi")),
    "cancel": (lambda caller: caller.cancel_task(caller.create_task("block", wait=False)), ("canceled", "")),
    "held for approval": (
        lambda caller: caller.get_task(caller.peers["held"].send_message("Hi", wait=False)["id"], "held"),
        ("working", ""),
    ),
    "invalid token": (lambda caller: caller.send_text("Hi", "unknown"), "UNAUTHENTICATED"),
    "agent not granted": (lambda caller: caller.send_text("Hi", tenant="orders"), "AGENT_NOT_AVAILABLE"),
    "unknown agent": (lambda caller: caller.send_text("Hi", tenant="unknown"), "AGENT_NOT_AVAILABLE"),
    "unknown task": (lambda caller: caller.get_task("unknown"), "TASK_NOT_FOUND"),
    "get another's task": (
        lambda caller: caller.get_task(caller.create_task(SAY), "granted"),
        "TASK_NOT_FOUND",
    ),
    "cancel another's task": (
        lambda caller: caller.cancel_task(caller.create_task(ASK), "granted"),
        "TASK_NOT_FOUND",
    ),
    "answer another's task": (
        lambda caller: caller.send_text("A", "granted", taskId=caller.create_task(ASK)),
        "TASK_NOT_FOUND",
    ),
    "cancel finished task": (
        lambda caller: caller.cancel_task(caller.create_task(SAY)),
        "TASK_NOT_CANCELABLE",
    ),
    "answer finished task": (
        lambda caller: caller.send_text("A", taskId=caller.create_task(SAY)),
        "UNSUPPORTED_OPERATION",
    ),
    "duplicate for another agent": (lambda caller: caller.resend_message(tenant="orders"), "INVALID_PARAMS"),
    "invalid context id": (lambda caller: caller.send_text("Hi", contextId="not valid"), "INVALID_PARAMS"),
    "too large as JSON": (lambda caller: caller.send_text("\x01" * 180_000), "BODY_TOO_LARGE"),
}


@pytest.fixture(params=CLIENT_CLASSES)
def binding(request):
    return request.param


@pytest.fixture
def caller(binding, gateway, peers):
    with ExitStack() as stack:
        yield Caller(
            lambda name: stack.enter_context(CLIENT_CLASSES[binding](gateway, build_token(name))), peers
        )


@pytest.mark.parametrize("case", CASES)
def test_outcome_is_the_same_on_every_binding(caller, case):
    make_call, expected = CASES[case]
    try:
        task = make_call(caller)
        outcome = get_state(task), get_reply_text(task)
    except CallError as error:
        outcome = error.reason
    assert outcome == expected


def test_rate_limit_counts_each_call_once_and_exempts_first_cancel(caller, binding):
    peer = f"limited-{binding}"
    task_id = caller.send_text(build_script(ASK), peer)["id"]
    caller.get_task(task_id, peer)
    with pytest.raises(CallError, match="PEER_LIMIT") as refusal:
        caller.send_text("Hi", peer)
    assert 0 < int(refusal.value.retry_after) <= 61
    assert get_state(caller.cancel_task(task_id, peer)) == "canceled"
