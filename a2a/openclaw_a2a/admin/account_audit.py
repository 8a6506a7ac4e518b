"""Records changes to staff users, groups and their permissions in the audit trail.

Signals see each change, whether it comes from the admin, a command or other code. The `identify_actor`
middleware tells them who made it.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group, Permission
from django.db.models import Model
from django.db.models.signals import m2m_changed, post_delete, post_save, pre_save
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponseBase

from ..models import AuditEntry

# A login writes these: the time, and the password if its hash needs an upgrade.
_LOGIN_FIELDS = {"last_login", "password"}
_RELATION_VERBS = {"post_add": "granted", "post_remove": "revoked", "pre_clear": "revoked"}

_current_request: ContextVar[HttpRequest | None] = ContextVar("current_request", default=None)

type View = Callable[[HttpRequest], HttpResponseBase]


def identify_actor(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        with _current_request.set(request):
            return get_response(request)

    return middleware


@receiver(pre_save, sender=settings.AUTH_USER_MODEL)
@receiver(pre_save, sender=Group)
def load_previous_version(sender: Any, instance: Any, update_fields: Any, **_: Any) -> None:
    is_login = update_fields and update_fields <= _LOGIN_FIELDS
    instance._a2a_previous = None if is_login else sender._base_manager.filter(pk=instance.pk).first()


@receiver(post_save, sender=settings.AUTH_USER_MODEL)
@receiver(post_save, sender=Group)
def record_save(instance: Model, created: bool, raw: bool, **_: Any) -> None:
    previous = vars(instance).pop("_a2a_previous", None)
    if raw or not (created or previous) or not (_is_audited(instance) or _is_audited(previous)):
        return
    values = {field.attname: getattr(instance, field.attname) for field in instance._meta.concrete_fields}
    # Only booleans are shown with their value, so a password hash never is.
    changes = [
        f"{name}={value}" if isinstance(value, bool) else name
        for name, value in values.items()
        if (value is True if created else name != "last_login" and value != getattr(previous, name))
    ]
    if created or changes:
        _record_entry(instance, f"{_get_kind(instance)} {'added' if created else 'changed'}", changes)


@receiver(post_delete, sender=settings.AUTH_USER_MODEL)
@receiver(post_delete, sender=Group)
def record_delete(instance: Model, **_: Any) -> None:
    if _is_audited(instance):
        _record_entry(instance, f"{_get_kind(instance)} removed", [])


def record_relation_change(
    sender: Any, instance: Any, action: str, reverse: bool, model: Any, pk_set: Any, **_: Any
) -> None:
    if not (verb := _RELATION_VERBS.get(action)):
        return
    if pk_set is None:
        columns = {field.related_model: field.name for field in sender._meta.fields if field.is_relation}
        links = sender.objects.filter(**{columns[instance._meta.concrete_model]: instance})
        pk_set = links.values(columns[model])
    related = list(model._base_manager.filter(pk__in=pk_set))
    for holder, items in [(each, [instance]) for each in related] if reverse else [(instance, related)]:
        # A user's permissions matter even before that user becomes staff.
        if items and (_is_audited(holder) or any(map(_concerns_gateway, items))):
            names = [each.codename if isinstance(each, Permission) else str(each) for each in items]
            _record_entry(holder, f"{items[0]._meta.model_name} {verb}", names)


def _is_audited(account: Model | None) -> bool:
    """A host project's customers are users too, but cannot open the console."""
    return isinstance(account, Group) or any(
        getattr(account, name, False) for name in ("is_staff", "is_superuser")
    )


def _concerns_gateway(item: Group | Permission) -> bool:
    permissions = item.permissions.all() if isinstance(item, Group) else Permission.objects.filter(pk=item.pk)
    return permissions.filter(content_type__app_label=AuditEntry._meta.app_label).exists()


def _get_kind(account: Model) -> str:
    return "group" if isinstance(account, Group) else "user"


def _record_entry(account: Model, action: str, details: list[str]) -> None:
    user = getattr(_current_request.get(), "user", None)
    actor = user.get_username() if user and user.is_authenticated else "outside the console"
    AuditEntry.create_entry(actor, action, account, ", ".join(details))


def _connect_relations() -> None:
    user_model = get_user_model()
    for model, name in ((Group, "permissions"), (user_model, "groups"), (user_model, "user_permissions")):
        # A custom user model need not have groups or permissions.
        if relation := getattr(model, name, None):
            m2m_changed.connect(record_relation_change, relation.through)


_connect_relations()
