"""The proxy and the certificate authorities of every outbound request, whichever library makes it."""

import os
import ssl
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

lazy from requests.utils import get_environ_proxies, select_proxy

from .. import __version__
from .errors import SendError

USER_AGENT = f"openclaw-gateway/{__version__}"
CONNECT_TIMEOUT_S = 10
CONNECTION_ADVICE = "Check that the server is running, and the URL's scheme, host and port."
TLS_ADVICE = "Check the URL's scheme. For a private certificate authority, set SSL_CERT_FILE."
PROXY_ADVICE = "Check HTTP_PROXY, HTTPS_PROXY and ALL_PROXY, or add the host to NO_PROXY."


def get_origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


@lru_cache(maxsize=1024)
def get_proxy_url(url: str) -> str | None:
    """The proxy that the environment names for `url`. A loopback address never goes through one."""
    if is_loopback(urlsplit(url).hostname or "") or not (
        proxy := select_proxy(url, get_environ_proxies(url))
    ):
        return None
    proxy_url = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy_url.startswith(("http://", "https://")):
        raise SendError("The proxy in the environment is not an HTTP proxy", advice=PROXY_ADVICE)
    return proxy_url


@cache
def get_ssl_context() -> ssl.SSLContext:
    """OpenSSL itself reads `SSL_CERT_FILE` and `SSL_CERT_DIR`. The other two variables add to those."""
    context = ssl.create_default_context()
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(name):
            try:
                context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path,)))
            except OSError as error:
                raise SendError(f"The certificates in {name} cannot be loaded: {error}") from None
    return context


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
