"""The base class for models that operators edit, through an `EditForm` and the audited services."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from django.contrib.admin import ActionLocation
from django.contrib.admin.helpers import AdminForm
from django.contrib.admin.utils import flatten_fieldsets, unquote
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.views.decorators.debug import sensitive_post_parameters

from ..domain.checks import CheckReport, CheckStep
from ..services.changes import lock_row
from .base import ConsoleAdmin, Context, get_actor
from .forms.base import EditForm
from .submissions import apply_submission

_SAVE_ERROR_KEY = "openclaw_a2a.save_error"


class EditableAdmin(ConsoleAdmin):
    """To add a model field to the form, name it in `fieldsets`. Others come from `build_extra_fields`."""

    form: type[EditForm]
    change_form_template = "admin/openclaw_a2a/change_form.html"
    delete_confirmation_template = "admin/openclaw_a2a/delete_confirmation.html"
    # Set when the row is added, and not shown afterwards.
    immutable_field: str

    def run_check(self, instance: Any) -> CheckReport:
        """`instance` has the form's unsaved values."""
        raise NotImplementedError

    def get_removal_blockers(self, instance: Any) -> list[str]:
        raise NotImplementedError

    def get_removal_warnings(self, instance: Any) -> list[str]:
        return []

    def get_hidden_fields(self, request: HttpRequest, instance: Any) -> set[str]:
        return {self.immutable_field} if instance else set()

    def get_routes(self) -> list[URLPattern]:
        route = partial(self.build_route, view=self.check_form, methods=("POST",), atomic=False)
        return [
            route("check-new", permissions=(f"add_{self.opts.model_name}",), detail=False),
            route("check", permissions=(f"change_{self.opts.model_name}",)),
        ]

    def check_form(self, request: HttpRequest, instance: Any = None) -> HttpResponse:
        """Check the submitted values without saving them. The page inserts the response above its form."""
        form = self.get_form(request, instance)(request.POST, instance=instance, is_preview=True)
        if form.is_valid():
            report = self.run_check(form.instance)
        else:
            report = CheckReport(
                [
                    CheckStep(
                        str(form[name].label) if name in form.fields else "Form", " ".join(errors), False
                    )
                    for name, errors in form.errors.items()
                ]
            )
        return self.render_page(request, "parts/report", instance, "", report=report)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """The lists have no filters, and a lookup in the query string could probe an encrypted secret."""
        return False

    def get_actions(self, request: HttpRequest, action_location: Any = ActionLocation.CHANGE_LIST) -> Any:
        """Deletion is one row at a time, on a page that shows that row's warnings."""
        actions = super().get_actions(request, action_location=action_location)
        return {name: action for name, action in actions.items() if name != "delete_selected"}

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        hidden_fields = self.get_hidden_fields(request, obj)
        return [
            (title, {**options, "fields": fields})
            for title, options in super().get_fieldsets(request, obj)
            if (fields := [name for name in options["fields"] if name not in hidden_fields])
        ]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        model_fields = {field.name for field in self.opts.concrete_fields}
        names = [name for name in flatten_fieldsets(self.get_fieldsets(request, obj)) if name in model_fields]
        form_class: Any = super().get_form(request, obj, fields=names)
        form_class.request = request
        form_class.is_read_only = bool(obj) and not self.has_change_permission(request, obj)
        form_class.save_error = request.META.get(_SAVE_ERROR_KEY)
        return form_class

    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: Context | None = None,
    ) -> Any:
        view = partial(super().changeform_view, request, object_id, form_url, extra_context)
        if request.method != "POST":
            return view()

        @sensitive_post_parameters()
        def submit_form(request: HttpRequest) -> Any:
            if "_saveasnew" in request.POST:
                raise PermissionDenied
            try:
                with transaction.atomic():
                    # The lock keeps the row unchanged between conflict detection and the save.
                    if object_id and (instance := self.get_object(request, unquote(object_id))):
                        lock_row(instance)
                    return view()
            except ValidationError as error:
                request.META[_SAVE_ERROR_KEY] = error
            except IntegrityError:
                request.META[_SAVE_ERROR_KEY] = ValidationError(
                    "Nothing was saved, because of a simultaneous change. Save again."
                )
            return view()

        return apply_submission(request, partial(submit_form, request), self.replay_submission)

    def render_change_form(self, request: HttpRequest, context: Context, *args: Any, **kwargs: Any) -> Any:
        instance, admin_form = context["original"], context["adminform"]
        if instance:
            context.update(title=f"{self.model.__name__} {instance}", subtitle=None)
        # A viewer gets disabled inputs, because the admin's read-only mode shows only model fields.
        context["adminform"] = AdminForm(admin_form.form, admin_form.fieldsets, {}, model_admin=self)
        context["check_url"] = (
            self.build_url("check", instance.pk) if instance else self.build_url("check-new")
        )
        context.update(show_save_and_add_another=False)
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        form.save_changes(get_actor(request))

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Context | None = None) -> Any:
        context = dict(extra_context or {})
        if instance := self.get_object(request, unquote(object_id)):
            context |= {"title": f"Delete {instance}", "warnings": self.get_removal_warnings(instance)}
        view = partial(super().delete_view, request, object_id, context)
        if request.method != "POST":
            return view()
        try:
            return apply_submission(request, view)
        except ValidationError as error:
            self.message_user(request, " ".join(error.messages), "error")
            return self.redirect_to(request)

    def get_deleted_objects(self, objs: Iterable[Any], request: HttpRequest) -> Any:
        """The stock implementation loads every task, to list each one as a blocker."""
        return [], {}, set(), [blocker for each in objs for blocker in self.get_removal_blockers(each)]
