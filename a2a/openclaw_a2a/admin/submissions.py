"""Applies a form submission once, however often the browser sends it.

Django masks the CSRF token differently in each rendered page, so two POSTs with equal bodies come from one
page. The body is therefore the idempotency key, and a form needs no field of its own.
"""

import json
import secrets
from collections.abc import Callable
from datetime import timedelta

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac

from ..models import Submission

_RETENTION = timedelta(days=1)

type ReplayHandler = Callable[[HttpRequest, Submission], HttpResponseBase]


def derive_secret(request: HttpRequest, purpose: str) -> str:
    """Return 64 hex digits that depend on SECRET_KEY and are equal only for repeats of one submission."""
    page_nonce = request.POST.get("csrfmiddlewaretoken") or secrets.token_hex()
    identity = json.dumps(
        [request.session.session_key, request.path, page_nonce, sorted(request.POST.lists())]
    )
    return salted_hmac(f"{__name__}.{purpose}", identity, algorithm="sha256").hexdigest()


def redirect_repeat(request: HttpRequest, submission: Submission) -> HttpResponseBase:
    messages.info(request, "The form was submitted more than once. It was applied once.")
    return HttpResponseRedirect(submission.location)


@transaction.atomic
def apply_submission(
    request: HttpRequest, view: Callable[[], HttpResponseBase], replay: ReplayHandler = redirect_repeat
) -> HttpResponseBase:
    """Call `view` in a transaction, or `replay` for a repeat. A concurrent repeat waits for the commit.

    A response without a `Location` header, such as a form with errors, does not count as applied.
    """
    # Writing first makes SQLite take its write lock before the transaction reads anything.
    Submission.objects.filter(created_at__lt=timezone.now() - _RETENTION).delete()
    submission, is_new = Submission.objects.get_or_create(digest=derive_secret(request, "digest"))
    if not is_new:
        return replay(request, submission)
    response = view()
    if location := response.get("Location"):
        submission.location = location
        submission.save(update_fields=["location"])
    else:
        submission.delete()
    return response
