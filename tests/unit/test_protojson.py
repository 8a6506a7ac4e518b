import base64
import json
from contextlib import suppress

import msgspec
import pytest
from a2a import types as official
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given
from hypothesis import strategies as st

from openclaw_a2a.protocol import legacy
from openclaw_a2a.protocol.errors import A2AError, ErrorCode
from openclaw_a2a.protocol.protojson import loads, parse
from openclaw_a2a.protocol.states import State
from openclaw_a2a.protocol.types import ListTasksRequest, Message, Part, Role, SendRequest
from tests.support.strategies import build_hypothesis_settings, json_objects, json_values, wire_parts


def round_trip_json(value):
    return json.loads(msgspec.json.encode(value))


@build_hypothesis_settings()
@given(json_values, st.booleans())
def test_json_is_read_as_the_standard_library_reads_it(value, escaped):
    assert repr(loads(json.dumps(value, ensure_ascii=escaped).encode())) == repr(value)


@build_hypothesis_settings(300)
@given(st.binary() | st.text('[]{}":,\\u0d8e9-.').map(str.encode))
def test_any_bytes_are_read_or_refused(body):
    with suppress(A2AError):
        assert loads(body) == json.loads(body)


@build_hypothesis_settings()
@given(st.lists(st.sampled_from(["[%s]", '{"[":%s}', "[[],%s]"]), min_size=60, max_size=70))
def test_the_depth_limit_is_exact(wrappers):
    body = '"[[{"'
    for wrapper in ["[%s]", *wrappers]:
        body = wrapper % body
    if len(wrappers) < 64:
        assert loads(body.encode()) == json.loads(body)
    else:
        with pytest.raises(A2AError, match="64 levels"):
            loads(body.encode())


@build_hypothesis_settings()
@given(wire_parts)
def test_a_part_is_written_as_it_was_read(part):
    assert round_trip_json(parse(part, Part)) == part


@build_hypothesis_settings()
@given(st.binary(), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]), st.sampled_from(["", "="]))
def test_any_base64_is_read(raw, encode, padding):
    assert parse({"raw": encode(raw).decode().rstrip(padding)}, Part).raw == raw


@build_hypothesis_settings()
@given(st.text(), st.sampled_from(Role), st.integers(0, 2**31 - 1), st.booleans(), st.booleans())
def test_every_form_that_protobuf_writes_reads_the_same(text, role, length, snake_case, numbers):
    canonical = {
        "message": {"messageId": text, "role": role.value, "parts": [{"text": text, "mediaType": "a/b"}]},
        "configuration": {"historyLength": length, "returnImmediately": True},
    }
    form = MessageToDict(
        ParseDict(canonical, official.SendMessageRequest()),
        preserving_proto_field_name=snake_case,
        use_integers_for_enums=numbers,
    )
    assert parse(form, SendRequest) == msgspec.convert(canonical, SendRequest)


@pytest.mark.parametrize("state", State)
def test_states_have_their_protobuf_numbers(state):
    assert parse({"status": official.TaskState.Value(state.value)}, ListTasksRequest).status is state


@build_hypothesis_settings()
@given(st.sampled_from(["role", "parts", "contextId", "metadata", "extensions"]), json_values)
def test_any_value_in_a_field_is_read_or_refused_as_invalid(field, value):
    try:
        message = parse({"parts": [], field: value}, Message)
    except A2AError as error:
        assert error.error_code is ErrorCode.INVALID_PARAMS
    else:
        assert parse(round_trip_json(message), Message) == message


@build_hypothesis_settings()
@given(st.text(), json_objects, st.binary(), st.sampled_from([Role.USER, Role.AGENT]))
def test_a_message_survives_translation_to_0_3_and_back(text, data, raw, role):
    parts = [Part(text, metadata=data), Part(data=data), Part(raw=raw, filename=text), Part(url=text)]
    message = Message(message_id="m", context_id="c", role=role, parts=parts, metadata=data)
    old = round_trip_json(legacy.downgrade_value(message))
    assert legacy.is_legacy_message(old) and not legacy.is_legacy_message(round_trip_json(message))
    assert parse(legacy.upgrade_message(old), Message) == message


def test_no_fault_is_an_alias_of_another():
    assert list(ErrorCode.__members__) == [fault.name for fault in ErrorCode]
