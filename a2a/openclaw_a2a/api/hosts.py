"""Checks the `Host` header against `ALLOWED_HOSTS`, once for each distinct value."""

from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest

# A wildcard in `ALLOWED_HOSTS` accepts any number of values.
_MAX_CACHED_HOSTS = 256

_allowed_hosts: set[str] = set()


def require_allowed_host(request: HttpRequest) -> None:
    """Raises `DisallowedHost`."""
    # Django checks another value if the header is absent, and may if the request has a forwarded one.
    host = None if "HTTP_X_FORWARDED_HOST" in request.META else request.META.get("HTTP_HOST")
    if host not in _allowed_hosts:
        request.get_host()
        if host and len(_allowed_hosts) < _MAX_CACHED_HOSTS:
            _allowed_hosts.add(host)


@receiver(setting_changed)
def _clear_allowed_hosts(**_: Any) -> None:
    _allowed_hosts.clear()
