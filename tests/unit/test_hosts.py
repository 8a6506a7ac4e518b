import pytest
from django.core.exceptions import DisallowedHost
from django.http import HttpRequest

from openclaw_a2a.api.hosts import require_allowed_host


def check_host(**meta):
    request = HttpRequest()
    request.META = meta
    require_allowed_host(request)


@pytest.fixture(autouse=True)
def allow_one_host(settings):
    settings.ALLOWED_HOSTS, settings.USE_X_FORWARDED_HOST = ["good.example"], True


@pytest.mark.parametrize(
    ("accepted", "refused"),
    [
        ({"HTTP_HOST": "good.example"}, {"HTTP_HOST": "bad.example"}),
        (
            {"HTTP_HOST": "good.example"},
            {"HTTP_HOST": "good.example", "HTTP_X_FORWARDED_HOST": "bad.example"},
        ),
        ({"HTTP_HOST": "bad.example", "HTTP_X_FORWARDED_HOST": "good.example"}, {"HTTP_HOST": "bad.example"}),
        (
            {"SERVER_NAME": "good.example", "SERVER_PORT": "80"},
            {"SERVER_NAME": "bad.example", "SERVER_PORT": "80"},
        ),
    ],
)
def test_an_accepted_request_does_not_admit_another(accepted, refused):
    for _ in range(2):
        check_host(**accepted)
        with pytest.raises(DisallowedHost):
            check_host(**refused)


def test_a_host_is_checked_again_after_the_setting_changes(settings):
    check_host(HTTP_HOST="good.example")
    settings.ALLOWED_HOSTS = ["other.example"]
    with pytest.raises(DisallowedHost):
        check_host(HTTP_HOST="good.example")
