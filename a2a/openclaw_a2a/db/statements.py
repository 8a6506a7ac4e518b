"""The text of batch statements, for each database. No I/O.

A statement names a table as `{task}`, a list parameter as `IN {list}`, and a parameter as `%s`.
"""

from functools import cache

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model


class _Fragments(dict[str, str]):
    def __missing__(self, model_name: str) -> str:
        return f"openclaw_a2a_{model_name}"


_FRAGMENTS = {
    "sqlite": _Fragments(
        list="(SELECT value FROM json_each(%s))",
        conversations="(SELECT json_extract(value, '$[0]') peer_id, json_extract(value, '$[1]') context_id "
        "FROM json_each(%s))",
        integer_list="(SELECT value FROM json_each(%s))",
        in_subquery="IN",
        end_subquery="",
        true="1",
        for_update="",
        skip_locked="",
        join="group_concat",
        now="strftime('%%Y-%%m-%%d %%H:%%M:%%f', 'now')",
        seconds_from_now="strftime('%%Y-%%m-%%d %%H:%%M:%%f', 'now', %s || ' seconds')",
    ),
    "postgresql": _Fragments(
        list="(ARRAY(SELECT jsonb_array_elements_text(%s::jsonb)))",
        conversations="(SELECT (value ->> 0)::bigint peer_id, value ->> 1 context_id "
        "FROM jsonb_array_elements(%s::jsonb))",
        integer_list="(ARRAY(SELECT jsonb_array_elements_text(%s::jsonb)::bigint))",
        # An array is computed first, so the table is probed for its values instead of joined.
        in_subquery="= ANY(ARRAY",
        end_subquery=")",
        true="true",
        for_update="FOR NO KEY UPDATE",
        skip_locked="FOR NO KEY UPDATE SKIP LOCKED",
        join="string_agg",
        now="clock_timestamp()",
        seconds_from_now="clock_timestamp() + %s * interval '1 second'",
    ),
}


@cache
def expand_statement(statement: str, vendor: str) -> str:
    """Return the text that the driver takes."""
    if vendor == "sqlite":
        text = statement.format_map(_FRAGMENTS[vendor])
        return text % (("?",) * count_parameters(text))
    statement = statement.replace("IN {list}", "= ANY{list}")
    return statement.replace("IN {integer_list}", "= ANY{integer_list}").format_map(_FRAGMENTS[vendor])


def count_parameters(text: str) -> int:
    return text.replace("%%", "").count("%s")


@cache
def build_insert(model: type[Model], columns: str, on_conflict: str, row_count: int | None) -> str:
    names = columns.split()
    cells, source = _build_row_source(model, names, row_count)
    rows = (
        f"SELECT {', '.join(cells)} FROM {source}" if row_count is None else _build_values(names, row_count)
    )
    statement = f"INSERT INTO {model._meta.db_table} ({', '.join(names)}) {rows}"
    return f"{statement} ON CONFLICT {on_conflict}" if on_conflict else statement


@cache
def build_counter_upsert(model: type[Model], keys: str, counters: str) -> str:
    """Return the `on_conflict` clause that adds to `counters`."""
    table = model._meta.db_table
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in counters.split())
    return f"({', '.join(keys.split())}) DO UPDATE SET {sums}"


@cache
def build_guarded_update(model: type[Model], guard: str, columns: str, row_count: int | None) -> str:
    """Each row is (id, expected value of `guard`, *new values)."""
    table, names = model._meta.db_table, columns.split()
    (key, expected, *cells), source = _build_row_source(model, ["id", guard, *names], row_count)
    changes = ", ".join(f"{name} = {cell}" for name, cell in zip(names, cells, strict=True))
    condition = f"{table}.id = {key} AND {table}.{guard} = {expected}"
    return f"UPDATE {table} SET {changes} FROM {source} WHERE {condition}"


@cache
def build_mismatch_query(model: type[Model], guard: str, row_count: int) -> str:
    """Each row is (id, expected value of `guard`). It selects the ids that have another value, or no row."""
    (key, expected), source = _build_row_source(model, ["id", guard], row_count)
    stored = f"SELECT 1 FROM {model._meta.db_table} WHERE id = {key} AND {guard} = {expected}"
    return f"SELECT {key} FROM {source} WHERE NOT EXISTS ({stored})"


def _build_row_source(model: type[Model], names: list[str], row_count: int | None) -> tuple[list[str], str]:
    """Return an expression for each column, and the table that they read.

    Without `row_count`, the rows are one JSON parameter. With it, each value is a parameter.
    """
    if row_count is not None:
        cells = [f"batch.column{number}" for number in range(1, len(names) + 1)]
        return cells, f"({_build_values(names, row_count)}) batch"
    types = {field.column: field.cast_db_type(connections[DEFAULT_DB_ALIAS]) for field in model._meta.fields}
    cells = [f"(batch.value ->> {index})::{types[name]}" for index, name in enumerate(names)]
    return cells, "jsonb_array_elements(%s::jsonb) batch"


def _build_values(names: list[str], row_count: int) -> str:
    row = f"({', '.join(['%s'] * len(names))})"
    return f"VALUES {', '.join([row] * row_count)}"
