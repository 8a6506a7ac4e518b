"""The base class of the console's screens: routing, permissions, expired logins and live pages."""

import hashlib
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.contrib.admin.utils import quote, unquote
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Model
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods

from ..models import Submission
from ..templatetags.a2a_console import can_view, has_permission
from .submissions import apply_submission, redirect_repeat

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

type Context = dict[str, Any]
type View = Callable[..., Any]


def get_actor(request: HttpRequest) -> str:
    return request.user.get_username()


class ConsoleAdmin(ModelAdmin):
    change_list_template = "admin/openclaw_a2a/list.html"
    show_facets = admin.ShowFacets.NEVER
    list_per_page = 50
    # Shown instead of a list that has no rows yet.
    empty_list_text = ""

    def get_routes(self) -> list[URLPattern]:
        """Override this, not `get_urls`, and build each pattern with `build_route`."""
        return []

    def get_urls(self) -> list[URLPattern]:
        patterns = [*self.get_routes(), *super().get_urls()]
        for pattern in patterns:
            pattern.callback = self._handle_expired_login(pattern.callback)
        return [self.build_route("login-expired", self._report_expired_login, detail=False), *patterns]

    def build_route(
        self,
        name: str,
        view: View,
        *,
        methods: tuple[str, ...] = ("GET",),
        permissions: tuple[str, ...] = (),
        detail: bool = True,
        suffix: str = "",
        atomic: bool = True,
    ) -> URLPattern:
        """Route `<object>/<name>/` to `view(request, object)`. Without `detail`, `-/<name>/` has no object.

        The user needs one of `permissions`. A POST runs in a transaction and is applied once. Pass
        `atomic=False` for a view that waits for the network or is idempotent by itself.
        """

        @transaction.non_atomic_requests
        @sensitive_post_parameters()
        @require_http_methods(methods)
        def dispatch(request: HttpRequest, object_id: str = "", **arguments: Any) -> Any:
            if permissions and not has_permission(request.user, *permissions):
                raise PermissionDenied
            call_view = partial(view, request, **arguments)
            if detail:
                if (instance := self.get_object(request, unquote(object_id))) is None:
                    raise Http404
                call_view = partial(call_view, instance)
            if atomic and request.method == "POST":
                return apply_submission(request, call_view, self.replay_submission)
            return call_view()

        return path(
            f"{'<str:object_id>' if detail else '-'}/{name}/{suffix}",
            self.admin_site.admin_view(dispatch),
            name=f"{self.opts.app_label}_{self.opts.model_name}_{name}",
        )

    def replay_submission(self, request: HttpRequest, submission: Submission) -> HttpResponseBase:
        return redirect_repeat(request, submission)

    def changelist_view(self, request: HttpRequest, extra_context: Context | None = None) -> Any:
        title = str(self.opts.verbose_name_plural).capitalize()
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def render_page(
        self, request: HttpRequest, template: str, instance: Model | None, title: str, **context: Any
    ) -> TemplateResponse:
        request.current_app = self.admin_site.name
        shared = {**self.admin_site.each_context(request), "opts": self.opts, "original": instance}
        return TemplateResponse(
            request, f"admin/openclaw_a2a/{template}.html", {**shared, "title": title, **context}
        )

    def render_live_page(
        self,
        request: HttpRequest,
        template: str,
        instance: Model | None,
        title: str,
        state: object,
        build_context: Callable[[], Context],
    ) -> HttpResponse:
        """Render a page that polls its own URL with `?version=`. A poll gets `template` alone.

        The version is a digest of `repr(state)`. If it is unchanged, the poll gets 204.
        """
        version = hashlib.sha256(repr(state).encode()).hexdigest()[:16]
        polled_version = request.GET.get("version")
        if polled_version == version:
            return HttpResponse(status=204)
        context = {
            "live_template": f"admin/openclaw_a2a/{template}.html",
            "live_url": f"{request.path}?{urlencode({'version': version})}",
            **build_context(),
        }
        return self.render_page(
            request, "live_page" if polled_version is None else template, instance, title, **context
        )

    def build_url(self, view_name: str, *keys: int | str, model: type[Model] | None = None) -> str:
        name = f"admin:openclaw_a2a_{(model or self.model)._meta.model_name}_{view_name}"
        return reverse(name, args=[quote(key) for key in keys], current_app=self.admin_site.name)

    def build_landing_url(self, request: HttpRequest, instance: Model | None = None) -> str:
        """Return the page of `instance`, or else this list. A user who may not open it gets the index."""
        model = type(instance) if instance else self.model
        if not can_view(request.user, model._meta.model_name):
            return reverse("admin:index", current_app=self.admin_site.name)
        return (
            self.build_url("change", instance.pk, model=model) if instance else self.build_url("changelist")
        )

    def redirect_to(self, request: HttpRequest, instance: Model | None = None) -> HttpResponseRedirect:
        return HttpResponseRedirect(self.build_landing_url(request, instance))

    def _handle_expired_login(self, view: View) -> View:
        """After the login, return to the page that held the form instead of to the form's action URL."""

        @wraps(view)
        def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if request.method != "POST" or self.admin_site.has_permission(request):
                return view(request, *args, **kwargs)
            query = urlencode({"next": request.headers.get("Referer", "")})
            login_url = reverse("admin:login", current_app=self.admin_site.name)
            return redirect_to_login(f"{self.build_url('login-expired')}?{query}", login_url)

        return wrapper

    def _report_expired_login(self, request: HttpRequest) -> HttpResponse:
        messages.warning(request, "Your login had expired, so nothing was done. Try again.")
        page_url = request.GET.get("next", "")
        is_local = url_has_allowed_host_and_scheme(page_url, {request.get_host()})
        return HttpResponseRedirect(page_url) if is_local else self.redirect_to(request)
