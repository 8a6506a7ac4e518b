"""Read-only lists of tables that grow without bound. They use keyset pagination, and never count rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponseRedirect

from ..models import Peer
from .base import ConsoleAdmin, Context
from .submissions import apply_submission

CURSOR_PARAMETER = "before"
# The most rows that one query examines without an index. The next page continues from there.
SCAN_LIMIT = 20_000

# The sort key of the row that the next page starts after.
type Cursor = Sequence[Any]


@dataclass(frozen=True)
class Page:
    rows: list[Any]
    next_cursor: Cursor | None


def build_cursor_filter(keys: Sequence[str], cursor: Cursor) -> Q:
    """`keys < cursor` as tuples, in a form that allows a range scan of an index on the first key."""
    (key, value), *remaining = zip(keys, cursor, strict=True)
    is_less = Q(**{f"{key}__lt": value})
    if not remaining:
        return is_less
    return Q(**{f"{key}__lte": value}) & (is_less | build_cursor_filter(keys[1:], cursor[1:]))


def order_from_cursor(rows: QuerySet[Any], keys: Sequence[str], cursor: Cursor) -> QuerySet[Any]:
    rows = rows.order_by(*(f"-{key}" for key in keys))
    return rows.filter(build_cursor_filter(keys, cursor)) if cursor else rows


def get_sort_key(row: Any, keys: Sequence[str]) -> tuple[Any, ...]:
    return tuple(getattr(row, key) for key in keys)


def fetch_page(rows: QuerySet[Any], keys: Sequence[str], size: int) -> Page:
    fetched = list(rows[: size + 1])
    return Page(fetched[:size], get_sort_key(fetched[size - 1], keys) if fetched[size:] else None)


def encode_cursor(cursor: Cursor) -> str:
    return "~".join(map(str, cursor))


def decode_cursor(text: str) -> list[str]:
    if not text.isprintable():
        raise ValueError("The cursor contains control characters")
    return text.split("~") if text else []


class PeerFilter(admin.SimpleListFilter):
    title = parameter_name = "peer"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return Peer.objects.values_list("pk", "name")

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        try:
            return queryset.filter(peer=self.value()) if self.value() else queryset
        except ValueError as error:
            raise IncorrectLookupParameters from error


class CursorChangeList(ChangeList):
    model_admin: RecordAdmin

    def get_filters_params(self, params: dict[str, Any] | None = None) -> dict[str, Any]:
        parameters = super().get_filters_params(params)
        return {name: value for name, value in parameters.items() if name != CURSOR_PARAMETER}

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        # Removed, so that the filter links and the search form lead to a first page.
        self.cursor = str(self.params.pop(CURSOR_PARAMETER, ""))
        self.filter_params.pop(CURSOR_PARAMETER, None)
        return super().get_queryset(request, exclude_parameters)

    def get_results(self, request: HttpRequest) -> None:
        try:
            page = self.model_admin.load_page(self, decode_cursor(self.cursor))
        except (ValueError, OverflowError, ValidationError) as error:
            raise IncorrectLookupParameters from error
        self.result_list = page.rows
        # With equal counts, the search form states no total and the actions offer no "select all".
        self.result_count = self.full_result_count = len(page.rows)
        self.show_admin_actions = True
        self.can_show_all = self.multi_page = self.show_full_result_count = False
        self.newest_url = self.get_query_string() if self.cursor else ""
        self.older_url = (
            self.get_query_string({CURSOR_PARAMETER: encode_cursor(page.next_cursor)})
            if page.next_cursor
            else ""
        )


class RecordAdmin(ConsoleAdmin):
    change_list_template = "admin/openclaw_a2a/records.html"
    sortable_by = ()

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Only the offered filters. Any other could scan the table, or probe a column that is not shown."""
        offered = (getattr(each, "parameter_name", f"{each}__exact") for each in self.list_filter)
        return lookup in offered and value.isprintable()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return CursorChangeList

    def load_page(self, changelist: ChangeList, cursor: list[str]) -> Page:
        """A search has no index, so one page examines a range of at most SCAN_LIMIT ids."""
        rows, scan_end = order_from_cursor(changelist.queryset, ["pk"], cursor), None
        if changelist.query:
            ids = order_from_cursor(self.model._default_manager.all(), ["pk"], cursor).values_list("pk")
            if scan_end := next(iter(ids[SCAN_LIMIT - 1 : SCAN_LIMIT]), None):
                rows = rows.filter(pk__gte=scan_end[0])
        page = fetch_page(rows, ["pk"], self.list_per_page)
        return Page(page.rows, page.next_cursor or scan_end)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        if "\0" in search_term:
            return queryset.none(), False
        return super().get_search_results(request, queryset, search_term)

    def response_action(self, request: HttpRequest, queryset: Any, *args: Any, **kwargs: Any) -> Any:
        """An action applies only to the checked rows. These lists offer no "select all"."""
        selected = queryset.filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME))
        view = partial(super().response_action, request, selected, *args, **kwargs)
        return apply_submission(request, lambda: view() or HttpResponseRedirect(request.get_full_path()))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Context | None = None
    ) -> Any:
        if not self.has_view_permission(request) or request.method == "POST":
            raise PermissionDenied
        if (record := self.get_object(request, object_id)) is None:
            text = f"There is no such {self.opts.verbose_name}. Retention may have deleted it."
            self.message_user(request, text, messages.WARNING)
            return self.redirect_to(request)
        return self.show_record(request, record)

    def show_record(self, request: HttpRequest, record: Any) -> Any:
        return super().change_view(request, str(record.pk))
