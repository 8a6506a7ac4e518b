"""Counts model usage as it is reported, and enforces budgets."""

import math
from collections import defaultdict
from datetime import date

from django.utils.timezone import now

from ..db.batch_sql import BatchSql
from ..domain.budgets import Budget
from ..domain.calls import Principal
from ..domain.snapshots import TaskUpdate
from ..models.usage import DailyUsage
from ..protocol.errors import A2AError, ErrorCode

_TOKENS_PER_PRICE = 1_000_000
_SPENT_QUERIES = {
    "token": "SELECT sum(input_tokens + output_tokens) FROM {dailyusage} WHERE peer_name = %s AND day >= %s",
    "cost": "SELECT sum(cost) FROM {dailyusage} WHERE peer_name = %s AND day >= %s",
}


def record_usage(sql: BatchSql, updates: list[TaskUpdate]) -> None:
    """Call it in the transaction that stores `updates`, so that each token counts exactly once."""
    # (runs, runs without usage, input tokens, output tokens), by peer and agent.
    totals: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for update in updates:
        before, after = update.before, update.after
        input_tokens, output_tokens = (
            after.input_tokens - before.input_tokens,
            after.output_tokens - before.output_tokens,
        )
        if update.run_reported_usage is not None or input_tokens or output_tokens:
            total = totals[after.peer_name, after.agent_id]
            total[0] += update.run_reported_usage is not None
            total[1] += update.run_reported_usage is False
            total[2] += input_tokens
            total[3] += output_tokens
    if not totals:
        return
    prices = {}
    if agent_ids := [agent_id for (_, agent_id), total in totals.items() if total[2] or total[3]]:
        rows = sql.fetch_rows(
            "SELECT id, input_price, output_price FROM {agent} WHERE id IN {list}", agent_ids
        )
        prices = {row[0]: row[1:] for row in rows}
    today = now().date().isoformat()
    sql.add_to_counters(
        DailyUsage,
        "day peer_name agent_name",
        "runs runs_without_usage input_tokens output_tokens cost unpriced_tokens",
        [
            (today, *key, *total, *_price_tokens(total[2:], prices.get(key[1], (None, None))))
            for key, total in totals.items()
        ],
    )


def get_spent_amount(sql: BatchSql, peer_name: str, budget: Budget, today: date) -> float:
    [(spent,)] = sql.fetch_rows(
        _SPENT_QUERIES[budget.kind], peer_name, budget.get_period_start(today).isoformat()
    )
    return float(spent or 0)


def find_budget_error(sql: BatchSql, principal: Principal) -> A2AError | None:
    """If several budgets are used up, the error names the one that resets last."""
    today = now().date()
    used_up = [
        each
        for each in principal.budgets
        if get_spent_amount(sql, principal.peer_name, each, today) >= each.amount
    ]
    if not used_up:
        return None
    budget = max(used_up, key=lambda each: each.get_reset_time(today))
    resets_at = budget.get_reset_time(today)
    reason = f"This peer's {budget.kind} budget for the {budget.period} is used up. "
    reason += f"It resets at {resets_at:%FT%TZ}"
    return A2AError(
        ErrorCode.BUDGET_EXCEEDED, reason, retry_after=max(1, math.ceil((resets_at - now()).total_seconds()))
    )


def _price_tokens(token_counts: list[int], prices: tuple[float | None, ...]) -> tuple[float, int]:
    """Return the cost, and the number of tokens that have no price."""
    pairs = list(zip(token_counts, prices, strict=True))
    cost = sum(count * price for count, price in pairs if price is not None) / _TOKENS_PER_PRICE
    return cost, sum(count for count, price in pairs if price is None)
