import csv
import io
import re
from argparse import ArgumentParser, ArgumentTypeError
from dataclasses import asdict, fields
from datetime import date, timedelta
from typing import Any

from django.core.management.base import CommandError
from django.utils.timezone import now

from ...models import Agent, Peer
from ...services.counters import NameColumn, list_removed_labels
from ...services.usage import (
    COLUMNS_BY_DIMENSION,
    BudgetStatus,
    Dimension,
    UsageRow,
    get_budget_statuses,
    get_usage_report,
)
from ..base import GatewayCommand

_UNKNOWN = "unknown"


class Command(GatewayCommand):
    help = "Shows model tokens and their cost by UTC day, peer and agent."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--peer", metavar="NAME")
        parser.add_argument("--agent", metavar="ID")
        for flag, help_text in (("--since", "the first day"), ("--until", "the last day")):
            parser.add_argument(
                flag, type=_parse_day, metavar="DAY", help=f"{help_text}: YYYY-MM-DD, or 7d for 7 days ago"
            )
        parser.add_argument(
            "--group-by", nargs="+", choices=[*COLUMNS_BY_DIMENSION], help="the default is all three"
        )
        parser.add_argument("--format", choices=["table", "csv", "json"], default="table")

    def handle(self, *args: Any, peer: str | None, agent: str | None, **options: Any) -> None:
        _require_known_names(peer, agent)
        group_by = [*dict.fromkeys(options["group_by"] or COLUMNS_BY_DIMENSION)]
        filters = {
            "peer_name": peer,
            "agent_name": agent,
            "since": options["since"],
            "until": options["until"],
        }
        rows = get_usage_report(group_by, **filters)
        columns = [
            *group_by,
            *(each.name for each in fields(UsageRow) if each.name not in COLUMNS_BY_DIMENSION),
        ]
        records = [{name: values[name] for name in columns} for values in map(asdict, rows)]
        if options["format"] == "json":
            self.write_json(records)
        elif options["format"] == "csv":
            self._write_csv(columns, records)
        else:
            self._write_usage_table(group_by, rows, *get_usage_report((), **filters))
            self._write_budget_table(get_budget_statuses(Peer.objects.filter(name=peer) if peer else None))

    def _write_csv(self, columns: list[str], records: list[dict[str, Any]]) -> None:
        output = io.StringIO()
        cells = (map(_format_csv_cell, record.values()) for record in records)
        csv.writer(output, lineterminator="\n").writerows([columns, *cells])
        self.stdout.write(output.getvalue())

    def _write_usage_table(self, group_by: list[Dimension], rows: list[UsageRow], totals: UsageRow) -> None:
        lines = [[*(getattr(row, name) for name in group_by), *_format_amounts(row)] for row in rows]
        lines.append(["total", *[""] * (len(group_by) - 1), *_format_amounts(totals)])
        self.write_table([*map(str.upper, group_by), "RUNS", "INPUT TOKENS", "OUTPUT TOKENS", "COST"], lines)
        if totals.cost_is_lower_bound:
            self.write_stderr(
                f"Runs that reported no usage: {totals.runs_without_usage:,}. "
                f"Tokens with no price: {totals.unpriced_tokens:,}."
            )

    def _write_budget_table(self, statuses: list[BudgetStatus]) -> None:
        if statuses:
            self.stdout.write("")
            self.write_table(
                ("PEER", "BUDGET", "LIMIT", "SPENT", "STATE", "RESETS"), map(_format_budget, statuses)
            )


def _parse_day(text: str) -> date:
    if match := re.fullmatch(r"([0-9]{1,5})d", text):
        return now().date() - timedelta(days=int(match[1]))
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"expected YYYY-MM-DD or a number of days such as 7d, not {text!r}") from None


def _require_known_names(peer_name: str | None, agent_name: str | None) -> None:
    """A misspelled name must not look like no usage. A removed peer or agent is known by its usage."""
    if peer_name is not None and not (
        Peer.objects.filter(name=peer_name).exists() or get_usage_report(["peer"], peer_name=peer_name)
    ):
        raise _build_unknown_name_error("peer_name", peer_name)
    if agent_name is not None and not (
        Agent.objects.filter(pk=agent_name).exists() or get_usage_report(["agent"], agent_name=agent_name)
    ):
        raise _build_unknown_name_error("agent_name", agent_name)


def _build_unknown_name_error(column: NameColumn, name: str) -> CommandError:
    labels = ", ".join(map(repr, list_removed_labels(column, name)))
    advice = f" The usage from before its removal is under {labels}." if labels else ""
    return CommandError(f"There is no {column.removesuffix('_name')} named {name!r}.{advice}")


def _format_csv_cell(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from evaluating text as a formula."""
    if isinstance(value, str):
        return value if value[:1].isalnum() else f"'{value}"
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").removesuffix(".")
    return _UNKNOWN if value is None else str(value)


def _format_amount(amount: float | None, number_format: str, is_lower_bound: bool) -> str:
    return _UNKNOWN if amount is None else f"{'>=' if is_lower_bound else ''}{amount:{number_format}}"


def _format_amounts(row: UsageRow) -> list[str]:
    return [
        f"{row.runs:,}",
        _format_amount(row.input_tokens, ",", row.tokens_are_lower_bound),
        _format_amount(row.output_tokens, ",", row.tokens_are_lower_bound),
        _format_amount(row.cost, ",.6f", row.cost_is_lower_bound),
    ]


def _format_budget(status: BudgetStatus) -> tuple[object, ...]:
    budget = status.budget
    return (
        status.peer,
        budget.kind,
        f"{budget.amount:,.15g}/{budget.period}",
        _format_amount(
            status.spent, ",.0f" if budget.kind == "token" else ",.6f", status.spent_is_lower_bound
        ),
        "exhausted" if status.is_exhausted else "available",
        f"{status.resets_at:%F %R} UTC",
    )
