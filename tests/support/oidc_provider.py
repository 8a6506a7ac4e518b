"""An OpenID provider in a process of its own: django-oauth-toolkit, with JWT access tokens.

Each client id in `CLIENT_IDS` has the secret `CLIENT_SECRET`, and is the subject of its tokens.
"""

import json
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import contextmanager

import httpx
from jwcrypto import jwk, jwt

from .gateway import ROOT, find_free_port, wait_until

AUDIENCE = "https://gateway.example"
CLIENT_IDS = ("alice", "front", "unregistered")
# With characters that HTTP Basic credentials must escape.
CLIENT_SECRET = "s3cret:+/%&of-the-client"


class Provider:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}"
        self.issuer = f"{self._url}/o"
        self.token_url = f"{self.issuer}/token/"
        self.gateway_settings = {"A2A_OIDC_ISSUER": self.issuer, "A2A_OIDC_AUDIENCE": AUDIENCE}

    def update_state(self, **changes):
        """Change `_state`, or do `rotate_key` or `retire_old_keys`. Return the request counts and the key."""
        return httpx.post(f"{self._url}/control", json=changes, verify=False, timeout=60).json()

    def fetch_state(self):
        return self.update_state()

    def count_requests(self, path_suffix):
        return sum(
            count for path, count in self.fetch_state()["counts"].items() if path.endswith(path_suffix)
        )

    def fetch_token(self, client_id="alice"):
        form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": CLIENT_SECRET}
        return httpx.post(self.token_url, data=form, verify=False, timeout=60).json()["access_token"]

    def get_signing_key(self):
        return jwk.JWK.from_pem(self.fetch_state()["key"].encode())

    def sign_token(self, key=None, header=None, **claims):
        """A token that the provider would not issue. A claim that is None is omitted."""
        key = key or self.get_signing_key()
        claims = _build_claims(self.issuer, "alice", 600) | claims
        return _sign_claims({name: value for name, value in claims.items() if value is not None}, key, header)


@contextmanager
def run_provider(directory):
    provider = Provider(port := find_free_port())
    log_path = directory / "provider.log"
    with log_path.open("wb") as log:
        command = [sys.executable, "-m", __name__, str(port), str(directory)]
        process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)

    def is_ready():
        assert process.poll() is None, log_path.read_text()
        try:
            return provider.fetch_state()
        except httpx.TransportError:
            return False

    try:
        wait_until(is_ready, timeout=120, interval=0.1)
        yield provider
    finally:
        process.kill()
        process.wait()


def generate_key():
    return jwk.JWK.generate(kty="RSA", size=2048)


def _build_claims(issuer, subject, lifetime_s):
    now = int(time.time())
    claims = {"iss": issuer, "aud": AUDIENCE, "sub": subject, "iat": now, "exp": now + lifetime_s}
    return claims | {"jti": uuid.uuid4().hex}


def _sign_claims(claims, key, header=None):
    token = jwt.JWT({"alg": "RS256", "typ": "at+jwt", "kid": key.thumbprint()} | (header or {}), claims)
    token.make_signed_token(key)
    return token.serialize()


def _serve_provider(port, directory):
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.core.servers.basehttp import run
    from django.core.wsgi import get_wsgi_application
    from django.http import JsonResponse
    from django.urls import include, path

    issuer, keys, request_counts = Provider(port).issuer, [generate_key()], Counter()

    def export_key(key):
        return key.export_to_pem(private_key=True, password=None).decode()

    def generate_access_token(request):
        claims = _build_claims(issuer, request.client.client_id, _state["lifetime_s"])
        return _sign_claims(claims | {"scope": " ".join(request.scopes)}, keys[0])

    settings.configure(
        SECRET_KEY="the provider's key",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
        MIGRATION_MODULES=dict.fromkeys(("auth", "contenttypes", "oauth2_provider")),
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{directory}/db.sqlite3"}},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        OAUTH2_PROVIDER={
            "OIDC_ENABLED": True,
            "OIDC_ISS_ENDPOINT": issuer,
            "OIDC_RSA_PRIVATE_KEY": export_key(keys[0]),
            "SCOPES": {"tasks": "Run tasks", "reports": "Read reports"},
            "EXTRA_SERVER_KWARGS": {
                "token_generator": generate_access_token,
                "token_expires_in": lambda _: _state["lifetime_s"],
            },
        },
    )
    django.setup()
    from oauth2_provider.models import Application
    from oauth2_provider.settings import oauth2_settings

    def apply_changes(request):
        changes = json.loads(request.body)
        if changes.pop("rotate_key", False):
            keys.insert(0, generate_key())
        if changes.pop("retire_old_keys", False):
            del keys[1:]
        _state.update(changes)
        oauth2_settings.OIDC_RSA_PRIVATE_KEY = export_key(keys[0])
        oauth2_settings.OIDC_RSA_PRIVATE_KEYS_INACTIVE = [export_key(key) for key in keys[1:]]
        return JsonResponse({"counts": request_counts, "key": export_key(keys[0])})

    def handle_request(environ, start_response):
        request_counts[environ["PATH_INFO"]] += 1
        while _state["is_hanging"] and environ["PATH_INFO"] != "/control":
            time.sleep(0.05)
        if _state["is_down"] and environ["PATH_INFO"] != "/control":
            start_response("502 Bad Gateway", [("Content-Length", "0")])
            return []
        return application(environ, start_response)

    urlpatterns.extend([path("o/", include("oauth2_provider.urls")), path("control", apply_changes)])
    call_command("migrate", run_syncdb=True, verbosity=0)
    for client_id in CLIENT_IDS:
        Application.objects.create(
            client_id=client_id,
            client_secret=CLIENT_SECRET,
            client_type=Application.CLIENT_CONFIDENTIAL,
            authorization_grant_type=Application.GRANT_CLIENT_CREDENTIALS,
        )
    application = get_wsgi_application()
    run("127.0.0.1", port, handle_request, threading=True)


DEFAULT_STATE = {"lifetime_s": 600, "is_down": False, "is_hanging": False}
_state = dict(DEFAULT_STATE)
urlpatterns = []

if __name__ == "__main__":
    _serve_provider(int(sys.argv[1]), sys.argv[2])
