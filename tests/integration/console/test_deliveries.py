import pytest

from openclaw_a2a.admin import records
from openclaw_a2a.models import Delivery, Peer
from openclaw_a2a.protocol.states import State
from openclaw_a2a.protocol.types import Part, Role, StreamResponse

from .pages import ROOT, build_url, extract_text, list_primary_keys, submit_form
from .sample_data import UNUSED_URL, build_message, create_delivery, create_sample_rows, encode_json

pytestmark = pytest.mark.django_db

LIST_URL = f"{ROOT}delivery/"


@pytest.fixture
def remote_peer():
    return Peer.objects.create(name="hermes", url="http://current.invalid/")


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (State.COMPLETED, "Delivered"),
        (State.FAILED, "Remote failed"),
        (State.INPUT_REQUIRED, "Input required"),
    ],
)
def test_the_status_includes_the_remote_state_and_the_url_is_the_one_used(
    admin_client, remote_peer, state, expected
):
    text = extract_text(admin_client.get(build_url(create_delivery(remote_peer, remote_state=state))))
    assert f"Message to hermes {expected}" in text
    assert UNUSED_URL in text and remote_peer.url not in text


def test_a_returned_file_is_a_download(admin_client, remote_peer):
    pieces = [Part(raw=piece, filename="report.csv") for piece in (b"a,", b"b")]
    result = encode_json(StreamResponse(message=build_message(Role.AGENT, *pieces)))
    delivery = create_delivery(remote_peer, remote_state=State.COMPLETED, result=result)
    assert build_url(delivery, "file/reply/0") in admin_client.get(build_url(delivery)).text
    assert admin_client.get(build_url(delivery, "file/reply/0")).content == b"a,b"


def test_search_and_filters(admin_client, remote_peer, monkeypatch):
    monkeypatch.setattr(records, "SCAN_LIMIT", 2)
    invoice = create_delivery(remote_peer, "The invoice")
    rows = create_sample_rows("atlas")
    for query, expected in {
        "q=invoice": invoice,
        f"peer={remote_peer.pk}": invoice,
        f"task={rows.task.pk}": rows.notification,
        f"q={rows.task.pk}": rows.notification,
        "outcome=delivered": rows.question,
    }.items():
        assert list_primary_keys(admin_client, f"{LIST_URL}?{query}") == [expected.pk], query
    assert build_url(rows.notification) in admin_client.get(build_url(rows.task)).text


def test_bulk_actions_apply_to_the_checked_rows_and_report_skipped_ones(admin_client, remote_peer):
    first, second, unselected = (create_delivery(remote_peer, ordering_key="key") for _ in range(3))
    selection = {"_selected_action": [second.pk, first.pk], "index": 0, "select_across": 1}
    admin_client.post(LIST_URL, {"action": "retry_selected", **selection})
    assert set(Delivery.objects.filter_pending()) == {first, second}
    assert Delivery.objects.filter(status="failed").get() == unselected
    Delivery.objects.filter(pk=first.pk).update(is_claimed=True)
    response = admin_client.post(LIST_URL, {"action": "withdraw_selected", **selection}, follow=True)
    assert "Deliveries withdrawn: 1." in response.text and "being sent: 1." in response.text


def test_a_question_is_answered_once(admin_client, remote_peer):
    question = create_delivery(remote_peer, "Which?", State.INPUT_REQUIRED)
    page, other_page = (admin_client.get(build_url(question, "answer")) for _ in range(2))
    [url] = {submit_form(admin_client, page, {"text": "Blue"}).url for _ in range(2)}
    assert submit_form(admin_client, other_page, {"text": "Red"}).context["form"].errors
    assert url == build_url(question.answers.get())
