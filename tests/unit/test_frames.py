from hypothesis import given, settings
from hypothesis import strategies as st

from openclaw_a2a.api.frames import FrameEncoder, encode_frame
from openclaw_a2a.protocol import legacy
from openclaw_a2a.protocol.log import Delta, to_event
from tests.support.snapshots import WORKING_TASK

texts = st.text(st.sampled_from('%bd"\\\n\0é😀'), max_size=6)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(texts, st.lists(st.builds(Delta, texts, st.booleans(), st.booleans()), max_size=5), st.booleans())
def test_the_delta_template_gives_the_same_bytes_as_full_encoding(request_id, deltas, is_legacy):
    def wrap_event(event):
        return {"id": request_id, "result": legacy.downgrade_value(event) if is_legacy else event}

    page, task = list(enumerate(deltas, 9)), WORKING_TASK
    expected = [
        encode_frame(wrap_event(to_event(delta, task.id, task.context_id)), number) for number, delta in page
    ]
    assert FrameEncoder(task, False, wrap_event).encode_page(page) == b"".join(expected)
