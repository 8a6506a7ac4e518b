"""Usage and statistics are keyed by name, and outlive their peer or agent. A name can be used again."""

from collections.abc import Sequence
from itertools import count
from typing import Literal

from ..models import DailyUsage, HourlyErrorCount, HourlyTaskStats
from ..storage.statistics import PEER_COUNTER_MODELS

type NameColumn = Literal["peer_name", "agent_name"]

_MAX_LABEL_LENGTH = 64
_MODELS_BY_COLUMN: dict[NameColumn, Sequence[type[DailyUsage | HourlyTaskStats | HourlyErrorCount]]] = {
    "peer_name": PEER_COUNTER_MODELS,
    "agent_name": [DailyUsage, HourlyTaskStats],
}


def relabel_removed_counters(column: NameColumn, name: str) -> None:
    """Move the counters of `name` to `NAME (removed)`, or to `NAME (removed 2)` and so on if that is in use.

    No valid name has a space, so no later peer or agent continues them.
    """
    for number in count(1):
        label = _build_label(name, " (removed)" if number == 1 else f" (removed {number})")
        if not _is_label_used(column, label):
            break
    for model in _MODELS_BY_COLUMN[column]:
        model.objects.filter(**{column: name}).update(**{column: label})


def list_removed_labels(column: NameColumn, name: str) -> list[str]:
    """Return the labels that the usage of removed peers or agents named `name` has."""
    usage = DailyUsage.objects.filter(**{f"{column}__contains": " (removed"})
    labels = usage.order_by(column).values_list(column, flat=True).distinct()
    return [label for label in labels if label == _build_label(name, label[label.index(" ") :])]


def delete_late_error_counts(peer_name: str) -> None:
    """Processes buffer error counts, so they may have saved some under `peer_name` after its removal."""
    HourlyErrorCount.objects.filter(peer_name=peer_name).delete()


def _build_label(name: str, suffix: str) -> str:
    return name[: _MAX_LABEL_LENGTH - len(suffix)] + suffix


def _is_label_used(column: NameColumn, label: str) -> bool:
    return any(model.objects.filter(**{column: label}).exists() for model in _MODELS_BY_COLUMN[column])
